"""What `hire-plus` decides in a round."""

import gc

import numpy as np
import pytest
from tiny import (
    MB,
    cluster_of,
    composite_of,
    on_servers,
    on_switches,
    random_cluster,
    random_job,
    release_some,
)

from hire.common.errors import InputError
from hire.scheduler.framework.mincost import solve
from hire.scheduler.framework.policy import apply
from hire.scheduler.framework.loading import load_policy
from hire.scheduler.model.draft import SwitchDraft, context_demands
from hire.scheduler.model.jobs import Job
from hire.scheduler.plugins import locality as sites
from hire.scheduler.plugins.forecast import SAMPLE
from hire.scheduler.plugins.options import parse_objective
from hire.scheduler.plugins.tuning import Tuning
from hire.scheduler.framework.mincost import think_ms
from hire.scheduler.policies.hire_plus import HirePlus

PATIENCE = Tuning().patience_ms


def request(now=0, switches=1, sram=MB, seconds=None, service="sharp", high_priority=False):
    """A job whose groups are the server flavor, and the INC flavor's switches and servers."""
    job = Job("j", now, high_priority)
    plain, inc, behind = on_servers(job), on_switches(job, switches, service, sram=sram), on_servers(job)
    inc.links, behind.links = [behind], [inc]
    for group in job.groups:
        group.duration = seconds and 1000 * seconds
    composite_of(job, server=[plain], **{service: [inc, behind]})
    return job


def hold(policy, cluster, jobs, now=0):
    decisions = policy.round(cluster, [job for job in jobs if job.is_pending(now)], now)
    apply(decisions, cluster)
    return decisions


def chosen(job):
    flavor = job.composites[0].chosen
    return flavor and flavor.name


def occupy(cluster, switches, sram):
    group = on_switches(Job("restored", 0), len(switches), sram=sram)
    cluster.claim(group, np.array(switches))
    return group


def test_a_flavor_starts_whole_around_one_rack():
    cluster, job = cluster_of(), request(switches=3)
    hold(load_policy("hire-plus"), cluster, [job])
    _, inc, behind = job.groups
    rack = cluster.topology.racks[next(iter(behind.running))]
    assert job.fully_placed
    assert sorted(cluster.topology.distances[rack, list(inc.running)]) == [0, 1, 1]


@pytest.mark.parametrize(("released", "flavor"), [(True, "sharp"), (False, "server")])
def test_a_flavor_without_room_holds_nothing_while_it_waits(released, flavor):
    cluster, policy, job = cluster_of("triangle"), HirePlus(), request(switches=3, sram=12 * MB)
    other = occupy(cluster, [0], 12 * MB)
    decisions = hold(policy, cluster, [job])
    assert (decisions.placements, decisions.wake_at, chosen(job)) == ([], PATIENCE, None)
    if released:
        cluster.release_all(other)
    hold(policy, cluster, [job], PATIENCE)
    assert (chosen(job), job.fully_placed) == (flavor, True)


def test_what_cannot_run_on_servers_goes_first_and_waits_for_ever():
    cluster, policy, optional = cluster_of("single"), HirePlus(), request(sram=12 * MB, seconds=1)
    needy = [Job(name, 0) for name in "ab"]
    for job in needy:
        composite_of(job, sharp=[on_switches(job, sram=12 * MB), on_servers(job)])
    for now in (0, 10**6):
        hold(policy, cluster, [optional, *needy], now)
    assert [[group.started for group in job.groups] for job in needy] == [[1, 1], [0, 0]]
    assert chosen(optional) == "server"


def test_another_service_is_taken_when_the_cheapest_has_no_room():
    cluster, job = cluster_of("triangle"), Job("j", 0)
    barred = on_switches(job, service="harmonia")
    barred.allowed = np.zeros(3, dtype=bool)
    composite_of(job, harmonia=[barred], netcache=[on_switches(job, 2, "netcache", sram=9 * MB)])
    hold(HirePlus(), cluster, [job])
    assert (chosen(job), job.fully_placed) == ("netcache", True)


def test_the_shortest_of_a_round_gets_the_last_hole():
    jobs = [request(sram=12 * MB, seconds=seconds) for seconds in (100, 2, 30)]
    hold(HirePlus(), cluster_of("single"), jobs)
    assert [chosen(job) for job in jobs] == [None, "sharp", None]


def after_short_requests(cluster, objective="requests", sram=11 * MB):
    policy = HirePlus()
    policy.objective = parse_objective(objective)
    for now in range(5 * SAMPLE):
        hold(policy, cluster, [job := request(now, sram=sram, seconds=2)], now)
        for group in job.groups:
            cluster.release_all(group)
    return policy


@pytest.mark.parametrize(
    ("full", "objective", "asked", "flavor"),
    [
        (19, "requests", {"seconds": 600}, "server"),
        (19, "requests", {"seconds": 2}, "sharp"),
        (19, "requests", {"seconds": 600, "high_priority": True}, "sharp"),
        (19, "switch-seconds", {"seconds": 600}, "sharp"),
        (9, "requests", {"seconds": 10**6}, "sharp"),
    ],
)
def test_only_a_dear_request_for_scarce_room_is_refused(full, objective, asked, flavor):
    cluster = cluster_of()
    policy = after_short_requests(cluster, objective)
    occupy(cluster, range(full), 22 * MB)
    job = request(1000, sram=12 * MB, **asked)
    for now in (1000, 4000):
        hold(policy, cluster, [job], now)
    assert chosen(job) == flavor


