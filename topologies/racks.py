"""The topology by racks, and the hops between them."""

from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from hire.common.types import Floats, Ints, Mask
from hire.topologies.graph import UNREACHABLE, Topology


class Racks:
    """A rack is any switch with servers. Racks are numbered in the order of their switches."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        # [rack]: its switch; [server]: its rack; [rack]: how many servers it has
        self.switches, self.of_server, self.sizes = np.unique(
            topology.racks, return_inverse=True, return_counts=True
        )
        self._by_rack = self.of_server.argsort(kind="stable")
        self._starts = self.sizes.cumsum() - self.sizes
        self.members: list[Ints] = np.split(self._by_rack, self._starts[1:])
        self._servers_by_distance: dict[int, NDArray[np.integer]] = {}

    def reduce(self, values: Ints, by: np.ufunc = np.add) -> Ints:
        """[..., rack], from `values` [..., server]."""
        return np.asarray(by.reduceat(values.take(self._by_rack, axis=-1), self._starts, axis=-1))

    @cached_property
    def hops(self) -> Floats:
        """[switch, rack]: links between the switch and a server of the rack."""
        distances = self._topology.distances.take(self.switches, axis=1)
        return 1.0 + np.where(distances == UNREACHABLE, len(distances), distances)

    @cached_property
    def hops_from(self) -> Floats:
        """[rack, switch]: `hops`, laid out for reading a rack at a time."""
        return np.ascontiguousarray(self.hops.T)

    @cached_property
    def server_hops(self) -> Floats:
        """[rack, rack]: links between two different servers."""
        return np.asarray(1.0 + self.hops[self.switches])

    def nearest(self, rack: int, switches: Mask) -> Ints:
        """The marked switches, nearest to the rack first."""
        order = self._by_distance[rack]
        return np.asarray(order.compress(switches.take(order)))

    def servers_around(self, server: int) -> Ints:
        """All servers: that one, and then the nearest first."""
        rack = self.of_server.item(server)
        if rack not in self._servers_by_distance:
            order = self.server_hops[rack].astype(np.int16).take(self.of_server).argsort(kind="stable")
            self._servers_by_distance[rack] = order.astype(np.min_scalar_type(len(order)))
        order = self._servers_by_distance[rack].astype(np.int64)
        position = self.members[rack].searchsorted(server)
        order[1 : position + 1] = order[:position]
        order[0] = server
        return order

    @cached_property
    def _by_distance(self) -> Ints:
        """[rack, switch]. Among equals the later come first, which are of the lower tiers."""
        return np.asarray(len(self.hops) - 1 - self.hops[::-1].T.argsort(axis=1, kind="stable"))


racks_of = lru_cache(maxsize=1)(Racks)
