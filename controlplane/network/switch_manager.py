"""Keeps every switch connected, programmed and routed, so that none waits for another."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from hire.common.errors import HireError
from hire.controlplane.network.description import Network
from hire.controlplane.network.link_probes import LinkProbes, largest_component
from hire.controlplane.network.routing import Link, Routing
from hire.controlplane.network.suspicion import DOUBT
from hire.controlplane.p4runtime.access import SwitchAccess
from hire.controlplane.p4runtime.reconciler import SwitchReconciler
from hire.controlplane.p4runtime.session import NotPrimaryError, Pipeline, Session, SwitchError
from hire.controlplane.timing import Timing
from hire.p4src.tables import Entries
from hire.p4src.wire import ETHERTYPE_PROBE

BASE = "base"
PUSHES_AT_ONCE = 8
AUDIT_REST = 10
"""After a reading, a switch is left alone for this many times as long, so that audits cannot swamp it."""
LONGEST_AUDIT_REST_S = 60.0
WATCHED_TIMEOUT_S = 60.0
"""For a call to a switch that has once answered. If it stalls, the probes end its connection sooner."""

log = logging.getLogger(__name__)

Connect = Callable[[str, SwitchAccess], Session]


@dataclass
class Tally:
    """How many P4Runtime updates were written for one piece of work."""

    written: int = 0


_tally: ContextVar[Tally] = ContextVar("tally")


async def all_of(steps: Iterable[Awaitable[object]]) -> None:
    """Lets every step end before it raises, so that nothing is still under way when an undo begins."""
    for result in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


async def _until_one_fails(*loops: Awaitable[None]) -> None:
    """Not a task group, which before Python 3.13 loses a cancellation that comes together with an error."""
    tasks = list(map(asyncio.ensure_future, loops))
    try:
        failed, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        failed.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Listener(NamedTuple):
    """Whom the switch manager tells of what happens on a switch. An `int` first is the switch."""

    wiped: Callable[[int], None]
    """The switch has lost its memory. Called before it gets a pipeline, so that this is never missed."""
    found: Callable[[int, Entries], None]
    """The switch was already running our program, with these entries."""
    packet_in: Callable[[bytes], None]
    digest: Callable[[int, list[int]], None]


class SwitchManager:
    """The connections to all switches: a `SwitchReconciler` for each, the probes of links, and the routes."""

    def __init__(
        self, network: Network, pipeline: Pipeline, timing: Timing, connect: Connect = Session
    ) -> None:
        self.network = network
        self.codec = pipeline.codec
        names = [switch.name for switch in network.topology.switches]
        self.switches = [SwitchReconciler(i, name, pipeline.codec) for i, name in enumerate(names)]
        self.routing = Routing(network)
        self.broken: frozenset[Link] = frozenset()
        self.ready: set[int] = set()
        """The switches that are connected and have been brought up to date since.

        No route leads to any other, so one that comes back late gets no traffic for instances that have left.
        """
        self.promptness = 1.0
        """What the last round of probes counts for: less than 1 if this process was late for it."""
        self.usable = frozenset(range(len(names)))
        """The ready switches that can reach the largest part of the network."""
        self.last_errors: dict[int, HireError] = {}
        """For each switch that is not connected, the cause."""
        self.pushes = 0
        self._pipeline = pipeline
        self._timing = timing
        self._connect = connect
        self._probes = LinkProbes(network)
        self._pushing = asyncio.Semaphore(PUSHES_AT_ONCE)
        self._tried = [asyncio.Event() for _ in names]
        self._stalled = [asyncio.Event() for _ in names]
        self._probed_at = time.monotonic()
        self._route()

    @property
    def broken_links(self) -> list[int]:
        """`broken`, as positions in the topology's `links`."""
        return [i for i, link in enumerate(self.network.topology.links) if link in self.broken]

    async def run(self, listener: Listener) -> None:
        async with asyncio.TaskGroup() as connections:
            for switch in self.switches:
                connections.create_task(self._keep_connected(switch, listener))

    async def first_contact(self) -> None:
        """Returns when each switch is ready or has failed once."""
        for tried in self._tried:
            await tried.wait()
        for error in self.last_errors.values():
            if isinstance(error, NotPrimaryError) or len(self.last_errors) == len(self.switches):
                raise error

    async def peek(self) -> dict[int, Entries]:
        """Before `run`: the entries of the switches that answer and have our program. It changes nothing."""
        found: dict[int, Entries] = {}

        async def read(switch: int, session: Session) -> None:
            if await session.cookie() == self._pipeline.cookie:
                found[switch] = await session.read_entries(self.codec)

        await self._visit(read)
        return dict(sorted(found.items()))

    async def check_vacant(self) -> None:
        """Before `run`: raises if another controller holds a switch."""
        await self._visit(lambda _, session: session.open())

    async def _visit(self, action: Callable[[int, Session], Awaitable[None]]) -> None:
        async def visit(switch: SwitchReconciler) -> None:
            session = self._connect(switch.name, self.network.access(switch.switch))
            try:
                await action(switch.switch, session)
            except NotPrimaryError:
                raise
            except SwitchError:
                pass
            finally:
                await session.close()

        await all_of(map(visit, self.switches))

    def probe(self) -> None:
        """Call it once a tick. It drops the connection of a switch that has stalled."""
        now, connected = time.monotonic(), {switch.switch for switch in self.switches if switch.session}
        self.promptness = max(DOUBT, self._timing.tick / max(now - self._probed_at, self._timing.tick))
        self._probed_at = now
        for switch, port, frame in self._probes.next_round(connected, self.ready, self.promptness):
            self.switches[switch].connected().packet_out(port, frame)
        for switch in connected:
            if self._probes.switches[switch].failed:
                self._stalled[switch].set()

    def survey(self) -> bool:
        """Updates `broken` and `usable`, and routes round what has failed. Returns whether routes changed."""
        broken = self._probes.broken(self.ready)
        changed, self.broken = broken != self.broken, broken
        self.usable = largest_component(self.network, self.ready, broken)
        if changed:
            self.routing = Routing(self.network, broken)
            self._route()
        return changed

    async def sync(self, switches: Iterable[int], owner: Hashable = None) -> None:
        """Brings them up to date, all at once."""
        targets = [self.switches[i] for i in switches]
        try:
            await all_of(target.sync(owner) for target in targets)
        finally:
            for target in targets:
                _tally.get(Tally()).written += target.unclaimed
                target.unclaimed = 0

    @contextmanager
    def tally(self) -> Iterator[Tally]:
        """Counts the updates that `sync` writes on behalf of this task and those that it starts."""
        token = _tally.set(Tally())
        try:
            yield _tally.get()
        finally:
            _tally.reset(token)

    def _route(self) -> None:
        for switch in self.switches:
            switch.wanted[BASE] = self.routing.base_entries(switch.switch, self.codec)
            switch.behind.set()

    async def _keep_connected(self, switch: SwitchReconciler, listener: Listener) -> None:
        while True:
            session = self._connect(switch.name, self.network.access(switch.switch))
            try:
                await session.open()
                session.timeout_s = WATCHED_TIMEOUT_S
                await self._serve(switch, session, listener)
            except HireError as error:
                if switch.switch not in self.last_errors:
                    log.warning("%s", error)
                self.last_errors[switch.switch] = error
            finally:
                switch.session = switch.actual = None
                self.ready.discard(switch.switch)
                await session.close()
            self._tried[switch.switch].set()
            await asyncio.sleep(self._timing.tick)

    async def _serve(self, switch: SwitchReconciler, session: Session, listener: Listener) -> None:
        def on_packet(frame: bytes) -> None:
            if frame[12:14] == ETHERTYPE_PROBE:
                self._probes.heard(switch.switch, frame)
            else:
                listener.packet_in(frame)

        if (cookie := await session.cookie()) == self._pipeline.cookie:
            listener.found(switch.switch, await session.read_entries(self.codec))
        else:
            listener.wiped(switch.switch)
            async with self._pushing:
                await session.push(self._pipeline, replacing=cookie is not None)
            self.pushes += 1
        switch.session, switch.actual = session, None
        self._probes.switches[switch.switch].observe(heard=True, weight=1)
        self._stalled[switch.switch].clear()
        await _until_one_fails(
            session.stream(on_packet, partial(listener.digest, switch.switch)),
            self._audit(switch),
            self._until_stalled(switch),
        )

    async def _until_stalled(self, switch: SwitchReconciler) -> None:
        await self._stalled[switch.switch].wait()
        raise SwitchError(f"{switch.name} has stopped answering")

    async def _audit(self, switch: SwitchReconciler) -> None:
        """Writes what nobody is waiting for, and now and then puts right what others have changed."""
        await switch.sync(BASE)
        self.ready.add(switch.switch)
        if self.last_errors.pop(switch.switch, None):
            log.warning("%s is back", switch.name)
        self._tried[switch.switch].set()
        due = time.monotonic() + self._timing.audit
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    await switch.behind.wait()
            switch.behind.clear()
            began = time.monotonic()
            await switch.sync(BASE, reread=began >= due)
            if began >= due:
                ended = time.monotonic()
                due = ended + max(self._timing.audit, min(AUDIT_REST * (ended - began), LONGEST_AUDIT_REST_S))
