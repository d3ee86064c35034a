"""Where each part of a packet lives while it is in the pipeline.

A packet in flight is one flat list. It starts with the target's own notes (`Note`); then each header has a
run of slots: its fields as unsigned integers, its validity, and the present width of its varbit field.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Final

from hire.common.types import Json
from hire.testbed.switches.builtin.errors import PacketFault, ProgramError, UnsupportedError

Packet = list[Any]

MAX_WIDTH = 1 << 20
DROP_PORT = 511
VALID_FIELD = "$valid$"


class Note:
    """Slots that no P4 program can name."""

    # Requests that the program makes of the target. A copy of a packet starts without them.
    CLONE: Final = 0  # (session, field list)
    RESUBMIT: Final = 1  # field list
    RECIRCULATE: Final = 2  # field list
    DIGEST: Final = 3  # learn list
    TRUNCATE: Final = 4  # bytes
    EXIT: Final = 5
    REQUESTS: Final = 6
    # Facts about the packet.
    PAYLOAD: Final = 6
    ARRIVAL_PORT: Final = 7
    ARRIVAL_LENGTH: Final = 8  # what counters and meters charge
    LENGTH: Final = 9  # follows setValid and setInvalid, and is egress's packet_length
    DISCARD: Final = 10  # takes writes to standard metadata that the program does not declare
    ZERO: Final = 11  # answers reads of it
    COUNT: Final = 12


def bit_width(value: Any) -> int:
    width = int(value)
    if not 0 <= width <= MAX_WIDTH:
        raise UnsupportedError("bit width", width)
    return width


def padded(width: int) -> int:
    """The width in whole bytes, which is how BMv2 lays out each part of a key."""
    return width + -width % 8


def ones(width: int) -> int:
    return (1 << width) - 1


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    width: int  # 0 for a varbit
    signed: bool = False
    saturating: bool = False
    varbit: bool = False

    @classmethod
    def from_json(
        cls, name: str, width: int | str, signed: bool = False, saturating: bool = False
    ) -> "Field":
        if width == "*":
            return cls(name, 0, varbit=True)
        return cls(name, bit_width(width), bool(signed), bool(saturating))


class Header:
    """One header or metadata instance, and the operations on it as a whole."""

    def __init__(self, spec: Json, header_type: Json, base: int) -> None:
        if header_type.get("length_exp") is not None:
            raise UnsupportedError("P4-14 length expression of header", spec["name"])
        declared = [Field.from_json(*field) for field in header_type["fields"]]
        self.name: str = spec["name"]
        self.is_metadata = bool(spec["metadata"])
        self.declared = declared
        self.fields = [*declared, Field(VALID_FIELD, 1)]
        self.offsets = {field.name: offset for offset, field in enumerate(self.fields)}
        self.base = base
        self.valid = base + len(declared)
        self.varbit_width = self.valid + 1
        self.end = self.valid + 2
        self.fixed_width = sum(field.width for field in declared)
        self.max_bytes = int(header_type.get("max_length") or 0)
        self.rivals: list[Header] = []  # the other members of its union
        if self.fixed_width % 8 and not self.is_metadata:
            raise ProgramError(f"header {self.name!r} is not a whole number of bytes")

    def size(self, packet: Packet) -> int:
        return int(self.fixed_width + packet[self.varbit_width]) // 8

    def mark_valid(self, packet: Packet) -> None:
        packet[self.valid] = 1
        for rival in self.rivals:
            packet[rival.valid] = 0

    def add(self, packet: Packet) -> None:
        if not packet[self.valid]:
            packet[self.base : self.valid] = [0] * len(self.declared)
            self.mark_valid(packet)
            packet[Note.LENGTH] += self.size(packet)

    def remove(self, packet: Packet) -> None:
        if packet[self.valid]:
            packet[self.valid] = 0
            packet[Note.LENGTH] -= self.size(packet)

    def assign(self, packet: Packet, source: "Header") -> None:
        if len(source.fields) != len(self.fields):
            raise PacketFault(f"{source.name} and {self.name} differ in type")
        if packet[source.valid] or source.is_metadata:
            packet[self.base : self.end] = packet[source.base : source.end]
            self.mark_valid(packet)
        else:
            packet[self.valid] = 0

    def is_valid(self, packet: Packet) -> bool:
        return self.is_metadata or bool(packet[self.valid])

    def equals(self, packet: Packet, other: "Header") -> bool:
        same = packet[self.base : self.valid] == packet[other.base : other.valid]
        return same and self.is_valid(packet) and other.is_valid(packet)

    @property
    def members(self) -> Sequence["Header"]:
        """A header is a union of one, so that a stack can hold either."""
        return (self,)


@dataclass(frozen=True)
class Union:
    members: Sequence[Header]
    member_names: Sequence[str]

    def is_valid(self, packet: Packet) -> bool:
        return any(packet[member.valid] for member in self.members)

    def assign(self, packet: Packet, source: "Union") -> None:
        for mine, theirs in zip(self.members, source.members, strict=True):
            mine.assign(packet, theirs)

    def equals(self, packet: Packet, other: "Union") -> bool:
        return any(
            mine.equals(packet, theirs) for mine, theirs in zip(self.members, other.members, strict=True)
        )


@dataclass(frozen=True)
class Stack:
    elements: Sequence[Header | Union]
    next_index: int  # the slot that holds it

    def at(self, index: int) -> Header | Union:
        if not 0 <= index < len(self.elements):
            raise PacketFault(f"index {index} is outside a header stack of {len(self.elements)}")
        return self.elements[index]

    def assign(self, packet: Packet, source: "Stack") -> None:
        packet[self.next_index] = packet[source.next_index]
        for mine, theirs in zip(self.elements, source.elements, strict=True):
            for header, original in zip(mine.members, theirs.members, strict=True):
                header.assign(packet, original)

    def push(self, packet: Packet, count: int) -> None:
        packet[self.next_index] = min(len(self.elements), packet[self.next_index] + count)
        _shift_to_front(packet, self.elements[::-1], count)

    def pop(self, packet: Packet, count: int) -> None:
        packet[self.next_index] = max(0, packet[self.next_index] - count)
        _shift_to_front(packet, self.elements, count)


def _shift_to_front(packet: Packet, elements: Sequence[Header | Union], count: int) -> None:
    for front, back in zip(elements, elements[count:], strict=False):
        for a, b in zip(front.members, back.members, strict=True):
            packet[a.base : a.end], packet[b.base : b.end] = packet[b.base : b.end], packet[a.base : a.end]
    for vacated in elements[max(0, len(elements) - count) :]:
        if isinstance(vacated, Header):  # BMv2 leaves a union valid, with what was shifted out
            packet[vacated.valid] = 0


class HeaderLayout:
    """The headers, unions and stacks of one program, by name."""

    def __init__(self, program: Json) -> None:
        self.size: int = Note.COUNT
        headers = self._place_headers(program)
        self.headers = {header.name: header for header in headers.values()}
        members = {
            spec["name"]: [name for name, _ in spec["headers"]]
            for spec in program.get("header_union_types", ())
        }
        self.unions: dict[str, Union] = {}
        unions = {}
        for spec in program.get("header_unions", ()):
            union = Union([headers[i] for i in spec["header_ids"]], members[spec["union_type"]])
            self.unions[spec["name"]] = unions[spec["id"]] = union
            for header in union.members:
                header.rivals = [rival for rival in union.members if rival is not header]
        self.stacks = {
            spec["name"]: self._place_stack(headers[i] for i in spec["header_ids"])
            for spec in program.get("header_stacks", ())
        } | {
            spec["name"]: self._place_stack(unions[i] for i in spec["header_union_ids"])
            for spec in program.get("header_union_stacks", ())
        }
        self._aliases = dict(program.get("field_aliases", ()))

    def _place_headers(self, program: Json) -> dict[int, Header]:
        types = {spec["name"]: spec for spec in program["header_types"]}
        headers = {}
        for spec in program["headers"]:
            header = headers[spec["id"]] = Header(spec, types[spec["header_type"]], self.size)
            self.size = header.end
        return headers

    def _place_stack(self, elements: Iterable[Header | Union]) -> Stack:
        self.size += 1
        return Stack(list(elements), self.size - 1)

    def blank_packet(self) -> Packet:
        return [None] * Note.REQUESTS + [0] * (self.size - Note.REQUESTS)

    def slot(self, header_name: str, field_name: str) -> int:
        header = self.headers[header_name]
        return header.base + header.offsets[field_name]

    def find(self, name: str) -> tuple[int, int] | None:
        """The slot and mask of a field that the target knows as `name`, if the program declares it."""
        header_name, field_name = self._aliases.get(name) or name.split(".")
        header = self.headers.get(header_name)
        if header is None or field_name not in header.offsets:
            return None
        return self.slot(header_name, field_name), ones(header.fields[header.offsets[field_name]].width)
