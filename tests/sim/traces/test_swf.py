"""The Standard Workload Format, and how its jobs fit on servers."""

import polars as pl
import pytest
from trace_files import read_lines, swf_job, write

from hire.common.errors import InputError
from hire.sim.config import SimConfig
from hire.sim.run import simulate
from hire.sim.traces.log import read_log
from hire.sim.traces.sources import load_trace


def test_unknown_fields_decimals_and_parts_of_jobs(tmp_path):
    lines = [
        "; MaxJobs: 999",
        swf_job(1, run="10.5", memory=2048),
        swf_job(2, run=0, cores=-1, asked=8, status=-1),
        swf_job(3, run=-1),
        swf_job(4, cores=-1),
        swf_job(5, submit=-1),
        "  ; a note",
        swf_job(6, run=20, status=2),
        swf_job(6, run=50),
        "7 0 -1 60 4",
    ]
    log = read_lines(tmp_path, lines)
    assert log.groups.select("job", "duration", "tasks", "mem").rows() == [
        ("1", 10_500, 4, 2**21),
        ("2", 1000, 8, 10**6),
        ("6", 50_000, 4, 10**6),
    ]
    reasons = ("no run time", "no processor count", "no submit time", "part of a job", "row cut short")
    assert (log.rows, log.skipped) == (8, dict.fromkeys(reasons, 1))


def test_a_word_among_the_numbers_is_placed(tmp_path):
    with pytest.raises(InputError, match=r":2: the run time field .* not '1,5'"):
        read_lines(tmp_path, [swf_job(), swf_job(2, run="1,5")])


def test_jobs_with_one_number_stay_apart(tmp_path):
    path = write(tmp_path / "log", [swf_job(1), swf_job(1)])
    assert read_log([path, path]).groups["job"].n_unique() == 4


@pytest.mark.filterwarnings("ignore:.*time zone")
@pytest.mark.parametrize(("zone", "hours"), [("Europe/Stockholm", [1, 2]), ("Nowhere", [1, 1])])
def test_the_clock_is_local_and_knows_summer_time(tmp_path, zone, hours):
    header = ["; UnixStartTime: 1041811200", "; TimeZone: 3600", f"; TimeZoneString: {zone}"]  # a Monday
    clock = read_lines(tmp_path, [*header, swf_job()]).on_the_clock(pl.Series([0, 26 * 604_800]))
    assert (clock % 604_800 // 3600).to_list() == hours


@pytest.mark.parametrize(
    ("job", "preset", "tasks", "cpu"),
    [
        (swf_job(cores=96), None, 1, 96_000),
        (swf_job(cores=256), None, 3, 85_333),
        (swf_job(cores=256), "paper", 1, 256_000),
        (swf_job(cores=8, memory=10**8), None, 3, 2667),
    ],
)
def test_a_job_wider_than_a_server_becomes_several_tasks(tmp_path, job, preset, tasks, cpu):
    config = SimConfig(trace=write(tmp_path / "log", [job]), topology="fat-tree:4", preset=preset)
    assert load_trace(config).groups.select("tasks", "cpu").rows() == [(tasks, cpu)]


def test_a_log_runs_to_its_end(tmp_path):
    path = write(tmp_path / "log", [swf_job(i, 10 * i, cores=96 * i) for i in range(1, 6)])
    summary = simulate(SimConfig(trace=path, topology="fat-tree:4", mu=0))
    assert (summary["tasks"], summary["job_states"]["finished"]) == (15, 5)


def test_a_real_log_with_no_status_and_no_requests(shared):
    log = read_log([shared / "data/swf/NASA-iPSC-1993-3.1-cln.swf.gz"])
    assert (log.rows, len(log.groups), log.cores, log.groups["tasks"].max()) == (18_239, 18_239, 128, 128)
