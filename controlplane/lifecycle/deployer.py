"""Puts an instance on its switches and hosts and takes it off again, in an order safe for traffic."""

import asyncio
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from hire.common.errors import HireError, InputError
from hire.controlplane.lifecycle.agent_client import AgentClient, AgentError
from hire.controlplane.lifecycle.catalogue import Catalogue
from hire.controlplane.lifecycle.inspector import Inspector
from hire.controlplane.lifecycle.instances import Allocator, Instance
from hire.controlplane.lifecycle.wiring import Gate, Wiring
from hire.controlplane.network.switch_manager import SwitchManager, all_of
from hire.controlplane.p4runtime.entries import Update
from hire.controlplane.p4runtime.session import SwitchError
from hire.hosts.snapshot import Snapshot, merge
from hire.p4src.tables import Entries

LEARNED = "learned"
"""With an instance's id, the owner of the entries that its driver has made from digests."""

log = logging.getLogger(__name__)


class UnfitError(HireError):
    """This implementation cannot serve the composite, on whichever machines."""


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

    @property
    def instance(self) -> Instance:
        return self.wiring.instance

    @property
    def switches(self) -> list[int]:
        return [node.switch for node in self.instance.nodes]

    @property
    def data_on_switches(self) -> bool:
        return bool(self.instance.nodes) and self.wiring.driver.keeps_data == "on switches"


class Deployer:
    """Installs and removes instances, moves their data, and passes digests to their drivers."""

    def __init__(self, manager: SwitchManager, catalogue: Catalogue, agent: AgentClient | None) -> None:
        self.allocator = Allocator(manager.network.topology)
        self.inspector = Inspector(manager)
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
        parts = [deployment.wiring.entries(i, gate, self.manager.routing) for i, gate in enumerate(gates)]
        for switch, entries in zip(deployment.switches, parts, strict=True):
            self.manager.switches[switch].wanted[deployment.instance.id] = entries

    async def install(self, deployment: Deployment, data: Snapshot) -> None:
        """Admits traffic last of all. If it raises, `remove` the deployment."""
        instance, binding, driver = deployment.instance, deployment.wiring.binding, deployment.wiring.driver
        with _driver_call():
            records = driver.import_state(data, instance.slots) if deployment.data_on_switches else {}
        if records is None:
            raise UnfitError(
                f"its {instance.slots} slots cannot hold the composite's {len(data.records)} keys"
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

    async def set_gate(self, deployment: Deployment, gate: Gate) -> None:
        deployment.gate = gate
        self.rewire(deployment)
        await self.manager.sync(deployment.switches, deployment.instance.id)

    async def recover_state(self, deployment: Deployment) -> tuple[Snapshot, bool]:
        """Stops it, and returns what is left of its data and whether that has every acknowledged write."""
        instance, driver = deployment.instance, deployment.wiring.driver
        if driver.keeps_data == "nowhere":
            return Snapshot(), True
        if deployment.data_on_switches:
            return await self._recover_from_switches(deployment)
        found = [data for data in await asyncio.gather(*map(self._tasks.freeze, instance.task_ids)) if data]
        return merge(found), len(instance.tasks) - len(found) < deployment.wiring.quorum

    async def remove(self, deployment: Deployment) -> None:
        """Never fails: a switch or host that cannot be reached is cleaned when it comes back."""
        instance = deployment.instance
        await self._close_reachable(deployment, Gate.NOTHING)
        del self.deployments[instance.id]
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
        for switch in switches:
            if switch not in self.manager.usable:
                self.manager.switches[switch].behind.set()
        with suppress(SwitchError):
            await self.manager.sync(switch for switch in switches if switch in self.manager.usable)

    async def _recover_from_switches(self, deployment: Deployment) -> tuple[Snapshot, bool]:
        """Each switch must have every acknowledged write. Once one is closed, no more are acknowledged."""
        await self._close_reachable(deployment, Gate.CONTROLLER)
        intact = [switch for switch in deployment.switches if switch not in deployment.wiped]
        failure = None
        for switch in sorted(intact, key=lambda switch: switch not in self.manager.usable):
            try:
                await self.manager.sync([switch], deployment.instance.id)
                records = await self.inspector.dump(deployment.instance, switch)
                with _driver_call():
                    return deployment.wiring.driver.export_state(records), True
            except SwitchError as error:
                failure = error
            except UnfitError as error:
                log.warning("%s: %s", deployment.instance.name, error)
        if failure and any(switch in self.manager.usable for switch in intact):
            raise failure
        return Snapshot(), False
