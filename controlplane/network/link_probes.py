"""Which links and switches work. BMv2 reports no port state, so links are probed."""

import secrets
import struct
from collections import Counter
from collections.abc import Collection, Iterator

from hire.controlplane.network.description import Network
from hire.controlplane.network.routing import Link
from hire.controlplane.network.suspicion import LONGEST_GAP, SILENT_GAPS, Suspicion, confidence
from hire.p4src.program import SIZES
from hire.p4src.wire import ETHERTYPE_PROBE

ONE_WAY_ROUNDS = SILENT_GAPS * LONGEST_GAP
"""How long a link may carry probes in one direction only. Congestion looks like that, and mostly passes."""
_PROBE = struct.Struct("!12x2s8sII30x")
_PACKET_IN_HEADER = bytes(2)
"""The program adds none to a frame that the controller addresses to itself."""


class LinkProbes:
    """Frames sent by packet-out over each link, or straight back as an echo, and what their silence means."""

    def __init__(self, network: Network) -> None:
        self.switches = [Suspicion() for _ in network.topology.switches]
        self._links = {link: Suspicion() for link in network.topology.links}
        self._one_way: Counter[Link] = Counter()
        """For each direction, the rounds since it was heard in which the other direction was."""
        self._network = network
        self._secret = secrets.token_bytes(8)
        self._sent: set[Link] = set()
        self._heard: set[Link] = set()
        """Sender and receiver of this round's probes. For an echo they are the same."""
        self._forwards = False

    def next_round(
        self, connected: Collection[int], ready: Collection[int], weight: float
    ) -> list[tuple[int, int, bytes]]:
        """Judges the round that has ended, and returns the switch, port and frame of each new probe."""
        alive = {end for ends in self._heard for end in ends}
        self._judge_switches(connected, alive, weight)
        self._judge_links(ready, alive, weight)
        self._sent, self._heard = set(self._due(connected, ready)), set()
        return [self._probe(a, b) for a, b in sorted(self._sent)]

    def heard(self, switch: int, frame: bytes) -> None:
        if len(frame) == _PROBE.size:
            _, secret, a, b = _PROBE.unpack(frame)
            if secret == self._secret and b == switch:
                self._heard.add((a, b))

    def broken(self, ready: Collection[int]) -> frozenset[Link]:
        return frozenset(
            (a, b)
            for (a, b), suspicion in self._links.items()
            if a not in ready
            or b not in ready
            or suspicion.failed
            or max(self._one_way[a, b], self._one_way[b, a]) > ONE_WAY_ROUNDS
        )

    def _judge_switches(self, connected: Collection[int], alive: set[int], weight: float) -> None:
        asked = {sender for sender, _ in self._sent if sender in connected}
        weight *= confidence(len(asked - alive), len(self.switches))
        for switch in asked | alive:
            self.switches[switch].observe(switch in alive, weight)

    def _judge_links(self, ready: Collection[int], alive: set[int], weight: float) -> None:
        """Silence is held against a link only while the switches at both ends answer."""
        carried = {}
        for (a, b), suspicion in self._links.items():
            if a not in ready or b not in ready:
                suspicion.silence = self._one_way[a, b] = self._one_way[b, a] = 0
            elif a in alive and b in alive and not self._sent.isdisjoint([(a, b), (b, a)]):
                carried[a, b] = not self._heard.isdisjoint([(a, b), (b, a)])
        weight *= confidence(list(carried.values()).count(False), len(carried))
        for link, heard in carried.items():
            self._links[link].observe(heard, weight)
            for way in (link, link[::-1]) if heard else ():
                self._one_way[way] = 0 if way in self._heard else self._one_way[way] + 1

    def _due(self, connected: Collection[int], ready: Collection[int]) -> Iterator[Link]:
        """Each link's two directions take turns, unless one has been missed."""
        self._forwards = not self._forwards
        for (a, b), suspicion in self._links.items():
            if a in ready and b in ready:
                missed = suspicion.silence or max(self._one_way[a, b], self._one_way[b, a]) > 1
                yield from [(a, b), (b, a)] if missed else [(a, b) if self._forwards else (b, a)]
        linked = {end for a, b in self._heard if a != b for end in (a, b)}
        yield from ((switch, switch) for switch in connected if switch not in linked)

    def _probe(self, a: int, b: int) -> tuple[int, int, bytes]:
        frame = _PROBE.pack(ETHERTYPE_PROBE, self._secret, a, b)
        if a == b:
            return a, SIZES["CPU_PORT"], _PACKET_IN_HEADER + frame
        return a, self._network.port_to_switch(a, b), frame


def largest_component(
    network: Network, connected: Collection[int], broken: Collection[Link]
) -> frozenset[int]:
    """The switches that can be used: of the parts that failures leave, the one with the most servers."""
    # By hand, since loading NetworkX would be an eighth of the controller's start-up.
    parts = {switch: {switch} for switch in sorted(connected)}
    for a, b in (link for link in network.topology.links if link not in broken):
        if (ours := parts.setdefault(a, {a})) is not (theirs := parts.setdefault(b, {b})):
            ours |= theirs
            parts.update(dict.fromkeys(theirs, ours))
    distinct, racks = {id(part): part for part in parts.values()}, network.topology.racks.tolist()
    return frozenset(
        max(distinct.values(), key=lambda part: (sum(rack in part for rack in racks), len(part)), default=())
    )
