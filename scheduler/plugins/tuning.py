"""The constants of `hire-plus`. docs/hire-plus.md shows what each one buys."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """Costs are in hundredths of a hop on one link."""

    hop: int = 100
    context: int = 20
    """For a task that brings its service to a switch."""
    crowding: int = 10
    """For a full server or rack, against an empty one."""
    scarcity: int = 400_000
    """For a task that would shut out one request a second."""
    interference: int = 40
    """For each per cent by which a job is slowed."""
    quiet: float = 0.3
    """How many jobs are expected for each that runs now, and will want a quiet server."""
    priority_weight: float = 10
    """How many times as much the slowdown of high-priority work counts."""
    protected_slowdown: float = 1.1
    """No task pushes high-priority work beyond this while any other server has room for it."""
    price: float = 0.65
    """The share of the forecast loss that a request must be worth. 0 admits whatever fits."""
    rarity: float = 0.55
    """A hole for a service that one switch in n supports is worth n to this power times as much."""
    patience_ms: int = 1900
    """How long a composite waits for switches before it runs on servers."""
    counting_patience_ms: int = 2900
    """The same, for an operator who counts nothing but requests."""
    headroom: float = 0.08
    """The share of each server that wide groups leave to narrow ones while the cluster is busy."""
    guess_s: float = 15
    """A flavor with no estimate is taken to last this long, times the root of its server tasks."""
    doubt: float = 0.5
    """The share of its price that such a flavor is spared, since the guess is a weak one."""
    horizon: float = 1
    """How far ahead a request pays for its switches, in mean durations, once divided by the objective."""
