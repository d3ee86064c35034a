"""Paired comparisons, and what a report concludes from them."""

import polars as pl
import pytest
from made_up import write_result
from scipy import stats

from hire.common.errors import InputError
from hire.sim.report import curves, measures
from hire.sim.report.bands import paired_over_seeds
from hire.sim.report.experiments import load_experiments
from hire.sim.report.figures import FLOW_TIME, HOPS, SATISFIED, SPECS, TAIL_LATENCY
from hire.sim.report.page import omissions
from hire.sim.report.tables import findings, tables
from hire.sim.report.verdicts import verdicts_on

SHARES = {"hire": [50, 70, 90], "hire-plus": [53, 74, 93], "my#1%&": [40, 50, 81]}
HOPS_BY_SEED = {"hire": [3, 3, 3], "hire-plus": [2.5, 2.5, 2.5], "my#1%&": [1, 2, 3.9]}
LATENCIES = {"hire": [10, 100, 1000], "hire-plus": [20, 200, 2000], "my#1%&": [None] * 3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for policy in SHARES:
        for seed in range(3):
            summary = {"satisfied_inc_jobs": SHARES[policy][seed], "mean_hops": HOPS_BY_SEED[policy][seed]}
            summary |= {"latency_ms": {"p99": LATENCIES[policy][seed]}, "killed_tasks": 0}
            write_result(folder, summary, policy=policy, seed=seed)
    return folder


def test_a_paired_difference_is_scipys_and_skips_a_seed_that_one_side_lacks():
    rows = [
        (policy, seed, float(v)) for policy in ("hire", "hire-plus") for seed, v in enumerate(SHARES[policy])
    ]
    values = pl.DataFrame([*rows, ("hire-plus", 9, 0.0)], ["policy", "seed", "value"], orient="row")
    (pair,) = paired_over_seeds(values, [], "hire").to_dicts()
    expected = stats.ttest_rel(SHARES["hire-plus"], SHARES["hire"]).confidence_interval()
    assert (pair["low"], pair["high"], pair["seeds"]) == pytest.approx((*expected, 3))


def test_a_lead_in_every_seed_wins_although_the_intervals_overlap(folder):
    (experiment,), _ = load_experiments([folder])
    means = measures.along_axis(experiment, SATISFIED)
    assert means["low"].max() < means["high"].min()
    verdicts = [v for spec in SPECS if spec.measure for v in verdicts_on(experiment, spec.measure)]
    assert {v.measure.key: (v.best, v.outcome) for v in verdicts} == {
        "satisfied_inc_jobs": ("hire-plus", "within noise"),  # it beats the runner-up, and not the third
        "mean_hops": ("my#1%&", "within noise"),
        "killed_tasks": ("hire", "tie"),
        "latency_ms.p99": ("hire", "clear"),
    }
    assert verdicts[0].unbeaten == ["my#1%&"]
    assert findings(experiment, verdicts)["Homogeneous switches"][0] == (
        "hire wins, beyond the noise, on placement latency p99 "
        "(\N{MULTIPLICATION SIGN}0.50 against hire-plus)."
    )
    paired = tables(experiment, verdicts)[2].latex("one\nline")
    assert paired.startswith("% one line\n")
    assert r"Measure & hire-plus & my\#1\%\& \\" in paired
    assert r"$\uparrow$ & \textbf{+3.3 [1.9, 4.8]} & $-$13.0" in paired


def test_the_baseline_is_chosen_and_a_missing_policy_is_named(folder):
    (experiment,), _ = load_experiments([folder], baseline="Hire_Plus")
    assert measures.against_baseline(experiment, HOPS)["policy", "mean"].row(0) == ("hire", 0.5)
    (spec,) = (spec for spec in SPECS if spec.measure == TAIL_LATENCY)
    assert list(omissions(experiment, spec, spec.table(experiment))) == [
        "Not drawn (nothing to measure): my#1%&."
    ]
    with pytest.raises(InputError, match="--baseline: unknown policy 'hyre'; did you mean 'hire'"):
        load_experiments([folder], baseline="hyre")


def test_an_axis_holds_every_interval_and_need_not_start_at_zero(folder):
    (experiment,), _ = load_experiments([folder])
    table = measures.along_axis(experiment, SATISFIED).filter(policy="hire-plus")
    left, right = curves.means(experiment, table, SATISFIED).axes[0].get_xlim()
    assert 0 < left < table["low"].item() < table["high"].item() < right


def test_an_interval_that_would_flatten_the_others_ends_in_an_arrow(tmp_path):
    for policy, hops in {"hire": (3, 3.01), "k8": (3.1, 3.11), "yarn": (2, 4)}.items():
        for seed, value in enumerate(hops):
            write_result(tmp_path, {"mean_hops": value}, policy=policy, seed=seed)
    (experiment,), _ = load_experiments([tmp_path])
    figure = curves.means(experiment, measures.along_axis(experiment, HOPS), HOPS)
    assert figure.axes[0].get_xlim() == pytest.approx((2.75, 3.35), abs=0.05)
    assert figure.get_supxlabel() == "An arrow marks an interval that runs on"


def test_a_flow_time_over_fewer_jobs_gets_a_warning(tmp_path):
    for policy, jobs in {"hire": 10, "k8": 4}.items():
        write_result(tmp_path, {"mean_flow_time_s": jobs, "job_states": {"finished": jobs}}, policy=policy)
    (experiment,), _ = load_experiments([tmp_path])
    (sentences,) = findings(experiment, list(verdicts_on(experiment, FLOW_TIME))).values()
    assert sentences[0] == (
        "k8 is ahead, with too few seeds to judge the noise, on job flow time "
        "(\N{MINUS SIGN}6.0 s against hire)."
    )
    assert "k8 finished 4.0 where hire finished 10.0" in sentences[1]
