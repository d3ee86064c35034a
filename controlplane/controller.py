"""The controller: runs scheduling rounds and hands what they decide to the tenancies."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from hire.common.errors import HireError, InputError, unknown
from hire.controlplane.agent import Agent
from hire.controlplane.binding import Directory
from hire.controlplane.deployer import Deployer, UnfitError
from hire.controlplane.description import Network
from hire.controlplane.drivers.catalogue import Catalogue
from hire.controlplane.entries import Entries
from hire.controlplane.fleet import Fleet
from hire.controlplane.journal import Filed, Journal
from hire.controlplane.tenancy import Outages, Tenancy, Works
from hire.controlplane.timing import Timing, now_ms
from hire.controlplane.watch import Watch
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.model.ledger import OverdrawnError
from hire.scheduler.requests.compstore import CompStore
from hire.scheduler.requests.parsing import Request, parse_request

MAX_REQUESTS = 2048
ROUNDS_KEPT = 512

log = logging.getLogger(__name__)


class UnknownNameError(InputError):
    pass


class NameTakenError(InputError):
    pass


class TooManyRequestsError(HireError):
    pass


@dataclass
class RoundRecord:
    """A round that changed something, or a departure or repair between rounds."""

    kind: str
    at: int
    placed: int = 0
    """Tasks."""
    requests: list[str] = field(default_factory=list)
    entries_written: int = 0
    ms: float = 0.0
    """From its start until all that it caused was live, or gone."""


class Controller:
    """Use it inside `running`."""

    def __init__(
        self,
        fleet: Fleet,
        scheduler: LiveScheduler,
        compstore: CompStore,
        catalogue: Catalogue,
        journal: Journal,
        agent: Agent | None,
        bindings: Path,
        timing: Timing,
    ) -> None:
        self.fleet = fleet
        self.network: Network = fleet.network
        self.scheduler = scheduler
        self.compstore = compstore
        self.deployer = Deployer(fleet, catalogue, agent)
        self.works = Works(scheduler, self.deployer, catalogue, journal, Directory(bindings), Outages())
        self.watch = Watch(fleet, self.works, agent, timing)
        self.tenancies: dict[str, Tenancy] = {}
        self.troubles: dict[str, str] = {}
        """For a request whose installation keeps failing: the last cause."""
        self.rounds: deque[RoundRecord] = deque(maxlen=ROUNDS_KEPT)
        self.totals: Counter[str] = Counter()
        self._timing = timing
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._causes: dict[str, tuple[RoundRecord, float]] = {}
        self._wake = asyncio.Event()
        self._changed = asyncio.Event()
        self._tasks = asyncio.TaskGroup()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """On leaving, the switches and server tasks run on as they are."""
        self._resume()
        try:
            async with self._tasks:
                loops = [self._tasks.create_task(self.fleet.run(self))]
                await self.fleet.first_contact()
                self._tidy_bindings()
                await self._look()
                loops += [self._tasks.create_task(self._schedule()), self._tasks.create_task(self._patrol())]
                yield
                for task in [*loops, *self._workers.values()]:
                    task.cancel()
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from group.exceptions[0].__cause__

    def check(self, request: Request) -> bool:
        """Raises if `submit` would. Returns whether the request is new."""
        known = self.tenancies.get(request.name)
        if known and not known.leaving:
            if known.ticket.request != request:
                raise NameTakenError(
                    f"a different request is already named {request.name!r}; cancel it first"
                )
            return False
        if len(self.tenancies) >= MAX_REQUESTS:
            raise TooManyRequestsError(f"the controller holds its limit of {MAX_REQUESTS} requests")
        return True

    async def submit(self, request: Request) -> bool:
        """Returns, once the request is safe in the journal, whether it was new."""
        await self.until(
            lambda: request.name not in self.tenancies or not self.tenancies[request.name].leaving
        )
        if not self.check(request):
            return False
        self.works.journal.file(request.name, Filed(request.document))
        self.tenancies[request.name] = Tenancy(self.scheduler.submit(request, now_ms()), self.works)
        self.totals["submitted"] += 1
        self._wake.set()
        return True

    async def cancel(self, name: str) -> None:
        """Returns when all that it had is free again."""
        tenancy = self.tenancy(name)
        self._dismiss(tenancy)
        await self.until(lambda: self.tenancies.get(name) is not tenancy)

    async def drain(self, switch: str, drained: bool) -> None:
        """Moves everything off a switch and keeps it off. The switch still forwards."""
        self.watch.drain(self.switch_named(switch), drained)
        await self._look()

    def tenancy(self, name: str) -> Tenancy:
        if name not in self.tenancies:
            raise UnknownNameError(unknown("request", name, self.tenancies))
        return self.tenancies[name]

    def switch_named(self, name: str) -> int:
        names = [switch.name for switch in self.network.topology.switches]
        if name not in names:
            raise UnknownNameError(unknown("switch", name, names))
        return names.index(name)

    def is_settled(self, name: str) -> bool:
        """Whether nothing more will happen to the request until something else changes."""
        return name not in self._workers and not self.scheduler.is_placing(name)

    @property
    def settled(self) -> bool:
        return not self._workers and self.scheduler.next_round is None

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    # What the fleet reports

    def wiped(self, switch: int) -> None:
        for deployment in self.deployer.deployments.values():
            if switch in deployment.switches:
                deployment.wiped.add(switch)
                self.deployer.rewire(deployment)
        for tenancy in self.tenancies.values():
            if any(switch in deployment.wiped for deployment in tenancy.deployments.values()):
                tenancy.file()

    def found(self, switch: int, entries: Entries) -> None:
        self.deployer.adopt_pins(switch, entries)

    def packet_in(self, switch: int, frame: bytes) -> None:
        self.deployer.inspector.packet_in(frame)

    def digest(self, switch: int, fields: list[int]) -> None:
        self.deployer.hot_key(switch, *fields)

    # Starting

    def _resume(self) -> None:
        journal, topology = self.works.journal, dict(self.network.description.topology)
        filed_requests = journal.requests()
        requests = {name: self._reread(name, filed) for name, filed in filed_requests.items()}
        if journal.setting("topology") != topology:
            # Placements mean nothing on another cluster. The requests stand, and are placed anew.
            for name, filed in filed_requests.items():
                lost = sorted({*filed.lost, *filed.instances})
                filed_requests[name] = replace(
                    filed, assignments={}, notes={}, instances={}, wiped={}, lost=lost
                )
                journal.file(name, filed_requests[name])
            journal.set("drained", [])
            journal.set("topology", topology)
        self.watch.drained = set(journal.setting("drained"))
        for name, filed in filed_requests.items():
            try:
                ticket = self.scheduler.restore(requests[name], filed.assignments, now_ms())
                self.tenancies[name] = Tenancy(ticket, self.works)
                self.tenancies[name].resume(filed)
            except (OverdrawnError, UnfitError, KeyError):
                raise InputError(
                    f"request {name} was placed under another CompStore or other services"
                ) from None

    def _reread(self, name: str, filed: Filed) -> Request:
        try:
            return parse_request(filed.request, self.compstore)
        except InputError as error:
            raise InputError(f"request {name} in the journal needs its own --compstore: {error}") from None

    def _tidy_bindings(self) -> None:
        for name in self.works.directory.names():
            if name.partition("/")[0] not in self.tenancies:
                self.works.directory.withdraw(name)
        for tenancy in self.tenancies.values():
            tenancy.publish()

    # Running

    async def _schedule(self) -> None:
        while True:
            self._wake.clear()
            due = self.scheduler.next_round
            if due is not None and due <= now_ms():
                self._round()
                await asyncio.sleep(0)
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if due is None else (due - now_ms()) / 1000):
                        await self._wake.wait()

    def _round(self) -> None:
        started, record = time.perf_counter(), RoundRecord("round", now_ms())
        record.placed, completed = self.scheduler.round(record.at)
        record.ms = (time.perf_counter() - started) * 1000
        self.totals.update(rounds=1, round_us=int(record.ms * 1000))
        if record.placed or completed:
            self.rounds.append(record)
        for ticket in completed:
            self._work_on(self.tenancies[ticket.request.name], record, started)
        self._announce()

    async def _patrol(self) -> None:
        while True:
            await asyncio.sleep(self._timing.tick)
            self.fleet.probe()
            await self._look()

    async def _look(self) -> None:
        await self.watch.look()
        for tenancy in self.tenancies.values():
            if tenancy.expires_at is not None and tenancy.expires_at <= now_ms():
                with suppress(HireError):
                    self._dismiss(tenancy)
            elif tenancy.name not in self._workers and (
                tenancy.needs_work or (tenancy.live and not tenancy.live_at)
            ):
                self._between_rounds("repair", tenancy)
        self._announce()

    def _dismiss(self, tenancy: Tenancy) -> None:
        if not tenancy.leaving:
            self.works.journal.forget(tenancy.name)
            tenancy.leaving = True
            self._between_rounds("departure", tenancy)

    def _between_rounds(self, kind: str, tenancy: Tenancy) -> None:
        self.rounds.append(record := RoundRecord(kind, now_ms()))
        self.totals[f"{kind}s"] += 1
        self._work_on(tenancy, record, time.perf_counter())

    def _work_on(self, tenancy: Tenancy, record: RoundRecord, started: float) -> None:
        record.requests.append(tenancy.name)
        self._causes[tenancy.name] = record, started
        if tenancy.name not in self._workers:
            self._workers[tenancy.name] = self._tasks.create_task(self._work(tenancy))

    async def _work(self, tenancy: Tenancy) -> None:
        """One at a time for each request, so that a slow switch holds up only those that are on it."""
        name, pause = tenancy.name, self._timing.tick
        while name in self._causes and name in self.tenancies:
            record, started = cause = self._causes.pop(name)
            try:
                with self.fleet.tally() as tally:
                    await self._step(tenancy)
                self.troubles.pop(name, None)
            except (HireError, OSError) as error:
                log.warning("%s: %s", name, error)
                self.troubles[name] = str(error)
                self._causes.setdefault(name, cause)
                self._announce()
                await asyncio.sleep(pause)
                pause = min(2 * pause, self._timing.longest_retry)
            record.entries_written += tally.written
            record.ms = max(record.ms, (time.perf_counter() - started) * 1000)
        self._causes.pop(name, None)
        del self._workers[name]
        self._announce()

    async def _step(self, tenancy: Tenancy) -> None:
        async with tenancy.lock:
            if tenancy.leaving:
                await tenancy.leave()
                del self.tenancies[tenancy.name]
            else:
                await tenancy.converge()

    def _announce(self) -> None:
        self._wake.set()
        self._changed.set()
        self._changed = asyncio.Event()
