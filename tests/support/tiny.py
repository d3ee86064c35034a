"""Small clusters and jobs for the scheduler's tests, written by name or drawn at random."""

import numpy as np

from hire.scheduler.model.jobs import Composite, Flavor, Group, Job
from hire.scheduler.requests.compstore import load_compstore
from hire.topologies.graph import Server, Switch, Topology
from hire.topologies.machines import SwitchType

STORE = load_compstore()
SERVICES = list(STORE.services)
MB, GB = 10**6, 10**9


def cluster_of(spec="fat-tree:4", preset="paper"):
    return STORE.cluster(spec if isinstance(spec, Topology) else STORE.topology(spec, preset))


def _add_group(job, count, demand, arrival, service=None):
    arrival = job.arrival if arrival is None else arrival
    job.groups.append(Group(f"g{len(job.groups)}", job, count, demand, arrival, None, service))
    return job.groups[-1]


def on_servers(job, count=1, cores=1, gb=1, arrival=None):
    return _add_group(job, count, (cores * 1000, gb * GB), arrival)


def on_switches(job, count=1, service="sharp", stages=0, sram=MB, recirculation=0, arrival=None):
    return _add_group(job, count, (stages, sram, recirculation), arrival, SERVICES.index(service))


def composite_of(job, **flavors):
    """`composite_of(job, server=[a], sharp=[b, c])`"""
    composite = Composite(f"c{len(job.composites)}")
    for name, groups in flavors.items():
        composite.flavors.append(Flavor(name, composite, groups))
        for group in groups:
            group.flavor = composite.flavors[-1]
    if len(flavors) == 1:
        composite.chosen = composite.flavors[0]
    job.composites.append(composite)
    return composite


def lopsided():
    """Servers on every tier, racks that two zones share, and a switch with no stages and no server."""
    usual, fixed = SwitchType(), SwitchType.model_validate({"rmt-stages": 0, "recirculation": 0})
    tiers = ["core", "core", "agg", "agg", "agg", "tor", "tor", "tor", "tor"]
    switches = tuple(Switch(f"s{i}", tier, fixed if i == 4 else usual) for i, tier in enumerate(tiers))
    servers = tuple(Server(f"h{i}", rack) for i, rack in enumerate([5, 6, 0, 7, 5, 2, 8, 6, 7, 7]))
    links = ((0, 2), (0, 3), (1, 3), (1, 4), (2, 5), (2, 6), (3, 6), (3, 7), (7, 8))
    return Topology(switches, servers, links)


TOPOLOGIES = ["fat-tree:2", "fat-tree:4", "fat-tree:8", "leaf-spine:3,2,2", "single", "triangle", "mixed"]


def random_cluster(seed):
    specs = [*TOPOLOGIES, lopsided()]
    return cluster_of(specs[seed % len(specs)], preset=None)


def random_job(random, cluster, now):
    def pick(*options):
        return options[random.integers(len(options))]

    def servers():
        return on_servers(
            job, pick(1, 2, 5, 40), pick(1, 8, 30, 60), pick(1, 20, 200), now + pick(0, 0, 0, 300)
        )

    def switches(service):
        group = on_switches(job, pick(1, 1, 3), service, pick(0, 5), pick(1, MB, 9 * MB), pick(0, 1500))
        if random.random() < 0.2:
            group.restrict("barred", random.random(len(cluster.switch_free)) < 0.6)
        return group

    job = Job(f"j{now}", now, high_priority=pick(False, True))
    for _ in range(pick(0, 1, 2)):
        servers()
    for _ in range(pick(0, 1, 1, 3)):
        flavors = {"server": [servers()]} if random.random() < 0.8 else {}
        for service in random.choice(SERVICES, pick(1, 1, 2), replace=False).tolist():
            flavors[service] = [switches(service), *(servers() for _ in range(pick(0, 1, 1)))]
        composite_of(job, **flavors)
    for group in job.groups:
        group.links = [other for other in job.groups if other is not group and random.random() < 0.4]
    return job


def release_some(random, cluster, jobs, share):
    for group in (group for job in jobs for group in job.groups if group.running):
        machines = np.repeat(list(group.running), list(group.running.values()))
        cluster.release(group, machines[random.random(len(machines)) < share])


def arc_costs(prices, group, machine):
    """The group's cheapest shortcut that leads to the machine, and the machine's arc to the sink."""
    tree, shortcuts = prices.tree, prices.shortcuts
    if group.service is None:
        above = np.flatnonzero(tree.covers[tree.zone_of, tree.racks.of_server[machine]])
        targets, to_sink = [*above, tree.switches + machine], prices.server_to_sink()[machine]
    else:
        targets, to_sink = [tree.switches + tree.servers + machine], prices.switch_to_sink([machine])[0]
    ways = (shortcuts.row == prices.groups.index(group)) & np.isin(shortcuts.target, targets)
    return shortcuts.cost[ways].min(), to_sink
