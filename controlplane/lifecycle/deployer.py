"""Puts an instance on its switches and hosts and takes it off again, in an order safe for traffic."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from hire.common.errors import HireError, InputError
from hire.controlplane.lifecycle.agent_client import AgentClient, AgentError, LateError
from hire.controlplane.lifecycle.catalogue import Catalogue
from hire.controlplane.lifecycle.inspector import Inspector
from hire.controlplane.lifecycle.instances import Allocator, Instance
from hire.controlplane.lifecycle.outages import Outages
from hire.controlplane.lifecycle.wiring import Gate, Wiring
from hire.controlplane.network.instance_routes import InstanceRoutes
from hire.controlplane.network.switch_manager import SwitchManager, all_of
from hire.controlplane.p4runtime.entries import Update
from hire.controlplane.p4runtime.session import SwitchError
from hire.hosts.snapshot import Snapshot, from_text, merge
from hire.p4src.tables import Entries
from hire.topologies.routes import Route

LEARNED = "learned"
"""With an instance's id, the owner of the entries that its driver has made from digests."""
DRAIN_S = 0.02
"""For the packets that have passed a chain's head or a tree's root to reach their clients."""

log = logging.getLogger(__name__)


class UnfitError(HireError):
    """This implementation cannot serve the composite, on whichever machines."""


class TooSmallError(UnfitError):
    """With this much SRAM, it cannot hold the composite's data."""


@contextmanager
def _driver_call() -> Iterator[None]:
    """A driver may be a user's, and nothing that it raises may end the controller."""
    try:
        yield
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else f"its driver raised {error!r}"
        raise UnfitError(cause) from error


@dataclass(eq=False)
class Deployment:
    """An instance as it now stands on the network."""

    wiring: Wiring
    gate: Gate = Gate.NOTHING
    wiped: set[int] = field(default_factory=set)
    """Switches that have lost its records. They admit nothing for it."""
    export_error: str | None = None
    """Why its driver could not make a snapshot of the records, which are still on its switches."""
    paths: tuple[Route, ...] = ()
    used_slots: tuple[int, ...] = ()
    """As found just before a move."""

    @property
    def instance(self) -> Instance:
        return self.wiring.instance

    @property
    def switches(self) -> list[int]:
        return [node.switch for node in self.instance.nodes]

    @property
    def intact(self) -> list[int]:
        return [switch for switch in self.switches if switch not in self.wiped]

    @property
    def data_on_switches(self) -> bool:
        return self.wiring.driver.on_switches(self.instance.nodes)

    @property
    def carries_data(self) -> bool:
        """Whether it can take data over and hand it on."""
        declared = self.wiring.driver.keeps_data in ("on switches", "on servers")
        return self.data_on_switches or (declared and bool(self.instance.tasks))


