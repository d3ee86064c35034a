"""Tiny timelines, and the rows and figures that they leave."""

import numpy as np
import pytest
from timelines import Run, lasting, plain
from tiny import MB, cluster_of, composite_of, on_servers, on_switches, random_cluster, random_job

from hire.scheduler.framework.loading import load_policy
from hire.scheduler.model.decisions import Decisions, Placement
from hire.scheduler.model.jobs import Job
from hire.scheduler.policies.hire.policy import Hire
from hire.sim.engine.loop import Rules


@pytest.fixture
def run(tmp_path):
    return lambda *jobs, **options: Run(tmp_path, jobs, **options)


def with_inc(name, arrival=0, ms=10_000, sram=MB):
    job = Job(name, arrival)
    reduced, switch = on_servers(job), on_switches(job, sram=sram)
    reduced.links, switch.links = [switch], [reduced]
    composite_of(job, server=[on_servers(job)], sharp=[reduced, switch])
    return lasting(ms, job)


def test_tasks_start_when_their_round_ends_and_run_from_their_own_start(run):
    result = run(plain("j", 500, count=6))
    assert result.rows("rounds", "time_ms", "placed") == [(500, 4), (600, 2)]
    assert result.rows("groups", "latency_ms") == [(200,)]
    assert result.rows("jobs", "state", "end_ms") == [("finished", 1700)]
    assert (result.end, result.figures()["mean_flow_time_s"]) == (1700, 1.2)


def test_an_arrival_waits_for_the_running_round(run):
    assert run(plain("a"), plain("b", 30)).rows("groups", "latency_ms") == [(100,), (170,)]


def test_a_release_cuts_the_back_off_short(run):
    result = run(plain("hog", ms=30_000, count=4, cores=400), plain("late", 1000, cores=400))
    assert result.rows("rounds", "time_ms", "placed") == [(0, 4), (1000, 0), (26_100, 0), (30_100, 1)]


def test_no_round_starts_above_98_per_cent(run):
    result = run(plain("hog", ms=5000, count=4, cores=425), plain("small", 1000))
    assert result.rows("rounds", "time_ms") == [(0,), (5100,)]


@pytest.mark.parametrize(
    ("policy", "pause", "start"),
    [("hire-plus", False, 1000), ("flow-time", False, 1000), ("hire-plus", True, 5100)],
)
def test_other_policies_pause_only_if_the_run_says_so(run, policy, pause, start):
    jobs = plain("hog", ms=5000, count=4, cores=425), plain("small", 1000)
    result = run(*jobs, policy=load_policy(policy), rules=Rules(pause=pause))
    assert result.rows("rounds", "time_ms", "placed")[1] == (start, 1)


@pytest.mark.parametrize("policy", ["hire", "hire-plus", "yarn", "sparrow"])
@pytest.mark.parametrize("think_ms", [0, 40])
def test_one_think_time_holds_for_every_policy(run, policy, think_ms):
    result = run(plain("j"), policy=load_policy(policy), rules=Rules(think_ms=think_ms))
    assert result.rows("jobs", "end_ms") == [(1000 + think_ms,)]


def test_a_job_with_a_later_group_keeps_its_place_in_the_order(run):
    class Spy(Hire):
        def round(self, cluster, pending, now):
            seen.append([job.name for job in pending])
            return super().round(cluster, pending, now)

    seen, old = [], plain("old")
    on_servers(old, arrival=1050).duration = 1
    run(old, plain("young", 1000, count=8), policy=Spy())
    assert seen[:3] == [["old"], ["young"], ["old", "young"]]


def test_every_job_is_accounted_for_and_one_that_never_fits_blocks_nobody(run):
    jobs = plain("huge", cores=433), plain("short"), plain("long", ms=None), plain("wide", 4950, count=9)
    result = run(*jobs, end=5000)
    assert result.rows("jobs", "job", "state") == [
        ("huge", "rejected"),
        ("short", "finished"),
        ("long", "running"),
        ("wide", "waiting"),
    ]
    assert result.rows("groups", "latency_ms") == [(100,), (100,), (1000,)]
    assert result.figures()["rejected"] == {"a task needs more CPU than a server has": 1}


