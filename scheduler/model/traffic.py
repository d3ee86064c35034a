"""What a job's tasks send to one another in each step."""

from dataclasses import dataclass
from typing import Literal, get_args

from hire.scheduler.model.shapes import Shape

Pattern = Literal["allreduce", "shuffle", "requests"]
PATTERNS: tuple[Pattern, ...] = get_args(Pattern)
MOST_STEPS = 10**9


@dataclass(frozen=True, slots=True)
class Traffic:
    """The traffic of a group of workers, whatever flavor carries it."""

    pattern: Pattern
    steps: int = 1
    """Each has an equal part of the workers' duration as its computing time."""
    bytes: float = 0
    """For each worker and step: the vector of an allreduce, what it shuffles, or the replies that it gets."""
    overlap: float = 0
    """The last share of a step's computing, during which its traffic already flows."""
    senders: tuple[int, ...] = ()
    receivers: tuple[int, ...] = ()
    """With `senders`: the servers of a recorded shuffle, by position. They stand in place of the workers."""
    received: tuple[float, ...] = ()
    """For each of `receivers`: the bytes that it draws, in equal parts from all senders."""


@dataclass(frozen=True, slots=True)
class Offload:
    """What an INC service's switches do to the traffic that passes them. Shares are from 0 to 1."""

    shape: Shape
    fan_in: int | None = None
    """The most workers below a leaf of a tree."""
    absorbs: float = 0
    """Of a shuffle's bytes or of requests: the share that goes no further than its switches."""
    recirculates: float = 0
    """Of the bytes that a switch takes in."""
    window: float = 0
    """The share of its SRAM that holds data in flight, or 0 if that does not bound its rate."""
