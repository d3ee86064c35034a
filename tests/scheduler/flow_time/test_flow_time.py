"""`flow-time` on four servers of 432 cores, and under the live layer."""

import gc

import numpy as np
import pytest
from timelines import Run, lasting, plain
from tiny import MB, STORE, cluster_of, composite_of, on_servers, on_switches

from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.model.jobs import Job
from hire.scheduler.plugins import ordering, price_placement
from hire.scheduler.plugins.run_times import RunTimes
from hire.scheduler.policies.flow_time import FlowTime
from hire.scheduler.requests.parsing import parse_request
from hire.sim.config import SimConfig
from hire.sim.models.estimates import Tenants
from hire.sim.models.faults import Slowness, draw_faults


@pytest.fixture
def run(tmp_path_factory):
    def run(*jobs, fairness=0, policy=None, estimates="exact", faults=(), **options):
        policy = policy or FlowTime(fairness=fairness)
        jobs = sorted(jobs, key=lambda job: job.arrival)
        scratch = tmp_path_factory.mktemp("run")
        return Run(scratch, jobs, policy=policy, tenants=Tenants(estimates), faults=iter(faults), **options)

    return run


@pytest.fixture
def set_patience(monkeypatch):
    def set_patience(mean_run_times):
        for module in (ordering, price_placement):
            monkeypatch.setattr(module, "PATIENCE_RUNS", mean_run_times)

    return set_patience


def ends(result):
    return dict(result.rows("jobs", "job", "end_ms"))


def whole(name, arrival=0, ms=1000, count=4, **options):
    """A task fills a server."""
    return plain(name, arrival, ms, count=count, cores=400, **options)


def test_the_job_with_the_least_work_goes_first_unless_another_has_high_priority(run, monkeypatch):
    monkeypatch.setattr(ordering, "_serve_first_task", lambda *_: 0)
    urgent = whole("urgent", ms=9000)
    urgent.high_priority = True
    result = run(whole("long", ms=5000), whole("short"), urgent)
    assert ends(result) == {"urgent": 9100, "short": 10_200, "long": 15_300}


def test_without_estimates_it_learns_which_job_is_short_from_its_first_task(run):
    result = run(whole("long", ms=9000, count=13), whole("short", count=14), estimates="none")
    assert ends(result)["short"] < 20_000 < ends(result)["long"]


def test_a_stream_of_small_tasks_cannot_keep_a_large_one_out_for_ever(run, set_patience):
    set_patience(1)
    stream = [plain(f"s{n}", 250 * n, ms=3000, cores=144) for n in range(400)]
    assert ends(run(*stream, whole("large", 5000, count=1)))["large"] < 50_000


def test_no_server_is_held_for_ever_for_a_task_that_cannot_fit(run, set_patience):
    set_patience(1)
    large = plain("large", 5000, cores=400)
    large.high_priority = True
    endless, later = plain("endless", ms=None, count=4, cores=250), plain("later", 6000, count=4, cores=150)
    later.groups[0].duration = None
    result = run(endless, large, later)
    assert dict(result.rows("groups", "job", "started")) == {"endless": 4, "large": 0, "later": 4}


def test_waiting_raises_a_bid_until_it_beats_any_stream_of_short_jobs(run, set_patience):
    def end(patience):
        set_patience(patience)
        stream = [whole(f"s{n}", 1000 * n) for n in range(60)]
        return ends(run(*stream, whole("long", 500, ms=8000)))["long"]

    assert end(0.1) < 60_000 < end(1000)


def test_prices_keep_room_for_small_jobs_only_while_they_keep_coming(run):
    def result(policy):
        small = [plain(f"s{n}", 200 * n, ms=10_000, cores=8) for n in range(200)]
        hog = plain("hog", 51_000, ms=900_000, count=1728)
        return run(*small, hog, plain("late", 52_000, cores=8), policy=policy)

    unpriced = FlowTime(fairness=0)
    unpriced.placer.lookahead = 0
    priced, free = result(FlowTime(fairness=0)), result(unpriced)
    assert ends(priced)["late"] < 54_000 < 900_000 < ends(free)["late"]
    cpu = dict(priced.rows("samples", "time_ms", "server_cpu"))
    assert cpu[60_000] < 98 < cpu[600_000]


def test_fairness_gives_a_tenant_of_large_jobs_its_share(run):
    def result(fairness):
        many = [plain(f"s{n}", ms=20_000, count=2, cores=100, tenant="many") for n in range(60)]
        return run(*many, plain("big", ms=20_000, count=48, cores=100, tenant="one"), fairness=fairness)

    fast, fair = result(0), result(1)
    assert fast.figures()["mean_flow_time_s"] < fair.figures()["mean_flow_time_s"]
    assert fast.figures()["jain_tenants"] < 0.7 < 0.88 < fair.figures()["jain_tenants"]


