"""Where the clients of a chain send each key."""

from hire.hosts.binding import Binding
from hire.hosts.client import Outgoing
from hire.p4src.wire import SMALL_PAYLOAD_BYTES, Op, Packet, Spread
from hire.services.keyvalue.client import KeyValue
from hire.services.keyvalue.routing import KeyRouter


class ChainRouter(KeyRouter):
    """Sends reads to the tail and writes to the head, which takes only conditional ones."""

    max_value_bytes = SMALL_PAYLOAD_BYTES
    """Also on servers, since the composite may move to switches."""

    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        self.forgets_writers = self.probes = bool(binding.switches)
        self._versions: dict[bytes, int] = {}
        """Each key's, as last seen. Knowing it saves a write its first round trip."""

    def to_switch(self, packet: Packet, hashes: Spread) -> Outgoing:
        if packet.op == Op.PUT:
            packet = packet._replace(op=Op.PUT_IF, version=self._versions.get(packet.key, 0))
        return self.binding.switches[-1 if packet.op == Op.GET else 0], packet

    def learn(self, packet: Packet, reply: Packet) -> None:
        if self.binding.switches and (reply.version or packet.key in self._versions):
            self._versions[packet.key] = reply.version


class ChainClient(KeyValue):
    router = ChainRouter
