"""One request's life on the network: installed, kept whole through failures, and removed.

Two rules make any moment safe for a crash. An instance is journaled before its binding is published, so one
that is not in the journal never had a client. And a placement leaves the journal before the ledger frees it.
"""

import asyncio
import logging
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from hire.controlplane.binding import Directory
from hire.controlplane.deployer import Deployer, Deployment, UnfitError
from hire.controlplane.drivers.catalogue import Catalogue
from hire.controlplane.journal import Filed, Journal
from hire.controlplane.reconciler import RefusedError
from hire.controlplane.snapshot import Snapshot
from hire.controlplane.timing import now_ms
from hire.controlplane.wiring import Gate
from hire.scheduler.live.scheduler import Bans, LiveScheduler, RequestState

log = logging.getLogger(__name__)


@dataclass
class Outages:
    """What instances must leave, and the server tasks that have died."""

    switches: frozenset[int] = frozenset()
    servers: frozenset[int] = frozenset()
    tasks: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Works:
    """What all tenancies share."""

    scheduler: LiveScheduler
    deployer: Deployer
    catalogue: Catalogue
    journal: Journal
    directory: Directory
    outages: Outages


class Tenancy:
    def __init__(self, ticket: RequestState, works: Works) -> None:
        self.ticket = ticket
        self.name = ticket.request.name
        self.deployments: dict[str, Deployment] = {}
        """By composite: those that have gone live."""
        self.lost: set[str] = set()
        self.live_at: int | None = None
        self.leaving = False
        self.lock = asyncio.Lock()
        """Held by whoever changes or inspects its instances."""
        self._carried: dict[str, Snapshot] = {}
        self._works = works

    def resume(self, filed: Filed) -> None:
        """Takes its instances over as they run, without touching them."""
        self.ticket.notes.update(filed.notes)
        self.lost, self.live_at = set(filed.lost), filed.live_at
        self._carried = {name: Snapshot.from_json(data) for name, data in filed.carried.items()}
        for name, instance in filed.instances.items():
            self.deployments[name] = self._works.deployer.register(instance, Gate.TRAFFIC, filed.wiped[name])

    def file(self, releasing: Collection[str] = ()) -> None:
        if self.leaving:
            return
        filed = Filed(
            request=self.ticket.request.document,
            assignments={c: placed for c, placed in self.ticket.assignments.items() if c not in releasing},
            notes=self.ticket.notes,
            instances={c: deployment.instance for c, deployment in self.deployments.items()},
            wiped={c: sorted(deployment.wiped) for c, deployment in self.deployments.items()},
            carried={c: data.as_json() for c, data in self._carried.items()},
            lost=sorted(self.lost),
            live_at=self.live_at,
        )
        self._works.journal.file(self.name, filed)

    def publish(self) -> None:
        for deployment in self.deployments.values():
            self._works.directory.publish(deployment.wiring.binding)

    @property
    def expires_at(self) -> int | None:
        duration = self.ticket.request.duration
        return None if duration is None or self.live_at is None else self.live_at + duration

    @property
    def live(self) -> bool:
        return self.ticket.state == "placed" and all(map(self.is_live, self.ticket.request.composites))

    def is_live(self, composite: str) -> bool:
        """Containers that have no program of ours count as live once they are reserved."""
        if composite not in self.ticket.assignments or self.leaving or self._must_move(composite):
            return False
        if deployment := self.deployments.get(composite):
            return deployment.gate is Gate.TRAFFIC and not self._hurt(composite)
        return self._driver(composite) is None

    @property
    def needs_work(self) -> bool:
        return any(
            self._must_move(c) or self._hurt(c) or self._installable(c) for c in self.ticket.assignments
        )

    async def converge(self) -> None:
        """Brings what runs into line with the ticket and the outages. Safe to repeat after any failure."""
        for composite in list(self.ticket.assignments):
            if self._must_move(composite) or self._hurt(composite):
                await self._take_down(composite)
            if self._must_move(composite):
                self._replace([composite])
        for composite in list(self.ticket.assignments):
            if self._installable(composite) and not self.leaving:
                await self._install(composite)
        if self.ticket.state == "rejected" and self.ticket.assignments:
            await self._remove_all()
            self._replace(list(self.ticket.assignments))
        if self.live and self.live_at is None:
            self.live_at = now_ms()
        self.file()
        self.publish()

    async def leave(self) -> None:
        await self._remove_all()
        self._works.scheduler.cancel(self.name, now_ms())

    def _driver(self, composite: str) -> str | None:
        implementation = self.ticket.assignments[composite].implementation
        return self._works.catalogue.driver_for(self.ticket.request.composites[composite], implementation)

    def _surviving(self, composite: str) -> tuple[int, ...]:
        return tuple(
            s for s in self.ticket.assignments[composite].switches if s not in self._works.outages.switches
        )

    def _must_move(self, composite: str) -> bool:
        """A chain that has nowhere to go runs on, shorter, until there is somewhere."""
        placed, surviving = self.ticket.assignments[composite], self._surviving(composite)
        if not self._works.outages.servers.isdisjoint(placed.servers):
            return True
        if surviving == placed.switches:
            return False
        need = self.ticket.request.composites[composite].implementations[placed.implementation].switches
        can_shorten = bool(surviving) and need is not None and need.shape == "chain"
        return not can_shorten or self._works.scheduler.could_replace(self.name, composite)

    def _hurt(self, composite: str) -> bool:
        deployment = self.deployments.get(composite)
        return deployment is not None and (
            bool(deployment.wiped)
            or deployment.gate is not Gate.TRAFFIC
            or tuple(deployment.switches) != self._surviving(composite)
            or not self._works.outages.tasks.isdisjoint(deployment.instance.task_ids)
            or not self._workers_are_seated(composite, deployment)
        )

    def _workers_are_seated(self, composite: str, deployment: Deployment) -> bool:
        partners, assignments = self.ticket.request.partners(composite), self.ticket.assignments
        if not partners or not assignments.keys() >= set(partners):
            return True
        hosts = {server for partner in partners for server in assignments[partner].servers}
        return all(worker.server in hosts for worker in deployment.instance.workers)

    def _installable(self, composite: str) -> bool:
        return (
            self.ticket.state != "rejected"
            and composite not in self.deployments
            and self._driver(composite) is not None
            and all(partner in self.ticket.assignments for partner in self.ticket.request.partners(composite))
        )

    async def _install(self, composite: str) -> None:
        try:
            await self._go_live(composite)
        except (RefusedError, UnfitError) as error:
            log.warning("%s/%s: %s", self.name, composite, error)
            implementation = f"{composite}/{self.ticket.assignments[composite].implementation}"
            self._replace(
                [composite], {error.switch if isinstance(error, RefusedError) else implementation: str(error)}
            )
        else:
            self.publish()

    async def _go_live(self, composite: str) -> None:
        deployer, name = self._works.deployer, self._driver(composite)
        assert name is not None
        placed = replace(self.ticket.assignments[composite], switches=self._surviving(composite))
        driver = self._works.catalogue.drivers[name]
        deployment = deployer.register(
            deployer.allocator.create(self.ticket, composite, placed, name, driver)
        )
        data = self._carried.get(composite)
        try:
            await deployer.install(deployment, data or Snapshot())
            self.deployments[composite] = deployment
            self._carried.pop(composite, None)
            self.file()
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
        data, whole = await self._works.deployer.salvage(deployment)
        self._carried[composite] = data
        if not whole:
            self.lost.add(composite)
            log.warning("%s: its data was lost", deployment.instance.name)
        del self.deployments[composite]
        try:
            self.file()
        except Exception:
            self.deployments[composite] = deployment
            raise
        await self._works.deployer.remove(deployment)

    async def _remove_all(self) -> None:
        for composite in self.ticket.request.composites:
            self._works.directory.withdraw(f"{self.name}/{composite}")
        while self.deployments:
            await self._works.deployer.remove(self.deployments.popitem()[1])

    def _replace(self, composites: Collection[str], avoid: Bans | None = None) -> None:
        self.file(releasing=composites)
        self._works.scheduler.replace(self.name, composites, now_ms(), avoid or {})
