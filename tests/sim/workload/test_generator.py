"""Drawing from a model, the built-in one above all."""

import polars as pl
import pytest

from hire.common.errors import InputError
from hire.sim.config import SimConfig
from hire.sim.traces.sources import load_trace
from hire.sim.traces.trace import GROUPS
from hire.sim.workload.generator import WorkloadGenerator
from hire.sim.workload.model import load_model, save_model

HOUR = 3_600_000
BUILT_IN = load_model()
SMALLEST = """\
version: 1
arrivals: {jobs-per-hour: [[60, 0]]}
classes:
- {from-tasks: 1, duration-s: {0: 10, 100: 20}, shapes: [[2, 4GB, 1]]}
"""


def drawn(start, duration, **options):
    return pl.concat(WorkloadGenerator(BUILT_IN, **options).window(start, duration))


def test_the_first_36_hours_are_as_large_as_the_real_ones():
    trace = load_trace(SimConfig(start=0, duration="36h", load=1))
    assert (trace.synthetic, trace.groups.schema) == (True, GROUPS)
    assert len(trace.groups) == pytest.approx(1.09e6, rel=0.03)
    assert trace.groups["tasks"].sum() == pytest.approx(93e6, rel=0.03)
    residents = trace.groups.filter("resident")
    assert residents["tasks"].sum() == pytest.approx(71_476, rel=0.02)
    assert residents.select("high_priority", "arrival", "duration").unique().rows() == [(True, 0, None)]


def test_the_default_window_opens_at_hour_24_and_load_scales_all_of_it():
    whole, tenth = (load_trace(SimConfig(load=load)) for load in (1, 0.1))
    assert whole.start == whole.groups["arrival"].min() == 24 * HOUR
    assert tenth.groups["resident"].sum() == 979
    assert len(tenth.groups) == pytest.approx(len(whole.groups) / 10, rel=0.05)


@pytest.mark.parametrize("load", [1, 30])
def test_a_job_is_the_same_in_every_window(load):
    wide, narrow = drawn(25 * HOUR - 9000, 18_000, load=load), drawn(25 * HOUR, 7000, load=load)
    assert len(narrow) > 0
    assert narrow.equals(wide.filter(pl.col("arrival").is_between(25 * HOUR, 25 * HOUR + 7000)))
    assert not narrow.equals(drawn(25 * HOUR, 7000, load=load, seed=1))


def test_links_lead_from_earlier_groups_and_the_paper_keeps_few():
    every, paper = (drawn(30 * HOUR, HOUR, load=0.1, paper_links=links) for links in (False, True))
    assert every.drop("parents").equals(paper.drop("parents"))
    for group, parents in every.select("group", "parents").rows():
        assert all(0 < int(parent) < int(group) for parent in parents)
    linked = [(groups["parents"].list.len() > 0).sum() for groups in (paper, every)]
    assert linked[0] / linked[1] == pytest.approx(BUILT_IN.jobs.paper_keeps_link, abs=0.03)


def test_a_model_typed_by_hand_repeats_its_hours(tmp_path):
    (path := tmp_path / "model.yaml").write_text(SMALLEST)
    groups = load_trace(SimConfig(trace=path, duration="3.9h")).groups
    assert sorted((groups["arrival"] // HOUR).value_counts().rows()) == [(0, 60), (2, 60)]
    assert groups["duration"].is_between(10_000, 20_000).all()
    assert groups.select("tasks", "cpu", "mem").unique().rows() == [(1, 2000, 4 * 10**9)]


@pytest.mark.parametrize("name", ["model.yaml", "model.json"])
def test_a_saved_model_is_the_same_model(tmp_path, name):
    save_model(BUILT_IN, tmp_path / name)
    assert load_model(tmp_path / name) == BUILT_IN


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("version: 1", "version: 2", ":1: version"),
        ("60, 0", "0, 0", ":2: arrivals.jobs-per-hour: should have a rate above 0"),
        ("60, 0", "nan", ":2: .* finite"),
        ("0]]}", "0]], surge-every: 7s}", "divides the period"),
        ("100: 20", "100: 5", ":4: .*percentile 100 is below"),
        ("100: 20", "90: 20", "should give the percentiles 0 and 100"),
        ("from-tasks: 1", "from-tasks: 2", "should start at 1"),
        ("shapes", "shape", "did you mean 'shapes'"),
    ],
)
def test_a_fault_in_a_model_is_placed(tmp_path, right, wrong, message):
    (path := tmp_path / "model.yaml").write_text(SMALLEST.replace(right, wrong))
    with pytest.raises(InputError, match=message):
        load_model(path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"duration": "30d", "load": 1}, "task groups, and the limit is"),
        ({"duration": "9000d", "load": 1e-6}, "days of this model"),
        ({"load": 1e9}, "at most 10,000"),
    ],
)
def test_too_much_is_refused_before_any_of_it_is_drawn(flags, message):
    with pytest.raises(InputError, match=message):
        load_trace(SimConfig(**flags))
