"""What travels on the stream channel besides arbitration: packet-in, packet-out and digests."""

import asyncio
import time
from collections.abc import Callable, Iterator

from finsy.proto import p4d, p4i, p4r

from hire.p4src.tables import to_bytes
from hire.testbed.switches.builtin.errors import Refusal, already_exists, not_found, unimplemented
from hire.testbed.switches.builtin.layout import ones
from hire.testbed.switches.builtin.program import LoadedProgram
from hire.testbed.switches.builtin.schema import (
    DELETE,
    INSERT,
    check_update_type,
    counterpart,
    decode,
    existing,
    find,
)

Notify = Callable[[p4r.StreamMessageResponse], None]
Sample = tuple[int, ...]

# BMv2 takes a shorter timeout, 0 included, to mean that a digest list waits until it is full.
_MIN_TIMEOUT_NS = 1_000_000
_DEFAULT_LIST_SIZE = 1024


class ControllerHeader:
    """The header that carries a packet-in's or packet-out's metadata in front of the payload."""

    def __init__(self, p4info: p4i.P4Info, name: str) -> None:
        fields = [f for h in p4info.controller_packet_metadata if h.preamble.name == name for f in h.metadata]
        self._size = (sum(field.bitwidth for field in fields) + 7) // 8
        self._fields = {}
        shift = self._size * 8
        for field in fields:
            shift -= field.bitwidth
            self._fields[field.id] = shift, field.bitwidth

    def to_packet_in(self, frame: bytes) -> p4r.PacketIn | None:
        if len(frame) < self._size:
            return None
        bits = int.from_bytes(frame[: self._size])
        packet = p4r.PacketIn(payload=frame[self._size :])
        for field_id, (shift, width) in self._fields.items():
            packet.metadata.add(metadata_id=field_id, value=to_bytes(bits >> shift & ones(width)))
        return packet

    def to_frame(self, packet: p4r.PacketOut) -> bytes | None:
        """BMv2 drops a packet-out with wrong metadata, and by default does not say so."""
        bits = 0
        try:
            for field_id, value in {item.metadata_id: item.value for item in packet.metadata}.items():
                shift, width = find(self._fields, field_id, "packet-out field")
                bits |= decode(value, width) << shift
        except Refusal:
            return None
        return bits.to_bytes(self._size) + packet.payload


class _Digest:
    """Batches one digest's samples, and holds back repeats until they are acknowledged or time out."""

    def __init__(self, info: p4i.Digest, notify: Notify) -> None:
        self._info = info
        self._notify = notify
        self.entry: p4r.DigestEntry | None = None
        self._batch: list[Sample] = []
        self._held: set[Sample] = set()
        self._sent: dict[int, tuple[list[Sample], asyncio.TimerHandle]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._list_id = 0

    def add(self, sample: Sample) -> None:
        if self.entry is None or sample in self._held:
            return
        config = self.entry.config
        self._batch.append(sample)
        self._held.add(sample)
        if len(self._batch) >= (config.max_list_size or _DEFAULT_LIST_SIZE):
            self._send()
        elif self._timer is None and config.max_timeout_ns >= _MIN_TIMEOUT_NS:
            self._timer = asyncio.get_running_loop().call_later(config.max_timeout_ns / 1e9, self._send)

    def _send(self) -> None:
        assert self.entry is not None
        batch = self._take_batch()
        self._list_id += 1
        if (timeout := self.entry.config.ack_timeout_ns / 1e9) > 0:
            expiry = asyncio.get_running_loop().call_later(timeout, self.acknowledge, self._list_id)
            self._sent[self._list_id] = batch, expiry
        else:
            self._held.difference_update(batch)
        digests = p4r.DigestList(
            digest_id=self._info.preamble.id,
            list_id=self._list_id,
            timestamp=time.monotonic_ns(),
            data=[self._encode(sample) for sample in batch],
        )
        self._notify(p4r.StreamMessageResponse(digest=digests))

    def _take_batch(self) -> list[Sample]:
        if self._timer is not None:
            self._timer.cancel()
        batch, self._batch, self._timer = self._batch, [], None
        return batch

    def _encode(self, sample: Sample) -> p4d.P4Data:
        members = [p4d.P4Data(bitstring=to_bytes(value)) for value in sample]
        if self._info.type_spec.HasField("struct"):
            return p4d.P4Data(struct=p4d.P4StructLike(members=members))
        if self._info.type_spec.HasField("tuple"):
            return p4d.P4Data(tuple=p4d.P4StructLike(members=members))
        return members[0]

    def acknowledge(self, list_id: int) -> None:
        if list_id in self._sent:
            batch, expiry = self._sent.pop(list_id)
            expiry.cancel()
            self._held.difference_update(batch)

    def disable(self) -> None:
        self.entry = None
        self._take_batch()
        for list_id in list(self._sent):
            self.acknowledge(list_id)
        self._held.clear()


class DigestEntities:
    """A pipeline's digests, as P4Runtime configures and acknowledges them."""

    def __init__(self, p4info: p4i.P4Info, program: LoadedProgram, notify: Notify) -> None:
        self._digests = {info.preamble.id: _Digest(info, notify) for info in p4info.digests}
        self._by_learn_list = {
            counterpart(program.learn_lists, info, "digest")["id"]: self._digests[info.preamble.id]
            for info in p4info.digests
        }

    def add(self, learn_list: int, sample: Sample) -> None:
        if digest := self._by_learn_list.get(learn_list):
            digest.add(sample)

    def acknowledge(self, ack: p4r.DigestListAck) -> None:
        if digest := self._digests.get(ack.digest_id):
            digest.acknowledge(ack.list_id)

    def write(self, kind: int, entry: p4r.DigestEntry) -> None:
        digest = existing(self._digests, entry.digest_id, "digest")
        check_update_type(kind)
        if kind != INSERT:
            self._configuration(entry.digest_id)
        elif digest.entry is not None:
            raise already_exists(f"digest {entry.digest_id} is configured already")
        if kind == DELETE:
            digest.disable()
        else:
            digest.entry = p4r.DigestEntry.FromString(entry.SerializeToString())

    def _configuration(self, digest_id: int) -> p4r.DigestEntry:
        entry = existing(self._digests, digest_id, "digest").entry
        if entry is None:
            raise not_found(f"digest {digest_id} is not configured")
        return entry

    def read(self, wanted: p4r.DigestEntry) -> Iterator[p4r.DigestEntry]:
        if not wanted.digest_id:
            raise unimplemented("a read must name the digest")
        yield self._configuration(wanted.digest_id)

    def configured(self) -> list[p4r.DigestEntry]:
        return [digest.entry for digest in self._digests.values() if digest.entry is not None]

    def close(self) -> None:
        for digest in self._digests.values():
            digest.disable()
