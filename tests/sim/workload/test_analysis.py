"""DBSCAN, and the figures of an analysis."""

import numpy as np
import pytest
from trace_files import container, office_log, read_lines, swf_job

from hire.sim.traces.log import read_log
from hire.sim.workload.analysis import analyze
from hire.sim.workload.outliers import Dbscan


@pytest.mark.parametrize("seed", range(5))
def test_noise_is_what_the_definition_says(seed):
    points = np.random.default_rng(seed).standard_t(3, (400, 2)).round(1)
    near = np.linalg.norm(points[:, None] - points, axis=2) <= 0.45
    noise = ~near[:, near.sum(axis=1) >= 6].any(axis=1)
    assert 0 < noise.sum() < 200
    assert Dbscan(0.45, 6).noise(points).tolist() == noise.tolist()


def test_a_planted_outlier_is_named_and_the_pattern_is_found(tmp_path):
    log = read_log(
        [office_log(tmp_path / "log", extra=[swf_job(9999, 40_000, 10**7, 4096), swf_job(run=-1)])]
    )
    report = analyze(log).report
    assert (report["rows"], report["jobs"], report["skipped"]) == (1802, 1801, {"no run time": 1})
    assert report["outliers"]["largest"][0]["job"] == "9999"
    assert report["outliers"]["removed"] < 20
    assert (report["cores"]["max"], analyze(log, keep_outliers=True).report["cores"]["max"]) == (32, 4096)
    assert report["with_outliers"]["cores"]["max"] == 4096
    by_hour, by_weekday = report["arrivals"]["by_hour"], report["arrivals"]["by_weekday"]
    assert sum(by_hour[9:18]) == sum(by_weekday[:5]) == 1801 - report["outliers"]["removed"]
    assert [row["application"] for row in report["applications"]] == [1, 2]
    assert report["correlations"]["cores"]["run_time_s"] == pytest.approx(0.55, abs=0.05)
    assert report["correlations"]["cores"]["application"] > 0.7
    assert report["correlations"]["cores"]["weekday"] < 0.1


def test_bursts_and_load_by_hand(tmp_path):
    times = [0, 0, 0, 10, 20, 30, 30, 40]
    lines = ["; MaxProcs: 16", *(swf_job(i, time, run=10) for i, time in enumerate(times))]
    report = analyze(read_lines(tmp_path, lines)).report
    assert report["bursts"]["largest"] == [{"arrival_s": 0, "jobs": 3}, {"arrival_s": 30, "jobs": 2}]
    counts = np.bincount(times)[:40]
    assert report["bursts"]["dispersion"] == [{"scale_s": 1, "index": round(counts.var() / counts.mean(), 3)}]
    # The last job does its work after the last arrival.
    assert (report["mean_busy_cores"], report["offered_cores"], report["load"]) == (7, 8, round(7 / 16, 3))


def test_jobs_that_never_end_have_no_run_time(tmp_path):
    report = analyze(read_lines(tmp_path, [container("c", 0)])).report
    assert (report["endless_jobs"], report["run_time_s"]["mean"], report["cores"]["mean"]) == (1, None, 4)
