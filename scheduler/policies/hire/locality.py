"""The locality cost: how far a target is from the running tasks of a group and of those it talks to.

The published terms are distances, which are 100 nearly everywhere. The code works with *nearness*, which
is 100 less the distance, so that a group with no running task adds nothing.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from hire.common.types import Ints
from hire.scheduler.model import Group
from hire.scheduler.policies.hire.costs import SCALE
from hire.topologies.tree import Tree

LINKS_SEEN_FROM_A_SERVER = 10
HOSTING_SWITCH_DISTANCE = int(SCALE * math.exp(2 / 16 - 1))
"""A switch task spreads a gain of 16 that shrinks eightfold a hop: 2 at its tier node, and then nothing."""
_HOSTING_SWITCH_NEARNESS = SCALE - (SCALE + HOSTING_SWITCH_DISTANCE) // 2

Tasks = TypeVar("Tasks", int, Ints)


class Locality:
    """The published locality cost. It prices one round at a time, and keeps what still holds for the next."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        # Most groups begin on one server, and then only its rack and one number decide.
        self._from_one_rack = lru_cache(maxsize=2048)(
            lambda rack, nearness: _spread(tree, tree.racks.members[rack][:1], np.array([nearness]))
        )
        self._pulls: dict[Group, tuple[int, Ints]] = {}
        self._earlier: dict[Group, tuple[int, Ints]] = {}

    def next_round(self) -> None:
        self._earlier, self._pulls = self._pulls, {}

    def at_switches(self, groups: Sequence[Group], rows: Ints, switches: Ints) -> Ints:
        """The cost for `groups[rows[i]]` at `switches[i]`, or at its tier node."""
        pulls, weights, line_of = self._pulled(groups, self._tree.switches)
        lines = line_of.take(rows)
        return _distance(pulls.take(lines * self._tree.switches + switches), weights.take(lines))

    def nearest(self, groups: Sequence[Group], nodes: int) -> tuple[Ints, Ints]:
        """[group]: the cheapest of the first so many tier nodes, and the cost there."""
        pulls, weights, line_of = self._pulled(groups, nodes)
        return pulls.argmax(axis=1).take(line_of), _distance(np.maximum.reduce(pulls, 1), weights).take(
            line_of
        )

    def _pulled(self, groups: Sequence[Group], switches: int) -> tuple[Ints, Ints, Ints]:
        """Pulls [line, one of the first so many switches], weights [line], and [group] its line.

        Line 0 is for all groups that have nothing running to be near to.
        """
        line_of, weights = [0] * len(groups), [1]
        pulling: list[tuple[int, Group]] = []
        for row, group in enumerate(groups):
            weight, before = group.count, len(pulling)
            if group.running:
                pulling.append((len(weights), group))
            for partner in group.links:
                weight += partner.count
                if partner.running:
                    pulling.append((len(weights), partner))
            if len(pulling) > before:
                line_of[row] = len(weights)
                weights.append(weight)
        pulls = np.zeros((len(weights), switches), dtype=np.int64)
        cells = pulls.data
        for line, partner in pulling:
            if not partner.on_switches:
                pulls[line] += self._pull(partner)[:switches]
                continue
            for switch in partner.running:
                if switch < switches:
                    cells[line, switch] += partner.count * _HOSTING_SWITCH_NEARNESS
        return pulls, np.array(weights), np.array(line_of)

    def at_servers(self, group: Group, servers: Ints, racks: Ints) -> Ints:
        """The cost for one group at `servers`, which hang from the switches `racks`."""
        tasks = np.array([group.running.get(server, 0) for server in servers.tolist()], dtype=np.int64)
        partners = group.links[:LINKS_SEEN_FROM_A_SERVER]
        pull = group.count * _server_nearness(tasks, group.count)
        for partner in partners:
            if partner.running:
                pull += self._pull(partner)[racks]
        return _distance(pull, group.count + sum(partner.count for partner in partners))

    def _pull(self, group: Group) -> Ints:
        """[switch]: the nearness of a running group, times its weight."""
        known = self._pulls.get(group) or self._earlier.get(group)
        if known is None or known[0] != group.revision:
            known = group.revision, group.count * self._nearness(group)
        self._pulls[group] = known
        return known[1]

    def _nearness(self, group: Group) -> Ints:
        """[switch]: the mean of the server term and the switch term. A group has only one of the two."""
        running = group.running
        if group.on_switches:
            nearness = np.zeros(self._tree.switches, dtype=np.int64)
            nearness[list(running)] = _HOSTING_SWITCH_NEARNESS
            return nearness
        if len(running) == 1:
            ((server, tasks),) = running.items()
            rack = self._tree.racks.of_server.item(server)
            return self._from_one_rack(rack, _server_nearness(tasks, group.count))
        servers, counts = (np.fromiter(each, np.int64, len(running)) for each in (running, running.values()))
        return _spread(self._tree, servers, _server_nearness(counts, group.count))


def _spread(tree: Tree, servers: Ints, nearness: Ints) -> Ints:
    """[switch], from the nearness of each of `servers`."""
    return np.asarray(((tree.means_upwards(servers, nearness) + 1) >> 1).take(tree.zone_of))


def _server_nearness(tasks: Tasks, count: int) -> Tasks:
    return SCALE - SCALE * (count - tasks) // count


def _distance(pull: Ints, weight: Ints | int) -> Ints:
    return SCALE - np.ceil(pull / weight).astype(np.int64)
