"""Keys and values on a server: what each replica, and each store behind a cache, keeps."""

from collections.abc import Iterable

from hire.hosts.snapshot import REMEMBERED_CLIENTS, Snapshot
from hire.p4src.wire import NO_VERSION, RECORD, Op, Packet, Record, Status, newer
from hire.services.keyvalue.items import BLOB_ID_BYTES, CHUNK_BYTES, Blob, decode, encode, is_live

WRITES = (Op.PUT, Op.PUT_IF)
CAPACITY_BYTES = 64 << 20
"""Of a composite's payloads and blobs together. A move passes all of its data in one message."""
SWEEP_INTERVAL_S = 1.0
LOOSE_BLOB_MS = 15_000
"""How long a blob is kept that no record names: it is being staged, or its readers may still fetch."""


def _holding(packet: Packet, record: Record, status: int) -> Packet:
    return packet._replace(
        status=status, version=record.version, size=record.size, value=record.value, payload=record.payload
    )


def _next(version: int) -> int:
    return version % (NO_VERSION - 1) + 1


def _blob(record: Record) -> Blob | None:
    item = None if record.size else decode(record)
    return item.content if item and isinstance(item.content, Blob) else None


def _weight(record: Record) -> int:
    """Bytes of its payload or chunks in a snapshot, with their padding and headers."""
    if blob := _blob(record):
        return blob.chunks * (RECORD.size + CHUNK_BYTES)
    return RECORD.size + len(record.payload) if record.payload else 0


class KeyValueStore:
    """Records by key, and each client's last write, so that a write is applied once however often it arrives.

    It reads no clock, so that replicas that make the same calls hold the same.
    """

    def __init__(
        self,
        records: Iterable[Record] = (),
        outcomes: Iterable[Record] = (),
        chunks: Iterable[Record] = (),
        capacity_bytes: int = CAPACITY_BYTES,
    ) -> None:
        self._records: dict[bytes, Record] = {}
        self._absent = Record()
        """What any other key holds. Its version is past that of every swept key, so no key's ever falls."""
        self._outcomes = {outcome.extra >> 32: outcome for outcome in outcomes}
        self._free_bytes = self._capacity_bytes = capacity_bytes
        self._deadlines: dict[bytes, int] = {}
        """By key: when its record may be swept, which for a tombstone is at once."""
        self._blobs: dict[bytes, dict[bytes, bytes]] = {}
        """By key + id: the chunks by name."""
        self._loose: dict[bytes, int] = {}
        """By key + id: when a blob that no record names may be swept. The next sweep sets a time for 0."""
        for chunk in chunks:
            self.stage(chunk)
        for record in records:
            self._keep(record)
        for outcome in self._outcomes.values():
            # A repeat of it passes a cache's switch, and must not look newer than what its key gets next.
            if outcome.version and outcome.key not in self._records:
                self._retire(outcome.version)

    def read(self, packet: Packet) -> Packet:
        return _holding(packet, self._records.get(packet.key, self._absent), Status.OK)

    def write(self, packet: Packet, status: int | None = None) -> tuple[Packet, bool]:
        """The reply, and whether the write is new. A follower gives the `status` that its leader came to.

        The upper half of `request` names a client, which has one write open at a time.
        """
        client = packet.request >> 32
        if (last := self._outcomes.get(client)) and not newer(packet.request, last.extra):
            return _holding(packet, last, last.flags if last.extra == packet.request else Status.BUSY), False
        record = self._records.get(packet.key, self._absent)
        written = Record(
            packet.key, packet.value, packet.request, _next(record.version), 0, packet.size, 0, packet.payload
        )
        if status is None:
            status = self._decide(packet, record, written)
        if status == Status.OK:
            self._keep(record := written)
        self._outcomes.pop(client, None)
        self._outcomes[client] = record._replace(key=packet.key, extra=packet.request, flags=status)
        if len(self._outcomes) > REMEMBERED_CLIENTS:
            del self._outcomes[next(iter(self._outcomes))]
        return _holding(packet, record, status), True

    def stage(self, chunk: Packet | Record) -> None:
        """Takes a chunk of a blob. Readers see nothing of it until a write names the blob."""
        name = chunk.key + chunk.value[:BLOB_ID_BYTES]
        if name not in self._blobs or name in self._loose:
            self._blobs.setdefault(name, {})[chunk.value] = chunk.payload
            self._loose[name] = 0

    def fetch(self, packet: Packet) -> Packet:
        """The chunk that the packet names, or a conflict if its blob has been swept."""
        name = packet.key + packet.value[:BLOB_ID_BYTES]
        if name in self._loose:
            # So a slow reader finishes. Replicas need not agree: no write names a replaced blob again.
            self._loose[name] = 0
        chunk = self._blobs.get(name, {}).get(packet.value)
        return packet._replace(status=Status.OK if chunk else Status.CONFLICT, payload=chunk or b"")

    @property
    def needs_sweeps(self) -> bool:
        return bool(self._deadlines or self._loose)

    def has_garbage(self, now_ms: int) -> bool:
        return any(
            min(times.values(), default=now_ms + 1) <= now_ms for times in (self._deadlines, self._loose)
        )

    def sweep(self, now_ms: int) -> None:
        """Frees tombstones, expired records, and blobs that have been loose for long."""
        for key in [key for key, deadline_ms in self._deadlines.items() if deadline_ms <= now_ms]:
            self._retire(self._records[key].version)
            self._forget(key)
        for name, deadline_ms in list(self._loose.items()):
            if not deadline_ms:
                self._loose[name] = now_ms + LOOSE_BLOB_MS
            elif deadline_ms <= now_ms:
                del self._loose[name], self._blobs[name]

    @property
    def size(self) -> int:
        """About how many records its snapshot has."""
        chunks = (self._capacity_bytes - self._free_bytes) // CHUNK_BYTES if self._blobs else 0
        return len(self._records) + len(self._outcomes) + chunks

    def snapshot(self) -> Snapshot:
        records = tuple(filter(is_live, self._records.values()))
        chunks = (
            Record(record.key, name, payload=chunk)
            for record in records
            if (blob := _blob(record))
            for name, chunk in self._blobs[record.key + blob.id].items()
        )
        return Snapshot(records, tuple(self._outcomes.values()), tuple(chunks))

    def _decide(self, packet: Packet, held: Record, written: Record) -> Status:
        if packet.op == Op.PUT_IF and packet.version != held.version:
            return Status.CONFLICT
        blob = _blob(written)
        if blob and self._blobs.get(packet.key + blob.id, {}).keys() != set(blob.chunk_names()):
            return Status.CONFLICT  # it was staged at an earlier instance, or too long ago
        return Status.OCCUPIED if _weight(written) - _weight(held) > max(self._free_bytes, 0) else Status.OK

    def _retire(self, version: int) -> None:
        """Puts the version of absent keys past that of a record which is gone."""
        if not self._absent.version or newer(_next(version), self._absent.version):
            self._absent = encode(None, Record(version=_next(version)))

    def _keep(self, record: Record) -> None:
        self._forget(record.key)
        self._records[record.key] = record
        self._free_bytes -= _weight(record)
        if record.size:
            return
        item = decode(record)
        if item is None or item.deadline_ms:
            self._deadlines[record.key] = item.deadline_ms if item else 0
        if blob := _blob(record):
            self._loose.pop(record.key + blob.id, None)

    def _forget(self, key: bytes) -> None:
        if record := self._records.pop(key, None):
            self._free_bytes += _weight(record)
            self._deadlines.pop(key, None)
            if blob := _blob(record):
                self._loose[key + blob.id] = 0
