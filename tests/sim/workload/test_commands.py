"""`hire workload`, as it is typed."""

import json
import re

import polars as pl
import pytest
from trace_files import container, office_log, write
from typer.testing import CliRunner

from hire.cli.workload import workload
from hire.common.errors import InputError
from hire.sim.config import SimConfig
from hire.sim.traces.sources import load_trace


@pytest.fixture(autouse=True)
def in_a_directory_with_a_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    office_log(tmp_path / "log.swf", weeks=3)


def hire(command):
    text = CliRunner().invoke(workload, command.split(), catch_exceptions=False).stdout
    return json.loads(text) if "--json" in command else text


def test_fit_generate_and_analyze_follow_each_other(tmp_path):
    assert hire("fit log.swf --out new/model.yaml --json")["jobs"] == 900
    assert (tmp_path / "new/model.yaml").stat().st_size < 5000
    usual = hire("generate new/model.yaml --jobs 900 --seed 1 --out a.swf --json")
    hire("generate new/model.yaml --jobs 900 --seed 1 --out b.swf")
    assert (tmp_path / "a.swf").read_text() == (tmp_path / "b.swf").read_text()
    tripled = hire("generate new/model.yaml --duration 21d --load 3 --out c.swf.gz --json")
    assert tripled["jobs"] == pytest.approx(3 * usual["jobs"], rel=0.05)
    report = hire("analyze a.swf --json")
    assert [report[key] for key in ("format", "rows", "jobs", "skipped")] == ["swf", 900, 900, {}]
    assert (report["synthetic"], report["arrivals"]["calendar"]) == (True, True)


def test_our_own_form_gives_the_simulator_what_the_model_would():
    hire("generate --duration 10m --load 0.1 --seed 4 --residents --out t.csv.gz")
    from_file = load_trace(SimConfig(trace="t.csv.gz"))
    assert from_file.synthetic
    assert from_file.groups.equals(load_trace(SimConfig(duration="10m", load=0.1, seed=4)).groups)


def test_swf_has_a_row_for_each_job_and_the_same_work():
    written = hire("generate --jobs 500 --out t.swf --json")
    groups = load_trace(SimConfig(trace="t.swf", topology="fat-tree:2")).groups
    core_s = groups.select((pl.col("tasks") * pl.col("cpu") / 1000 * pl.col("duration") / 1000).sum()).item()
    assert len(groups) == 500 < written["task_groups"]
    assert core_s == pytest.approx(written["mean_busy_cores"] * written["span_s"], rel=0.02)


def test_the_page_has_every_plot_and_keeps_names_as_text(tmp_path):
    rows = [f"j{i},{60 * i},{10 + i % 7},{1 + i % 2},{i % 3}" for i in range(300)]
    write(tmp_path / "<i>.csv", ["job,arrival_s,duration_s,cores,application", *rows, "=<b>[red],5,1e7,900,"])
    text = hire("analyze <i>.csv --out plots")
    assert "1 job removed by DBSCAN" in text
    assert "=<b>[red]" in text
    page = (tmp_path / "plots/workload.html").read_text("utf-8")
    assert page.count("<img") == len(list(tmp_path.glob("plots/*.pdf"))) == 6
    assert set(re.findall('href="(.+?)"', page)) == {path.name for path in tmp_path.glob("plots/workload-*")}
    assert pl.read_csv("plots/workload-arrivals.csv").filter(panel="left")["jobs"].sum() == 300
    assert "with outliers</th><td>4.49<" in page
    assert "=&lt;b&gt;" in page
    assert "<b>" not in page and "<i>" not in page
    assert pl.read_csv("plots/workload-outliers.csv")["job"].to_list() == ["'=<b>[red]"]
    assert hire("fit <i>.csv --drop-outliers --out m.yaml --json")["outliers"] == 1


def test_a_window_is_not_taken_for_the_whole_trace(tmp_path):
    write(tmp_path / "t.csv", ["job,arrival_s,duration_s,cores", *(f"j{i},{60 * i},9,1" for i in range(9))])
    text = hire("analyze t.csv --start 2m --duration 3m")
    assert "9 rows in all" in text
    assert "4 usable jobs over 3 min, from trace time 120 s" in text


def test_one_job_that_never_ends_still_gives_a_page(tmp_path):
    write(tmp_path / "c.csv", [container("c", 0)])
    assert hire("analyze c.csv --out one.html --json")["page"] == "one.html"
    assert "1 job, left out of the run times" in (tmp_path / "one.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit log.swf --out log.swf", "is the input"),
        ("fit missing.swf --out kept", "missing.swf: No such file"),
        ("fit log.swf --eps 1 --out kept", "need --drop-outliers"),
        ("fit log.swf --out kept/model.yaml", "cannot write there"),
        ("analyze log.swf --format SFW", "did you mean 'swf'"),
        ("analyze log.swf --eps nan", "DBSCAN needs"),
        ("analyze log.swf --min-points 1000", "every job for an outlier"),
        ("analyze log.swf --start soon", "--start: 'soon' is not a time"),
        ("generate log.swf --out kept", "log.swf: this is a trace"),
        ("generate --jobs 5 --duration 1h --out kept", "not both"),
        ("generate --load 0 --out kept", "above 0"),
        ("generate --start 1h --duration 1m --out kept", "no job arrives"),
        ("generate --residents --out t.swf", "SWF cannot say"),
    ],
)
def test_bad_input_gets_a_message_and_loses_nothing(tmp_path, command, message):
    write(tmp_path / "kept", ["earlier work"])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=message):
        hire(command)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
