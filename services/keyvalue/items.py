"""What a key holds, and how that lies in a packet or a record. Switches copy these fields and read none.

| The key holds                       | `size`     | `value`     | `payload`   |
| at most 16 bytes, with no deadline  | its length | the content | empty       |
| at most 128 bytes                   | 0          | a header    | the content |
| more, in chunks at its store        | 0          | a header    | empty       |
| nothing any more: a tombstone       | 0          | a header    | empty       |

A header starts with its kind, which is never 0, and so differs from the empty value.
"""

import struct
import time
from typing import NamedTuple, TypeVar

from hire.p4src.wire import LARGE_PAYLOAD_BYTES, SMALL_PAYLOAD_BYTES, VALUE_BYTES, Packet, Record

MAX_VALUE_BYTES = 1 << 20
CHUNK_BYTES = LARGE_PAYLOAD_BYTES
BLOB_ID_BYTES = 6
MAX_DEADLINE_MS = 2**48 - 1

_TOMBSTONE, _INLINE, _CHUNKED = 1, 2, 3
_HEADER = struct.Struct(f"!B3s6s{BLOB_ID_BYTES}s")
"""The kind, the content's length, the deadline, and a blob's id."""

Holder = TypeVar("Holder", Packet, Record)


class Blob(NamedTuple):
    """Stands for a value of more than 128 bytes, which only its store has. Its id is random."""

    id: bytes
    length: int

    @property
    def chunks(self) -> int:
        return -(-self.length // CHUNK_BYTES)

    def chunk_names(self) -> list[bytes]:
        """For each chunk, the `value` of the packets and records that carry it: the id and its number."""
        return [(self.id + number.to_bytes(2)).ljust(VALUE_BYTES, b"\0") for number in range(self.chunks)]


class Item(NamedTuple):
    """A key's value, and when it expires."""

    content: bytes | Blob
    deadline_ms: int = 0
    """Unix time, or 0 for never."""

    @property
    def value(self) -> bytes:
        assert isinstance(self.content, bytes), "the blob was not fetched"
        return self.content

    @property
    def length(self) -> int:
        return self.content.length if isinstance(self.content, Blob) else len(self.content)

    @property
    def expired(self) -> bool:
        return self.deadline_ms != 0 and self.deadline_ms <= clock_ms()


def rewritten(item: Item | None, content: bytes) -> Item:
    """With new content, and the deadline that it had."""
    return Item(content, item.deadline_ms if item else 0)


def clock_ms() -> int:
    return time.time_ns() // 1_000_000


def encode(item: Item | None, holder: Holder) -> Holder:
    """The packet or record, holding this item or a tombstone."""
    if item is None:
        return holder._replace(size=0, value=_HEADER.pack(_TOMBSTONE, b"", b"", b""), payload=b"")
    content, deadline_ms = item
    if isinstance(content, Blob):
        kind, blob_id, payload = _CHUNKED, content.id, b""
    elif len(content) > VALUE_BYTES or deadline_ms:
        kind, blob_id, payload = _INLINE, b"", content.ljust(SMALL_PAYLOAD_BYTES, b"\0")
    else:
        return holder._replace(size=len(content), value=content.ljust(VALUE_BYTES, b"\0"), payload=b"")
    header = _HEADER.pack(kind, item.length.to_bytes(3), deadline_ms.to_bytes(6), blob_id)
    return holder._replace(size=0, value=header, payload=payload)


def decode(holder: Packet | Record) -> Item | None:
    """What a record or a reply holds, expired or not. A key that was never written has version 0."""
    if not holder.version:
        return None
    if holder.size or not holder.value[0]:
        return Item(holder.value[: holder.size])
    kind, length, deadline_ms, blob_id = _HEADER.unpack(holder.value)
    if kind == _TOMBSTONE:
        return None
    length = int.from_bytes(length)
    content = Blob(blob_id, length) if kind == _CHUNKED else holder.payload[:length]
    return Item(content, int.from_bytes(deadline_ms))


def is_live(holder: Packet | Record) -> bool:
    item = decode(holder)
    return item is not None and not item.expired
