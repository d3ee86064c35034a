"""Keys and values on a server: the state that every replica keeps, and the store behind a cache."""

from collections.abc import Iterable

from hire.hosts.binding import Binding
from hire.hosts.server import Server
from hire.hosts.snapshot import Snapshot
from hire.hosts.transport import Transport
from hire.p4src.wire import NO_VERSION, Address, Op, Packet, Record, Status, newer, spread

WRITES = (Op.PUT, Op.PUT_IF)
REMEMBERED_CLIENTS = 65_536


def _holding(packet: Packet, record: Record, status: int) -> Packet:
    return packet._replace(status=status, version=record.version, size=record.size, value=record.value)


class KeyValueStore:
    """A key that was never written has version 0. A write is applied once, however often it arrives."""

    def __init__(self, records: Iterable[Record] = (), outcomes: Iterable[Record] = ()) -> None:
        self._records = {record.key: record for record in records}
        self._outcomes = {outcome.extra >> 32: outcome for outcome in outcomes}

    def read(self, packet: Packet) -> Packet:
        return _holding(packet, self._records.get(packet.key, Record()), Status.OK)

    def write(self, packet: Packet) -> tuple[Packet, bool]:
        """The reply, and whether the write is new. A client has one request open at a time."""
        client = packet.request >> 32
        if (last := self._outcomes.get(client)) and not newer(packet.request, last.extra):
            return _holding(packet, last, last.flags if last.extra == packet.request else Status.BUSY), False
        record, status = self._records.get(packet.key, Record()), Status.CONFLICT
        if packet.op == Op.PUT or (packet.op == Op.PUT_IF and packet.version == record.version):
            version = record.version % (NO_VERSION - 1) + 1
            record, status = (
                Record(packet.key, packet.value, packet.request, version, 0, packet.size),
                Status.OK,
            )
            self._records[packet.key] = record
        self._outcomes.pop(client, None)
        self._outcomes[client] = record._replace(extra=packet.request, flags=status)
        if len(self._outcomes) > REMEMBERED_CLIENTS:
            del self._outcomes[next(iter(self._outcomes))]
        return _holding(packet, record, status), True

    def snapshot(self) -> Snapshot:
        return Snapshot(tuple(self._records.values()), tuple(self._outcomes.values()))


class CacheStore(Server):
    """One shard. It answers by way of the switch that asked, which fills its slot from the answer."""

    def __init__(self, binding: Binding, index: int, transport: Transport) -> None:
        super().__init__(binding, index, transport)
        self._store = KeyValueStore()

    def load(self, data: Snapshot) -> None:
        shards = len(self.binding.servers)
        own = (record for record in data.records if spread(record.key).store % shards == self.index)
        self._store = KeyValueStore(own, data.outcomes)

    def save(self) -> Snapshot:
        return self._store.snapshot()

    def handle(self, packet: Packet, source: Address) -> None:
        if packet.op == Op.GET:
            answer = self._store.read(packet)._replace(op=Op.FETCHED)
        elif packet.op in WRITES:
            answer, new = self._store.write(packet)
            if answer.status == Status.BUSY:
                return
            # A repeat's answer may be stale by now, so it must not be the one that claims a slot.
            answer = answer._replace(op=Op.STORED, stamp=answer.stamp if new else NO_VERSION)
        else:
            return
        self.send(source, answer if self.binding.switches else answer._replace(op=Op.REPLY))
