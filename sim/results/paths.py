"""How far apart linked groups are: in real hops, and by the paper's detour."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from hire.common.types import Ints
from hire.topologies.graph import Topology
from hire.topologies.tree import tree_of

UNCOVERED_DETOUR = 2


class Footprint(NamedTuple):
    """Where a group's tasks ran."""

    on_servers: bool
    machines: Ints
    """[task]"""
    switches: Ints
    """Those that it ran on, or that its servers hang from."""
    tasks: Ints
    """At each of `switches`."""


class Paths:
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
        tasks = np.bincount(self._topology.racks[machines] if on_servers else machines)
        switches = tasks.nonzero()[0]
        return Footprint(on_servers, machines, switches, tasks[switches])

    def hops(self, a: Footprint, b: Footprint) -> float:
        """The mean length of a shortest path, over all pairs of a task from each side."""
        between = self._topology.distances[a.switches[:, None], b.switches]
        total = int(a.tasks @ between @ b.tasks)
        if a.on_servers and b.on_servers:
            together = np.bincount(a.machines, minlength=len(self._topology.servers))[b.machines].sum()
            total -= 2 * int(together)
        return total / (len(a.machines) * len(b.machines)) + a.on_servers + b.on_servers

    def detour(self, sides: Iterable[Footprint]) -> int:
        """How many tiers above the highest of the switches one must go to have all the servers below."""
        switches: list[int] = []
        racks: list[int] = []
        for side in sides:
            (racks if side.on_servers else switches).extend(side.switches.tolist())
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