class Deployer:
    """Installs and removes instances, moves their data, and passes digests to their drivers."""

    def __init__(self, manager: SwitchManager, catalogue: Catalogue, agent: AgentClient | None) -> None:
        self.allocator = Allocator(manager.network.topology)
        self.inspector = Inspector(manager)
        self.routes = InstanceRoutes(manager)
        self.deployments: dict[int, Deployment] = {}
        self.manager = manager
        self.catalogue = catalogue
        self.agent = agent

    def register(
        self, instance: Instance, gate: Gate = Gate.NOTHING, wiped: Iterable[int] = ()
    ) -> Deployment:
        """Makes its entries wanted. They are written with the next sync."""
        try:
            with _driver_call():
                wiring = Wiring(instance, self.catalogue.drivers[instance.driver], self.manager.network)
                self.rewire(deployment := Deployment(wiring, gate, set(wiped)))
        except UnfitError:
            self.allocator.free(instance)
            raise
        self.allocator.adopt(instance)
        self.deployments[instance.id] = deployment
        return deployment

    def rewire(self, deployment: Deployment) -> None:
        gates = [
            Gate.NOTHING if switch in deployment.wiped else deployment.gate for switch in deployment.switches
        ]
        self.routes.choose(deployment.instance.id, deployment.paths)
        routes = [self.routes.entries(deployment.instance.id, switch) for switch in deployment.switches]
        parts = [
            deployment.wiring.entries(i, gate, self.manager.routing, routes[i])
            for i, gate in enumerate(gates)
        ]
        for switch, entries in zip(deployment.switches, parts, strict=True):
            self.manager.switches[switch].wanted[deployment.instance.id] = entries

    def route(self, deployment: Deployment, paths: tuple[Route, ...]) -> None:
        """Its packets are to take these paths. That is written soon, and nothing waits for it."""
        if paths != deployment.paths:
            deployment.paths = paths
            self.rewire(deployment)
            for switch in deployment.switches:
                self.manager.switches[switch].behind.set()

    async def install(self, deployment: Deployment, data: Snapshot) -> None:
        """Admits traffic last of all. If it raises, `remove` the deployment."""
        instance, binding, driver = deployment.instance, deployment.wiring.binding, deployment.wiring.driver
        with _driver_call():
            records = driver.import_state(data, binding.slots) if deployment.data_on_switches else {}
        if records is None:
            raise TooSmallError(
                f"its {binding.slots} slots cannot hold the composite's {len(data.records)} keys"
            )
        starts = [
            self._tasks.start(task, self._host(server), binding, index, data)
            for index, (task, (server, _)) in enumerate(zip(instance.task_ids, instance.tasks, strict=True))
        ]
        await all_of([self.manager.sync(deployment.switches, instance.id), *starts])
        if records:
            await self.set_gate(deployment, Gate.CONTROLLER)
            await all_of(self.inspector.load(instance, switch, records) for switch in deployment.switches)
        await self.set_gate(deployment, Gate.TRAFFIC)
        if records and deployment.wiped:
            raise SwitchError(f"a switch restarted while {instance.name} was being loaded")

    async def set_gate(self, deployment: Deployment, gate: Gate) -> None:
        deployment.gate = gate
        self.rewire(deployment)
        await self.manager.sync(deployment.switches, deployment.instance.id)

    def silent_machines(self, deployment: Deployment, outages: Outages) -> list[str]:
        """Its switches and hosts that do not answer now."""
        instance, manager = deployment.instance, self.manager
        tasks = zip(instance.task_ids, instance.tasks, strict=True)
        names = [manager.switches[s].name for s in deployment.switches if s not in manager.usable]
        names += [self._host(server) for task, (server, _) in tasks if task in outages.stalled_tasks]
        return list(dict.fromkeys(names))

    def silent_holders(self, deployment: Deployment, outages: Outages) -> list[str]:
        """The machines that cannot be read, if they may hold acknowledged writes that no other has."""
        instance = deployment.instance
        if deployment.wiring.driver.keeps_data == "nowhere":
            return []
        if deployment.wiring.driver.keeps_data is None:
            return self.silent_machines(deployment, outages)
        if deployment.data_on_switches:
            intact = deployment.intact
            unreadable = deployment.export_error or self.manager.ready.isdisjoint(intact)
            return [self.manager.switches[s].name for s in intact] if unreadable else []
        servers = {task: server for task, (server, _) in zip(instance.task_ids, instance.tasks, strict=True)}
        stalled = servers.keys() & outages.stalled_tasks
        if len(stalled | (servers.keys() & outages.dead_tasks.keys())) < deployment.wiring.quorum:
            return []
        return sorted({self._host(servers[task]) for task in stalled})

    async def survey(self, deployment: Deployment) -> None:
        """Finds its records while it still serves, so that its pause need not be spent on blank slots."""
        if deployment.data_on_switches:
            with suppress(SwitchError):
                deployment.used_slots = tuple(
                    await self.inspector.dump(deployment.wiring, deployment.switches[0])
                )

    async def quiesce(self, deployment: Deployment) -> None:
        """Before a move: takes nothing new, and lets what it has taken be answered, to all workers alike."""
        instance = deployment.instance
        if instance.tasks and not deployment.carries_data:
            await asyncio.gather(*map(self._tasks.freeze, instance.task_ids), return_exceptions=True)
        elif instance.nodes and not instance.tasks:
            deployment.gate, first = Gate.CONTROLLER, deployment.switches[0]
            routes = self.routes.entries(instance.id, first)
            closed = deployment.wiring.entries(0, deployment.gate, self.manager.routing, routes)
            self.manager.switches[first].wanted[instance.id] = closed
            await self._sync_reachable([first])
            await asyncio.sleep(DRAIN_S)

    async def recover_state(self, deployment: Deployment, giving_up: bool) -> tuple[Snapshot, bool]:
        """Stops it, and returns what is left of its data and whether that has every acknowledged write.

        Unless `giving_up`, it raises rather than go without a copy that is needed and may still exist.
        """
        if not deployment.carries_data:
            return Snapshot(), deployment.wiring.driver.keeps_data == "nowhere"
        if deployment.data_on_switches:
            return await self._recover_from_switches(deployment, giving_up)
        return await self._recover_from_tasks(deployment, giving_up)

    async def remove(self, deployment: Deployment) -> None:
        """Never fails: a switch or host that cannot be reached is cleaned when it comes back."""
        instance = deployment.instance
        await self._close_reachable(deployment, Gate.NOTHING)
        del self.deployments[instance.id]
        self.routes.choose(instance.id, ())
        for switch in deployment.switches:
            del self.manager.switches[switch].wanted[instance.id]
            self.manager.switches[switch].wanted.pop((LEARNED, instance.id), None)
        with suppress(AgentError):
            await all_of(
                [self._sync_reachable(deployment.switches), *(self._tasks.stop(t) for t in instance.task_ids)]
            )
        self.allocator.free(instance)

    def digest(self, switch: int, fields: list[int]) -> None:
        """Hands a digest to the driver of the instance that its first field names."""
        target = self.manager.switches[switch]
        if not fields or fields[0] not in target.wanted:
            return
        deployment, owner = self.deployments[fields[0]], (LEARNED, fields[0])
        learned = dict(before := target.wanted.get(owner, {}))
        try:
            with _driver_call():
                deployment.wiring.driver.on_digest(learned, fields[0], fields[1:])
                if not all(map(deployment.wiring.may_learn, learned)):
                    raise InputError("its driver made an entry that is not its own, in its learned_tables")
                # A name or a number that cannot be written must fail here, and not in the switch's sync.
                target.codec.encode(Update(key, None, action) for key, action in learned.items())
        except UnfitError as error:
            log.warning("%s: a digest was ignored: %s", deployment.instance.name, error)
            return
        if learned != before:
            target.wanted[owner] = learned
            target.behind.set()

    def adopt_learned(self, switch: int, entries: Entries) -> None:
        """Learned entries are not journaled, so a new controller takes them as it finds them."""
        wanted = self.manager.switches[switch].wanted
        for number, deployment in self.deployments.items():
            if number in wanted and deployment.wiring.driver.learned_tables:
                own = {key: action for key, action in entries.items() if deployment.wiring.may_learn(key)}
                wanted.setdefault((LEARNED, number), own)

    @property
    def _tasks(self) -> AgentClient:
        assert self.agent is not None, "the catalogue allows no server task without an agent"
        return self.agent

    def _host(self, server: int) -> str:
        return self.manager.network.topology.servers[server].name

    async def _close_reachable(self, deployment: Deployment, gate: Gate) -> None:
        deployment.gate = gate
        self.rewire(deployment)
        await self._sync_reachable(deployment.switches)

    async def _sync_reachable(self, switches: list[int]) -> None:
        """Any other is brought up to date when it connects, before a route leads to it."""
        with suppress(SwitchError):
            await self.manager.sync(switch for switch in switches if self.manager.switches[switch].session)

    async def _recover_from_tasks(self, deployment: Deployment, giving_up: bool) -> tuple[Snapshot, bool]:
        """If fewer than a quorum are missing, the rest have each acknowledged write, and none follows."""
        found, late = [], None
        for result in await asyncio.gather(
            *map(self._tasks.freeze, deployment.instance.task_ids), return_exceptions=True
        ):
            if isinstance(result, LateError):
                late = result
            elif isinstance(result, BaseException):
                raise result
            elif result is not None:
                found.append(result)
        whole = len(deployment.instance.tasks) - len(found) < deployment.wiring.quorum
        if late and not whole and not giving_up:
            raise late
        return merge(found), whole

    async def _recover_from_switches(self, deployment: Deployment, giving_up: bool) -> tuple[Snapshot, bool]:
        """Each switch must have every acknowledged write. Once one is closed, no more are acknowledged."""
        await self._close_reachable(deployment, Gate.CONTROLLER)
        failures = {}
        for switch in deployment.intact:
            try:
                await self.manager.sync([switch], deployment.instance.id)
                records = await self.inspector.dump(deployment.wiring, switch, deployment.used_slots)
                with _driver_call():
                    data = deployment.wiring.driver.export_state(records)
                    return data.after(from_text(deployment.instance.outcomes)), True
            except SwitchError as error:
                failures[switch] = error
            except UnfitError as error:
                if not giving_up:
                    deployment.export_error = str(error)
                    raise
        for switch, failure in failures.items():
            if switch not in deployment.wiped and (switch in self.manager.ready or not giving_up):
                raise failure
        return Snapshot(), False
