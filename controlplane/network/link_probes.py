"""Which links and switches work. BMv2 reports no port state, so links are probed."""

import secrets
import struct
from collections.abc import Collection, Iterator

import networkx as nx

from hire.controlplane.network.description import Network
from hire.controlplane.network.routing import Link
from hire.p4src.wire import ETHERTYPE_PROBE

MISSES = 4
"""Probes in a row that must be lost in one direction before a link counts as broken."""
_PROBE = struct.Struct("!12x2s8sII30x")


class LinkProbes:
    """Frames that are sent over each link by packet-out, and the count of those that did not arrive."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._secret = secrets.token_bytes(8)
        self._misses = {(a, b): 0 for link in network.topology.links for a, b in (link, link[::-1])}
        self._forwards = False

    def due(self, connected: Collection[int]) -> Iterator[tuple[int, int, bytes]]:
        """Switch, port and frame for one direction of each link. Each counts as lost until it is heard."""
        self._forwards = not self._forwards
        for link in self._network.topology.links:
            a, b = link if self._forwards else link[::-1]
            if a in connected and b in connected:
                self._misses[a, b] += 1
                yield a, self._network.port_to_switch(a, b), _PROBE.pack(ETHERTYPE_PROBE, self._secret, a, b)
            else:
                self._misses[a, b] = 0

    def heard(self, switch: int, frame: bytes) -> None:
        if len(frame) == _PROBE.size:
            _, secret, a, b = _PROBE.unpack(frame)
            if secret == self._secret and b == switch:
                self._misses[a, b] = 0

    def broken(self, connected: Collection[int]) -> frozenset[Link]:
        return frozenset(
            (a, b)
            for a, b in self._network.topology.links
            if a not in connected
            or b not in connected
            or max(self._misses[a, b], self._misses[b, a]) > MISSES
        )


def largest_component(
    network: Network, connected: Collection[int], broken: Collection[Link]
) -> frozenset[int]:
    """The switches that can be used: of the parts that failures leave, the one with the most servers."""
    graph: nx.Graph[int] = nx.Graph()
    graph.add_nodes_from(sorted(connected))
    graph.add_edges_from(link for link in network.topology.links if link not in broken)
    racks = network.topology.racks.tolist()
    parts = nx.connected_components(graph)
    return frozenset(
        max(parts, key=lambda part: (sum(rack in part for rack in racks), len(part)), default=())
    )
