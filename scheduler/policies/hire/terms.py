"""A placement's cost, term by term, for people to read."""

import numpy as np

from hire.common.types import Ints
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.policies.hire import costs
from hire.scheduler.policies.hire.locality import Locality
from hire.scheduler.policies.hire.shortcuts import find_shortcuts
from hire.topologies.tree import Tree, tree_of

_ONLY_ROW = np.zeros(1, dtype=np.int64)


def cost_terms(cluster: Cluster, group: Group, machine: int) -> dict[str, int]:
    """Those of the group's shortcut and of the machine's arc to the sink."""
    tree = tree_of(cluster.topology)
    locality, here = Locality(tree), np.array([machine])
    if group.service is None:
        capacity, free = cluster.server_capacity[here].T, cluster.server_free[here].T
        seen_free, distance = _cheapest_way(cluster, tree, locality, group, here)
        of_switches = {}
    else:
        capacity, free = cluster.switch_capacity[here].T, cluster.switch_free[here].T
        seen_free, distance = free, locality.at_switches([group], _ONLY_ROW, here)
        slots = costs.percent(cluster.active_services[here], cluster.max_services[here])
        of_switches = {
            "activation": costs.activation(cluster.service_tasks[group.service, here] > 0, slots),
            "slots": slots,
            "tier": costs.TIER_STEP * cluster.topology.tiers[here],
        }
    fit, shape = costs.mean_and_deviation(costs.percent(np.array(group.demand)[:, None], seen_free))
    load, spread = costs.mean_and_deviation(costs.percent(capacity - free, capacity))
    terms = {"fit": fit, "shape": shape, "locality": distance, "load": load, "balance": costs.SCALE - spread}
    named = {name: term.item() for name, term in (terms | of_switches).items()}
    return {"priority": costs.priority(group.job.high_priority), **named}


def _cheapest_way(
    cluster: Cluster, tree: Tree, locality: Locality, group: Group, server: Ints
) -> tuple[Ints, Ints]:
    """The free resources and the locality that are priced on the way to a server, often at a tier node."""
    shortcuts = find_shortcuts([group], cluster, tree, locality)
    above = tree.covers[tree.zone_of, tree.rack_of[server]].nonzero()[0]
    ways = np.isin(shortcuts.target, [*above, *(tree.switches + server)])
    node = shortcuts.target[ways][shortcuts.cost[ways].argsort(kind="stable")[:1]]
    if not len(node) or node[0] >= tree.switches:
        return cluster.server_free[server].T, locality.at_servers(
            group, server, cluster.topology.racks[server]
        )
    _, most = tree.extremes(cluster.server_free.T)
    return most[:, tree.zone_of[node]], locality.at_switches([group], _ONLY_ROW, node)
