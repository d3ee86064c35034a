"""How numbers travel in aggregation packets."""

import struct
import zlib

from hire.p4src.wire import Packet

LANES = struct.Struct("!4i")
LANE_COUNT = 4
RING = 8
"""Slots that an allreduce cycles through. At most half are open, so all have read one before its reuse."""
PAIR_VALUE = struct.Struct("!q8x")
CHECKSUM = struct.Struct("!I12x")


def wrapped(number: int, bits: int) -> int:
    """As a signed integer of that width holds it."""
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def pair_check(pair: Packet) -> int:
    return zlib.crc32(pair.key + pair.value)
