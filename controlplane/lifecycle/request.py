"""One request's life on the network: installed, kept whole through failures, and removed.

Two rules make any moment safe for a crash. An instance is journaled before its binding is published, so one
that is not in the journal never had a client. And a placement leaves the journal before the ledger frees it.
"""

import asyncio
import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from hire.common.errors import InputError
from hire.controlplane.lifecycle.containers import ContainerSet
from hire.controlplane.lifecycle.deployer import Deployer, Deployment, UnfitError
from hire.controlplane.lifecycle.journal import Journal, JournalRecord
from hire.controlplane.lifecycle.outages import CRASH_LOOP, Crashes, Outages
from hire.controlplane.lifecycle.provenance import IssuedIds
from hire.controlplane.lifecycle.rounds import RoundRunner
from hire.controlplane.lifecycle.runtime import ContainerRuntime
from hire.controlplane.lifecycle.wiring import Gate
from hire.controlplane.p4runtime.reconciler import RefusedError
from hire.controlplane.timing import Timing, now_ms
from hire.hosts.directory import Directory
from hire.hosts.snapshot import Snapshot
from hire.scheduler.live.scheduler import LiveScheduler, RequestState
from hire.scheduler.live.screening import Bans
from hire.scheduler.requests.compstore import CompStore

GIVEN_UP = 0
"""In place of the start of a wait, when the operator has ended it."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ControllerContext:
    """The parts of a controller that its reconcilers and its failure detector share."""

    scheduler: LiveScheduler
    compstore: CompStore
    deployer: Deployer
    journal: Journal
    directory: Directory
    timing: Timing
    rounds: RoundRunner
    ids: IssuedIds
    runtime: ContainerRuntime
    outages: Outages = field(default_factory=Outages)


class RequestReconciler:
    """Makes what runs for one request match the scheduler's placement of it, and journals each step."""

    def __init__(self, state: RequestState, context: ControllerContext) -> None:
        self.state = state
        self.name = state.request.name
        self.deployments: dict[str, Deployment] = {}
        """By composite: those that have gone live."""
        self.lost: set[str] = set()
        self.live_at: int | None = None
        self.waiting_since: dict[str, int] = {}
        """For composites whose only data may be on silent machines: Unix time in milliseconds."""
        self.crashes: dict[str, Crashes] = {}
        self.leaving = False
        self.lock = asyncio.Lock()
        """Held by whoever changes or inspects its instances."""
        self._carried: dict[str, Snapshot] = {}
        self._context = context
        self._deployer = context.deployer
        self.containers = ContainerSet(
            state,
            context.scheduler.cluster.topology,
            context.runtime,
            context.outages,
            context.timing,
            context.ids.issue,
            self.save,
        )

    def resume(self, record: JournalRecord) -> None:
        """Takes its instances over as they run, without touching them."""
        self.state.notes.update(record.notes)
        self.state.reasons.update(record.reasons)
        self.lost, self.live_at = set(record.lost), record.live_at
        self.waiting_since, self.crashes = dict(record.waiting_since), dict(record.crashes)
        self._carried = {name: Snapshot.from_json(data) for name, data in record.carried.items()}
        for name, instance in record.instances.items():
            self.deployments[name] = self._deployer.register(instance, Gate.TRAFFIC, record.wiped[name])
        self._route()
        if record.containers:
            self.containers.resume(record.containers)

    def save(self, releasing: Collection[str] = ()) -> None:
        if self.leaving:
            return
        record = JournalRecord(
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
        )
        self._context.journal.save(self.name, record)

    def publish(self) -> None:
        for deployment in self.deployments.values():
            self._context.directory.publish(deployment.wiring.binding)

    @property
    def expires_at(self) -> int | None:
        duration = self.state.request.duration
        return None if duration is None or self.live_at is None else self.live_at + duration

    @property
    def live(self) -> bool:
        return self.state.phase == "placed" and all(map(self.is_live, self.state.request.composites))

    def is_live(self, composite: str) -> bool:
        """Containers that have nothing to run count as live once they are reserved."""
        if composite not in self.state.assignments or self.leaving or self._must_move(composite):
            return False
        if composite in self.deployments:
            return not (
                self._degraded(composite) or self.waiting_for(composite) or self.keeps_crashing(composite)
            )
        return self._driver(composite) is None and self.containers.is_live(composite)

    def waiting_for(self, composite: str) -> list[str]:
        """The machines that may hold its only data or, failing those, any of its own that are silent."""
        deployment = self.deployments.get(composite)
        silent = self._deployer.silent_machines(deployment, self._context.outages) if deployment else []
        return self._silent_holders(composite) or silent

    def gives_up_at(self, composite: str) -> int | None:
        since = self.waiting_since.get(composite)
        return since and since + round(self._context.timing.give_up_after * 1000)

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

    def keeps_crashing(self, composite: str) -> bool:
        return self._recent_crashes(composite) >= CRASH_LOOP

    @property
    def containers_need_work(self) -> bool:
        return bool(self.containers.record.containers) and self.containers.needs_work(
            self._containers_may_start
        )

    @property
    def needs_work(self) -> bool:
        return any(
            self._is_news(c) or self._must_rebuild(c) or self._installable(c) for c in self.state.assignments
        )

    async def converge(self) -> None:
        """Brings what runs into line with its placement and the outages. Safe to repeat after a failure."""
        await self.containers.collect()
        for composite in list(self.state.assignments):
            self._take_note(composite)
            if self._must_rebuild(composite):
                await self._take_down(composite)
                if self._must_move(composite):
                    await self._replace([composite])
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

    @property
    def _never_started(self) -> bool:
        """One that is rejected only later, in a move, keeps its other composites: they hold data."""
        return self.state.phase == "rejected" and self.live_at is None

    @property
    def _containers_may_start(self) -> bool:
        """They start when all of their peers are placed, and the services that they may use are live."""
        commands = self.containers.composites
        return (
            bool(commands)
            and not self.leaving
            and self.state.phase == "placed"
            and all(
                not self._must_move(c) if c in commands else self.is_live(c) for c in self.state.assignments
            )
        )

    def _route(self) -> None:
        for composite in self.deployments.keys() & self.state.assignments.keys():
            self._deployer.route(self.deployments[composite], self.state.assignments[composite].paths)

    def _driver(self, composite: str) -> str | None:
        implementation = self.state.assignments[composite].implementation
        return self._deployer.catalogue.driver_for(self.state.request.composites[composite], implementation)

    def _silent_holders(self, composite: str) -> list[str]:
        deployment = self.deployments.get(composite)
        return self._deployer.silent_holders(deployment, self._context.outages) if deployment else []

    def _is_overdue(self, composite: str) -> bool:
        deadline = self.gives_up_at(composite)
        return deadline is not None and deadline <= now_ms()

    def _recent_crashes(self, composite: str) -> int:
        crashes = self.crashes.get(composite)
        return crashes.recent(self._context.timing) if crashes else 0

    def _new_crash(self, composite: str) -> Crashes | None:
        deployment, last = self.deployments.get(composite), self.crashes.get(composite)
        if deployment is None or (last and last.instance == deployment.instance.id):
            return None
        errors = map(self._context.outages.dead_tasks.get, deployment.instance.task_ids)
        if error := next(filter(None, errors), None):
            return Crashes(self._recent_crashes(composite) + 1, error, now_ms(), deployment.instance.id)
        return None

    def _is_news(self, composite: str) -> bool:
        """Whether a wait has begun or ended, or a task has crashed, and the journal does not know yet."""
        waits = bool(self._silent_holders(composite))
        if composite in self.waiting_since:
            return not waits or bool(self._new_crash(composite))
        return (waits and self._degraded(composite)) or bool(self._new_crash(composite))

    def _take_note(self, composite: str) -> None:
        if not (holders := self._silent_holders(composite)):
            self.waiting_since.pop(composite, None)
        elif composite not in self.waiting_since:
            self.waiting_since[composite] = now_ms()
            log.warning("%s/%s waits for its data on %s", self.name, composite, ", ".join(holders))
        if crash := self._new_crash(composite):
            self.crashes[composite] = crash
            log.warning("%s/%s: a server task crashed: %s", self.name, composite, crash.error)

    def _must_rebuild(self, composite: str) -> bool:
        """Whether it has to be taken down, and nothing is to be gained by waiting."""
        if self._silent_holders(composite) and not self._is_overdue(composite):
            return False
        if (crashes := self.crashes.get(composite)) and now_ms() < crashes.restarts_at(self._context.timing):
            return False
        return self._must_move(composite) or self._degraded(composite)

    def _surviving(self, composite: str) -> tuple[int, ...]:
        down = self._context.outages.switches
        return tuple(switch for switch in self.state.assignments[composite].switches if switch not in down)

    def _must_move(self, composite: str) -> bool:
        """Whether it must be placed again. A chain with nowhere to go runs on, shorter."""
        if composite in self.containers.composites:
            return self.containers.must_move(composite)
        placed, surviving = self.state.assignments[composite], self._surviving(composite)
        if not self._context.outages.servers.isdisjoint(placed.servers):
            return True
        if surviving == placed.switches:
            return False
        need = self.state.request.composites[composite].implementations[placed.implementation].switches
        can_shorten = bool(surviving) and need is not None and need.shape == "chain"
        return not can_shorten or self._context.scheduler.could_replace(self.name, composite)

    def _degraded(self, composite: str) -> bool:
        """Whether its instance has lost a part, and must be rebuilt where it is."""
        deployment = self.deployments.get(composite)
        return deployment is not None and (
            bool(deployment.wiped)
            or deployment.gate is not Gate.TRAFFIC
            or tuple(deployment.switches) != self._surviving(composite)
            or not self._context.outages.tasks.isdisjoint(deployment.instance.task_ids)
            or not self._context.outages.stalled_tasks.isdisjoint(deployment.instance.task_ids)
            or not self._workers_are_seated(composite, deployment)
        )

    def _workers_are_seated(self, composite: str, deployment: Deployment) -> bool:
        partners, assignments = self.state.request.partners(composite), self.state.assignments
        if not partners or not assignments.keys() >= set(partners):
            return True
        hosts = {server for partner in partners for server in assignments[partner].servers}
        return all(worker.server in hosts for worker in deployment.instance.workers)

    def _installable(self, composite: str) -> bool:
        return (
            not self._never_started
            and composite not in self.deployments
            and self._driver(composite) is not None
            and all(partner in self.state.assignments for partner in self.state.request.partners(composite))
        )

    async def _install(self, composite: str) -> None:
        try:
            await self._go_live(composite)
        except (RefusedError, UnfitError) as error:
            log.warning("%s/%s: %s", self.name, composite, error)
            implementation = f"{composite}/{self.state.assignments[composite].implementation}"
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
        deployment = deployer.register(
            deployer.allocator.create(
                self._context.ids.issue(), self.state, composite, placed, service, driver, data or Snapshot()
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
            self.save()
        except Exception:
            self.deployments.pop(composite, None)
            if data:
                self._carried[composite] = data
            await deployer.remove(deployment)
            raise

    async def _take_down(self, composite: str) -> None:
        """Its binding stays until the next instance replaces it, so that clients wait and then follow."""
        if (deployment := self.deployments.get(composite)) is None:
            return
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
        await self._deployer.remove(deployment)

    async def _remove_all(self) -> None:
        for composite in self.state.request.composites:
            self._context.directory.withdraw(f"{self.name}/{composite}")
        while self.deployments:
            await self._deployer.remove(self.deployments.popitem()[1])

    async def _replace(self, composites: Collection[str], avoid: Bans | None = None) -> None:
        if not self.containers.composites.isdisjoint(composites):
            await self.containers.collect(moving=True)
        screening = await self._context.rounds.screen(
            self.state.request, {**self.state.bans, **(avoid or {})}
        )
        async with self._context.rounds.between():
            self.save(releasing=composites)
            self._context.scheduler.replace(self.name, composites, now_ms(), avoid or {}, screening)
