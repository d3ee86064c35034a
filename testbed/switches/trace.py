"""What a switch did with one frame."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address
from typing import Any, NamedTuple

FrameLayout = list[tuple[str, int]]
"""The name and the bits of each field of a frame's headers."""

_ADDRESS = re.compile(r"addr|dst|src|dest|source|mac|(^|_)ip|[st][hp]a$|next_?hop|nhop", re.IGNORECASE)
_CODE = re.compile(r"type|sum|flags", re.IGNORECASE)


def shown(name: str, width: int, value: int) -> str:
    """A field's value as people write it, which is guessed from its name and its bits."""
    last = name.rpartition(".")[2]
    if _ADDRESS.search(last) and width in (32, 48, 128):
        if width == 48:
            return value.to_bytes(6).hex(":")
        return str(IPv4Address(value) if width == 32 else IPv6Address(value))
    if value >> 32 or (width >= 16 and _CODE.search(last)):
        return f"{value:#06x}" if value.bit_length() <= 256 else f"{f'{value:#x}'[:66]}..."
    return str(value)


class Lookup(NamedTuple):
    """One application of a table."""

    table: str
    key: dict[str, int]
    hit: bool
    match: dict[str, Any] | None
    """Of the entry that was hit."""
    priority: int
    action: str
    params: dict[str, int]


@dataclass(frozen=True, repr=False)
class Trace:
    """The way of one frame, and of all its copies, through a switch. It prints as the whole story."""

    switch: str
    port: int
    frame: bytes
    states: list[str]
    lookups: list[Lookup]
    sent: list[tuple[int, bytes]]
    text: str
    at_ns: int
    """On the monotonic clock."""
    layouts: dict[bytes, FrameLayout]
    """For each frame that was sent."""

    def __repr__(self) -> str:
        return self.text
