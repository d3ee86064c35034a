"""Scapy layers for the INC header. Importing this module binds them to its UDP port."""

from typing import Any, ClassVar

from scapy.fields import (
    ByteEnumField,
    ByteField,
    IntField,
    IPField,
    ShortField,
    StrFixedLenField,
    XIntField,
    XLongField,
)
from scapy.layers.inet import UDP
from scapy.packet import Packet, bind_bottom_up, bind_layers

from hire.p4src.wire import INC_PORT, KEY_BYTES, VALUE_BYTES, Op, Status


class Inc(Packet):
    name = "INC"
    fields_desc: ClassVar[list[Any]] = [
        XIntField("instance", 0),
        XLongField("token", 0),
        ByteEnumField("op", Op.GET.value, {op.value: op.name for op in Op}),
        ByteEnumField("status", 0, {status.value: status.name for status in Status}),
        ByteField("member", 0),
        ByteField("via", 0),
        XLongField("request", 0),
        IPField("origin_ip", "0.0.0.0"),
        ShortField("origin_port", 0),
        ByteField("flags", 0),
        ByteField("size", 0),
        IntField("slot", 0),
        IntField("version", 0),
        IntField("stamp", 0),
        StrFixedLenField("key", b"", KEY_BYTES),
        StrFixedLenField("value", b"", VALUE_BYTES),
    ]

    def mysummary(self) -> str:
        return str(self.sprintf("INC %op% %status% instance=%instance% key=%key% version=%version%"))


bind_layers(UDP, Inc, dport=INC_PORT)
bind_bottom_up(UDP, Inc, sport=INC_PORT)
