"""The offline bounds, and tenants' estimates."""

from dataclasses import replace
from random import Random

import pytest
from rows import write_batch_tasks
from tiny import MB, SERVICES, STORE, cluster_of, composite_of, on_servers

from hire.common.errors import HireError, InputError
from hire.scheduler.model.jobs import Job
from hire.sim.bounds import optimum
from hire.sim.bounds.composites import Need, Problem, Relaxation, problem_of
from hire.sim.config import SimConfig
from hire.sim.models.estimates import Tenants, parse_estimates
from hire.sim.results.store import load_result
from hire.sim.run import simulate


def need(arrival=0, seconds=10, service="sharp", sram=MB, groups=(1,)):
    return Need(1000 * arrival, 1000 * seconds, SERVICES.index(service), (0, sram, 0), groups)


def problem(*needs, spec="single", wait_ms=0):
    return Problem(cluster_of(spec), list(needs), 100_000, wait_ms)


@pytest.mark.parametrize(
    ("case", "exact", "relaxed"),
    [
        (problem(*[need(sram=8 * MB)] * 4), 2, 2),
        (problem(need(0, 30, sram=12 * MB), need(1, 5, sram=12 * MB), need(6, 5, sram=12 * MB)), 2, 2),
        (problem(need(0, 3, sram=12 * MB), need(1, 9, sram=12 * MB), wait_ms=1999), 1, 1),
        (problem(need(0, 3, sram=12 * MB), need(1, 9, sram=12 * MB), wait_ms=2000), 2, 2),
        (problem(*(need(service=s) for s in ("sharp", "r2p2", "harmonia", "netchain"))), 3, 4),
        (problem(*(need(service=s) for s in ("daiet", "hovercraft"))), 2, 2),
        (problem(need(groups=(2,)), need(groups=(1, 1))), 1, 2),
    ],
    ids=[
        "whole tasks",
        "foresight",
        "too late",
        "waiting",
        "three services",
        "contexts",
        "distinct switches",
    ],
)
def test_small_cases(case, exact, relaxed):
    assert optimum.most_composites(case) == exact
    assert Relaxation(case).most_composites() == pytest.approx(100 * relaxed / len(case.needs))


def test_a_floor_on_switch_seconds_costs_requests():
    relaxation = Relaxation(
        problem(need(0, 30, sram=22 * MB), need(1, 5, sram=22 * MB), need(6, 5, sram=22 * MB))
    )
    assert relaxation.most_switch_seconds() == pytest.approx(75)
    assert [relaxation.most_composites(floor) for floor in (25, 75)] == pytest.approx([200 / 3, 100 / 3])
    with pytest.raises(HireError, match="no schedule serves 80 %"):
        relaxation.most_composites(80)


@pytest.mark.parametrize("seed", range(4))
def test_the_relaxation_is_never_below_the_optimum(seed):
    random = Random(seed)
    cluster = STORE.cluster(STORE.topology("triangle", "paper").with_setup("random2", SERVICES[:4], seed))
    needs = [
        need(
            random.randrange(8), random.randint(1, 9), random.choice(SERVICES[:4]), random.randint(6, 15) * MB
        )
        for _ in range(12)
    ]
    case = Problem(cluster, needs, 100_000, 1000)
    assert 100 * optimum.most_composites(case) / 12 - 1e-6 <= Relaxation(case).most_composites() < 100


def test_a_large_case_is_not_tried_exactly():
    with pytest.raises(InputError, match="too large"):
        optimum.most_composites(replace(problem(), needs=[need()] * 1000))


@pytest.fixture
def config(tmp_path):
    trace = write_batch_tasks(tmp_path / "t.csv")
    return SimConfig(trace=trace, topology="fat-tree:2", preset="paper", duration=35, policy="hire-plus")


def test_the_bound_counts_the_run_s_composites_and_lies_above_it(config, tmp_path):
    served = simulate(config, tmp_path / "run")["served_composites"]
    composites = load_result(tmp_path / "run").scan("composites").collect()
    case = problem_of(config)
    assert sorted(composites["switch_ms"]) == sorted(need.switch_ms for need in case.needs)
    assert served <= Relaxation(case).most_composites() < 100


def test_estimates_change_nothing_for_a_policy_that_reads_none(config):
    def figures(estimates):
        summary = simulate(config.model_copy(update={"policy": "hire", "estimates": estimates}))
        return [summary[key] for key in ("served_switch_seconds", "mean_flow_time_s", "rounds")]

    assert figures("exact") == figures(2) == figures("none")


@pytest.mark.parametrize("estimates", ["none", 2])
def test_a_policy_sees_only_the_estimate(estimates):
    job = Job("j", 0)
    for _ in range(50):
        on_servers(job).duration = 1000
    composite_of(job, server=job.groups[:1], sharp=job.groups[1:2])
    assert Tenants(estimates).submit(job) == dict.fromkeys(job.groups, 1000)
    seen = [group.duration for group in job.groups]
    assert seen[0] == seen[1]
    assert set(seen) == {None} if estimates == "none" else 500 <= min(seen) < 600 < 1700 < max(seen) <= 2000


@pytest.mark.parametrize("text", ["0.5", "inf", "some"])
def test_bad_estimates_are_refused(text):
    with pytest.raises(InputError, match="exact, none, or a factor"):
        parse_estimates(text)
