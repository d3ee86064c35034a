"""A table is read by its headings or refused, and nothing in it is dropped without a word."""

import pytest
from trace_files import BATCH_HEADER, read_lines, swf_job, task, write

from hire.common.errors import HireWarning, InputError
from hire.sim.traces import files
from hire.sim.traces.log import read_log
from hire.sim.workload.analysis import analyze

pytestmark = pytest.mark.filterwarnings("error::hire.common.errors.HireWarning")

HEADER = "job,group,arrival_s,duration_s,tasks,cores"
JOBS = ["etl,map,0,60,40,1", "etl,reduce,0,90,4,2", "web,front,10,100,3,1"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([BATCH_HEADER.replace("end_time", "duration"), task()], "lacks end_time, and has 'duration'"),
        (["a,b,c,d,e,f,g,h,i", task()], "lacks task_name, instance_num"),
        (
            ["job,group,arrival_s,duration_s,num_tasks,cores,memory_gb", "a,w,0,100,64,1,9999"],
            "'num_tasks', did you mean 'tasks'.*'memory_gb', did you mean 'mem_gb'",
        ),
        ([f"{HEADER},GPU", "a,w,0,1,1,1,2"], "'GPU', did you mean 'gpus'"),
        ([f"{HEADER},mem_mb", "a,w,0,1,1,1,2"], "'mem_mb', did you mean 'mem_gb'"),
        ([f"{HEADER},prio", "a,w,0,1,1,1,high"], "'prio', did you mean 'priority'"),
        ([HEADER.replace("duration_s", "duration_ms"), *JOBS], "'duration_ms', did you mean 'duration_s'"),
        ([f"{HEADER},Cores", "a,w,0,1,1,1,2"], "columns 6 and 7 are both cores"),
    ],
)
def test_a_header_that_leaves_a_doubt_is_refused(tmp_path, lines, message):
    with pytest.raises(InputError, match=f"trace:1: .*{message}"):
        read_lines(tmp_path, lines)


def test_our_columns_have_no_order_to_fall_back_on(tmp_path):
    with pytest.raises(InputError, match="needs the headings job, arrival_s, duration_s, cores"):
        read_lines(tmp_path, JOBS)
    with pytest.raises(InputError, match="needs a header"):
        read_lines(tmp_path, ["1,0,60,40"], format="hire")


def test_other_words_for_alibabas_columns_are_read_by_name(tmp_path):
    rows = [task("j_1", "M1"), task("j_1", "R2_1"), task("j_2", "M1"), task("j_3", "M1")]
    log = read_lines(tmp_path, ["job,instances,task,type,state,start,end,cpu,mem", *rows])
    assert log.groups.select("job", "group").rows() == [
        ("j_1", "1"),
        ("j_1", "2"),
        ("j_2", "1"),
        ("j_3", "1"),
    ]


def test_what_pandas_saves_by_default(tmp_path):
    lines = [
        ",0,1,2,3,4,5,6,7,8",
        "0,M1,2.0,j_1,1,Terminated,100,160,100.0,0.5",
        "1,R2_1,1.0,j_1,1,Terminated,160,170,100.0,0.5",
    ]
    groups = read_lines(tmp_path, lines).groups
    assert groups.select("job", "tasks", "duration").rows() == [("j_1", 2, 60_000), ("j_1", 1, 10_000)]