def test_a_run_with_no_end_stops_when_nothing_more_can_happen(run):
    result = run(plain("for ever", ms=None, count=4, cores=400), plain("blocked", 1000, cores=400))
    assert result.rows("jobs", "state") == [("running",), ("waiting",)]


def test_a_fall_back_kills_work_and_the_figures_show_it(run):
    served, refused = with_inc("served", ms=30_000, sram=20 * MB), with_inc("refused", 1000, sram=20 * MB)
    result = run(served, refused, plain("wakes the scheduler", 3000))
    assert result.rows("composites", "job", "served", "given_up") == [
        ("refused", False, True),
        ("served", True, False),
    ]
    assert result.rows("jobs", "job", "end_ms")[1] == ("refused", 13_200)
    figures = result.figures()
    assert (figures["served_composites"], figures["served_switch_seconds"]) == (50, 75)
    assert figures["satisfied_inc_jobs"] == pytest.approx(100 / 3, abs=0.001)
    assert figures["unserved_inc_groups"] == pytest.approx(100 / 3, abs=0.001)
    assert (figures["killed_tasks"], figures["mean_detour"], figures["mean_hops"]) == (20, 0, 1)
    after_warm_up = result.figures(measured_from=1000)
    assert after_warm_up["served_composites"] == 0
    assert after_warm_up["satisfied_inc_jobs"] == figures["satisfied_inc_jobs"]


def test_a_policy_can_choose_set_a_timer_and_withdraw_a_job(run):
    class Impatient:
        def round(self, cluster, pending, now):
            if now == 0:
                inc = job.composites[0].flavors[1]
                placements = [Placement(group, np.array([0])) for group in inc.groups]
                return Decisions(placements, choices=[inc], think_ms=3, wake_at=700)
            if not pending:
                return Decisions(restarts=[job], think_ms=1)
            return Decisions([Placement(job.groups[2], np.array([3]))], think_ms=2)

    job = with_inc("j")
    result = run(job, policy=Impatient())
    assert result.rows("rounds", "time_ms") == [(0,), (700,), (701,)]
    assert result.rows("groups", "dead", "started", "killed", "latency_ms") == [
        (True, 0, 1, None),
        (True, 0, 1, None),
        (False, 1, 0, 703),
    ]
    assert result.rows("jobs", "end_ms", "served") == [(10_703, 0)]


@pytest.mark.parametrize(("shared_per_task", "reserved"), [(False, 24), (True, 42)])
def test_samples_tell_reserved_from_needed(run, shared_per_task, reserved):
    cluster, job = cluster_of("triangle"), Job("j", 0)
    cluster.switches.shared_per_task = shared_per_task
    for _ in range(2):
        on_switches(job, service="hovercraft", stages=3).restrict("barred", np.array([True, False, False]))
    rows = run(job, cluster=cluster, end=60_000).rows("samples", "time_ms", "switch_stages", "active_stages")
    assert rows == [(0, 0, None), (60_000, 100 * reserved / 144, 50)]


@pytest.mark.parametrize("seed", range(8))
def test_random_workloads_drain_and_leave_the_ledger_empty(run, seed):
    random, cluster = np.random.default_rng(seed), random_cluster(seed)
    jobs = [lasting(int(random.integers(1, 5000)), random_job(random, cluster, 700 * i)) for i in range(12)]
    jobs = [job for job in jobs if job.groups]
    result = run(*jobs, cluster=cluster)
    states = result.figures()["job_states"]
    assert (sum(states.values()), states["running"]) == (len(jobs), 0)
    assert states["finished"] > 0
    assert (cluster.server_free == cluster.server_capacity).all()
    assert (cluster.switch_free == cluster.switch_capacity).all()
