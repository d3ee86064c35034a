"""Table entries as plain values, under the names that the P4Info gives tables and actions."""

from typing import NamedTuple


class Key(NamedTuple):
    table: str
    match: tuple[int, ...]
    """In the table's order. A prefix takes two: the value and its length."""


class Action(NamedTuple):
    name: str
    arguments: tuple[int, ...] = ()


Entries = dict[Key, Action]


def to_bytes(number: int) -> bytes:
    """P4Runtime's canonical form of a number: as short as can be, but never empty."""
    return number.to_bytes((number.bit_length() + 7) // 8 or 1)
