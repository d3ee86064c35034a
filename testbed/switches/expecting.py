"""Waiting for frames at a port or a host, and failing in words if they do not come."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, Generic, SupportsBytes, TypeVar

from hire.testbed.switches.difference import difference, distance, excerpt
from hire.testbed.switches.trace import Trace

Place = TypeVar("Place", bound=Hashable)
Expected = bytes | SupportsBytes | Callable[[bytes], bool] | None

_FRAMES_SHOWN = 5
_TRACES_SHOWN = 8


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
        return self.take_now()

    def take_now(self) -> list[tuple[Place, bytes]]:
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
        traces: Callable[[], Sequence[Trace]],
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
                raise AssertionError(self._not_found(place, frame, exact, timeout))
            checked, left = len(self._unclaimed), deadline - time.monotonic()
            self._unclaimed += self._fetch(max(left, 0))
            in_time = time.monotonic() < deadline

    def take_all(self) -> list[tuple[Place, bytes]]:
        frames, self._unclaimed = [*self._unclaimed, *self._fetch(None)], []
        return frames

    def expect_nothing(self) -> None:
        __tracebackhide__ = True
        if frames := self.take_all():
            lines = ["expected nothing, but there was:", *_listed(frames)]
            raise AssertionError("\n".join(lines + _story(self._traces(), [seen for _, seen in frames])))

    def _not_found(self, place: Place, frame: Any, exact: bytes | None, timeout: float) -> str:
        """Compares the frame with the one that is most like it, wherever that came out."""
        wanted = "no frame" if frame is None else "no such frame"
        lines = [f"{wanted} came {_at(place)} within {timeout:g} s"]
        traces, others, about = self._traces(), list(self._unclaimed), []
        if exact is not None and others:
            nearest = min(others, key=lambda each: (distance(exact, each[1]), each[0] != place))
            others.remove(nearest)
            about = [nearest[1]]
            if nearest[1] == exact:
                lines.append(f"it came {_at(nearest[0])}")
            else:
                layout = next((t.layouts[nearest[1]] for t in traces if nearest[1] in t.layouts), [])
                lines.append(f"the most similar came {_at(nearest[0])}:")
                lines += (f"  {row}" for row in difference(frame, nearest[1], layout))
        if others:
            lines += [f"there was{' also' * bool(about)}:", *_listed(others)]
        elif not about:
            lines.append("nor did any other")
        return "\n".join(lines + _story(traces, about, keep_last=True))


def _at(place: object) -> str:
    return f"out of port {place}" if isinstance(place, int) else f"to {place}"


def _listed(frames: Sequence[tuple[Any, bytes]]) -> list[str]:
    lines = [
        f"  {_at(place)}, {len(frame)} bytes: {excerpt(frame)}" for place, frame in frames[:_FRAMES_SHOWN]
    ]
    return lines + [f"  and {len(frames) - _FRAMES_SHOWN} more"] * (len(frames) > _FRAMES_SHOWN)


def _story(traces: Sequence[Trace], about: Sequence[bytes], keep_last: bool = False) -> list[str]:
    """The traces that led, from switch to switch, to the frames `about`, and perhaps to the very last."""
    newest_first = sorted(traces, key=lambda trace: -trace.at_ns)
    wanted, chosen = list(about), []
    for trace in newest_first:
        sent = [frame for _, frame in trace.sent if frame in wanted]
        if sent or (keep_last and trace is newest_first[0]):
            wanted = [frame for frame in wanted if frame not in sent]
            if any(other.switch != trace.switch for other in traces):
                wanted.append(trace.frame)
            chosen.append(trace)
    return [f"\n{trace}" for trace in reversed(chosen[:_TRACES_SHOWN])]
