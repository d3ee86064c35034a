"""The store behind a cache, which is also the cache's server flavor."""

from hire.hosts.server import TaskServer
from hire.hosts.snapshot import Snapshot
from hire.p4src.wire import NO_VERSION, Address, Op, Packet, Status, spread
from hire.services.keyvalue.items import clock_ms
from hire.services.keyvalue.store import CAPACITY_BYTES, SWEEP_INTERVAL_S, WRITES, KeyValueStore


class CacheStore(TaskServer):
    """One shard. It answers by way of the switch that asked, which fills its slot from the answer."""

    def load(self, data: Snapshot) -> None:
        shards = len(self.binding.servers)
        records, outcomes, chunks = (
            [record for record in part if spread(record.key).store % shards == self.index]
            for part in (data.records, data.outcomes, data.chunks)
        )
        self._store = KeyValueStore(records, outcomes, chunks, CAPACITY_BYTES // shards)
        self._sweep_at = 0.0

    def save(self) -> Snapshot:
        return self._store.snapshot()

    def records_held(self) -> int:
        return self._store.size

    def tick(self, now: float) -> float | None:
        if now >= self._sweep_at:
            self._store.sweep(clock_ms())
            self._sweep_at = now + SWEEP_INTERVAL_S
        return self._sweep_at if self._store.needs_sweeps else None

    def handle(self, packet: Packet, source: Address) -> None:
        if packet.op == Op.SUBMIT:
            self._store.stage(packet)
            self.reply(packet._replace(payload=b""), source)
        elif packet.op == Op.COLLECT:
            self.reply(self._store.fetch(packet), source)
        else:
            self._serve_key(packet, source)

    def _serve_key(self, packet: Packet, source: Address) -> None:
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