def test_a_small_task_leaves_the_holes_that_recent_requests_need():
    cluster = cluster_of("triangle")
    policy = after_short_requests(cluster)
    for switch, taken in enumerate((11, 15, 11)):
        occupy(cluster, [switch], taken * MB)
    job = request(1000, seconds=2)
    scarcity = [policy.terms(cluster, job.groups[1], switch)["scarcity"] for switch in range(3)]
    hold(policy, cluster, [job], 1000)
    assert list(job.groups[1].running) == [1]
    assert scarcity[0] == scarcity[2] > scarcity[1] == 0


def test_the_flow_exchanges_switches_when_the_later_group_gains_more():
    cluster, jobs = cluster_of(), [request(sram=12 * MB, switches=n, seconds=n**-2) for n in (2, 1)]
    jobs[0].groups[1].duration = 1
    occupy(cluster, [s for s in range(20) if s not in (0, 4, 12)], 22 * MB)
    hold(HirePlus(), cluster, jobs)
    assert [sorted(job.groups[1].running) for job in jobs] == [[0, 12], [4]], "the first had booked 4 and 12"


def test_a_wide_group_starts_in_one_solve_under_the_think_time_rule():
    cluster, job, networks = cluster_of(), Job("j", 0), []
    on_servers(job, 5000)
    policy = HirePlus(solver=lambda network: networks.append(network) or solve(network))
    decisions = hold(policy, cluster, [job])
    assert (job.fully_placed, len(networks), decisions.think_ms) == (True, 1, think_ms(5000, 36))


def test_a_busy_cluster_keeps_headroom_until_it_is_quiet():
    cluster, policy, jobs = cluster_of(), HirePlus(), [Job(str(n), 0) for n in range(10)]
    for job in jobs:
        on_servers(job, 10**4 if job is jobs[0] else 1)
    hold(policy, cluster, jobs)
    assert all(job.fully_placed for job in jobs[1:])
    assert 0.9 < cluster.server_loads[0] < 0.93
    hold(policy, cluster, jobs, 60_000)
    assert cluster.server_loads[0] == 1


def test_a_group_joins_a_partner_that_the_policy_never_placed():
    cluster, earlier, job = cluster_of(), on_servers(Job("restored", 0), cores=100), Job("j", 0)
    cluster.claim(earlier, np.array([13]))
    group = on_servers(job, 2)
    group.links = [earlier]
    policy = HirePlus()
    assert [policy.terms(cluster, group, server)["hops"] for server in (13, 12, 15, 0)] == [0, 100, 200, 300]
    hold(policy, cluster, [job])
    assert group.running == {13: 2}


def test_a_later_group_joins_a_partner_that_has_ended():
    cluster, policy, job = cluster_of(), HirePlus(), Job("j", 0)
    other = on_servers(Job("other", 0), 5, cores=400)
    cluster.claim(other, np.arange(5))
    first, second = on_servers(job), on_servers(job, arrival=9000)
    first.links = [second]
    hold(policy, cluster, [job])
    for group in (first, other):
        cluster.release_all(group)
    hold(policy, cluster, [], 5000)
    hold(policy, cluster, [job], 9000)
    assert second.running == {5: 1}


def random_run(seed):
    """The ledger refuses a placement that does not fit, so running at all is part of the check."""
    random, cluster, policy = np.random.default_rng(seed), random_cluster(seed), HirePlus()
    jobs, placed = [], []
    for now in range(0, 30_000, 500):
        jobs += [random_job(random, cluster, now) for _ in range(random.integers(3))]
        switch_groups = [group for job in jobs for group in job.groups if group.service is not None]
        for group in switch_groups:
            group.duration = group.duration or int(random.choice([1000, 10**6]))
        draft = SwitchDraft(cluster, context_demands(cluster))
        for group in switch_groups[-3:]:
            assert draft.open_to(group).tolist() == cluster.fits(group).tolist()
        decisions = hold(policy, cluster, jobs, now)
        assert not decisions.fallbacks and not decisions.restarts
        assert all(group.started in (0, group.count) for group in switch_groups)
        assert not any(group.started and group.dead for job in jobs for group in job.groups)
        placed += [(group.name, machines.tolist()) for group, machines in decisions.placements]
        release_some(random, cluster, jobs, 0.2)
        for group in jobs.pop(0).groups if len(jobs) > 12 else ():
            cluster.release_all(group)
    return placed


@pytest.mark.parametrize("seed", range(8))
def test_random_rounds_are_whole_and_repeatable(seed):
    placed = random_run(seed)
    assert len(placed) > 20
    assert placed == random_run(seed)


def test_withdrawn_jobs_are_forgotten(monkeypatch):
    monkeypatch.setattr(sites, "REMEMBERED_JOBS", 5)
    cluster, policy = cluster_of("single"), HirePlus()
    for now in range(100):
        job = request(now, switches=2)
        job.name = "withdrawn"
        hold(policy, cluster, [job], now)
    gc.collect()
    assert sum(isinstance(thing, Job) and thing.name == "withdrawn" for thing in gc.get_objects()) == 6


@pytest.mark.parametrize(("text", "share"), [("Requests", 0), ("switch_seconds", 1), ("0.4", 0.4), (1, 1)])
def test_an_objective_is_a_name_or_a_share(text, share):
    assert parse_objective(text) == share


@pytest.mark.parametrize(
    ("text", "cause"), [("request", "did you mean 'requests'"), (2, "from 0"), ("nan", "from 0")]
)
def test_a_bad_objective_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_objective(text)
