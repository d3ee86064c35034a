"""Where the clients of a cache send each key."""

from collections import Counter

from hire.hosts.binding import Binding
from hire.hosts.client import Outgoing
from hire.p4src.wire import FIRST_SWITCH_PEER, Op, Packet, Spread
from hire.services.keyvalue.client import KeyRouter, KeyValue


class CacheRouter(KeyRouter):
    """Sends a key to the store that holds its shard, by way of its home switch."""

    def server_of(self, hashes: Spread) -> int:
        return hashes.store % len(self.binding.servers)

    def to_switch(self, packet: Packet, hashes: Spread) -> Outgoing:
        return self.binding.switches[hashes.home % len(self.binding.switches)], packet


class DistCacheRouter(CacheRouter):
    """Gives a key a home in each of two layers. A write passes both, and a read takes the less loaded."""

    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        self._loads: Counter[int] = Counter()
        self._last_read_at = 0

    def to_switch(self, packet: Packet, hashes: Spread) -> Outgoing:
        switches = self.binding.switches
        if not (layer := len(switches) // 2):
            return switches[0], packet
        homes = hashes.home % layer, layer + hashes.second_home % (len(switches) - layer)
        if packet.op != Op.GET:
            return switches[homes[0]], packet._replace(via=FIRST_SWITCH_PEER + homes[1])
        self._last_read_at = min(homes, key=self._loads.__getitem__)
        return switches[self._last_read_at], packet

    def learn(self, packet: Packet, reply: Packet) -> None:
        if packet.op == Op.GET:
            self._loads[self._last_read_at] = reply.stamp


class IncBricksRouter(CacheRouter):
    computes = True


class CacheClient(KeyValue):
    router = CacheRouter


class DistCacheClient(KeyValue):
    router = DistCacheRouter


class IncBricksClient(KeyValue):
    router = IncBricksRouter
