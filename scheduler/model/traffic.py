"""What a job's tasks send to one another in each step."""

from dataclasses import dataclass
from typing import Literal, get_args

Pattern = Literal["allreduce", "shuffle", "requests"]
PATTERNS: tuple[Pattern, ...] = get_args(Pattern)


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
