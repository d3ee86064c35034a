"""Which shortcuts a group gets, and what a round's arcs cost."""

from statistics import mean

import numpy as np
import pytest
from rounds import Rounds
from tiny import (
    MB,
    arc_costs,
    cluster_of,
    composite_of,
    on_servers,
    on_switches,
    random_cluster,
    random_job,
    release_some,
)

from hire.scheduler.model.jobs import Job
from hire.scheduler.policies.hire.locality import Locality
from hire.scheduler.policies.hire.policy import Hire
from hire.scheduler.policies.hire.pricing import Pricer
from hire.scheduler.policies.hire.queue import WaitingQueue, within_limits
from hire.topologies.tree import Tree


def priced(cluster, *jobs, now=0):
    return Pricer(cluster).prices(within_limits(WaitingQueue().waiting(jobs, now), cluster), now)


def targets(cluster, job):
    switches = [switch.name for switch in cluster.topology.switches]
    names = [f"below {name}" for name in switches] + [s.name for s in cluster.topology.servers] + switches
    return [names[target] for target in priced(cluster, job).shortcuts.target]


def test_only_the_first_fifty_targets_are_seen(monkeypatch):
    cluster, servers, switches = cluster_of("fat-tree:16"), Job("a", 0), Job("b", 0)
    on_servers(servers)
    on_switches(switches)
    assert targets(cluster, servers) == ["below core1"]
    assert priced(cluster, servers).shortcuts.parallel.tolist() == [50]
    monkeypatch.setattr("hire.scheduler.policies.hire.shortcuts._wide_top", lambda tree: False)
    assert targets(cluster, servers) == [f"below core{i}" for i in range(1, 51)]
    assert targets(cluster, switches) == [f"core{i}" for i in range(1, 51)]


def test_a_tier_node_needs_room_on_every_server_below_it():
    cluster, job = cluster_of("leaf-spine:2,1,2"), Job("j", 0)
    cluster.claim(on_servers(Job("hog", 0), cores=432), [0])
    on_servers(job)
    assert targets(cluster, job) == ["below leaf2", "h2", "h3", "h4"]


def test_a_switch_group_skips_its_own_switches_and_those_it_may_not_use():
    cluster, job = cluster_of("triangle"), Job("j", 0)
    group = on_switches(job, 3)
    group.restrict("barred", np.array([True, True, False]))
    cluster.claim(group, [0])
    assert targets(cluster, job) == ["s2"]


