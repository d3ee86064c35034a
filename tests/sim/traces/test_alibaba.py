"""Alibaba's three tables: their traps, their links and the published cleaning."""

import networkx as nx
import pytest
from trace_files import container, read_lines, task, write

from hire.common.errors import InputError
from hire.sim.traces.log import read_log


def parents(log):
    return dict(log.groups.select("group", "parents").rows())


def timeline(log):
    return log.groups.select("group", "arrival", "duration", "resident").rows()


def test_units_and_zero_durations(tmp_path):
    groups = read_lines(tmp_path, [task(instances="3.0", cpu=100, mem=0.3, end=10)]).groups
    assert groups.select("arrival", "duration", "tasks", "cpu", "mem").rows() == [
        (10_000, 1000, 3, 1000, 1_152_000_000)
    ]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"start": 0}, "never started"),
        ({"end": 0}, "never ended"),
        ({"end": 9}, "ends before it starts"),
        ({"instances": ""}, "no instance count"),
        ({"instances": 0}, "no instance count"),
        ({"cpu": ""}, "no usable cpu"),
        ({"cpu": 9700}, "no usable cpu"),
        ({"mem": "NaN"}, "no usable memory"),
        ({"mem": "inf"}, "no usable memory"),
        ({"name": ""}, "no name"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is read as an empty cell")
def test_a_faulty_row_takes_its_whole_job_with_it(tmp_path, change, reason):
    lines = [task("M2", "bad", start=5), task(job="good"), task(job="bad", **change)]
    log = read_lines(tmp_path, lines)
    assert (log.groups["job"].to_list(), log.start) == (["good"], 10_000)
    assert (log.rows, log.skipped, log.skipped_jobs) == (3, {reason: 2}, 1)


def test_the_paper_lets_an_unfinished_task_run_for_ever(tmp_path):
    assert timeline(read_lines(tmp_path, [task(end=0)], paper=True)) == [("1", 10_000, None, False)]


NAMES = ["M1", "M2", "R3_1_2", "R4_2_3_Stg4", "J5_4", "task_Nzg3", "MergeTask"]


def test_all_links_are_kept(tmp_path):
    assert parents(read_lines(tmp_path, map(task, NAMES))) == {
        "1": [],
        "2": [],
        "3": ["1", "2"],
        "4": ["2", "3"],
        "5": ["4"],
        "task_Nzg3": [],
        "MergeTask": [],
    }


def test_the_paper_keeps_only_a_last_parent_of_the_same_letters(tmp_path):
    links = parents(read_lines(tmp_path, map(task, NAMES), paper=True))
    assert {group: before for group, before in links.items() if before} == {"4": ["3"]}


@pytest.mark.parametrize(("ending", "last"), [("_12", "11"), ("_1_", "1"), ("_1", "1")])
def test_the_last_number_of_a_cut_name_is_distrusted(tmp_path, ending, last):
    assert parents(read_lines(tmp_path, [task("J9999" + "_11" * 14 + ending)]))["9999"][-1] == last


def test_a_repeated_task_counts_once_and_a_repeated_number_gets_its_own_name(tmp_path):
    log = read_lines(tmp_path, [task("M1"), task("M1"), task("R1")])
    assert (log.groups["group"].n_unique(), len(log.groups), log.skipped) == (2, 2, {"repeated task": 1})


CONTAINERS = [
    container("c_1", 500),
    container("c_1", 0),
    container("c_2", 100, "allocated"),
    container("c_2", 300, "stopped"),
    container("c_3", 50, "unknow"),
    container("c_4", 700, app="late"),
    container("c_5", 0, app="broken", mem=0),
    container("c_5", 9, app="broken", mem=0),
]


def test_a_container_is_one_task_of_its_application(tmp_path):
    log = read_lines(tmp_path, CONTAINERS)
    assert timeline(log) == [
        ("c_1", 0, None, True),
        ("c_3", 0, None, True),
        ("c_2", 100_000, 200_000, True),
        ("c_4", 700_000, None, False),
    ]
    assert log.groups.select("high_priority", "tasks", "cpu", "mem").unique().rows() == [
        (True, 1, 4000, 5_760_000_000)
    ]
    assert (log.rows, log.skipped) == (8, {"no usable memory": 2})


@pytest.mark.parametrize(("start", "left"), [(250_000, [("c_2", 250_000, 50_000, True)]), (300_000, [])])
def test_a_window_opens_with_what_is_left_of_the_running_containers(tmp_path, start, left):
    log = read_lines(tmp_path, CONTAINERS, start=start, duration=60_000)
    assert timeline(log) == [("c_1", start, None, True), ("c_3", start, None, True), *left]


@pytest.mark.parametrize(("paper", "duration"), [(False, None), (True, 5000)])
def test_a_container_that_starts_again_runs_on_except_in_the_paper(tmp_path, paper, duration):
    lines = [container("c", 0), container("c", 5, "stopped"), container("c", 9)]
    assert read_lines(tmp_path, lines, paper=paper).groups["duration"].to_list() == [duration]


def test_machines_give_the_cores_of_the_cluster_but_no_jobs(tmp_path):
    machines = write(
        tmp_path / "m", ["m_1,0,2,1,96,100,USING", "m_1,9,2,1,96,100,USING", "m_2,0,2,,64,100,USING"]
    )
    assert read_log([machines, write(tmp_path / "b", [task()])]).cores == 160
    with pytest.raises(InputError, match="machine_meta, which holds no jobs"):
        read_log([machines])


def test_the_real_dirty_rows_are_accounted_for_and_leave_no_cycle(shared):
    log = read_log([shared / "data/alibaba/raw-dags.csv.gz", shared / "data/alibaba/machine_meta.csv.gz"])
    assert len(log.groups) + log.skipped.total() == log.rows == 55_874
    assert log.groups["job"].n_unique() + log.skipped_jobs == 2120
    assert (log.cores, log.start > 0) == (4034 * 96, True)
    rows = log.groups.select("job", "group", "parents").rows()
    links = nx.DiGraph(((job, parent), (job, group)) for job, group, before in rows for parent in before)
    assert links.number_of_edges() > 40_000
    assert nx.is_directed_acyclic_graph(links)
