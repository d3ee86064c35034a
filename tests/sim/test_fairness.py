"""Tenants, and the figures of fairness between them and between jobs."""

from collections import Counter

import pytest
from rows import trace_of
from timelines import Run, plain
from tiny import STORE, cluster_of

from hire.sim.config import SimConfig
from hire.sim.models.inc import trace_jobs
from hire.sim.results.fairness import tenant_fairness
from hire.sim.traces.sources import load_trace


def holding(tenant, running, waiting):
    job = plain("j", tenant=tenant, count=running + waiting)
    job.groups[0].started, job.groups[0].running = running, {0: running}
    return job


@pytest.mark.parametrize(
    ("tenants", "index"),
    [
        ([(5, 10), (5, 90)], 1),
        ([(10, 10), (0, 90)], 0.5),
        ([(1, 0), (9, 90)], 1),
        ([(2, 0), (6, 9), (2, 9)], 9 / 10.5),
        ([(1, 0), (9, 0)], None),
        ([(1, 5)], None),
    ],
)
def test_tenants_are_compared_with_their_max_min_fair_shares(tenants, index):
    jobs = [holding(f"t{n}", *tasks) for n, tasks in enumerate(tenants)]
    assert tenant_fairness(jobs, jobs, cluster_of("single").servers, 5000) == pytest.approx(index)


def test_a_slowdown_is_flow_time_over_the_time_alone(tmp_path):
    jobs = plain("wide", ms=1900, count=4, cores=432), plain("late", 100, ms=500, cores=432)
    figures = Run(tmp_path, jobs).figures()
    wide, late = 2000 / 1900, 2500 / 500
    assert figures["job_slowdown"] == pytest.approx(
        {
            "mean": (wide + late) / 2,
            "max": late,
            "small": late,
            "medium": None,
            "large": None,
            "largest": wide,
        },
        abs=1e-3,
    )
    assert figures["jain_jobs"] == pytest.approx((wide + late) ** 2 / 2 / (wide**2 + late**2), abs=1e-3)


def test_jobs_without_an_owner_are_dealt_unequally_and_no_other_draw_changes():
    trace = trace_of(*({"job": f"j{n}"} for n in range(600)))
    one, three = (list(trace_jobs(trace, STORE, 0.5, tenants=tenants)) for tenants in (1, 3))
    counts = Counter(job.tenant for job in three)
    assert [counts[f"tenant{n}"] for n in (1, 2, 3)] == pytest.approx([327, 164, 109], rel=0.15)
    assert [g.demand for job in one for g in job.groups] == [g.demand for job in three for g in job.groups]


@pytest.mark.parametrize(
    ("text", "owner"),
    [
        (
            "".join(f"{n} 0 0 5 1 -1 -1 1 -1 -1 1 {user} 1 1 1 1 -1 -1\n" for n, user in enumerate((7, -1))),
            "user7",
        ),
        ("job,arrival_s,duration_s,cores,Tenant\na,0,1,1,shop\nb,0,1,1,\n", "shop"),
    ],
)
def test_a_trace_may_name_the_owner(tmp_path, text, owner):
    (tmp_path / "trace").write_text(text)
    trace = load_trace(SimConfig(trace=tmp_path / "trace"))
    assert [job.tenant for job in trace_jobs(trace, STORE)] == [owner, "tenant1"]
