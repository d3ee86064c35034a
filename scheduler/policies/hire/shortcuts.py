"""Shortcuts: the arcs from a group to the first targets on which its tasks fit, and what they cost."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from hire.common.types import Ints, Mask
from hire.scheduler.model import Cluster, Group, tasks_that_fit
from hire.scheduler.model.pools import SLOTS
from hire.scheduler.policies.hire import costs
from hire.scheduler.policies.hire.locality import Locality
from hire.topologies.tree import Tree

MAX_SHORTCUTS = 50
_PRIORITIES = costs.priority(high=False), costs.priority(high=True)


class Shortcuts(NamedTuple):
    """Arrays of the shape [shortcut]."""

    row: Ints
    """The position of its group."""
    target: Ints
    """Tier nodes are numbered first, then servers, then switches."""
    machines: Ints
    """How many it leads to."""
    cost: Ints
    parallel: Ints
    """How many it stands for. The others lead to the same machines, and cost no less."""


Priced = tuple[Shortcuts, dict[str, Ints]]
"""Some shortcuts, with the terms [shortcut] of their costs."""


def find_shortcuts(groups: Sequence[Group], cluster: Cluster, tree: Tree, locality: Locality) -> list[Priced]:
    """`groups` has the server groups first."""
    split = bisect_left(groups, True, key=attrgetter("on_switches"))
    found = _server_side(groups[:split], cluster, tree, locality) if split else []
    if split < len(groups):
        found.append(_switch_side(groups[split:], split, cluster, tree, locality))
    return found


def joined(found: list[Priced]) -> Shortcuts:
    if not found:
        return Shortcuts(*np.zeros((5, 0), dtype=np.int64))
    if len(found) == 1:
        return found[0][0]
    return Shortcuts(*map(np.concatenate, zip(*[part for part, _ in found], strict=True)))


def slots_taken(cluster: Cluster, switches: Ints) -> Ints:
    """[one of `switches`]: in per cent of its service slots."""
    slots = cluster.switches.capacity[SLOTS].take(switches)
    return costs.percent(slots - cluster.switches.free[SLOTS].take(switches), slots)


def _first(fits: Mask, wanted: Ints | int = MAX_SHORTCUTS) -> tuple[Ints, Ints]:
    """The row and the column of the first `wanted` true cells in each row."""
    cells = fits.ravel().nonzero()[0]
    edges = cells.searchsorted(np.arange(0, fits.size + 1, fits.shape[1]))
    taken = np.minimum(edges[1:] - edges[:-1], wanted)
    rows = np.arange(len(fits)).repeat(taken)
    skipped = edges[:-1] - (taken.cumsum() - taken)
    return rows, cells.take(np.arange(len(rows)) + skipped.repeat(taken)) - rows * fits.shape[1]


def _demands_and_priorities(groups: Sequence[Group]) -> tuple[Ints, Ints]:
    """[resource, group] and [group]."""
    numbers: list[int] = []
    for group in groups:
        numbers += group.demand
        numbers.append(_PRIORITIES[group.job.high_priority])
    table = np.array(numbers).reshape(len(groups), -1).T
    return table[:-1], table[-1]


def _server_side(groups: Sequence[Group], cluster: Cluster, tree: Tree, locality: Locality) -> list[Priced]:
    """A tier node qualifies if the task fits on every server below it. Servers come after all of those.

    A group with placement rules or further resources points only at servers.
    """
    demands, priorities = _demands_and_priorities(groups)
    free = cluster.server_free.T
    constrained = [row for row, group in enumerate(groups) if group.constrained]
    if _wide_top(tree) and not constrained:
        largest, least_free = np.maximum.reduce(demands, 1).tolist(), np.minimum.reduce(free, 1).tolist()
        if tasks_that_fit(least_free, largest, 1):
            nodes, distance = locality.nearest(groups, MAX_SHORTCUTS)
            terms = costs.shortcut_terms(demands, np.maximum.reduce(free, 1)[:, None], priorities, distance)
            servers, parallel = np.array([[tree.servers], [MAX_SHORTCUTS]]).repeat(len(groups), axis=1)
            return [
                (Shortcuts(np.arange(len(groups)), nodes, servers, costs.shortcut(terms), parallel), terms)
            ]
    least, most = tree.extremes(free)
    throughout = tasks_that_fit(least[:, None], demands[:, :, None], 1)
    if constrained:
        throughout[constrained] = False
    rows, nodes = _first(throughout.take(tree.zone_of, axis=1))
    zones = tree.zone_of[nodes]
    distance = locality.at_switches(groups, rows, nodes)
    terms = costs.shortcut_terms(
        demands.take(rows, axis=1), most.take(zones, axis=1), priorities[rows], distance
    )
    to_nodes = (
        Shortcuts(rows, nodes, tree.servers_below[zones], costs.shortcut(terms), np.ones_like(rows)),
        terms,
    )
    if len(rows) == MAX_SHORTCUTS * len(groups):
        return [to_nodes]

    wanted = MAX_SHORTCUTS - np.bincount(rows, minlength=len(groups))
    short = np.flatnonzero(wanted)
    fits = tasks_that_fit(free[:, None], demands[:, short, None], 1)
    for row in constrained:
        fits[short.searchsorted(row)] = cluster.fits(groups[row])
    rows, servers = _first(fits, wanted[short])
    rows = short[rows]
    distance = np.full(len(rows), costs.SCALE)
    for row in short.tolist():
        group = groups[row]
        if group.running or any(partner.running for partner in group.links):
            own = slice(*rows.searchsorted([row, row + 1]))
            distance[own] = locality.at_servers(group, servers[own], cluster.topology.racks[servers[own]])
    terms = costs.shortcut_terms(
        demands.take(rows, axis=1), free.take(servers, axis=1), priorities[rows], distance
    )
    ones = np.ones_like(rows)
    return [to_nodes, (Shortcuts(rows, tree.switches + servers, ones, costs.shortcut(terms), ones), terms)]


@lru_cache(maxsize=1)
def _wide_top(tree: Tree) -> bool:
    """Whether the first `MAX_SHORTCUTS` tier nodes are one zone with all servers, as in a large fat-tree.

    A task that fits on every server then has only shortcuts to those, and the cheapest stands for all.
    """
    zones = tree.zone_of[:MAX_SHORTCUTS].tolist()
    return zones == zones[:1] * MAX_SHORTCUTS and tree.servers_below.item(zones[0]) == tree.servers


def _switch_side(
    groups: Sequence[Group], first_row: int, cluster: Cluster, tree: Tree, locality: Locality
) -> Priced:
    """Switch groups point straight at switches. As published, the fit leaves out the shared demand."""
    demands, priorities = _demands_and_priorities(groups)
    rows, switches = _first(cluster.switches_fit(groups))
    services = np.array([group.service for group in groups])
    terms = costs.shortcut_terms(
        demands.take(rows, axis=1),
        cluster.switch_free.T.take(switches, axis=1),
        priorities.take(rows),
        locality.at_switches(groups, rows, switches),
    )
    active = cluster.switches.service_tasks.take((services * tree.switches).take(rows) + switches) > 0
    terms["activation"] = costs.activation(active, slots_taken(cluster, switches))
    targets, ones = tree.switches + tree.servers + switches, np.ones(len(rows), np.int64)
    return Shortcuts(first_row + rows, targets, ones, costs.shortcut(terms), ones), terms
