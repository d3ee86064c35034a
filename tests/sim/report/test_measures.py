"""The numbers behind the figures, and which runs are drawn together."""

import json

import polars as pl
import pytest
from made_up import write_result

from hire.common.errors import InputError
from hire.sim.report import measures
from hire.sim.report.bands import over_seeds
from hire.sim.report.experiments import load_experiments
from hire.sim.report.figures import SATISFIED, TAIL_LATENCY


def only(folder):
    (experiment,), _ = load_experiments([folder])
    return experiment


def stamp(directory, **fields):
    usual = {"version": 1, "key": "k", "code": "c", "policy_code": "p", "inputs": "i", "seconds": 1}
    (directory / "sweep.json").write_text(json.dumps(usual | {"sizes": {}, "wanted_at": 0} | fields))


@pytest.mark.parametrize(
    ("degrees", "value"), [(1, 12.706), (2, 4.303), (4, 2.776), (30, 2.042), (999, 1.962)]
)
def test_critical_values_are_those_of_the_tables(degrees, value):
    values = pl.DataFrame({"point": 0, "value": [float(seed) for seed in range(degrees + 1)]})
    standard_error = values["value"].std() / len(values) ** 0.5
    assert over_seeds(values, ["point"])["margin"].item() / standard_error == pytest.approx(value, abs=1e-3)


def test_a_band_is_students_interval_cut_to_the_range_and_one_seed_has_none(tmp_path):
    for mu, shares in {0: [0], 0.2: [96, 98, 100], 0.5: [50, 60, 70], 1: [40, None]}.items():
        for seed, share in enumerate(shares):
            write_result(tmp_path, {"satisfied_inc_jobs": share}, mu=mu, seed=seed)
    table = measures.along_axis(only(tmp_path), SATISFIED).drop("policy", "switches", "level")
    assert table.rows() == [
        pytest.approx((0.2, 98, 93.03, 100, 4.97, 3), abs=0.01),
        pytest.approx((0.5, 60, 35.16, 84.84, 24.84, 3), abs=0.01),
        (1, 40, None, None, None, 1),
    ]


def test_a_percentile_of_time_has_a_geometric_mean(tmp_path):
    for seed, ms in enumerate((10, 100, 1000)):
        write_result(tmp_path, {"latency_ms": {"p99": ms}}, seed=seed)
    point = measures.along_axis(only(tmp_path), TAIL_LATENCY).select("low", "mean", "high").row(0)
    assert point == pytest.approx((100 / 10**2.484, 100, 100 * 10**2.484), rel=0.001)


def test_distributions_leave_out_the_warm_up_and_dead_groups_and_take_the_highest_mu(tmp_path):
    groups = [{"arrival_ms": 100, "dead": False, "latency_ms": ms} for ms in (0, 5, 50, 500)]
    groups += [groups[3] | {"arrival_ms": 99}, groups[3] | {"dead": True}]
    samples = [{"time_ms": time, "active_sram": load} for time, load in ((0, 99), (100, 10), (200, 30))]
    write_result(tmp_path, rows={"groups": groups, "samples": samples}, mu=0.8)
    write_result(tmp_path, rows={"groups": groups[:2]}, mu=0.1)
    tail = measures.latency_tail(only(tmp_path))
    assert tail["mean"].unique(maintain_order=True).to_list() == [0.75, 0.5, 0.25, 0]
    assert tail.filter(mean=0.25)["ms"][0] == pytest.approx(50, rel=0.13)
    loads = measures.utilisation(only(tmp_path))
    assert loads.select("resource", "mean").gather_every(50).rows() == [("sram", n) for n in (10, 20, 30)]


def test_the_solver_is_shown_for_hire_at_three_values_of_mu(tmp_path):
    rounds = [{"solver_ms": ms} for ms in (1, None, 10)]
    for policy, mus in {"coco": [1], "hire": [0, 0.2, 0.5, 0.7, 1]}.items():
        for mu in mus:
            write_result(tmp_path, {"solver_ms": {"p50": 1}}, {"rounds": rounds}, policy=policy, mu=mu)
    tail = measures.solver_tail(only(tmp_path))
    assert set(tail.select("policy", "mu").rows()) == {("hire", 0), ("hire", 0.5), ("hire", 1)}
    assert set(tail["mean"]) == {1, 0.5, 0}


def test_unlike_runs_are_never_averaged(tmp_path):
    for number, settings in enumerate([{}, {"duration": 60}, {"topology": "single"}, {"trace": "a/t.csv"}]):
        write_result(tmp_path / str(number), **settings)
    write_result(tmp_path / "elsewhere", trace="b/t.csv", seed=1)
    write_result(tmp_path / "longer", {"tasks": 6}, trace="c/t.csv", seed=2)
    write_result(tmp_path / "equal", trace="a/t.csv", equal_terms=True)
    experiments, notes = load_experiments([tmp_path, tmp_path / "0"])
    assert [(each.size, each.axis.name) for each in experiments] == [
        (3, "mu"),
        (2, "duration"),
        (1, "mu"),
        (1, "mu"),
    ]
    assert experiments[0].policies == ["hire", "hire (equal terms)"]
    assert experiments[0].notes == [
        "Missing: 1 of the grid's 4 runs (hire (equal terms), homogeneous, mu 1, seed 1)."
    ]
    assert "4 unlike configurations" in notes[0]


def test_seeds_of_a_workload_model_are_alike_though_their_sizes_differ(tmp_path):
    for seed in range(2):
        write_result(tmp_path, {"synthetic": True, "tasks": seed}, trace="model.yaml", seed=seed)
    assert only(tmp_path).seeds == [0, 1]


def test_files_of_one_name_and_other_content_are_unlike(tmp_path):
    for seed in range(2):
        stamp(write_result(tmp_path, trace="t.csv", seed=seed), inputs=str(seed))
    assert len(load_experiments([tmp_path])[0]) == 2


def test_of_two_results_of_a_run_the_one_that_a_sweep_last_wanted_counts(tmp_path):
    stamp(write_result(tmp_path / "a", {"satisfied_inc_jobs": 1}), wanted_at=2, policy_code="new")
    stamp(write_result(tmp_path / "b", {"satisfied_inc_jobs": 2}), wanted_at=1)
    stamp(write_result(tmp_path / "b", seed=1))
    experiment = only(tmp_path)
    assert measures.along_axis(experiment, SATISFIED)["mean"].to_list() == [1]
    assert experiment.notes[1:] == [
        "Earlier results of the same runs, left out: 1.",
        "The runs of hire come from more than one version of its code.",
    ]


def test_damage_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no result"):
        load_experiments([tmp_path])
    (write_result(tmp_path, seed=1) / "run.json").write_text("{")
    (write_result(tmp_path) / "groups.parquet").write_text("cut")
    (experiment,), (note,) = load_experiments([tmp_path])
    assert "run.json: not a result of hire sim" in note
    with pytest.raises(InputError, match=r"groups\.parquet: missing or damaged"):
        measures.latency_tail(experiment)
