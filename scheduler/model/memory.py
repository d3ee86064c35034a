"""How far a switch group's SRAM may be resized, and how much of it is used."""

from typing import NamedTuple


class SramBounds(NamedTuple):
    """Bytes on each switch."""

    least: int
    asked: int
    """What its request starts with."""
    most: int


class SramUse(NamedTuple):
    """What a controller last measured, on the group's fullest switch."""

    share: float
    """Of its slots, from 0 to 1."""
    full: bool
    """Whether more would serve it better."""
    settled: bool
    """Whether it has been watched for long enough that a low share is not just a slow start."""
