"""Where the clients of a cache send each key."""

from collections import Counter

from hire.hosts.binding import Binding
from hire.hosts.client import Outgoing
from hire.p4src.wire import FIRST_SWITCH_PEER, NO_VERSION, Op, Packet, Spread, spread
from hire.services.keyvalue.client import KeyValue
from hire.services.keyvalue.routing import KeyRouter

SECOND_LAYER = 2
"""In the `flags` of a DistCache read, and so of its reply: which copy it went to."""


class CacheRouter(KeyRouter):
    """Sends a key to the store that holds its shard, by way of its home switch."""

    def server_of(self, hashes: Spread) -> int:
        return hashes.store % len(self.binding.servers)

    def to_switch(self, packet: Packet, hashes: Spread) -> Outgoing:
        return self.binding.switches[hashes.home % len(self.binding.switches)], packet


class DistCacheRouter(CacheRouter):
    """Gives a key a home in each of two layers. A write passes both, and a read takes the less loaded.

    A write reaches one copy before the other. So whoever reads a version for the first time passes it to the
    other copy before returning it, and no later read can find an older one there.
    """

    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        self._loads: Counter[int] = Counter()
        self._in_both: dict[bytes, int] = {}
        """By key, a version that both copies have seen. The most recently used keys are last."""

    def to_switch(self, packet: Packet, hashes: Spread) -> Outgoing:
        switches = self.binding.switches
        if len(switches) == 1:
            return switches[0], packet
        homes = self._homes(hashes)
        if packet.op != Op.GET:
            return switches[homes[0]], packet._replace(via=FIRST_SWITCH_PEER + homes[1])
        second = self._loads[homes[1]] < self._loads[homes[0]]
        return switches[homes[second]], packet._replace(flags=SECOND_LAYER * second)

    def learn(self, packet: Packet, reply: Packet) -> None:
        if packet.op == Op.GET and len(self.binding.switches) > 1:
            self._loads[self._homes(spread(packet.key))[reply.flags == SECOND_LAYER]] = reply.stamp
        self._in_both.pop(packet.key, None)
        self._in_both[packet.key] = reply.version
        if len(self._in_both) > self.binding.slots * len(self.binding.switches):
            del self._in_both[next(iter(self._in_both))]

    def write_back(self, packet: Packet, reply: Packet) -> Outgoing | None:
        switches = self.binding.switches
        if packet.op != Op.GET or len(switches) < 2 or reply.version == self._in_both.get(packet.key, 0):
            return None
        other = self._homes(spread(packet.key))[reply.flags != SECOND_LAYER]
        # With no stamp it updates the key if that is cached, and never claims a slot.
        return switches[other], reply._replace(op=Op.STORED, request=0, origin=None, stamp=NO_VERSION)

    def _homes(self, hashes: Spread) -> tuple[int, int]:
        count = len(self.binding.switches)
        layer = count // 2
        return hashes.home % layer, layer + hashes.second_home % (count - layer)


class IncBricksRouter(CacheRouter):
    computes = True


class CacheClient(KeyValue):
    router = CacheRouter


class DistCacheClient(KeyValue):
    router = DistCacheRouter


class IncBricksClient(KeyValue):
    router = IncBricksRouter
