"""Runs the slow parts of scheduling in threads, so that HTTP, P4Runtime and probes go on."""

import asyncio
import ctypes
import math
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from hire.controlplane.timing import now_ms
from hire.scheduler.framework.policy import PolicyError
from hire.scheduler.live.isolation import OverrunError, Step
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.live.screening import Bans, Screening
from hire.scheduler.live.state import RequestState, RoundOutcome
from hire.scheduler.requests.parsing import Request

T = TypeVar("T")
POLICY_TIMEOUT_S = 30.0
_SLICE_S = 0.1


class _Interrupt(BaseException):
    """Raised inside a thread whose result is no longer wanted."""


async def _in_thread(call: Callable[[], T], timeout_s: float = math.inf) -> T:
    """Not an executor's thread, for which the process would wait when it ends."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        with suppress(_Interrupt):
            try:
                outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)
            except (KeyboardInterrupt, GeneratorExit, asyncio.CancelledError) as error:
                outcome.set_exception(PolicyError(repr(error)))

    result, thread = (
        asyncio.wrap_future(outcome),
        threading.Thread(target=run, name="scheduling", daemon=True),
    )
    thread.start()
    try:
        # Counted in slices, so that a pause of the whole process is not held against the call.
        waited_s = 0.0
        while not (await asyncio.wait([result], timeout=_SLICE_S))[0]:
            if (waited_s := waited_s + _SLICE_S) >= timeout_s and not outcome.done():
                raise OverrunError(f"it did not return within {timeout_s:g} s")
        return result.result()
    finally:
        result.cancel()
        if not outcome.done():
            # It takes effect at the thread's next line of Python.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread.ident or 0), ctypes.py_object(_Interrupt)
            )


class RoundRunner:
    """Drives a live scheduler's rounds. While one runs, the scheduler may be read and may take a submission.

    Any other change must be made inside `between`.
    """

    def __init__(self, scheduler: LiveScheduler, policy_timeout_s: float) -> None:
        self._scheduler = scheduler
        self._policy_timeout_s = policy_timeout_s
        self._turn = asyncio.Lock()
        self._closed: tuple[frozenset[int], frozenset[int]] = frozenset(), frozenset()
        self._pins: dict[RequestState, frozenset[str]] = {}

    @asynccontextmanager
    async def between(self) -> AsyncIterator[None]:
        """Waits for the round that is under way, and keeps the next from starting. Callers go in turn."""
        async with self._turn:
            try:
                yield
            finally:
                self._apply_changes()

    async def run(self, now: int) -> RoundOutcome:
        """One round. Call it inside `between`."""
        steps = self._scheduler.round_steps(now)
        resume: Callable[[], Step] = partial(steps.send, None)
        while True:
            try:
                step = resume()
            except StopIteration as end:
                outcome: RoundOutcome = end.value
                return outcome
            try:
                timeout_s = self._policy_timeout_s if step.is_policy else math.inf
                resume = partial(steps.send, await _in_thread(step.call, timeout_s))
            except PolicyError as error:
                resume = partial(steps.throw, error)

    async def screen(self, request: Request, bans: Bans) -> Screening:
        return await _in_thread(partial(self._scheduler.screen, request, bans))

    def cordon(self, switches: frozenset[int], servers: frozenset[int]) -> None:
        """Closes exactly these machines: now, or as soon as the round that is under way has ended."""
        self._closed = switches, servers
        if not self._turn.locked():
            self._apply_changes()

    def pin(self, state: RequestState, composites: frozenset[str]) -> None:
        """Exactly these of the request's cannot be moved. It takes effect as `cordon` does."""
        self._pins[state] = composites
        if not self._turn.locked():
            self._apply_changes()

    def _apply_changes(self) -> None:
        pins, self._pins = self._pins, {}
        for state, composites in pins.items():
            if composites != state.pinned and self._scheduler.requests.get(state.request.name) is state:
                self._scheduler.pin(state.request.name, composites, now_ms())
        if self._closed != (self._scheduler.cordoned_switches, self._scheduler.cluster.cordoned):
            self._scheduler.cordon(*self._closed, now_ms())
