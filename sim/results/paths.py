"""How far apart linked groups are: in real hops, and by the paper's detour."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from hire.common.types import Ints
from hire.scheduler.model import count_each
from hire.scheduler.model.pools import FEW
from hire.topologies.graph import Topology
from hire.topologies.tree import tree_of

UNCOVERED_DETOUR = 2


class Footprint(NamedTuple):
    """Where a group's tasks ran."""

    on_servers: bool
    machines: dict[int, int]
    """Tasks by machine."""
    switches: dict[int, int]
    """Tasks by the switch that they ran on, or that their server hangs from."""
    tasks: int


class Paths:
    """Measures distances between footprints on one topology."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._tiers = topology.tiers.tolist()
        tree = tree_of(topology)
        parents: list[list[int]] = [[] for _ in topology.switches]
        for switch, children in enumerate(tree.children):
            for child in children:
                parents[child].append(switch)
        self._steps_to_top: list[int] = []
        for above in parents:
            self._steps_to_top.append(max((self._steps_to_top[parent] + 1 for parent in above), default=0))
        # [steps up][switch]: the racks below the switches reached, as the bits of a number
        below = [_bits(tree.racks.switches[racks].tolist()) for racks in tree.covers]
        self._reach = [[below[zone] for zone in tree.zone_of]]
        for _ in range(max(self._steps_to_top)):
            reach = self._reach[-1]
            self._reach.append([reduce(or_, (reach[parent] for parent in above), 0) for above in parents])

    def footprint(self, machines: Ints, on_servers: bool) -> Footprint:
        tasks = count_each(machines)
        if not on_servers:
            return Footprint(False, tasks, tasks, len(machines))
        return Footprint(True, tasks, count_each(self._topology.racks[machines]), len(machines))

    def hops(self, a: Footprint, b: Footprint) -> float:
        """The mean length of a shortest path, over all pairs of a task from each side."""
        distances = self._topology.distances
        if len(a.switches) * len(b.switches) <= FEW * FEW:
            total = sum(
                [m * n * distances.item(i, j) for i, m in a.switches.items() for j, n in b.switches.items()]
            )
        else:
            between = distances[np.ix_(list(a.switches), list(b.switches))]
            total = int(list(a.switches.values()) @ between.astype(np.int64) @ list(b.switches.values()))
        if a.on_servers and b.on_servers:
            total -= 2 * sum(
                [a.machines[server] * b.machines[server] for server in a.machines.keys() & b.machines]
            )
        return total / (a.tasks * b.tasks) + a.on_servers + b.on_servers

    def detour(self, sides: Iterable[Footprint]) -> int:
        """How many tiers above the highest of the switches one must go to have all the servers below."""
        switches: list[int] = []
        racks: list[int] = []
        for side in sides:
            (racks if side.on_servers else switches).extend(side.switches)
        top = min(self._tiers[switch] for switch in switches)
        highest = [switch for switch in switches if self._tiers[switch] == top]
        steps_to_top = max(self._steps_to_top[switch] for switch in highest)
        uncovered = _bits(racks)
        for steps in range(steps_to_top + 1):
            for switch in highest if steps else switches:
                uncovered &= ~self._reach[steps][switch]
            if not uncovered:
                return steps
        return steps_to_top + UNCOVERED_DETOUR


def _bits(positions: Iterable[int]) -> int:
    return sum(1 << position for position in set(positions))
