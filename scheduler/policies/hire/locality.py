"""The locality cost: how far a target is from the running tasks of a group and of those it talks to.

The published terms are distances, which are 100 nearly everywhere. The code works with *nearness*, which
is 100 less the distance, so that a group with no running task adds nothing.
"""

import math
from collections.abc import Sequence

import numpy as np

from hire.common.types import Ints
from hire.scheduler.model import Group
from hire.scheduler.policies.hire.costs import SCALE
from hire.topologies.tree import Tree

LINKS_SEEN_FROM_A_SERVER = 10
HOSTING_SWITCH_DISTANCE = int(SCALE * math.exp(2 / 16 - 1))
"""A switch task spreads a gain of 16 that shrinks eightfold a hop: 2 at its tier node, and then nothing."""


class Locality:
    """The published locality cost. It prices one round at a time, and keeps what still holds for the next."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._pulls: dict[Group, tuple[int, Ints]] = {}
        self._earlier: dict[Group, tuple[int, Ints]] = {}

    def next_round(self) -> None:
        self._earlier, self._pulls = self._pulls, {}

    def at_switches(self, groups: Sequence[Group], rows: Ints, switches: Ints) -> Ints:
        """The cost for `groups[rows[i]]` at `switches[i]`, or at its tier node."""
        pulls = np.zeros((len(groups), self._tree.switches), dtype=np.int64)
        weights = []
        for row, group in enumerate(groups):
            weight = 0
            for partner in (group, *group.links):
                weight += partner.count
                if partner.running:
                    pulls[row] += self._pull(partner)
            weights.append(weight)
        return _distance(pulls[rows, switches], np.array(weights)[rows])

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
        machines = np.fromiter(group.running, np.int64, len(group.running))
        if group.on_switches:
            nearness = np.zeros(self._tree.switches, dtype=np.int64)
            nearness[machines] = SCALE - (SCALE + HOSTING_SWITCH_DISTANCE) // 2
            return nearness
        tasks = np.fromiter(group.running.values(), np.int64, len(machines))
        by_zone = self._tree.means_upwards(machines, _server_nearness(tasks, group.count))
        return np.asarray(((by_zone + 1) // 2)[self._tree.zone_of])


def _server_nearness(tasks: Ints, count: int) -> Ints:
    return SCALE - SCALE * (count - tasks) // count


def _distance(pull: Ints, weight: Ints | int) -> Ints:
    return SCALE + -pull // weight
