"""Waiting for frames at a port or a host, and failing in words if they do not come."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, Generic, SupportsBytes, TypeVar

Place = TypeVar("Place", bound=Hashable)
Expected = bytes | SupportsBytes | Callable[[bytes], bool] | None


class Arrivals(Generic[Place]):
    """On the worker's side: the frames that the test has not fetched yet, or the `most` newest of them."""

    def __init__(self, most: int | None = None) -> None:
        self._frames: deque[tuple[Place, bytes]] = deque(maxlen=most)
        self._any = asyncio.Event()

    def put(self, place: Place, frame: bytes) -> None:
        self._frames.append((place, frame))
        self._any.set()

    async def take(self, timeout_s: float | None) -> list[tuple[Place, bytes]]:
        """All of them, after waiting so long for the first."""
        if timeout_s and not self._frames:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._any.wait()
        frames = list(self._frames)
        self._frames.clear()
        self._any.clear()
        return frames


class Inbox(Generic[Place]):
    """On the test's side: the frames that no `expect` has claimed.

    `fetch` waits so many seconds for new frames or, given None, until all that was sent has been dealt with.
    `traces` tells what became of the last frames sent.
    """

    def __init__(
        self,
        fetch: Callable[[float | None], Sequence[tuple[Place, bytes]]],
        traces: Callable[[], Sequence[Any]],
    ) -> None:
        self._fetch = fetch
        self._traces = traces
        self._unclaimed: list[tuple[Place, bytes]] = []

    def expect(self, place: Place, frame: Expected, timeout: float) -> bytes:
        """The next frame at `place` that equals `frame`, satisfies it, or is any at all."""
        __tracebackhide__ = True
        exact = bytes(frame) if isinstance(frame, bytes | bytearray | SupportsBytes) else None
        if exact is None and not (frame is None or callable(frame)):
            raise TypeError(f"expect takes bytes, a Scapy packet or a function, not {frame!r}")
        fits = frame if exact is None and callable(frame) else lambda seen: exact in (None, seen)
        deadline, checked, in_time = time.monotonic() + timeout, 0, True
        while True:
            for index in range(checked, len(self._unclaimed)):
                if self._unclaimed[index][0] == place and fits(self._unclaimed[index][1]):
                    return self._unclaimed.pop(index)[1]
            if not in_time:
                raise AssertionError(f"no {frame!r} at {place}; there was {self._unclaimed}")
            checked, left = len(self._unclaimed), deadline - time.monotonic()
            self._unclaimed += self._fetch(max(left, 0))
            in_time = time.monotonic() < deadline

    def take_all(self) -> list[tuple[Place, bytes]]:
        frames, self._unclaimed = [*self._unclaimed, *self._fetch(None)], []
        return frames

    def expect_nothing(self) -> None:
        __tracebackhide__ = True
        if frames := self.take_all():
            raise AssertionError(f"expected nothing, but there was {frames}")
