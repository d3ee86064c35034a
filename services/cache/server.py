"""The store behind a cache, which is also the cache's server flavor."""

from hire.hosts.server import TaskServer
from hire.hosts.snapshot import Snapshot
from hire.p4src.wire import NO_VERSION, Address, Op, Packet, Status, spread
from hire.services.keyvalue.store import WRITES, KeyValueStore


class CacheStore(TaskServer):
    """One shard. It answers by way of the switch that asked, which fills its slot from the answer."""

    def load(self, data: Snapshot) -> None:
        shards = len(self.binding.servers)
        own = (record for record in data.records if spread(record.key).store % shards == self.index)
        self._store = KeyValueStore(own, data.outcomes)

    def save(self) -> Snapshot:
        return self._store.snapshot()

    def handle(self, packet: Packet, source: Address) -> None:
        if packet.op == Op.GET:
            answer = self._store.read(packet)
            # It may overtake the reply to the write that it shows. So it counts at the switch as that reply
            # does, and keeps older replies that are still on their way out of the slot.
            answer = answer._replace(op=Op.STORED if answer.version else Op.FETCHED)
        elif packet.op in WRITES:
            answer, new = self._store.write(packet)
            if answer.status == Status.BUSY:
                return
            # A repeat's answer may be stale by now, so it must not be the one that claims a slot.
            answer = answer._replace(op=Op.STORED, stamp=answer.stamp if new else NO_VERSION)
        else:
            return
        self.send(source, answer if self.binding.switches else answer._replace(op=Op.REPLY))
