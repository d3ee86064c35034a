"""Puts an instance on its switches and hosts and takes it off again, in an order safe for traffic."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from hire.common.errors import HireError, InputError
from hire.controlplane import hotkeys
from hire.controlplane.lifecycle.agent_client import Agent, AgentError
from hire.controlplane.lifecycle.catalogue import Catalogue
from hire.controlplane.lifecycle.inspector import Inspector
from hire.controlplane.lifecycle.instances import Allocator, Instance
from hire.controlplane.lifecycle.wiring import Gate, Wiring
from hire.controlplane.network.switch_manager import SwitchManager, all_of
from hire.controlplane.p4runtime.entries import PINS, Entries
from hire.controlplane.p4runtime.session import SwitchError
from hire.hosts.snapshot import Snapshot, in_slots, merge


class UnfitError(HireError):
    """This implementation cannot serve the composite, on whichever machines."""


@dataclass(eq=False)
class Deployment:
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


class Deployer:
    def __init__(self, switch_manager: SwitchManager, catalogue: Catalogue, agent: Agent | None) -> None:
        self.allocator = Allocator(switch_manager.network.topology)
        self.inspector = Inspector(switch_manager)
        self.deployments: dict[int, Deployment] = {}
        self._switch_manager = switch_manager
        self._catalogue = catalogue
        self._agent = agent

    def register(
        self, instance: Instance, gate: Gate = Gate.NOTHING, wiped: Iterable[int] = ()
    ) -> Deployment:
        """Makes its entries wanted. They are written with the next sync."""
        try:
            wiring = Wiring(instance, self._catalogue.drivers[instance.driver], self._switch_manager.network)
            self.rewire(deployment := Deployment(wiring, gate, set(wiped)))
        except Exception as error:  # a driver may be a user's
            self.allocator.free(instance)
            raise UnfitError(
                str(error) if isinstance(error, InputError) else f"its driver raised {error!r}"
            ) from error
        self.allocator.adopt(instance)
        self.deployments[instance.id] = deployment
        return deployment

    def rewire(self, deployment: Deployment) -> None:
        gates = [
            Gate.NOTHING if switch in deployment.wiped else deployment.gate for switch in deployment.switches
        ]
        parts = [
            deployment.wiring.entries(i, gate, self._switch_manager.routing) for i, gate in enumerate(gates)
        ]
        for switch, entries in zip(deployment.switches, parts, strict=True):
            self._switch_manager.switches[switch].wanted[deployment.instance.id] = entries

    async def install(self, deployment: Deployment, data: Snapshot) -> None:
        """Admits traffic last of all. If it raises, `remove` the deployment."""
        instance, binding = deployment.instance, deployment.wiring.binding
        on_switches = instance.nodes and deployment.wiring.driver.keeps_data == "on switches"
        records = in_slots(data.records, instance.slots) if on_switches else {}
        if records is None:
            raise UnfitError(
                f"its {instance.slots} slots cannot hold the composite's {len(data.records)} keys"
            )
        starts = [
            self._tasks.start(task, self._host(server), binding, index, data)
            for index, (task, (server, _)) in enumerate(zip(instance.task_ids, instance.tasks, strict=True))
        ]
        await all_of([self._switch_manager.sync(deployment.switches, instance.id), *starts])
        if records:
            await self.set_gate(deployment, Gate.CONTROLLER)
            await all_of(self.inspector.load(instance, switch, records) for switch in deployment.switches)
        await self.set_gate(deployment, Gate.TRAFFIC)

    async def set_gate(self, deployment: Deployment, gate: Gate) -> None:
        deployment.gate = gate
        self.rewire(deployment)
        await self._switch_manager.sync(deployment.switches, deployment.instance.id)

    async def recover_state(self, deployment: Deployment) -> tuple[Snapshot, bool]:
        """Stops it, and returns what is left of its data and whether that has every acknowledged write."""
        instance, driver = deployment.instance, deployment.wiring.driver
        if driver.keeps_data == "nowhere":
            return Snapshot(), True
        if instance.nodes and driver.keeps_data == "on switches":
            return await self._recover_from_switches(deployment)
        found = [data for data in await asyncio.gather(*map(self._tasks.freeze, instance.task_ids)) if data]
        dead = len(instance.tasks) - len(found)
        # A write is acknowledged once one shard, a majority of replicas or, under Harmonia, all have it.
        if deployment.wiring.binding.program != "replica":
            holders = 1
        else:
            holders = (
                len(instance.tasks) if instance.implementation == "harmonia" else len(instance.tasks) // 2 + 1
            )
        return merge(found), dead < holders

    async def remove(self, deployment: Deployment) -> None:
        """Never fails: a switch or host that cannot be reached is cleaned when it comes back."""
        instance = deployment.instance
        deployment.gate = Gate.NOTHING
        self.rewire(deployment)
        await self._sync_reachable(deployment.switches)
        del self.deployments[instance.id]
        for switch in deployment.switches:
            del self._switch_manager.switches[switch].wanted[instance.id]
            self._switch_manager.switches[switch].wanted.pop((PINS, instance.id), None)
        with suppress(AgentError):
            await all_of(
                [self._sync_reachable(deployment.switches), *(self._tasks.stop(t) for t in instance.task_ids)]
            )
        self.allocator.free(instance)

    def hot_key(self, switch: int, instance: int, *report: int) -> None:
        target = self._switch_manager.switches[switch]
        if instance in target.wanted:
            pins = target.wanted.setdefault((PINS, instance), {})
            if hotkeys.consider(pins, instance, *report):
                target.behind.set()

    def adopt_pins(self, switch: int, entries: Entries) -> None:
        """Pins are not journaled, so a new controller takes them as it finds them."""
        wanted = self._switch_manager.switches[switch].wanted
        known = set(wanted)
        for key, action in entries.items():
            owner = (PINS, key.match[0])
            if key.table == PINS and key.match[0] in known and owner not in known:
                wanted.setdefault(owner, {})[key] = action

    @property
    def _tasks(self) -> Agent:
        assert self._agent is not None, "the catalogue allows no server task without an agent"
        return self._agent

    def _host(self, server: int) -> str:
        return self._switch_manager.network.topology.servers[server].name

    async def _sync_reachable(self, switches: list[int]) -> None:
        for switch in switches:
            if switch not in self._switch_manager.usable:
                self._switch_manager.switches[switch].behind.set()
        with suppress(SwitchError):
            await self._switch_manager.sync(
                switch for switch in switches if switch in self._switch_manager.usable
            )

    async def _recover_from_switches(self, deployment: Deployment) -> tuple[Snapshot, bool]:
        """Every replica has every acknowledged write, and one that is closed lets no more be acknowledged."""
        deployment.gate = Gate.CONTROLLER
        self.rewire(deployment)
        await self._sync_reachable(deployment.switches)
        intact = [switch for switch in deployment.switches if switch not in deployment.wiped]
        trouble = None
        for switch in sorted(intact, key=lambda switch: switch not in self._switch_manager.usable):
            try:
                await self._switch_manager.sync([switch], deployment.instance.id)
                records = await self.inspector.dump(deployment.instance, switch)
            except SwitchError as error:
                trouble = error
            else:
                held = tuple(records.values())
                return merge([Snapshot(held, tuple(record for record in held if record.extra))]), True
        if trouble and any(switch in self._switch_manager.usable for switch in intact):
            raise trouble
        return Snapshot(), False
