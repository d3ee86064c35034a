"""What the failure detector has found, for the reconcilers to act on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

CRASH_LOOP = 3
"""Crashes in a row from which a composite is not live, and its restarts slow down."""


@dataclass
class Outages:
    """The switches and servers that instances must leave, and the server tasks that do not serve."""

    switches: frozenset[int] = frozenset()
    servers: frozenset[int] = frozenset()
    tasks: frozenset[str] = frozenset()
    """Those that have ended, with or without handing over their data."""
    dead_tasks: Mapping[str, str | None] = field(default_factory=dict)
    """Those whose data is proven gone, with the error if one crashed by itself."""
    stalled_tasks: frozenset[str] = frozenset()
    """Those that still exist, and so may hold data, but do not answer."""


@dataclass(frozen=True)
class Crashes:
    """A composite's latest run of task crashes, as it is journaled."""

    count: int
    error: str
    at: int
    """Unix time in milliseconds, of the last."""
    instance: int
    """The id of the instance that it ended."""
