"""Counters, meters and registers. Arrays are sparse, so their declared size costs nothing."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from hire.testbed.switches.builtin.layout import ones

GREEN, YELLOW, RED = range(3)

Cell = TypeVar("Cell")


@dataclass(slots=True)
class Counter:
    packets: int = 0
    bytes: int = 0

    def count(self, length: int) -> None:
        self.packets += 1
        self.bytes += length


class Rates(NamedTuple):
    """Rates are in units a second, and bursts in units."""

    cir: int
    cburst: int
    pir: int
    pburst: int


class Meter:
    """A colour-blind two-rate three-colour marker (RFC 2698). Without rates, everything is green."""

    __slots__ = ("_committed", "_filled_at", "_in_bytes", "_peak", "rates")

    def __init__(self, unit: str) -> None:
        self._in_bytes = unit == "bytes"
        self.configure(None)

    def configure(self, rates: Rates | None) -> None:
        self.rates = rates
        self._committed: float = rates.cburst if rates else 0
        self._peak: float = rates.pburst if rates else 0
        self._filled_at = time.monotonic()

    def mark(self, length: int) -> int:
        rates = self.rates
        if rates is None:
            return GREEN
        now = time.monotonic()
        elapsed, self._filled_at = now - self._filled_at, now
        self._committed = min(rates.cburst, self._committed + elapsed * rates.cir)
        self._peak = min(rates.pburst, self._peak + elapsed * rates.pir)
        cost = length if self._in_bytes else 1
        if self._peak < cost:
            return RED
        self._peak -= cost
        if self._committed < cost:
            return YELLOW
        self._committed -= cost
        return GREEN


class Array(Generic[Cell]):
    """Counters or meters, each made when it is first used."""

    def __init__(self, size: int, new_cell: Callable[[], Cell]) -> None:
        self.size = size
        self.cells: defaultdict[int, Cell] = defaultdict(new_cell)
        self._unused = new_cell()

    def peek(self, index: int) -> Cell:
        """The cell, for reading only."""
        return self.cells.get(index, self._unused)


class Register:
    """Only the cells that are not zero are stored."""

    def __init__(self, size: int, width: int) -> None:
        self.size = size
        self.cells: dict[int, int] = {}
        self.mask = ones(width)

    def write(self, index: int, value: int) -> None:
        value &= self.mask
        if value:
            self.cells[index] = value
        else:
            self.cells.pop(index, None)
