"""What `hire-plus` decides in a round."""

import gc

import numpy as np
import pytest
from choices import chosen, request
from programs import GENTLE
from rounds import Rounds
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
from hire.scheduler.framework.loading import load_policy
from hire.scheduler.framework.mincost import think_ms
from hire.scheduler.model.jobs import Job
from hire.scheduler.plugins.options import parse_objective
from hire.scheduler.policies.hire_plus import HirePlus


def test_a_flavor_starts_whole_around_one_rack():
    cluster, job = cluster_of(), request(switches=3)
    Rounds(load_policy("hire-plus"), cluster).hold([job])
    _, inc, behind = job.groups
    rack = cluster.topology.racks[next(iter(behind.running))]
    assert job.fully_placed
    assert sorted(cluster.topology.distances[rack, list(inc.running)]) == [0, 1, 1]


def test_what_cannot_run_on_servers_goes_first_and_waits_for_ever():
    cluster, optional = cluster_of("single"), request(sram=12 * MB, seconds=1)
    rounds = Rounds(HirePlus(), cluster)
    needy = [Job(name, 0) for name in "ab"]
    for job in needy:
        composite_of(job, sharp=[on_switches(job, sram=12 * MB), on_servers(job)])
    for now in (0, 10**6):
        rounds.hold([optional, *needy], now)
    assert [[group.started for group in job.groups] for job in needy] == [[1, 1], [0, 0]]
    assert chosen(optional) == "server"


def test_another_service_is_taken_when_the_cheapest_has_no_room():
    cluster, job = cluster_of("triangle"), Job("j", 0)
    barred = on_switches(job, service="harmonia")
    barred.restrict("barred", np.zeros(3, dtype=bool))
    composite_of(job, harmonia=[barred], netcache=[on_switches(job, 2, "netcache", sram=9 * MB)])
    Rounds(HirePlus(), cluster).hold([job])
    assert (chosen(job), job.fully_placed) == ("netcache", True)


def test_the_shortest_of_a_round_gets_the_last_hole():
    jobs = [request(sram=12 * MB, seconds=seconds) for seconds in (100, 2, 30)]
    Rounds(HirePlus(objective=0), cluster_of("single")).hold(jobs)
    assert [chosen(job) for job in jobs] == ["server", "sharp", "server"]


def test_a_wide_group_starts_in_one_round_under_the_think_time_rule():
    cluster, job = cluster_of(), Job("j", 0)
    on_servers(job, 5000)
    decisions = Rounds(HirePlus(), cluster).hold([job])
    assert (job.fully_placed, decisions.think_ms) == (True, think_ms(5000, 36))


def with_restored_partner():
    cluster, earlier = cluster_of(), on_servers(Job("restored", 0), cores=100)
    cluster.claim(earlier, np.array([13]))
    group = on_servers(Job("j", 0), 2)
    group.links, cluster.live = [earlier], True
    return Rounds(HirePlus(), cluster), group


def test_a_group_joins_a_partner_that_the_policy_never_placed():
    rounds, group = with_restored_partner()
    rounds.hold([group.job])
    assert group.running == {13: 2}


def test_a_partners_own_server_is_no_hop_away():
    rounds, group = with_restored_partner()
    assert rounds.decide([group.job]).terms[group, 13]["hops"] == 0


def test_other_servers_cost_their_hops_to_the_partner():
    rounds, group = with_restored_partner()
    group.profile = GENTLE  # so that every server is priced
    terms = rounds.decide([group.job]).terms
    assert [terms[group, server]["hops"] for server in (12, 15, 0)] == [100, 200, 300]


def test_a_later_group_joins_a_partner_that_has_ended():
    cluster, job = cluster_of(), Job("j", 0)
    rounds = Rounds(HirePlus(), cluster)
    other = on_servers(Job("other", 0), 5, cores=400)
    cluster.claim(other, np.arange(5))
    first, second = on_servers(job), on_servers(job, arrival=9000)
    first.links = [second]
    rounds.hold([job])
    for group in (first, other):
        cluster.release_all(group)
    rounds.hold([], 5000)
    rounds.hold([job], 9000)
    assert second.running == {5: 1}


def random_run(seed):
    """The ledger refuses a placement that does not fit, so running at all is part of the check."""
    random, cluster = np.random.default_rng(seed), random_cluster(seed)
    rounds, jobs, placed = Rounds(HirePlus(), cluster), [], []
    for now in range(0, 30_000, 500):
        jobs += [random_job(random, cluster, now) for _ in range(random.integers(3))]
        switch_groups = [group for job in jobs for group in job.groups if group.service is not None]
        for group in switch_groups:
            group.duration = group.duration or int(random.choice([1000, 10**6]))
        draft = cluster.draft()
        for group in switch_groups[-3:]:
            assert draft.fits(group).tolist() == cluster.fits(group).tolist()
        decisions = rounds.hold(jobs, now)
        assert not decisions.fallbacks and not decisions.restarts
        assert all(group.started in (0, group.count) for group in switch_groups)
        assert all(move.target.runs_whole for move in decisions.moves)
        assert not any(group.started and group.dead for job in jobs for group in job.groups)
        placed += [(group.name, machines.tolist()) for group, machines in decisions.placements]
        release_some(random, cluster, jobs, 0.2)
        if len(jobs) > 12:
            rounds.withdraw(jobs.pop(0))
    return placed


@pytest.mark.parametrize("seed", range(8))
def test_random_rounds_are_whole_and_repeatable(seed):
    placed = random_run(seed)
    assert len(placed) > 20
    assert placed == random_run(seed)


@pytest.mark.parametrize("switches", [1, 2], ids=["placed", "waiting"])
def test_withdrawn_jobs_are_forgotten(switches):
    rounds = Rounds(HirePlus(), cluster_of("single"))
    for now in range(100):
        job = request(now, switches)
        job.name = "forgotten"
        rounds.hold([job], now)
        rounds.withdraw(job)
    gc.collect()
    assert [thing for thing in gc.get_objects() if type(thing) is Job and thing.name == "forgotten"] == [job]


@pytest.mark.parametrize(("text", "share"), [("Requests", 0), ("switch_seconds", 1), ("0.4", 0.4), (1, 1)])
def test_an_objective_is_a_name_or_a_share(text, share):
    assert parse_objective(text) == share


@pytest.mark.parametrize(
    ("text", "cause"), [("request", "did you mean 'requests'"), (2, "from 0"), ("nan", "from 0")]
)
def test_a_bad_objective_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_objective(text)
