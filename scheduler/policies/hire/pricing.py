"""Pricing a round: every supply, capacity and cost that its graph needs."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import NamedTuple

import numpy as np

from hire.common.types import Ints
from hire.scheduler.model import SERVER, Cluster, Flavor, Group, Terms
from hire.scheduler.policies.hire import costs
from hire.scheduler.policies.hire.locality import Locality
from hire.scheduler.policies.hire.queue import Waiting
from hire.scheduler.policies.hire.shortcuts import Priced, Shortcuts, find_shortcuts, joined, slots_taken
from hire.topologies.tree import Tree, tree_of

# [cpu load, memory load]
_SERVER_TO_SINK = costs.to_sink(costs.load_terms(np.indices((costs.SCALE + 1, costs.SCALE + 1))))


class Supply(NamedTuple):
    """What a materialised group sends into the graph."""

    row: int
    tasks: int
    postpone_cost: int


Selector = dict[int, int]
"""A job's open decisions: the cost of the arc to each undecided group that has a shortcut, by its row."""
Option = Callable[[Flavor], Hashable]
_Offer = tuple[int, int, int]
"""A group's unplaced tasks, the capacity of all its shortcuts, and the cost of the cheapest."""


@dataclass(frozen=True)
class Prices:
    """The supplies and costs of one round. They hold until the ledger next changes."""

    cluster: Cluster
    tree: Tree
    groups: list[Group]
    """A group's position here is its *row*."""
    shortcuts: Shortcuts
    supplies: list[Supply]
    selectors: list[Selector]
    placeable: int
    """The most tasks that the shortcuts could place."""
    priced: list[Priced]

    def server_to_sink(self) -> Ints:
        """[server]"""
        cpu, mem = self._server_loads()
        cpu *= costs.SCALE + 1
        cpu += mem
        return np.asarray(_SERVER_TO_SINK.take(cpu))

    def switch_to_sink(self, switches: Ints) -> Ints:
        return costs.to_sink(self._switch_terms(switches))

    def terms(self, group: Group, machine: int) -> Terms:
        """Of the group's cheapest shortcut to the machine, and of the machine's arc to the sink."""
        tree = self.tree
        if group.on_switches:
            targets, onward = (
                [tree.switches + tree.servers + machine],
                self._switch_terms(np.array([machine])),
            )
        else:
            above = tree.covers[tree.zone_of, tree.racks.of_server[machine]].nonzero()[0]
            targets, onward = (
                [*above, tree.switches + machine],
                costs.load_terms(self._server_loads()[:, [machine]]),
            )
        row = self.groups.index(group)
        ways = (
            (shortcuts.cost[way], {name: term.item(way) for name, term in terms.items()})
            for shortcuts, terms in self.priced
            for way in np.flatnonzero((shortcuts.row == row) & np.isin(shortcuts.target, targets)).tolist()
        )
        return min(ways, key=itemgetter(0))[1] | {name: term.item() for name, term in onward.items()}

    def _server_loads(self) -> Ints:
        """[(cpu, mem), server], in per cent."""
        servers = self.cluster.servers
        loads = servers.capacity[:2] - servers.free[:2]
        loads *= costs.SCALE
        loads //= servers.divisor[:2]
        return loads

    def _switch_terms(self, switches: Ints) -> dict[str, Ints]:
        cluster = self.cluster
        capacity = cluster.switch_capacity.T.take(switches, axis=1)
        load = costs.percent(capacity - cluster.switch_free.T.take(switches, axis=1), capacity)
        return costs.switch_terms(load, slots_taken(cluster, switches), cluster.topology.tiers.take(switches))


class Pricer:
    """Prices the rounds of one cluster. A job's flavors with the same `option` are scored as one."""

    def __init__(self, cluster: Cluster, option: Option = lambda flavor: flavor) -> None:
        self.cluster = cluster
        self._option = option
        self._tree = tree_of(cluster.topology)
        self._locality = Locality(self._tree)

    def prices(self, waiting: Waiting, now: int) -> Prices:
        groups = waiting.materialised + [group for job in waiting.undecided for group in job]
        groups.sort(key=attrgetter("on_switches"))
        row_of = dict(zip(groups, range(len(groups)), strict=True))
        self._locality.next_round()
        priced = find_shortcuts(groups, self.cluster, self._tree, self._locality)
        shortcuts = joined(priced)
        offers = _offers(groups, shortcuts)

        supplies = []
        placeable = 0
        for group in waiting.materialised:
            row = row_of[group]
            unplaced, capacity, _ = offers[row]
            tasks = min(unplaced, capacity, self.cluster.pool(group).size)
            cost = costs.group_to_postpone(
                now - group.arrival, waiting.longest_wait, group.started, group.count
            )
            supplies.append(Supply(row, min(unplaced, tasks + 1), cost))
            placeable += tasks
        selectors = [
            selector
            for job in waiting.undecided
            if (selector := _selector(job, row_of, offers, now, self._option))
        ]
        return Prices(
            self.cluster,
            self._tree,
            groups,
            shortcuts,
            supplies,
            selectors,
            placeable + len(selectors),
            priced,
        )


def _offers(groups: list[Group], shortcuts: Shortcuts) -> list[_Offer]:
    unplaced = [group.count - group.started for group in groups]
    rows = shortcuts.row
    each = np.minimum(np.array(unplaced, np.int64).take(rows), shortcuts.machines) * shortcuts.parallel
    capacity = np.bincount(rows, each, len(groups)).astype(np.int64)
    cheapest = np.array([costs.SCALE] * len(groups), np.int64)
    np.minimum.at(cheapest, rows, shortcuts.cost)
    return list(zip(unplaced, capacity.tolist(), cheapest.tolist(), strict=True))


def _selector(
    groups: list[Group], row_of: dict[Group, int], offers: list[_Offer], now: int, option_of: Option
) -> Selector:
    """A flavor is cheap if its groups have cheap shortcuts, and many more of them than they need."""
    scores: dict[Hashable, int] = {}
    tasks: dict[Hashable, int] = {}
    options = []
    for group in groups:
        row, flavor = row_of[group], group.flavor
        assert flavor is not None
        unplaced, capacity, cheapest = offers[row]
        option = option_of(flavor)
        scores[option] = scores.get(option, 0) + cheapest * unplaced * costs.scarcity(unplaced, capacity)
        tasks[option] = tasks.get(option, 0) + unplaced
        if capacity:
            options.append(
                (row, option, 0 if flavor.name != SERVER else costs.server_penalty(now - group.arrival))
            )
    flavor_costs = costs.flavor_costs({option: score // tasks[option] for option, score in scores.items()})
    return {row: flavor_costs[option] + penalty for row, option, penalty in options}