def test_the_fit_leaves_out_the_shared_demand():
    job = Job("j", 0, high_priority=True)
    on_switches(job, service="hovercraft", stages=0, sram=0)
    assert priced(cluster_of("single"), job).shortcuts.cost.tolist() == [(100 + 100) // 5]


def test_the_fit_of_a_tier_node_is_that_of_the_most_free_below_it():
    cluster, job = cluster_of("leaf-spine:1,1,2"), Job("j", 0)
    cluster.claim(on_servers(Job("hog", 0), cores=216, gb=576), [0])
    on_servers(job, cores=216, gb=576)
    half, whole = (50 + 201) // 5, (100 + 201) // 5
    prices = priced(cluster, job)
    assert prices.shortcuts.cost.tolist() == [half, half, whole, half]
    assert prices.server_to_sink().tolist() == [75, 50]


@pytest.mark.parametrize(("tasks", "supply", "placeable"), [(3, 3, 3), (100, 5, 4)])
def test_supply_is_one_more_than_can_be_placed(tasks, supply, placeable):
    job = Job("j", 0)
    on_servers(job, tasks)
    prices = priced(cluster_of("single"), job)
    assert (prices.supplies[0].tasks, prices.placeable) == (supply, placeable)


def test_a_selector_prices_flavors_by_scarcity_and_penalises_servers():
    job = Job("j", 0)
    plain, reduced, inc, misfit = (
        on_servers(job, 2),
        on_servers(job),
        on_switches(job),
        on_switches(job, sram=99 * MB),
    )
    composite_of(job, server=[plain], sharp=[reduced, inc, misfit])
    prices = priced(cluster_of("single"), job)
    assert {prices.groups[row]: cost for row, cost in prices.selectors[0].items()} == {
        plain: 50 + 300,
        reduced: 100,
        inc: 100,
    }


def test_the_longest_wait_counts_dead_groups_of_jobs_that_await_a_later_group():
    early, late, queue = Job("early", 0), Job("late", 3000), WaitingQueue()
    composite_of(early, server=[on_servers(early)], sharp=[on_switches(early)])
    on_servers(early, arrival=9000)
    on_servers(late)
    queue.waiting([early], 0)
    assert queue.waiting([late], 4000).longest_wait == 4000
    assert queue.waiting([late], 9500).longest_wait == 6500


def server_distance(cluster, group, switch):
    """D, as it is published."""
    topology = cluster.topology
    children = [
        server_distance(cluster, group, other)
        for other in topology.neighbours[switch]
        if topology.tiers[other] > topology.tiers[switch]
    ]
    children += [on_server(group, server) for server in np.flatnonzero(topology.racks == switch)]
    return int(mean(children)) if children else 100


def on_server(group, server):
    here = group.running.get(server, 0) if group.service is None else 0
    return 100 * (group.count - here) // group.count


def combined_distance(cluster, group, switch):
    hosts = group.service is not None and switch in group.running
    return (server_distance(cluster, group, switch) + (41 if hosts else 100)) // 2


def weighted(distances):
    return sum(group.count * distance for group, distance in distances) // sum(g.count for g, _ in distances)


@pytest.mark.parametrize("seed", [0, 1, 3, 5, 7, 15])
def test_locality_follows_its_published_definition_as_tasks_come_and_go(seed):
    random, cluster = np.random.default_rng(seed), random_cluster(seed)
    locality, racks = Locality(Tree(cluster.topology)), cluster.topology.racks
    jobs = [random_job(random, cluster, 0) for _ in range(4)]
    groups = [group for job in jobs for group in job.groups]
    rows, switches = np.indices((len(groups), len(cluster.switch_free))).reshape(2, -1)
    for _ in range(3):
        for group in groups:
            cluster.claim(
                group, random.permutation(np.flatnonzero(cluster.fits(group)))[: min(2, group.unplaced)]
            )
        release_some(random, cluster, jobs, 0.3)
        locality.next_round()
        found = locality.at_switches(groups, rows, switches)
        assert found.min() < 100
        assert found.tolist() == [
            weighted([(h, combined_distance(cluster, h, x)) for h in (groups[row], *groups[row].links)])
            for row, x in zip(rows, switches, strict=True)
        ]
        for group in (group for group in groups if group.service is None):
            assert locality.at_servers(group, np.arange(len(racks)), racks).tolist() == [
                weighted(
                    [(group, on_server(group, server))]
                    + [(h, combined_distance(cluster, h, rack)) for h in group.links[:10]]
                )
                for server, rack in enumerate(racks)
            ]


@pytest.mark.parametrize("seed", [1, 3, 5, 7])
def test_the_named_terms_add_up_to_the_arcs(seed):
    random, cluster = np.random.default_rng(seed), random_cluster(seed)
    job = Job("j", 0)
    job.groups = [group for _ in range(5) for group in random_job(random, cluster, 0).groups]
    for group in job.groups[::2]:
        cluster.claim(group, random.permutation(np.flatnonzero(cluster.fits(group)))[:1])
    prices = priced(cluster, job, now=1000)
    cluster.live = True
    decisions = Rounds(Hire(), cluster).decide([job], 1000)
    placed = {(group, machine) for group, machines in decisions.placements for machine in machines.tolist()}
    assert placed and decisions.terms == {each: prices.terms(*each) for each in placed}
    for group in prices.groups:
        for machine in {*np.flatnonzero(cluster.fits(group))[:4], *(m for g, m in placed if g is group)}:
            terms = prices.terms(group, machine)
            shortcut = sum(terms.pop(name) for name in ("fit", "shape", "priority", "locality"))
            shortcut += terms.pop("activation", 1)
            assert (shortcut // 5, sum(terms.values()) // len(terms)) == arc_costs(prices, group, machine)


def test_one_shortcut_for_fifty_alike_changes_no_placement(monkeypatch):
    def placements():
        random, cluster = np.random.default_rng(0), cluster_of("fat-tree:16")
        rounds, jobs, placed = Rounds(Hire(), cluster), [], []
        for now in range(0, 3000, 100):
            jobs.append(random_job(random, cluster, now))
            placed += [(g.job.name, g.name, m.tolist()) for g, m in rounds.hold(jobs, now).placements]
        return placed

    fused = placements()
    monkeypatch.setattr("hire.scheduler.policies.hire.shortcuts._wide_top", lambda tree: False)
    assert placements() == fused != []