def test_a_heading_may_have_its_unit_in_brackets(tmp_path):
    groups = read_lines(tmp_path, ["Job,Arrival (s),Duration [s],Cores,memGB,GPUs", "a,1,2,3,4,0.5"]).groups
    assert groups.select("arrival", "duration", "mem", "gpu").rows() == [(1000, 2000, 4 * 10**9, 500)]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([f"{HEADER},department", *(f"{job},x" for job in JOBS)], "column 'department' is ignored"),
        ([f"{HEADER},", *JOBS[:2], f"{JOBS[2]},x"], "column 7, which has no name, is ignored"),
        ([HEADER, *JOBS, "Total,,10,250,47,4"], ":5: the row 'Total' sums up others"),
        ([HEADER, *JOBS[:2], "etl Total,,,,44,3", JOBS[2], "web Total,,,,3,1", "Sum:,,,,47,4"], "sums up"),
        ([HEADER, *JOBS, "#12,w,0,1,1,1"], ":5: a row that starts with # is a comment"),
        ([f"{HEADER},parents", *JOBS[:2], f'{JOBS[2]},"map,reduce"'], "'map,reduce' of job 'web'"),
    ],
)
def test_what_is_left_out_is_told_once(tmp_path, lines, message):
    with pytest.warns(HireWarning, match=message) as told:
        log = read_lines(tmp_path, lines)
    assert (log.groups["tasks"].sum(), log.skipped) == (47, {})
    assert len(told) == 1


def test_a_total_is_found_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "HEAD", 600)
    monkeypatch.setattr(files, "BLOCK", 600)
    with pytest.warns(HireWarning, match="sums up"):
        log = read_lines(tmp_path, [HEADER, *JOBS * 100, "TOTAL,,1000,25000,4700,400"])
    assert log.groups["tasks"].sum() == 4700


def test_a_job_called_sum_stays_a_job(tmp_path):
    with pytest.warns(HireWarning, match="'sum' is read as a name"):
        assert read_lines(tmp_path, [HEADER, *JOBS, "sum,w,10,5,2,4"]).groups["tasks"].sum() == 49


def test_a_total_of_machines_is_no_machine(tmp_path):
    machines = ["m_1,0,2,7,96,100,USING", "m_2,0,2,7,64,100,USING", "Total,0,4,14,160,200,"]
    with pytest.warns(HireWarning, match="sums up"):
        assert read_log([write(tmp_path / "m", machines), write(tmp_path / "b", [task()])]).cores == 160


@pytest.mark.parametrize("word", ["#N/A", "NaN"])
def test_a_missing_duration_does_not_silently_mean_for_ever(tmp_path, word):
    with pytest.warns(HireWarning, match=f":2: '{word}' in duration_s is read as an empty cell"):
        assert read_lines(tmp_path, [HEADER, f"a,w,0,{word},1,1"]).groups["duration"].to_list() == [None]


def test_a_point_among_semicolons_needs_another_to_show_its_meaning(tmp_path):
    lines = [HEADER.replace(",", ";"), "a;w;0;1.200;1;1"]
    with pytest.raises(InputError, match=r":2: .* write 1200 or 1,200"):
        read_lines(tmp_path, lines)
    assert read_lines(tmp_path, [*lines, "b;w;0;1;1;0.5"]).groups["duration"].to_list() == [1200, 1000]


def test_names_in_another_encoding_stay_apart(tmp_path):
    (path := tmp_path / "t").write_bytes(f"{HEADER}\nré,w,0,1,1,1\nrè,w,0,1,1,1\n".encode("cp1252"))
    assert read_log([path]).groups["job"].n_unique() == 2


def test_a_remark_may_follow_a_value_of_swfs_header(tmp_path):
    jobs = [swf_job(1, 0, 100, 64), swf_job(2, 50, 100, 32), swf_job(3, 200, 100, 96)]
    log = read_lines(tmp_path, ["; MaxNodes: 16", "; MaxProcs: 128 (32 96)", *jobs])
    report = analyze(log, None, None, True).report
    assert (log.cores, report["offered_cores"], report["load"]) == (128, 96, 48 / 128)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["; MaxProcs: 1,024", swf_job()], "MaxProcs is ignored"),
        (["; MaxProcs: 1 024", swf_job()], "MaxProcs is ignored"),
        (["; UnixStartTime: 0", "; TimeZoneString: Nowhere", swf_job()], "'Nowhere' is unknown"),
        ([f"{swf_job()} 8"], ":1: the fields after SWF's 18"),
    ],
)
def test_swf_tells_what_it_does_not_understand(tmp_path, lines, message):
    with pytest.warns(HireWarning, match=message):
        assert read_lines(tmp_path, lines).cores is None
