"""The wire format of INC packets. Standard library only.

This is its one source: `wire_p4.py` writes the switches' `wire.p4` from it, and `hire.layers` Scapy's layer.
"""

import hashlib
import socket
import struct
from collections.abc import Iterable
from enum import IntEnum
from typing import Literal, NamedTuple, Self

INC_PORT = 18505
ETHERTYPE_PROBE = b"\x88\xb5"
ETHERTYPE_MAINTENANCE = b"\x88\xb6"
VALUE_BYTES = 16
KEY_BYTES = 16
SMALL_PAYLOAD_BYTES = 128
LARGE_PAYLOAD_BYTES = 1024
PAYLOAD_BYTES = (0, SMALL_PAYLOAD_BYTES, LARGE_PAYLOAD_BYTES)
"""The lengths that may follow the header. A switch's parser has a state for each."""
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
    PASS_ON = 41
    RECEIVED = 42
    CALL = 48
    WORK = 49
    CREDIT = 50
    REPLY = 64
    """No service takes a reply, so a packet that a switch has answered can never loop."""
    STATS = 96
    DUMP = 112
    LOAD = 113
    RESET = 114


class Status(IntEnum):
    OK = 0
    CONFLICT = 1
    OCCUPIED = 2
    BUSY = 3


class Field(NamedTuple):
    """One field of a header, big-endian."""

    name: str
    bits: int
    kind: Literal["number", "id", "address", "bytes"] = "number"
    meaning: str = ""


INC_FIELDS = (
    Field("instance", 32, "id"),
    Field("token", 64, "id"),
    Field("op", 8),
    Field("status", 8),
    Field("member", 8, meaning="which worker, replica or store"),
    Field("via", 8, meaning="a second switch that the packet must visit, as a peer; 0 for none"),
    Field("request", 64, "id", "chosen by the client, and returned in the reply"),
    Field("origin_ip", 32, "address", "where the reply goes; the first switch fills it in"),
    Field("origin_port", 16),
    Field("flags", 8),
    Field("size", 8, meaning="bytes of `value` in use: at most 16"),
    Field("slot", 32, meaning="which of the instance's records the packet concerns"),
    Field("version", 32),
    Field("stamp", 32),
    Field("key", 8 * KEY_BYTES, "bytes"),
    Field("value", 8 * VALUE_BYTES, "bytes"),
)
RECORD_FIELDS = (
    Field("key", 8 * KEY_BYTES, "bytes"),
    Field("value", 8 * VALUE_BYTES, "bytes"),
    Field("extra", 64),
    Field("version", 32),
    Field("stamp", 32),
    Field("size", 8),
    Field("flags", 8),
)


def _layout(fields: Iterable[Field]) -> struct.Struct:
    numbers = {8: "B", 16: "H", 32: "I", 64: "Q"}
    codes = (f"{f.bits // 8}s" if f.kind in ("address", "bytes") else numbers[f.bits] for f in fields)
    return struct.Struct("!" + "".join(codes))


_LAYOUT = _layout(INC_FIELDS)
RECORD = _layout(RECORD_FIELDS)
PACKET_BYTES = _LAYOUT.size
"""Of the header, without a payload."""
_NOWHERE = bytes(4)


def padded(payload: bytes) -> bytes:
    """The payload as it travels: filled with zeros to the next of PAYLOAD_BYTES."""
    for length in PAYLOAD_BYTES:
        if len(payload) <= length:
            return payload.ljust(length, b"\0")
    raise ValueError(f"a payload holds at most {LARGE_PAYLOAD_BYTES} bytes, not {len(payload)}")


class Packet(NamedTuple):
    """An INC header, with the fields of INC_FIELDS, and the payload that follows it."""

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
    payload: bytes = b""

    @property
    def content(self) -> bytes:
        """The part of `value` that is in use."""
        return self.value[: self.size]

    def pack(self) -> bytes:
        ip, port = (socket.inet_aton(self.origin[0]), self.origin[1]) if self.origin else (_NOWHERE, 0)
        header = _LAYOUT.pack(self.instance, self.token, self.op, *self[3:7], ip, port, *self[8:-1])
        return header + padded(self.payload) if self.payload else header

    @classmethod
    def unpack(cls, data: bytes) -> Self | None:
        """None unless `data` is exactly one header and its payload."""
        if len(data) - PACKET_BYTES not in PAYLOAD_BYTES:
            return None
        instance, token, op, status, member, via, request, ip, port, *rest = _LAYOUT.unpack_from(data)
        origin = None if ip == _NOWHERE else (socket.inet_ntoa(ip), port)
        return cls._make(
            (op, instance, token, status, member, via, request, origin, *rest, data[PACKET_BYTES:])
        )


class Record(NamedTuple):
    """What one slot of an instance's memory holds: the fields of RECORD_FIELDS, and a payload."""

    key: bytes = bytes(KEY_BYTES)
    value: bytes = bytes(VALUE_BYTES)
    extra: int = 0
    version: int = 0
    stamp: int = 0
    size: int = 0
    flags: int = 0
    payload: bytes = b""

    def pack(self) -> bytes:
        return RECORD.pack(*self[:-1]) + padded(self.payload)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        return cls._make((*RECORD.unpack_from(data), data[RECORD.size :]))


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
