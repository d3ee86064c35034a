"""`hire report --out` and `hire workload analyze --out` replace exactly what they wrote."""

import re

import pytest
from made_up import write_result
from trace_files import read_lines, swf_job

from hire.common.errors import HireWarning, InputError
from hire.sim.report.write import write_report
from hire.sim.workload import page
from hire.sim.workload.analysis import analyze

OWN = ("2024-runs.csv", "1-runs.csv", "hops.png", "2-detours.pdf", "thesis.pdf")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def drop_manifest(path):
    """Leaves the page as version 0.1.0 wrote it."""
    body, manifest, _ = path.read_bytes().partition(b"<!-- hire files")
    assert manifest
    chart = rb'<div class="wide">(<img alt="[^"]*" width="\d+")[^>]*></div>\s*<small>([\w-]+):'
    body = re.sub(chart, rb"<small>\2.pdf, \2.csv</small></figcaption>\1", body)
    path.write_bytes(body.replace(b'Arrivals" width="898"', b'Arrivals" width="900"'))
    for later in (*path.parent.glob("*.tex"), *path.parent.glob("workload-[!o]*.csv")):
        later.unlink()


@pytest.fixture
def runs(tmp_path):
    """One run with a figure to draw, and one with none."""
    return write_result(tmp_path / "a", {"satisfied_inc_jobs": 50}), write_result(tmp_path / "b")


@pytest.mark.parametrize("listed", [True, False])
def test_a_report_replaces_the_last_one_and_nothing_else(tmp_path, runs, listed):
    write_report(runs[:1], out := tmp_path / "out", png=True)
    assert {"satisfied-jobs.pdf", "satisfied-jobs.csv", "satisfied-jobs.png"} < contents(out).keys()
    if not listed:
        drop_manifest(out / "index.html")
    for name in OWN:
        (out / name).write_text("mine")
    write_report(runs[1:], out)
    assert contents(out).keys() == {"index.html", "runs.csv", *OWN}


@pytest.mark.parametrize("name", ["runs.csv", "index.html"])
@pytest.mark.parametrize("earlier", ["none", "listed", "unlisted"])
def test_a_users_file_of_the_same_name_stops_the_report(tmp_path, runs, name, earlier):
    (out := tmp_path / "out").mkdir()
    if earlier != "none":
        write_report(runs[1:], out)
    if earlier == "unlisted":
        drop_manifest(out / "index.html")
    (out / name).write_text("mine")
    before = contents(out)
    with pytest.raises(InputError, match=f"{name} .* would be lost"):
        write_report(runs[1:], out)
    assert contents(out) == before


def test_an_old_figure_that_the_user_changed_is_kept(tmp_path, runs):
    write_report(runs[:1], out := tmp_path / "out")
    (out / "satisfied-jobs.csv").write_text("with my notes")
    with pytest.warns(HireWarning, match="satisfied-jobs.csv is kept"):
        write_report(runs[1:], out)
    assert contents(out).keys() == {"index.html", "runs.csv", "satisfied-jobs.csv"}


@pytest.mark.parametrize("listed", [True, False])
def test_an_analysis_leaves_no_figure_of_the_last_trace(tmp_path, monkeypatch, listed):
    plain = [plot._replace(panels=(lambda axes, _: axes.set_axis_off(),) * 2) for plot in page.PLOTS]
    monkeypatch.setattr(page, "PLOTS", plain)

    def write(application):
        log = read_lines(tmp_path, [swf_job(i, 9 * i, i, i, application=application) for i in range(1, 9)])
        return page.write_analysis(analyze(log, None, None, True), "t", tmp_path / "out")

    first = contents((written := write(1)).parent)
    if not listed:
        drop_manifest(written)
    (written.parent / "workload-mine.pdf").write_text("mine")
    write(-1)
    assert contents(written.parent).keys() ^ first.keys() == {
        "workload-applications.pdf",
        "workload-applications.csv",
        "workload-mine.pdf",
    }
