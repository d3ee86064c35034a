"""The controller: runs scheduling rounds and hands what they decide to the reconcilers."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace

from hire.common.errors import HireError, InputError, unknown
from hire.common.types import Json
from hire.controlplane.lifecycle.context import ControllerContext
from hire.controlplane.lifecycle.deployer import UnfitError
from hire.controlplane.lifecycle.failure_detector import FailureDetector
from hire.controlplane.lifecycle.history import Ending, History, last_status
from hire.controlplane.lifecycle.journal import JournalRecord
from hire.controlplane.lifecycle.load import LoadMonitor
from hire.controlplane.lifecycle.memory_use import MemoryMonitor
from hire.controlplane.lifecycle.request import RequestReconciler
from hire.controlplane.lifecycle.switch_time import SwitchTime
from hire.controlplane.network.switch_manager import Listener
from hire.controlplane.timing import now_ms
from hire.p4src.tables import Entries
from hire.scheduler.model.feasibility import OverdrawnError
from hire.scheduler.requests.parsing import Request, parse_request

MAX_REQUESTS = 2048
ROUNDS_KEPT = 512

log = logging.getLogger(__name__)


class UnknownNameError(InputError):
    """No request, composite or switch has this name."""


class NameTakenError(InputError):
    """A different request has this name."""


class TooManyRequestsError(HireError):
    """The controller holds MAX_REQUESTS requests."""


@dataclass
class RoundRecord:
    """A round that changed something, a move that it decided, or a departure or repair between rounds."""

    kind: str
    at: int
    """Unix time in milliseconds."""
    placed: int = 0
    """How many tasks the round placed."""
    requests: list[str] = field(default_factory=list)
    entries_written: int = 0
    ms: float = 0.0
    """Milliseconds from its start until all that it caused was live, or gone."""


class Controller:
    """The control plane's core: it takes requests, runs scheduling rounds, and has each request reconciled.

    Use it inside `running`.
    """

    def __init__(self, context: ControllerContext) -> None:
        self.context = context
        self.scheduler = context.scheduler
        self.deployer = context.deployer
        self.switch_manager = context.deployer.manager
        self.network = self.switch_manager.network
        self.detector = FailureDetector(context)
        self.load = LoadMonitor(self.network.topology, context.directory, context.deployer.agent)
        self.reconcilers: dict[str, RequestReconciler] = {}
        self.history = History(context.journal, context.runtime)
        self.last_errors: dict[str, str] = {}
        """For a request whose installation keeps failing: the last cause."""
        self.rounds: deque[RoundRecord] = deque(maxlen=ROUNDS_KEPT)
        self.totals: Counter[str] = Counter()
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._causes: dict[str, tuple[RoundRecord, float]] = {}
        self._latest_causes: dict[str, tuple[RoundRecord, float]] = {}
        """Of the requests that have a worker, or wait for room that is being vacated."""
        self.switch_time = SwitchTime()
        context.moves.on_vacated = self._vacated
        self._wake = asyncio.Event()
        self._changed = asyncio.Event()
        self._tasks = asyncio.TaskGroup()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """On leaving, the switches and server tasks run on as they are."""
        self._resume()
        deployer = self.deployer
        events = Listener(self._wiped, self._found, deployer.inspector.packet_in, deployer.digest)
        memory = MemoryMonitor(self.context, self.reconcilers, self._wake.set)
        try:
            async with self._tasks:
                loops = [self._tasks.create_task(self.switch_manager.run(events))]
                await self.switch_manager.first_contact()
                self._tidy_bindings()
                await self._check_health()
                loops += map(
                    self._tasks.create_task,
                    (self._schedule(), self._health_loop(), self.load.run(), memory.run()),
                )
                yield
                for task in [*loops, *self._workers.values()]:
                    task.cancel()
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from group.exceptions[0].__cause__

    def check(self, request: Request) -> bool:
        """Raises if `submit` would. Returns whether the request is new."""
        if request.commands and self.deployer.agent is None:
            raise InputError("a command needs a host agent to run it, and this network has none")
        known = self.reconcilers.get(request.name)
        if known and not known.leaving:
            if known.state.request != request:
                raise NameTakenError(
                    f"a different request is already named {request.name!r}; cancel it first"
                )
            return False
        if len(self.reconcilers) >= MAX_REQUESTS:
            raise TooManyRequestsError(f"the controller holds its limit of {MAX_REQUESTS} requests")
        return True

    async def submit(self, request: Request) -> bool:
        """Returns, once the request is safe in the journal, whether it was new."""
        screening = await self.context.rounds.screen(request, {})
        await self.until(
            lambda: request.name not in self.reconcilers or not self.reconcilers[request.name].leaving
        )
        if not self.check(request):
            return False
        self.history.forget(request.name)
        self.context.journal.save(request.name, JournalRecord(request.document))
        state = self.scheduler.submit(request, now_ms(), screening)
        self.reconcilers[request.name] = RequestReconciler(state, self.context)
        self.totals["submissions"] += 1
        self._wake.set()
        return True

    async def cancel(self, name: str) -> None:
        """Returns when all that it had is free again. One that has ended leaves the history."""
        if name in self.reconcilers or name not in self.history.statuses:
            reconciler = self.reconciler(name)
            self._dismiss(reconciler)
            await self.until(lambda: self.reconcilers.get(name) is not reconciler)
        self.history.forget(name)

    async def drain(self, switch: str, drained: bool) -> None:
        """Moves everything off a switch and keeps it off. The switch still forwards."""
        self.detector.drain(self.switch_named(switch), drained)
        await self._check_health()

    def reconciler(self, name: str) -> RequestReconciler:
        if ended := self.ended(name):
            raise UnknownNameError(f"request {name} has {ended['state']}, and holds nothing any more")
        if name not in self.reconcilers:
            raise UnknownNameError(unknown("request", name, [*self.reconcilers, *self.history.statuses]))
        return self.reconcilers[name]

    def ended(self, name: str) -> Json | None:
        """Its last status, once it has ended by itself and all that it had is free."""
        return None if name in self.reconcilers else self.history.statuses.get(name)

    def switch_named(self, name: str) -> int:
        names = [switch.name for switch in self.network.topology.switches]
        if name not in names:
            raise UnknownNameError(unknown("switch", name, names))
        return names.index(name)

    def is_settled(self, name: str) -> bool:
        """Whether nothing more will happen to the request until something else changes."""
        busy = name in self._workers or (name in self.reconcilers and self.reconcilers[name].awaits_room)
        return not busy and not self.scheduler.is_placing(name)

    @property
    def settled(self) -> bool:
        return not self._workers and self.scheduler.next_round is None

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def _found(self, switch: int, entries: Entries) -> None:
        self.context.ids.check_switch(self.switch_manager.switches[switch].name, entries)
        self.deployer.adopt_learned(switch, entries)

    def _wiped(self, switch: int) -> None:
        for deployment in self.deployer.deployments.values():
            if switch in deployment.switches:
                deployment.wiped.add(switch)
                self.deployer.rewire(deployment)
        for reconciler in self.reconcilers.values():
            if any(switch in deployment.wiped for deployment in reconciler.deployments.values()):
                reconciler.save()

    # Starting

    def _resume(self) -> None:
        journal, topology = self.context.journal, dict(self.network.description.topology)
        records = journal.requests()
        requests = {name: self._reread(name, record) for name, record in records.items()}
        if journal.setting("topology") != topology:
            # Placements mean nothing on another cluster. The requests stand, and are placed anew.
            for name, record in records.items():
                lost = sorted({*record.lost, *record.instances})
                records[name] = replace(
                    record,
                    assignments={},
                    notes={},
                    reasons={},
                    instances={},
                    wiped={},
                    lost=lost,
                    moves=[],
                    seats={},
                )
                journal.save(name, records[name])
            journal.set("drained", [])
            journal.set("topology", topology)
        self.context.runtime.keep_only_logs_of({*records, *self.history.statuses})
        self.detector.drained = set(journal.setting("drained") or ())
        for name, record in records.items():
            try:
                state = self.scheduler.restore(requests[name], record.assignments, now_ms())
                self.reconcilers[name] = RequestReconciler(state, self.context)
                self.reconcilers[name].resume(record)
            except (OverdrawnError, UnfitError, LookupError):
                raise InputError(
                    f"request {name} was placed under another CompStore or other services"
                ) from None

    def _reread(self, name: str, record: JournalRecord) -> Request:
        try:
            return parse_request(record.request, self.context.compstore)
        except InputError as error:
            raise InputError(f"request {name} in the journal needs its own --compstore: {error}") from None

    def _tidy_bindings(self) -> None:
        for name in self.context.directory.names():
            if name.partition("/")[0] not in self.reconcilers:
                self.context.directory.withdraw(name)
        for reconciler in self.reconcilers.values():
            reconciler.publish()

    # Running

    async def _schedule(self) -> None:
        while True:
            self._wake.clear()
            times = self.scheduler.next_round, self.scheduler.wake_at
            due = min((time for time in times if time is not None), default=None)
            if due is not None and due <= now_ms():
                async with self.context.rounds.between():
                    await self._round()
                await asyncio.sleep(0)
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if due is None else (due - now_ms()) / 1000):
                        await self._wake.wait()

    async def _round(self) -> None:
        started, record = time.perf_counter(), RoundRecord("round", now_ms())
        self.scheduler.measure_links(self.load.link_loads(), self.switch_manager.broken_links, record.at)
        record.placed, completed, failures, moved = await self.context.rounds.run(record.at)
        for names, error in failures:
            log.warning("%s: the policy failed: %s", names, error, exc_info=error.__cause__)
        record.ms = (time.perf_counter() - started) * 1000
        self.totals.update(rounds=1, policy_failures=len(failures), round_us=int(record.ms * 1000))
        if record.placed or completed:
            self.rounds.append(record)
        for state, move in moved:
            self.context.moves.begin(state, move)
            if not (reconciler := self.reconcilers[state.request.name]).leaving:
                self.context.unsaved[reconciler.name] = reconciler.record
                self._between_rounds("move", reconciler)
        for state in completed:
            self._work_on(self.reconcilers[state.request.name], record, started)
        self._announce()

    async def _health_loop(self) -> None:
        while True:
            await asyncio.sleep(self.context.timing.tick)
            self.detector.tick()
            await self._check_health()

    async def _check_health(self) -> None:
        await self.detector.check()
        self.switch_time.sample(self.reconcilers.values())
        for reconciler in self.reconcilers.values():
            self._pin(reconciler)
            if reconciler.expires_at is not None and reconciler.expires_at <= now_ms():
                with suppress(HireError):
                    self._dismiss(reconciler, "expired")
            elif reconciler.name not in self._workers and (
                reconciler.needs_work or (reconciler.live and not reconciler.live_at)
            ):
                self._between_rounds("repair", reconciler)
            elif reconciler.name not in self._workers and reconciler.containers_need_work:
                self._work_on(reconciler, RoundRecord("containers", now_ms()), time.perf_counter())
        self._announce()

    def _dismiss(self, reconciler: RequestReconciler, ending: Ending | None = None) -> None:
        """With no `ending` it was cancelled, and nothing of it is kept."""
        if not reconciler.leaving:
            if ending:
                self.history.add(last_status(reconciler, ending, self.network.topology))
                self.totals[ending] += 1
            else:
                self.context.journal.forget(reconciler.name)
            reconciler.leaving = True
            self.context.unsaved.pop(reconciler.name, None)
            self._between_rounds("departure", reconciler)

    def _between_rounds(self, kind: str, reconciler: RequestReconciler) -> None:
        self.rounds.append(record := RoundRecord(kind, now_ms()))
        self.totals[f"{kind}s"] += 1
        self._work_on(reconciler, record, time.perf_counter())

    def _work_on(self, reconciler: RequestReconciler, record: RoundRecord, started: float) -> None:
        record.requests.append(reconciler.name)
        self._pin(reconciler)
        self._resume_work(reconciler, (record, started))

    def _resume_work(self, reconciler: RequestReconciler, cause: tuple[RoundRecord, float]) -> None:
        self._causes[reconciler.name] = self._latest_causes[reconciler.name] = cause
        if reconciler.name not in self._workers:
            self._workers[reconciler.name] = self._tasks.create_task(self._work(reconciler))

    def _vacated(self) -> None:
        for name, cause in list(self._latest_causes.items()):
            if self.reconcilers[name].needs_work:
                self._resume_work(self.reconcilers[name], cause)

    def _pin(self, reconciler: RequestReconciler) -> None:
        if self.scheduler.makes_moves:
            self.context.rounds.pin(reconciler.state, reconciler.pinned)

    async def _work(self, reconciler: RequestReconciler) -> None:
        """Each request has one such worker, so that a slow switch holds up only the requests on it."""
        name, pause = reconciler.name, self.context.timing.tick
        while name in self._causes and name in self.reconcilers:
            record, started = cause = self._causes.pop(name)
            try:
                with self.switch_manager.tally() as tally:
                    await self._step(reconciler)
                self.last_errors.pop(name, None)
            except (HireError, OSError) as error:
                log.warning("%s: %s", name, error)
                self.last_errors[name] = str(error)
                self._causes.setdefault(name, cause)
                self._announce()
                await asyncio.sleep(pause)
                pause = min(2 * pause, self.context.timing.longest_retry)
            record.entries_written += tally.written
            record.ms = max(record.ms, (time.perf_counter() - started) * 1000)
        self._causes.pop(name, None)
        del self._workers[name]
        if reconciler.leaving or not reconciler.awaits_room:
            del self._latest_causes[name]
        self._pin(reconciler)
        self._announce()

    async def _step(self, reconciler: RequestReconciler) -> None:
        async with reconciler.lock:
            if reconciler.leaving:
                await reconciler.leave()
                del self.reconcilers[reconciler.name]
                if reconciler.name not in self.history.statuses:
                    self.context.runtime.delete_logs(reconciler.name)
            else:
                await reconciler.converge()
                if outcome := reconciler.containers.outcome:
                    self._dismiss(reconciler, outcome)

    def _announce(self) -> None:
        self._wake.set()
        self._changed.set()
        self._changed = asyncio.Event()
