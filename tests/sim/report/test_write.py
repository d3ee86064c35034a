"""The files of a report."""

import csv
import json
import re
from importlib.metadata import entry_points
from itertools import product

import numpy as np
import pytest
import typer
from made_up import write_result
from matplotlib.collections import LineCollection, PolyCollection
from programs import VICTIM, saved
from rows import write_batch_tasks
from typer.testing import CliRunner

from hire.cli.sweep import report
from hire.sim.config import SimConfig
from hire.sim.report import curves, measures
from hire.sim.report.experiments import load_experiments
from hire.sim.report.figures import SATISFIED, SPECS
from hire.sim.report.style import policy_styles
from hire.sim.report.write import write_report
from hire.sim.run import simulate


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_single_real_run_gives_every_figure(tmp_path):
    rivals = tmp_path / "rivals.csv"
    rivals.write_text("job,arrival_s,duration_s,cores,tasks,tenant\na,0,70,50,12,a\nb,0,70,50,12,b\n")
    traces = write_batch_tasks(tmp_path / "t.csv", 70), rivals
    profile = saved(VICTIM, tmp_path)
    config = SimConfig(trace=traces, topology="fat-tree:4", duration=130, profile=profile, critical=0.5)
    summary = simulate(config.model_copy(update={"start": 0, "detail": True}), tmp_path / "run")
    app = typer.Typer()
    app.command()(report)
    flags = [str(tmp_path / "run"), "--out", str(tmp_path / "out"), "--json"]
    (experiment,) = json.loads(CliRunner().invoke(app, flags, catch_exceptions=False).stdout)["experiments"]
    assert experiment["notes"] == ["There is one seed, so there are no confidence bands."]
    absent = (
        "against-testbed",
        "solver-time",  # no two requests compete in a round, so there is no flow
        "completion-time",
        "communication-time",
        "link-load",
        "busiest-link",
    )
    names = [spec.name for spec in SPECS if spec.name not in absent]
    assert list(experiment["figures"]) == names
    for name in names:
        pdf = (tmp_path / f"out/{name}.pdf").read_bytes()
        assert b"/FontFile2" in pdf
        assert b"/Subtype /Image" not in pdf
    (row,) = read_csv(tmp_path / "out/satisfied-jobs.csv")
    assert (float(row["mean"]), row["low"], row["synthetic"]) == (summary["satisfied_inc_jobs"], "", "false")
    page = (tmp_path / "out/index.html").read_text()
    assert re.findall(r'src="(\w+)', page) == ["data"] * len(names)
    links = set(re.findall(r'href="([^#"]+)"', page))
    assert links == {path.name for path in (tmp_path / "out").iterdir()} - {"index.html"}


def test_users_text_stays_text_and_a_synthetic_workload_is_named(tmp_path):
    policy, out = '=<script>$\\frac$"', tmp_path / "out"
    for mu in (0.5, 1):
        write_result(tmp_path / "runs", {"satisfied_inc_jobs": 50}, policy=policy, mu=mu, topology="<b>.yaml")
    write_result(tmp_path / "runs", topology="<i>.yaml")
    write_report([tmp_path / "runs"], out)
    page = (out / "index.html").read_text()
    assert not re.search("<script|<b>|<i>", page)
    assert "=&lt;script&gt;" in page
    assert "The workload is synthetic" in page
    assert read_csv(out / "1-runs.csv")[0]["policy"] == f"'{policy}"
    assert {(row["policy"], row["synthetic"]) for row in read_csv(out / "1-satisfied-jobs.csv")} == {
        (f"'{policy}", "true")
    }


def test_a_missing_cell_breaks_its_line(tmp_path):
    for policy, mu in (("hire", 0.2), ("hire", 1), ("k8", 0.5)):
        write_result(tmp_path, {"satisfied_inc_jobs": 10 * mu}, policy=policy, mu=mu)
    (experiment,), _ = load_experiments([tmp_path])
    figure = curves.means(experiment, measures.along_axis(experiment, SATISFIED), SATISFIED)
    np.testing.assert_allclose(figure.axes[0].lines[0].get_xydata(), [[20, 2], [50, np.nan], [100, 10]], 0.03)


@pytest.mark.parametrize(("spread", "kind"), [(0.1, PolyCollection), (40, LineCollection)])
def test_bands_that_would_cover_each_other_become_bars(tmp_path, spread, kind):
    for policy, mu, seed in product(("hire", "k8"), (0.2, 0.4, 0.5, 1), (0, 1)):
        write_result(
            tmp_path,
            {"satisfied_inc_jobs": 30 + 9 * (policy == "k8") + seed * spread},
            policy=policy,
            mu=mu,
            seed=seed,
        )
    (experiment,), _ = load_experiments([tmp_path])
    figure = curves.means(experiment, measures.along_axis(experiment, SATISFIED), SATISFIED)
    assert [isinstance(shape, kind) for shape in figure.axes[0].collections] == [True, True]


def test_policies_differ_without_colour():
    policies = [
        *entry_points(group="hire.policies").names,
        "k8 (equal terms)",
        "k8-timeout (equal terms)",
        "mine",
        "mine-timeout",
        "yours",
    ]
    assert len({style[1:] for style in policy_styles(policies).values()}) == len(policies)
