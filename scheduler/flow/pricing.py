"""Pricing a round: every supply, capacity and cost that its graph needs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hire.scheduler.flow import costs
from hire.scheduler.flow.locality import Locality
from hire.scheduler.flow.queue import Waiting
from hire.scheduler.flow.shortcuts import Shortcuts, find_shortcuts
from hire.scheduler.flow.tree import Tree
from hire.scheduler.jobs import Flavor, Group
from hire.scheduler.ledger import CPU, MEM, Cluster
from hire.topologies.graph import Ints

# [cpu load, memory load]
_SERVER_TO_SINK = costs.server_to_sink(np.indices((costs.SCALE + 1, costs.SCALE + 1)))


class Supply(NamedTuple):
    """What a materialised group sends into the graph."""

    row: int
    tasks: int
    postpone_cost: int


Selector = dict[int, int]
"""A job's open decisions: the cost of the arc to each undecided group that has a shortcut, by its row."""


@dataclass(frozen=True)
class Prices:
    tree: Tree
    groups: list[Group]
    """A group's position here is its *row*."""
    shortcuts: Shortcuts
    supplies: list[Supply]
    selectors: list[Selector]
    server_to_sink: Ints
    switch_to_sink: Ints
    placeable: int
    """The most tasks that the shortcuts could place."""


class Pricer:
    """Prices the rounds of one cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._tree = Tree(cluster.topology)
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
            machines = self._tree.servers if group.service is None else self._tree.switches
            tasks = min(offers[row].unplaced, offers[row].capacity, machines)
            cost = costs.group_to_postpone(
                now - group.arrival, waiting.longest_wait, group.started, group.count
            )
            supplies.append(Supply(row, min(offers[row].unplaced, tasks + 1), cost))
            placeable += tasks
        selectors = [
            selector
            for job in waiting.undecided
            if (selector := _selector({row_of[group]: group for group in job}, offers, now))
        ]
        return Prices(
            self._tree,
            groups,
            shortcuts,
            supplies,
            selectors,
            self._server_to_sink(),
            self._switch_to_sink(),
            placeable + len(selectors),
        )

    def _server_to_sink(self) -> Ints:
        free = self.cluster.server_free
        cpu, mem = (
            costs.SCALE * (capacity - free[:, resource]) // capacity
            for resource in (CPU, MEM)
            for capacity in [self.cluster.server_capacity.item(0, resource)]
        )
        return np.asarray(_SERVER_TO_SINK.take(cpu * (costs.SCALE + 1) + mem))

    def _switch_to_sink(self) -> Ints:
        cluster = self.cluster
        load = costs.percent((cluster.switch_capacity - cluster.switch_free).T, cluster.switch_capacity.T)
        slots = costs.percent(cluster.active_services, cluster.max_services)
        return costs.switch_to_sink(load, slots, cluster.topology.tiers)


class _Offer(NamedTuple):
    """What a group's shortcuts come to."""

    unplaced: int
    capacity: int
    cheapest: int


def _offers(groups: list[Group], shortcuts: Shortcuts) -> list[_Offer]:
    unplaced = np.array([group.count - group.started for group in groups], dtype=np.int64)
    capacity = np.zeros_like(unplaced)
    np.add.at(capacity, shortcuts.row, np.minimum(unplaced[shortcuts.row], shortcuts.machines))
    cheapest = np.full_like(unplaced, costs.SCALE)
    np.minimum.at(cheapest, shortcuts.row, shortcuts.cost)
    return list(map(_Offer, unplaced.tolist(), capacity.tolist(), cheapest.tolist()))


def _selector(groups: dict[int, Group], offers: list[_Offer], now: int) -> Selector:
    """A flavor is cheap if its groups have cheap shortcuts, and many more of them than they need."""
    rows_of: dict[Flavor, list[int]] = {}
    for row, group in groups.items():
        assert group.flavor is not None
        rows_of.setdefault(group.flavor, []).append(row)
    scores = {}
    for flavor, rows in rows_of.items():
        score = tasks = 0
        for row in rows:
            unplaced, capacity, cheapest = offers[row]
            score += cheapest * unplaced * costs.scarcity(unplaced, capacity)
            tasks += unplaced
        scores[flavor] = score // tasks
    return {
        row: cost if flavor.inc else cost + costs.server_penalty(now - groups[row].arrival)
        for flavor, cost in costs.flavor_costs(scores).items()
        for row in rows_of[flavor]
        if offers[row].capacity
    }
