"""Where the clients of a chain send each key."""

from hire.hosts.binding import Binding
from hire.hosts.client import Outgoing
from hire.p4src.wire import MAX_PROBES, SMALL_PAYLOAD_BYTES, Op, Packet, Spread
from hire.services.keyvalue.client import KeyValue
from hire.services.keyvalue.routing import KeyRouter


class ChainRouter(KeyRouter):
    """Sends reads to the tail and writes to the head, which takes only conditional ones."""

    max_value_bytes = SMALL_PAYLOAD_BYTES
    """Also on servers, since the composite may move to switches."""

    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        self.forgets_writers = bool(binding.switches)
        self.probes = min(MAX_PROBES, binding.slots)
        self._versions: dict[int, int] = {}
        """Each slot's, as last seen. Knowing it saves a write its first round trip."""

    def to_switch(self, packet: Packet, hashes: Spread) -> Outgoing:
        if packet.op == Op.PUT:
            packet = packet._replace(op=Op.PUT_IF, version=self._versions.get(packet.slot, 0))
        return self.binding.switches[-1 if packet.op == Op.GET else 0], packet

    def learn(self, packet: Packet, reply: Packet) -> None:
        self._versions[reply.slot] = reply.version


class ChainClient(KeyValue):
    router = ChainRouter
