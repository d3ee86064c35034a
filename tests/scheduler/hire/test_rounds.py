"""The rules of a round, as tiny timelines."""

import copy

import pytest
from rounds import Rounds
from tiny import MB, cluster_of, composite_of, on_servers, on_switches

from hire.common.errors import InputError
from hire.scheduler.framework.loading import load_policy
from hire.scheduler.framework.mincost import think_ms
from hire.scheduler.model.jobs import Job
from hire.scheduler.policies.hire.policy import Hire
from hire.scheduler.policies.hire.queue import WaitingQueue, within_limits

TOO_BIG = 99 * MB


def play(cluster, jobs, *times):
    """The decisions of the last round."""
    rounds = Rounds(Hire(), cluster)
    for now in times:
        decisions = rounds.hold(jobs, now)
    return decisions


def starving(job):
    """A composite whose INC flavor can start on servers, but never on a switch."""
    return composite_of(
        job, server=[on_servers(job)], sharp=[on_servers(job), on_switches(job, sram=TOO_BIG)]
    )


def test_it_is_found_by_name():
    assert isinstance(load_policy("HIRE"), Hire)
    with pytest.raises(InputError, match="did you mean 'hire'"):
        load_policy("hier")


def test_a_round_changes_nothing_by_itself():
    cluster, job = cluster_of(), Job("j", 0)
    starving(job)
    before = repr(job), copy.deepcopy(cluster.server_free)
    assert Rounds(Hire(), cluster).decide([job]).placements
    assert repr(job) == before[0]
    assert (cluster.server_free == before[1]).all()


def test_with_nothing_pending_it_rests():
    assert play(cluster_of(), [], 0).backoff_ms == 25_000


def test_a_machine_takes_one_task_a_round_and_the_oldest_group_gets_it():
    old, young = Job("old", 0), Job("young", 500)
    first, second = on_servers(old, 10), on_servers(young)
    play(cluster_of("single"), [old, young], 1000)
    assert (first.running, second.running) == ({0: 1, 1: 1, 2: 1, 3: 1}, {})


def test_a_group_waits_for_its_own_arrival():
    job = Job("j", 0)
    first, later = on_servers(job), on_servers(job, arrival=700)
    play(cluster_of(), [job], 0, 600)
    assert (first.started, later.started) == (1, 0)


def test_a_job_decides_once_a_round_by_placing_one_task_and_prefers_inc():
    job = Job("j", 0)
    for _ in range(2):
        composite_of(job, server=[on_servers(job, 3)], sharp=[on_switches(job, 3)])
    play(cluster_of(), [job], 0)
    assert [c.chosen.name for c in job.composites if c.chosen] == ["sharp"]
    assert sum(group.started for group in job.groups) == 1


def test_a_materialised_group_wins_a_contested_machine_over_a_decision():
    deciding, settled = Job("deciding", 0), Job("settled", 0)
    composite = composite_of(deciding, server=[on_servers(deciding)], sharp=[on_switches(deciding)])
    group = on_switches(settled)
    play(cluster_of("single"), [deciding, settled], 0)
    assert (composite.chosen, group.started) == (None, 1)


def test_servers_are_chosen_only_once_the_penalty_has_faded():
    cluster, job = cluster_of(), Job("j", 0)
    composite = composite_of(job, server=[on_servers(job)], sharp=[on_switches(job, sram=TOO_BIG)])
    assert (play(cluster, [job], 1000).backoff_ms, composite.chosen) == (250, None)
    assert (play(cluster, [job], 1500).backoff_ms, composite.chosen.name) == (0, "server")


def test_of_several_inc_flavors_the_one_that_fits_is_chosen():
    job = Job("j", 0)
    composite = composite_of(
        job, sharp=[on_switches(job, sram=TOO_BIG)], r2p2=[on_switches(job, service="r2p2")]
    )
    play(cluster_of("mixed", preset=None), [job], 0)
    assert composite.chosen.name == "r2p2"


def test_a_second_tenant_joins_the_switch_where_its_service_is_active():
    cluster, job = cluster_of("triangle"), Job("j", 0)
    cluster.claim(on_switches(Job("first", 0), service="netcache"), [2])
    group = on_switches(job, service="netcache")
    play(cluster, [job], 0)
    assert group.running == {2: 1}


