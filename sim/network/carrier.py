"""What the engine asks of a network: the fluid one of steps.py, or a testbed."""

from collections.abc import Callable, Collection
from typing import Protocol

from hire.scheduler.model import Group


class Carrier(Protocol):
    """It carries groups' traffic, and says when that has ended. `Network` explains each method."""

    def begin(self, group: Group, start: int, duration: Callable[[Group], int | None]) -> bool: ...

    def next_event(self) -> float: ...

    def play(self, now: int) -> list[Group]: ...

    def stop(self, group: Group, now: int) -> None: ...

    def pace(self, group: Group, slowdown: Callable[[Group], float], now: int) -> None: ...

    def reroute(self, broken: Collection[int], now: int) -> None: ...

    def close(self, now: int) -> None: ...
