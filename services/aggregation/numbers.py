"""How numbers travel in aggregation packets. Standard library only, as reducers load it."""

import struct
import zlib

from hire.p4src.wire import LARGE_PAYLOAD_BYTES, Packet

MARKS = struct.Struct("!3I4x")
"""A contribution's `value`, summed like its numbers: its call's tag, and 1 for joining or being absent."""
JOINING = struct.Struct("!4xI4xI")
"""The marks of a joining worker: its 1, and in the spare lane its vote on how many calls are complete."""
PAIR_VALUE = struct.Struct("!q8x")
CHECKSUM = struct.Struct("!I12x")


def add_lanes(a: bytes, b: bytes) -> bytes:
    """The sums of big-endian 32-bit lanes that cannot carry, in one addition. The length is that of `a`."""
    return (int.from_bytes(a) + int.from_bytes(b)).to_bytes(max(len(a), len(b)) + 1)[-len(a) :] if a else a


def split(lanes: bytes) -> list[bytes]:
    """The payloads that carry these lanes. There is one even for no lanes."""
    return [lanes[i : i + LARGE_PAYLOAD_BYTES] for i in range(0, len(lanes) or 1, LARGE_PAYLOAD_BYTES)]


def wrapped(number: int, bits: int) -> int:
    """As a signed integer of that width holds it."""
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def pair_check(pair: Packet) -> int:
    return zlib.crc32(pair.key + pair.value)