def test_fairness_lets_a_large_job_in_among_small_ones(run):
    def end(fairness):
        small = [whole(f"s{n}", 2000 * n, ms=1900) for n in range(40)]
        return ends(run(*small, whole("large", 100, ms=4000, count=12), fairness=fairness))["large"]

    assert end(1) < 0.7 * end(0)


def test_a_straggler_is_copied_and_its_server_is_shunned(run):
    def result(copies):
        policy = FlowTime(fairness=0)
        policy.speculation.copies = copies
        jobs = whole("a", ms=10_000), whole("b", 30_000)
        return run(*jobs, estimates="none", faults=[Slowness(0, 2, 10)], policy=policy)

    copied, left = result(copies=True), result(copies=False)
    assert (ends(copied), copied.figures()["copies"]) == ({"a": 22_200, "b": 32_200}, 1)
    assert (ends(left)["a"], left.figures()["copies"]) == (100_100, 0)
    assert copied.left_nothing()


def test_a_straggler_is_not_copied_if_its_job_waits_for_something_else(run):
    job = whole("a", ms=10_000)
    on_servers(job).duration = 500_000
    assert run(job, faults=[Slowness(0, 2, 4)]).figures()["copies"] == 0


@pytest.mark.parametrize("seed", range(2))
def test_copies_survive_failures_and_tasks_that_slow_one_another(run, seed):
    random = np.random.default_rng(seed)
    jobs = [
        plain(f"j{n}", 2000 * n, int(random.integers(500, 20_000)), f"t{n % 3}", count=count, cores=50)
        for n, count in enumerate(random.integers(1, 20, 40).tolist())
    ]
    result = run(
        *jobs,
        fairness=0.5,
        estimates="none",
        faults=draw_faults(SimConfig(slow=0.3, failures=1440, fault_time=10, seed=seed), 16, 0),
        cluster=cluster_of("fat-tree:4"),
        slowdowns=lambda _, tasks: dict.fromkeys(tasks, 1 + len(tasks) / 10),
    )
    assert set(result.rows("jobs", "state")) == {("finished",)}
    assert all(tasks == started for tasks, started in result.rows("groups", "tasks", "started"))
    assert min(result.figures()["copies"], result.figures()["lost_tasks"]) > 0
    assert result.left_nothing()


def test_a_composite_takes_switches_if_there_is_room_and_otherwise_does_not_wait(run):
    def with_inc(name, arrival):
        job = Job(name, arrival)
        composite_of(job, server=[on_servers(job)], sharp=[on_servers(job), on_switches(job, sram=20 * MB)])
        return lasting(5000, job)

    result = run(with_inc("first", 0), with_inc("second", 1000))
    assert result.rows("jobs", "served", "end_ms") == [(1, 5100), (0, 6100)]


def test_a_job_gathers_in_one_rack(run):
    job = plain("j", count=2, cores=400)
    job.groups[0].links.append(on_servers(job, count=2, cores=400, arrival=900))
    result = run(whole("other", ms=100), lasting(1000, job), cluster=cluster_of("fat-tree:8"))
    assert result.figures()["mean_hops"] == 2


def test_run_times_are_learned_by_tenant_and_corrected_by_what_still_runs():
    def group(tenant, estimate=None):
        return plain("j", ms=estimate, tenant=tenant).groups[0]

    times, random = RunTimes(), np.random.default_rng(0)
    for noise in random.lognormal(0, 0.3, 300):
        times.learn(group("quick"), int(2000 * noise))
        times.learn(group("slow"), int(200_000 * noise))
        times.learn(group("boastful", estimate=1000), int(3000 * noise))
    assert times.expected_ms(group("quick"), 0) == pytest.approx(2100, rel=0.25)
    assert times.expected_ms(group("slow"), 0) == pytest.approx(210_000, rel=0.25)
    assert times.expected_ms(group("boastful", estimate=50_000), 0) == pytest.approx(157_000, rel=0.25)
    longer = [times.expected_ms(group("quick"), ran) / ran for ran in (3000, 30_000, 10**10)]
    assert all(1 < ratio < 1.5 for ratio in longer)


def test_live_it_places_requests_and_forgets_cancelled_ones():
    def cache(name):
        implementations = {"netcache": {"switches": 1, "sram": "15MB"}, "server": {"containers": 2}}
        composites = {"c": {"template": "cache", "implementations": implementations}}
        return parse_request({"name": name, "tenant": name, "composites": composites}, STORE)

    def settle(name, now):
        state = live.submit(cache(name), now)
        live.round(now)
        assert state.phase == "placed"
        assert {group.job.tenant for group in state.held["c"].groups} == {name}
        return state.assignments["c"].implementation

    live = LiveScheduler(STORE.topology("single"), STORE, FlowTime())
    assert settle("first", 0) == "netcache"
    for n in range(1, 100):
        assert settle(f"guest{n}", n) == "server"
        live.cancel(f"guest{n}", n)
    live.cancel("first", 100)
    assert settle("last", 100) == "netcache"
    gc.collect()
    assert sum(type(thing) is Job and thing.tenant.startswith("guest") for thing in gc.get_objects()) < 5