def test_a_group_goes_near_the_group_it_links_to():
    cluster, job = cluster_of("triangle"), Job("j", 0)
    servers, switch = on_servers(job), on_switches(job)
    servers.links = [switch]
    cluster.claim(switch, [1])
    play(cluster, [job], 0)
    assert cluster.topology.racks[list(servers.running)].tolist() == [1]


@pytest.mark.parametrize(
    ("now", "chosen"), [(1999, "sharp"), (2000, "server"), (180_000, "server"), (180_001, "sharp")]
)
def test_a_starving_flavor_is_given_up_between_2_and_180_seconds(now, chosen):
    cluster, job = cluster_of(), Job("j", 0)
    composite = starving(job)
    decisions = play(cluster, [job], 0, now)
    assert composite.chosen.name == chosen
    assert bool(job.groups[1].running) == (chosen == "sharp")
    assert (decisions.think_ms, decisions.backoff_ms) == (100, 25_000 if chosen == "sharp" else 0)


def test_a_composite_with_no_server_flavor_waits():
    job = Job("j", 0)
    composite = composite_of(job, sharp=[on_servers(job), on_switches(job, sram=TOO_BIG)])
    assert not play(cluster_of(), [job], 0, 3000).fallbacks
    assert (composite.chosen.name, job.groups[0].started) == ("sharp", 1)


@pytest.mark.parametrize(("times", "given_up"), [((2000,), 1), ((2000, 3999), 1), ((2000, 4000), 2)])
def test_a_job_that_lost_tasks_is_spared_for_2_seconds(times, given_up):
    job = Job("j", 0)
    composites = [starving(job), starving(job)]
    play(cluster_of(), [job], 0, 100, *times)
    assert [composite.chosen.name for composite in composites].count("server") == given_up


@pytest.mark.parametrize(("more_to_come", "chosen"), [(False, "sharp"), (True, "server")])
def test_a_group_that_has_just_completed_is_given_up_only_if_its_job_has_not(more_to_come, chosen):
    job = Job("j", 0)
    composite = composite_of(job, server=[on_servers(job)], sharp=[on_switches(job, 2)])
    if more_to_come:
        on_servers(job, arrival=9000)
    play(cluster_of(), [job], 0, 2000)
    assert composite.chosen.name == chosen


@pytest.mark.parametrize(("placeable", "ms"), [(0, 100), (208, 100), (3000, 150), (208**2 + 1, 200)])
def test_think_time(placeable, ms):
    assert think_ms(placeable, machines=208) == ms


def attached(cluster, jobs):
    return within_limits(WaitingQueue().waiting(jobs, 10_000), cluster)


@pytest.mark.parametrize(("cores_taken", "groups", "selectors"), [(410, 800, 250), (411, 10, 10)])
def test_limits_keep_the_oldest_and_tighten_above_95_per_cent(cores_taken, groups, selectors):
    cluster, jobs = cluster_of("single"), [Job(f"j{i}", i) for i in range(900)]
    cluster.claim(on_servers(Job("hog", 0), 4, cores=cores_taken), [0, 1, 2, 3])
    for job in jobs:
        on_servers(job)
        cores = 432 if job.arrival < 5 else 1
        composite_of(job, server=[on_servers(job, cores=cores)], sharp=[on_switches(job, sram=TOO_BIG)])
    waiting = attached(cluster, jobs)
    assert [group.job for group in waiting.materialised] == jobs[:groups]
    assert [options[0].job for options in waiting.undecided] == jobs[5 : 5 + selectors]


@pytest.mark.parametrize(("sram_taken", "groups"), [(20 * MB, 30), (21 * MB, 25)])
def test_an_overloaded_service_gets_ten_groups(sram_taken, groups):
    cluster, job = cluster_of("single"), Job("j", 0)
    cluster.claim(on_switches(Job("hog", 0), sram=sram_taken), [0])
    for service in ("sharp", "r2p2") * 15:
        on_switches(job, service=service)
    assert len(attached(cluster, [job]).materialised) == groups
