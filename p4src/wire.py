"""The INC header as end hosts see it: the twin of `headers.p4`. Standard library only."""

import hashlib
import socket
import struct
from enum import IntEnum
from typing import NamedTuple, Self

INC_PORT = 18505
ETHERTYPE_PROBE = b"\x88\xb5"
ETHERTYPE_MAINTENANCE = b"\x88\xb6"
VALUE_BYTES = 16
KEY_BYTES = 16
NO_VERSION = 0xFFFFFFFF
MAX_PROBES = 64
"""Slots that a key may try in a chain."""
FIRST_SWITCH_PEER = 32
"""A cache's peers below this are its stores; from here on they are its other switches."""

Address = tuple[str, int]


class Op(IntEnum):
    GET = 1
    PUT = 2
    PUT_IF = 3
    ADD = 4
    SWAP = 5
    FETCHED = 6
    STORED = 7
    REPLICATE = 8
    APPEND = 16
    ACK = 17
    COMMIT = 18
    MISSING = 19
    CONTRIBUTE = 32
    RESULT = 33
    PEEK = 34
    PAIR = 35
    END = 36
    FLUSH = 37
    POLL = 38
    SUBMIT = 39
    COLLECT = 40
    CALL = 48
    WORK = 49
    CREDIT = 50
    REPLY = 64
    STATS = 96
    DUMP = 112
    LOAD = 113
    RESET = 114


class Status(IntEnum):
    OK = 0
    CONFLICT = 1
    OCCUPIED = 2
    BUSY = 3


_LAYOUT = struct.Struct("!IQBBBBQ4sHBBIII16s16s")
_NOWHERE = bytes(4)


class Packet(NamedTuple):
    op: int
    instance: int = 0
    token: int = 0
    status: int = 0
    member: int = 0
    via: int = 0
    request: int = 0
    origin: Address | None = None
    flags: int = 0
    size: int = 0
    slot: int = 0
    version: int = 0
    stamp: int = 0
    key: bytes = bytes(KEY_BYTES)
    value: bytes = bytes(VALUE_BYTES)

    @property
    def content(self) -> bytes:
        """The part of `value` that is in use."""
        return self.value[: self.size]

    def pack(self) -> bytes:
        ip, port = (socket.inet_aton(self.origin[0]), self.origin[1]) if self.origin else (_NOWHERE, 0)
        return _LAYOUT.pack(self.instance, self.token, self.op, *self[3:7], ip, port, *self[8:])

    @classmethod
    def unpack(cls, data: bytes) -> Self | None:
        """None unless `data` is exactly one header."""
        if len(data) != _LAYOUT.size:
            return None
        instance, token, op, status, member, via, request, ip, port, *rest = _LAYOUT.unpack(data)
        origin = None if ip == _NOWHERE else (socket.inet_ntoa(ip), port)
        return cls(op, instance, token, status, member, via, request, origin, *rest)


PACKET_BYTES = _LAYOUT.size


class Record(NamedTuple):
    """One cell of an instance's memory, as `record_t` in `service.p4`."""

    key: bytes = bytes(KEY_BYTES)
    value: bytes = bytes(VALUE_BYTES)
    extra: int = 0
    version: int = 0
    stamp: int = 0
    size: int = 0
    flags: int = 0


RECORD = struct.Struct("!16s16sQIIBB")


class Spread(NamedTuple):
    """Independent hashes of a key, by which everyone agrees where it lives."""

    slot: int
    store: int
    home: int
    second_home: int


def spread(key: bytes) -> Spread:
    return Spread(*struct.unpack("!4I", hashlib.blake2b(key, digest_size=16).digest()))


def newer(a: int, b: int, bits: int = 32) -> bool:
    """Whether sequence number `a` comes after `b`, given that they wrap around."""
    return 0 < (a - b) % (1 << bits) < 1 << (bits - 1)
