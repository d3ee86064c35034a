"""Where `hire-plus` puts programs that slow one another."""

import numpy as np
import pytest
from programs import BULLY, GENTLE, VICTIM, program
from rounds import Rounds
from tiny import cluster_of, on_servers, random_cluster, random_job, release_some

from hire.scheduler.model.jobs import Job
from hire.scheduler.plugins import interference
from hire.scheduler.plugins.interference import BREACH, HARM_COST
from hire.scheduler.policies.hire_plus import HirePlus

PAIR = "leaf-spine:1,1,2"


def group_of(profile, count=1, cores=24, high=False):
    group = on_servers(Job("j", 0, high), count, cores)
    group.profile = profile
    return group


def running(cluster, profile, servers, **options):
    group = group_of(profile, len(servers), **options)
    cluster.claim(group, np.array(servers))
    return group


def place(cluster, *groups, policy=None):
    Rounds(policy or HirePlus(), cluster).hold([group.job for group in groups])
    return [group.running for group in groups]


def terms_of(cluster, group):
    """[server]: the costs in a round for this group alone, which is not applied."""
    cluster.live = True
    terms = Rounds(HirePlus(), cluster).decide([group.job]).terms
    return [terms[group, server] for server in range(cluster.servers.size)]


@pytest.mark.parametrize(("there", "coming"), [(BULLY, VICTIM), (VICTIM, BULLY)])
@pytest.mark.parametrize(("priced", "server"), [(True, 1), (False, 0)])
def test_a_fuller_server_is_taken_to_keep_two_programs_apart(there, coming, priced, server):
    cluster = cluster_of(PAIR, preset=None)
    running(cluster, there, [0])
    running(cluster, GENTLE, [1, 1])
    assert place(cluster, group_of(coming), policy=HirePlus(interference=priced)) == [{server: 1}]


def test_groups_of_one_round_are_kept_apart_and_each_stays_together():
    cluster = cluster_of(PAIR, preset=None)
    assert place(cluster, group_of(VICTIM, 3), group_of(BULLY, 3)) == [{0: 3}, {1: 3}]


def test_a_program_that_slows_itself_is_spread():
    selfish = program("selfish", {"cache": 1}, {"cache": 1})
    (servers,) = place(cluster_of(preset=None), group_of(selfish, 16, cores=4))
    assert servers == dict.fromkeys(range(16), 1)


def test_the_price_is_the_slowdown_caused_and_suffered():
    cluster = cluster_of(PAIR, preset=None)
    running(cluster, VICTIM, [0])
    running(cluster, VICTIM, [0])
    running(cluster, BULLY, [1])
    # A quarter of the disk slows a victim by half.
    assert terms_of(cluster, group_of(BULLY))[0]["interference"] == 2 * HARM_COST / 2
    assert terms_of(cluster, group_of(VICTIM))[1]["interference"] == HARM_COST / 2
    assert terms_of(cluster, group_of(VICTIM))[0]["interference"] == 0


def test_high_priority_work_is_protected_at_the_cost_of_far_more_other_work():
    cluster = cluster_of(PAIR, preset=None)
    running(cluster, VICTIM, [0], cores=1, high=True)
    for _ in range(12):
        running(cluster, VICTIM, [1], cores=6)
    bully = group_of(BULLY)
    terms = terms_of(cluster, bully)
    assert terms[0]["interference"] < terms[1]["interference"]
    assert [term["protection"] for term in terms] == [BREACH, 0]
    assert place(cluster, bully) == [{1: 1}]
    assert place(cluster, group_of(BULLY)) == [{0: 1}], "no other server has room"


def test_high_priority_work_is_protected_from_what_is_there_before_it():
    cluster = cluster_of(PAIR, preset=None)
    running(cluster, BULLY, [0])
    victim = group_of(VICTIM, high=True)
    assert [terms["protection"] for terms in terms_of(cluster, victim)] == [BREACH, 0]


@pytest.mark.parametrize(("quiet", "servers"), [(0, 2), (100, 1)])
def test_a_wide_group_leaves_a_quiet_server_for_jobs_to_come(monkeypatch, quiet, servers):
    monkeypatch.setattr(interference, "QUIET", quiet)
    cluster, selfish = cluster_of("leaf-spine:1,1,3", preset=None), program("s", {"cpu": 1}, {"cpu": 1})
    for _ in range(4):
        running(cluster, selfish, [0])
    (taken,) = place(cluster, group_of(selfish, 96, cores=1))
    assert len(taken) == servers


def test_a_task_with_no_profile_presses_on_the_cpu():
    cluster = cluster_of(PAIR, preset=None)
    running(cluster, program("touchy", {}, {"cpu": 1}), [0])
    running(cluster, None, [1, 1])
    assert place(cluster, group_of(None)) == [{1: 1}]


def test_a_large_cluster_is_searched_beyond_its_emptiest_servers():
    cluster = cluster_of("fat-tree:10", preset=None)
    running(cluster, VICTIM, list(range(249)))
    running(cluster, GENTLE, [249] * 3)
    assert place(cluster, group_of(BULLY)) == [{249: 1}]


@pytest.mark.parametrize("seed", range(4))
def test_the_ledger_knows_the_neighbours_through_random_rounds(seed):
    random, cluster, jobs = np.random.default_rng(seed), random_cluster(seed), []
    rounds = Rounds(HirePlus(), cluster)
    for now in range(0, 8000, 500):
        jobs.append(random_job(random, cluster, now))
        for group in jobs[-1].groups:
            group.profile = None if group.service is not None else [VICTIM, BULLY, None][random.integers(3)]
        rounds.hold(jobs, now)
        groups = [group for job in jobs for group in job.groups if group.profile]
        assert sum(residents.cpu.sum() for residents in cluster.neighbours) == sum(
            group.demand[0] * sum(group.running.values()) for group in groups
        )
        release_some(random, cluster, jobs, 0.3)
    assert any(group.started for group in groups)
    for group in groups:
        cluster.release_all(group)
    assert not cluster.neighbours
