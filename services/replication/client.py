"""Where the clients of a replicator send. Harmonia's use the first switch, as `KeyValue` does by default."""

from hire.hosts.client import Outgoing
from hire.p4src.wire import Packet
from hire.services.keyvalue.client import KeyValue
from hire.services.keyvalue.routing import KeyRouter


class LeaderRouter(KeyRouter):
    """Sends everything to the leader: HovercRaft's switch is between it and its followers."""

    def route(self, packet: Packet, probe: int) -> Outgoing:
        return self.binding.servers[0], packet


class HovercRaftClient(KeyValue):
    router = LeaderRouter
