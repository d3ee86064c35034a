"""Keys and values on a server: what each replica, and each store behind a cache, keeps."""

from collections.abc import Iterable

from hire.hosts.snapshot import REMEMBERED_CLIENTS, Snapshot
from hire.p4src.wire import NO_VERSION, Op, Packet, Record, Status, newer

WRITES = (Op.PUT, Op.PUT_IF)


def _holding(packet: Packet, record: Record, status: int) -> Packet:
    return packet._replace(status=status, version=record.version, size=record.size, value=record.value)


class KeyValueStore:
    """Records by key, and each client's last write, so that a write is applied once however often it arrives.

    A key that was never written has version 0.
    """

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
