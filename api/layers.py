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

from hire.p4src.wire import INC_FIELDS, INC_PORT, Field, Op, Status

_NAMED = {"op": Op, "status": Status}
_NUMBERS = {8: ByteField, 16: ShortField, 32: IntField}


def _described(field: Field) -> Any:
    if names := _NAMED.get(field.name):
        return ByteEnumField(field.name, min(names).value, {each.value: each.name for each in names})
    if field.kind == "address":
        return IPField(field.name, "0.0.0.0")
    if field.kind == "bytes":
        return StrFixedLenField(field.name, b"", field.bits // 8)
    if field.kind == "id":
        return (XIntField if field.bits == 32 else XLongField)(field.name, 0)
    return _NUMBERS[field.bits](field.name, 0)


class Inc(Packet):
    """The INC header. A wide payload is the layer that follows it."""

    name = "INC"
    fields_desc: ClassVar[list[Any]] = list(map(_described, INC_FIELDS))

    def mysummary(self) -> str:
        return str(self.sprintf("INC %op% %status% instance=%instance% key=%key% version=%version%"))


bind_layers(UDP, Inc, dport=INC_PORT)
bind_bottom_up(UDP, Inc, sport=INC_PORT)
