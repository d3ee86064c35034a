"""What a test writes into a switch and reads from it, as plain values under the program's own names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hire.common.errors import HireError

Values = Mapping[str, Any] | Sequence[Any]
"""A key's fields or an action's parameters: by name, or in the program's order."""
Replicas = Sequence[int | tuple[int, int]]
"""Each is a port, or a port and the copy's `egress_rid`."""


class CounterValue(NamedTuple):
    packets: int
    bytes: int


@dataclass(frozen=True)
class TableEntry:
    """An entry of a table or, if `is_default`, what the table does on a miss."""

    table: str
    match: Values = field(default_factory=dict)
    action: str | None = None
    params: Values = field(default_factory=dict)
    priority: int = 0
    is_default: bool = False
    counter: CounterValue | None = field(default=None, compare=False)
    """Its direct counter, when it was read."""

    def __str__(self) -> str:
        action = f" -> {self.action} {self.params or ''}".rstrip() if self.action else ""
        return f"{self.table} {'(default)' if self.is_default else self.match}{action}"


@dataclass(frozen=True)
class MulticastGroup:
    id: int
    replicas: Replicas


@dataclass(frozen=True)
class CloneSession:
    id: int
    replicas: Replicas
    truncate: int = 0
    """The most bytes of a clone, or 0 for all."""


Entry = TableEntry | MulticastGroup | CloneSession


class P4RuntimeError(HireError):
    """A switch refused a request."""

    code = ""
    """The name of gRPC's status code or, in a batch, of the first refused update's."""
    reply: tuple[str, str, list[tuple[str, Any]]]
    """What gRPC answered: the code's name, the message and the trailing metadata."""
