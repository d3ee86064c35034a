"""Pricing a round: every supply, capacity and cost that its graph needs."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hire.common.types import Ints
from hire.scheduler.model.jobs import Flavor, Group
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.policies.hire import costs
from hire.scheduler.policies.hire.locality import Locality
from hire.scheduler.policies.hire.queue import Waiting
from hire.scheduler.policies.hire.shortcuts import Shortcuts, find_shortcuts
from hire.topologies.tree import Tree, tree_of

# [cpu load, memory load]
_SERVER_TO_SINK = costs.server_to_sink(np.indices((costs.SCALE + 1, costs.SCALE + 1)))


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
    """They hold until the ledger next changes."""

    cluster: Cluster
    tree: Tree
    groups: list[Group]
    """A group's position here is its *row*."""
    shortcuts: Shortcuts
    supplies: list[Supply]
    selectors: list[Selector]
    placeable: int
    """The most tasks that the shortcuts could place."""

    def server_to_sink(self) -> Ints:
        """[server]. All servers are of one size, which makes the division quick."""
        cpu, mem = (
            costs.SCALE * (capacity - free) // capacity
            for capacity, free in zip(
                self.cluster.server_capacity[0].tolist(), self.cluster.server_free.T, strict=True
            )
        )
        return np.asarray(_SERVER_TO_SINK.take(cpu * (costs.SCALE + 1) + mem))

    def switch_to_sink(self, switches: Ints) -> Ints:
        cluster = self.cluster
        capacity = cluster.switch_capacity.T.take(switches, axis=1)
        load = costs.percent(capacity - cluster.switch_free.T.take(switches, axis=1), capacity)
        slots = costs.percent(cluster.active_services[switches], cluster.max_services[switches])
        return costs.switch_to_sink(load, slots, cluster.topology.tiers[switches])


class Pricer:
    """Prices the rounds of one cluster. A job's flavors with the same `option` are scored as one."""

    def __init__(self, cluster: Cluster, option: Option = lambda flavor: flavor) -> None:
        self.cluster = cluster
        self._option = option
        self._tree = tree_of(cluster.topology)
        self._locality = Locality(self._tree)

    def prices(self, waiting: Waiting, now: int) -> Prices:
        groups = waiting.materialised + [group for job in waiting.undecided for group in job]
        groups.sort(key=lambda group: group.service is not None)
        row_of = {group: row for row, group in enumerate(groups)}
        self._locality.next_round()
        shortcuts = find_shortcuts(groups, self.cluster, self._tree, self._locality)
        offers = _offers(groups, shortcuts)

        supplies = []
        placeable = 0
        for group in waiting.materialised:
            row = row_of[group]
            unplaced, capacity, _ = offers[row]
            tasks = min(
                unplaced, capacity, self._tree.servers if group.service is None else self._tree.switches
            )
            cost = costs.group_to_postpone(
                now - group.arrival, waiting.longest_wait, group.started, group.count
            )
            supplies.append(Supply(row, min(unplaced, tasks + 1), cost))
            placeable += tasks
        selectors = [
            selector
            for job in waiting.undecided
            if (selector := _selector({row_of[group]: group for group in job}, offers, now, self._option))
        ]
        return Prices(
            self.cluster, self._tree, groups, shortcuts, supplies, selectors, placeable + len(selectors)
        )


def _offers(groups: list[Group], shortcuts: Shortcuts) -> list[_Offer]:
    unplaced = np.array([group.count - group.started for group in groups], dtype=np.int64)
    capacity = np.zeros_like(unplaced)
    np.add.at(capacity, shortcuts.row, np.minimum(unplaced[shortcuts.row], shortcuts.machines))
    cheapest = np.full_like(unplaced, costs.SCALE)
    np.minimum.at(cheapest, shortcuts.row, shortcuts.cost)
    return list(zip(unplaced.tolist(), capacity.tolist(), cheapest.tolist(), strict=True))


def _selector(groups: dict[int, Group], offers: list[_Offer], now: int, option_of: Option) -> Selector:
    """A flavor is cheap if its groups have cheap shortcuts, and many more of them than they need."""
    scores: dict[Hashable, int] = {}
    tasks: dict[Hashable, int] = {}
    options = []
    for row, group in groups.items():
        flavor = group.flavor
        assert flavor is not None
        unplaced, capacity, cheapest = offers[row]
        option = option_of(flavor)
        scores[option] = scores.get(option, 0) + cheapest * unplaced * costs.scarcity(unplaced, capacity)
        tasks[option] = tasks.get(option, 0) + unplaced
        if capacity:
            options.append((row, option, 0 if flavor.inc else costs.server_penalty(now - group.arrival)))
    flavor_costs = costs.flavor_costs({option: score // tasks[option] for option, score in scores.items()})
    return {row: flavor_costs[option] + penalty for row, option, penalty in options}
