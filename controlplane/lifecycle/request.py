"""One request's life on the network: installed, kept whole through failures, and removed.

Two rules make any moment safe for a crash. An instance is journaled before its binding is published, so one
that is not in the journal never had a client. And a placement leaves the journal before the ledger frees it
or, in a move, in the same transaction as the first record that could count on its room.
"""

import asyncio
import logging
from collections.abc import Collection
from dataclasses import replace

from hire.common.errors import InputError
from hire.controlplane.lifecycle.context import ControllerContext
from hire.controlplane.lifecycle.deployer import DRAIN_S, Deployment, TooSmallError, UnfitError
from hire.controlplane.lifecycle.health import RequestHealth
from hire.controlplane.lifecycle.journal import JournalRecord
from hire.controlplane.lifecycle.moves import move_of
from hire.controlplane.lifecycle.wiring import Gate
from hire.controlplane.p4runtime.reconciler import RefusedError
from hire.controlplane.timing import now_ms
from hire.hosts.snapshot import Snapshot
from hire.scheduler.live.screening import Bans
from hire.scheduler.live.state import RequestState
from hire.scheduler.requests.expansion import sram_of

GIVEN_UP = 0
"""In place of the start of a wait, when the operator has ended it."""

log = logging.getLogger(__name__)


class RequestReconciler(RequestHealth):
    """Makes what runs for one request match the scheduler's placement of it, and journals each step."""

    def __init__(self, state: RequestState, context: ControllerContext) -> None:
        super().__init__(state, context, self.save)
        self.lock = asyncio.Lock()
        """Held by whoever changes or inspects its instances."""
        self._carried: dict[str, Snapshot] = {}

    def resume(self, record: JournalRecord) -> None:
        """Takes its instances over as they run, without touching them."""
        self.state.notes.update(record.notes)
        self.state.reasons.update(record.reasons)
        self.lost, self.live_at = set(record.lost), record.live_at
        self.waiting_since, self.crashes = dict(record.waiting_since), dict(record.crashes)
        self._carried = {name: Snapshot.from_json(data) for name, data in record.carried.items()}
        for name, instance in record.instances.items():
            self.deployments[name] = self._deployer.register(instance, Gate.TRAFFIC, record.wiped[name])
        for name, seats in record.seats.items():
            self._deployer.allocator.seat(f"{self.name}/{name}", seats)
        self.state.moves = list(record.moves)
        for name in self.deployments.keys() & record.leaving:
            self._moves.leaving[self.deployments[name]] = record.assignments[name].switches
        self._route()
        if record.containers:
            self.containers.resume(record.containers)

    def save(self, releasing: Collection[str] = ()) -> None:
        if not self.leaving:
            moved = {name: record() for name, record in self._context.unsaved.items()}
            self._context.journal.save_all(moved | {self.name: self.record(releasing)})
            self._context.unsaved.clear()

    def record(self, releasing: Collection[str] = ()) -> JournalRecord:
        seats = self._deployer.allocator.seats
        return JournalRecord(
            request=self.state.request.document,
            assignments={c: placed for c, placed in self.state.assignments.items() if c not in releasing},
            notes=self.state.notes,
            reasons=self.state.reasons,
            instances={c: deployment.instance for c, deployment in self.deployments.items()},
            wiped={c: sorted(deployment.wiped) for c, deployment in self.deployments.items()},
            carried={c: data.as_json() for c, data in self._carried.items()},
            lost=sorted(self.lost),
            live_at=self.live_at,
            waiting_since=self.waiting_since,
            crashes=self.crashes,
            containers=self.containers.record if self.containers.record.containers else None,
            moves=self.state.moves,
            leaving=[c for c in self.deployments if self.is_leaving(c) and c not in releasing],
            seats={c: held for c in self._carried if (held := seats.get(f"{self.name}/{c}"))},
        )

    def publish(self) -> None:
        for deployment in self.deployments.values():
            self._context.directory.publish(deployment.wiring.binding)

    def give_up(self, composite: str) -> None:
        """Ends its wait: it starts again with whatever data can be reached."""
        if not self._silent_holders(composite):
            raise InputError(f"{self.name}/{composite} is not waiting for its data")
        before = dict(self.waiting_since)
        self.waiting_since[composite] = GIVEN_UP
        try:
            self.save()
        except Exception:
            self.waiting_since = before
            raise

    async def converge(self) -> None:
        """Brings what runs into line with its placement and the outages. Safe to repeat after a failure."""
        await self.containers.collect()
        for composite in list(self.state.assignments):
            self._take_note(composite)
            if self._must_rebuild(composite):
                await self._take_down(composite)
                if self._must_move(composite):
                    await self._replace([composite])
            elif self._may_leave(composite):
                await self._move(composite)
        for composite in list(self.state.assignments):
            if self._installable(composite) and not self.leaving:
                await self._install(composite)
        self._route()
        if self._never_started and self.state.assignments:
            await self._remove_all()
            await self._replace(list(self.state.assignments))
        if self._containers_may_start:
            await self.containers.start()
        if self.live_at is None and (self.live or self.containers.have_started):
            self.live_at = now_ms()
        self.save()
        self.publish()

    async def leave(self) -> None:
        await self.containers.stop()
        await self._remove_all()
        async with self._context.rounds.between():
            self._context.scheduler.cancel(self.name, now_ms())

    def _route(self) -> None:
        for composite in self.deployments.keys() & self.state.assignments.keys():
            if not self.is_leaving(composite):
                self._deployer.route(self.deployments[composite], self.state.assignments[composite].paths)

    def _take_note(self, composite: str) -> None:
        if not (holders := self._silent_holders(composite)):
            self.waiting_since.pop(composite, None)
        elif composite not in self.waiting_since:
            self.waiting_since[composite] = now_ms()
            log.warning("%s/%s waits for its data on %s", self.name, composite, ", ".join(holders))
        if crash := self._new_crash(composite):
            self.crashes[composite] = crash
            log.warning("%s/%s: a server task crashed: %s", self.name, composite, crash.error)

    async def _move(self, composite: str) -> None:
        placed, service = self.state.assignments[composite], self._driver(composite)
        program = (
            self._deployer.catalogue.drivers[service].program_of(placed.implementation) if service else None
        )
        await self._moves.prepare(f"{self.name}/{composite}", self._context.ids.issue, program, placed)
        await self._deployer.survey(self.deployments[composite])
        if self._may_leave(composite):
            await self._take_down(composite, gently=True)
            if self._installable(composite) and not self.leaving:
                await self._install(composite)

    async def _install(self, composite: str) -> None:
        try:
            await self._go_live(composite)
        except (RefusedError, UnfitError) as error:
            log.warning("%s/%s: %s", self.name, composite, error)
            if move := move_of(self.state, composite):
                move.error = str(error)
            placed = self.state.assignments[composite]
            implementation = f"{composite}/{placed.implementation}"
            if isinstance(error, TooSmallError):
                implementation += f"/{sram_of(placed, self.state.request.composites[composite])}"
            await self._replace(
                [composite], {error.switch if isinstance(error, RefusedError) else implementation: str(error)}
            )
        else:
            self.publish()

    async def _go_live(self, composite: str) -> None:
        deployer, service = self._deployer, self._driver(composite)
        assert service is not None
        placed = replace(self.state.assignments[composite], switches=self._surviving(composite))
        driver = deployer.catalogue.drivers[service]
        data = self._carried.get(composite)
        number = self._moves.take_prepared(f"{self.name}/{composite}") or self._context.ids.issue()
        deployment = deployer.register(
            deployer.allocator.create(
                number, self.state, composite, placed, service, driver, data or Snapshot()
            )
        )
        try:
            deployer.route(deployment, placed.paths)
            await deployer.install(deployment, data or Snapshot())
            self.deployments[composite] = deployment
            self._carried.pop(composite, None)
            if data and data.records and not deployment.carries_data:
                self.lost.add(composite)
                log.warning("%s: its new flavor cannot take its data over", deployment.instance.name)
            if not self.is_leaving(composite):
                self._moves.finish(self.state, composite)
            self.save()
        except Exception:
            self.deployments.pop(composite, None)
            if data:
                self._carried[composite] = data
            await self._remove(deployment)
            raise

    async def _take_down(self, composite: str, gently: bool = False) -> None:
        """Its binding stays until the next instance replaces it, so that clients wait and then follow."""
        if (deployment := self.deployments.get(composite)) is None:
            return
        if move := move_of(self.state, composite):
            move.paused_at = move.paused_at or now_ms()
        if gently:
            if deployment.data_on_switches:
                self._context.directory.publish(deployment.wiring.binding._replace(closing=True))
                await asyncio.sleep(2 * DRAIN_S)
            await self._deployer.quiesce(deployment)
        data, whole = await self._deployer.recover_state(deployment, self._is_overdue(composite))
        self._carried[composite] = data
        if not whole:
            self.lost.add(composite)
            log.warning("%s: its data was lost", deployment.instance.name)
        del self.deployments[composite]
        self.waiting_since.pop(composite, None)
        try:
            self.save()
        except Exception:
            self.deployments[composite] = deployment
            raise
        await self._remove(deployment)

    async def _remove(self, deployment: Deployment) -> None:
        await self._deployer.remove(deployment)
        self._moves.removed(deployment)

    async def _remove_all(self) -> None:
        for composite in self.state.request.composites:
            self._context.directory.withdraw(name := f"{self.name}/{composite}")
            self._deployer.allocator.seat(name, ())
            self._moves.take_prepared(name)
        while self.deployments:
            await self._remove(self.deployments.popitem()[1])

    async def _replace(self, composites: Collection[str], avoid: Bans | None = None) -> None:
        if not self.containers.composites.isdisjoint(composites):
            await self.containers.collect(moving=True)
        screening = await self._context.rounds.screen(
            self.state.request, {**self.state.bans, **(avoid or {})}
        )
        async with self._context.rounds.between():
            self.save(releasing=composites)
            self._context.scheduler.replace(self.name, composites, now_ms(), avoid or {}, screening)
