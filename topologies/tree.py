"""The topology as a tree: links lead only downwards, to a lower tier or to a server."""

from functools import lru_cache

import numpy as np

from hire.common.types import Ints, Mask
from hire.topologies.graph import Topology
from hire.topologies.racks import racks_of


class Tree:
    """Each switch has a tier node, which stands for the servers below it.

    Tier nodes with the same children are alike in everything but locality, and form one *zone*. In a
    fat-tree the zones are the racks, the pods and the whole cluster.
    """

    def __init__(self, topology: Topology) -> None:
        tiers = topology.tiers.tolist()
        self.switches = len(topology.switches)
        self.servers = len(topology.servers)
        self.children = [
            [other for other in others if tiers[other] > tiers[switch]]
            for switch, others in enumerate(topology.neighbours)
        ]
        self.racks = racks_of(topology)
        racks = self.racks.switches
        # [switch]
        self.zone_of, child_zones = self._zones(set(racks.tolist()))
        self.zones = len(child_zones)
        # [server]: the zone of its rack
        self._home = self.zone_of[topology.racks]
        # [link between zones]
        self._parent = np.repeat(np.arange(self.zones), [len(below) for below in child_zones])
        self._child = np.array([zone for below in child_zones for zone in below], dtype=np.int64)
        self._fan_out = np.bincount(np.concatenate([self._home, self._parent]), minlength=self.zones).clip(1)
        # [zone, rack]
        self.covers: Mask = np.zeros((self.zones, len(racks)), dtype=np.bool_)
        self.covers[self.zone_of[racks], np.arange(len(racks))] = True
        for parent, child in zip(self._parent, self._child, strict=True):
            self.covers[parent] |= self.covers[child]
        # [zone]
        self.servers_below: Ints = self.covers @ self.racks.sizes

        zones, self._by_zone = self.covers.nonzero()
        self._with_servers, self._zone_starts = np.unique(zones, return_index=True)

    def _zones(self, racks: set[int]) -> tuple[Ints, list[tuple[int, ...]]]:
        """Each switch's zone and each zone's children. Children are numbered before their parents."""
        zone_of = [0] * self.switches
        numbers: dict[tuple[int | None, tuple[int, ...]], int] = {}
        for switch in reversed(range(self.switches)):
            below = tuple(sorted(zone_of[child] for child in self.children[switch]))
            zone_of[switch] = numbers.setdefault((switch if switch in racks else None, below), len(numbers))
        return np.array(zone_of), [below for _, below in numbers]

    def extremes(self, free: Ints) -> tuple[Ints, Ints]:
        """[resource, zone]: the least and the most of `free` [resource, server] below; -1 with no server."""
        least, most = extremes = np.full((2, len(free), self.zones), -1)
        for extreme, pick in zip(extremes, (np.minimum, np.maximum), strict=True):
            by_zone = self.racks.reduce(free, pick).take(self._by_zone, axis=1)
            extreme[:, self._with_servers] = pick.reduceat(by_zone, self._zone_starts, axis=1)
        return least, most

    def means_upwards(self, servers: Ints, values: Ints) -> Ints:
        """[zone]: the mean over its children, rounded up, when `servers` hold `values` and the rest 0."""
        own = np.bincount(self._home[servers], values, self.zones)
        means = np.ceil(own / self._fan_out)
        for _tier in ("agg", "core"):
            means = np.ceil((own + np.bincount(self._parent, means[self._child], self.zones)) / self._fan_out)
        return np.asarray(means, dtype=np.int64)


tree_of = lru_cache(maxsize=1)(Tree)
