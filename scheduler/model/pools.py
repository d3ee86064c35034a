"""The resources of all servers and of all switches, as arrays [resource, machine]."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from operator import sub, truediv
from typing import Self

import numpy as np

from hire.common.types import Ints, Mask
from hire.common.units import CORE, GPU, PERCENT, counted, format_size
from hire.scheduler.model.jobs import Group
from hire.topologies.graph import Topology

CPU, MEM = range(2)
STAGES, SRAM, RECIRCULATION, INSTANCES, SLOTS = range(5)
LEAST_SIZE = 1e-6
"""Of a task, in servers."""
FEW = 12
"""Up to so many machines, a loop is faster than NumPy."""
_FORMATS: dict[str, Callable[[int], str]] = {
    "cpu": lambda amount: counted(amount / CORE, "core"),
    "gpu": lambda amount: counted(amount / GPU, "GPU"),
    "mem": format_size,
    "stages": lambda amount: counted(amount, "stage"),
    "sram": lambda amount: f"{format_size(amount)} of SRAM",
    "recirculation": lambda amount: f"{amount / PERCENT:g}% of recirculation",
}


def format_amount(resource: str, amount: int) -> str:
    """Such as "2 cores" or "6MB of SRAM"."""
    if resource in _FORMATS:
        return _FORMATS[resource](amount)
    return f"{format_size(amount) if amount >= 10**6 else amount} {resource}"


class Pool:
    """All machines of one kind, with what each has left."""

    kind: str
    priced = slice(None)
    """The resources that make up a machine's load."""

    def __init__(
        self, names: list[str], resources: Sequence[str], capacities: Sequence[Sequence[int]]
    ) -> None:
        self.names = names
        self.size = len(names)
        self.resources = tuple(resources)
        self.capacity: Ints = np.array(capacities, order="F").T
        self.free = self.capacity.copy()
        self._cells = self.free.data
        """`free` again. Python reads and writes single numbers through it several times faster."""
        self.total: list[int] = self.capacity.sum(axis=1).tolist()
        self.largest: list[int] = self.capacity.max(axis=1, initial=1).tolist()
        """[resource]: the most that any machine has, and at least 1."""
        alike = (self.capacity == self.capacity[:, :1]).all()
        self.divisor: Ints = (self.capacity[:, :1] if alike else self.capacity).clip(1)
        """For shares of `capacity`. One column if all machines are alike, which NumPy divides by faster."""
        self.held: dict[str, list[int]] = {}
        """By tenant, [resource]: the `need` of all its tasks. A list is replaced, and never changed."""
        self._wholes = [total or 1 for total in self.total[self.priced]]
        self._nothing = [0] * len(self.resources)

    def available(self, group: Group) -> Ints:
        """[resource of the group's `need`, machine]: what its tasks may take."""
        return self.free[: len(group.need)]

    def available_on(self, group: Group, machine: int) -> Iterable[int]:
        """`available`, of one machine."""
        free: list[int] = self.free[:, machine].tolist()
        return free

    def book(self, group: Group, tasks: Mapping[int, int], change: int, machines: Ints | None = None) -> bool:
        """Charge (`change` 1) or refund (-1) so many tasks on each machine. Returns whether one is overdrawn.

        `machines` may list the same tasks one by one.
        """
        raise NotImplementedError

    def dominant_share(self, tenant: str) -> float:
        """The largest of the tenant's shares of the pool's resources."""
        held = self.held.get(tenant)
        return max(map(truediv, held, self._wholes)) if held else 0

    def _charge_tenant(self, group: Group, tasks: int) -> None:
        tenant = group.job.tenant
        held = self.held.pop(tenant, self._nothing).copy()
        for resource, amount in enumerate(group.need):
            held[resource] += tasks * amount
        if held != self._nothing:
            self.held[tenant] = held

    def describe(self, amounts: Sequence[int], group: Group) -> str:
        """Such as "2 cores, 4GB and 1 GPU". Of further resources, it names those that the group takes."""
        *others, last = (
            format_amount(name, amount)
            for position, (name, amount, need) in enumerate(
                zip(self.resources[self.priced], amounts, group.need, strict=False)
            )
            if need or position < len(group.demand)
        )
        return f"{', '.join(others)} and {last}"

    def copy(self) -> Self:
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__ | {"free": (free := self.free.copy()), "_cells": free.data}
        other.held = self.held.copy()
        return other


class ServerPool(Pool):
    """Its resources are CPU and memory, and then the GPUs and named resources that any server has."""

    kind = "server"

    def __init__(self, topology: Topology) -> None:
        extras = list(dict.fromkeys(name for kind in topology.server_types for name in kind.extras))
        types = [server.type for server in topology.servers]
        super().__init__(
            [server.name for server in topology.servers],
            ["cpu", "mem", *extras],
            [(kind.cpu, kind.mem, *(kind.extras.get(name, 0) for name in extras)) for kind in types],
        )
        self._gpu_models = np.array([(kind.gpu_model or "").lower() for kind in types])

    def demand_extras(self, group: Group, extras: Mapping[str, int]) -> None:
        """Make each task of the group take these too. One that no server has rules out all servers."""
        group.need = (*group.demand, *(extras.get(name, 0) for name in self.resources[2:]))
        for name in extras.keys() - self.resources:
            nearest = "".join(
                f" (but with {near})" for near in get_close_matches(name, self.resources[2:], n=1)
            )
            group.restrict(f"without {name}{nearest}", np.zeros(self.size, dtype=np.bool_))

    def demand_gpu_models(self, group: Group, models: Sequence[str]) -> None:
        """Keep the group's tasks on the servers that have one of these."""
        wanted = [model.strip().lower() for model in models if model.strip()]
        group.restrict("with other GPUs", np.isin(self._gpu_models, wanted))

    def task_size(self, group: Group) -> float:
        """In servers: the largest of a task's shares of the largest server's resources."""
        size: float = max(map(truediv, group.need, self.largest))
        return size if size > LEAST_SIZE else LEAST_SIZE

    def book(self, group: Group, tasks: Mapping[int, int], change: int, machines: Ints | None = None) -> bool:
        self._charge_tenant(group, change * (sum(tasks.values()) if machines is None else len(machines)))
        overdrawn = False
        if len(tasks) > FEW:
            counts: Ints | int
            if machines is not None and len(machines) == len(tasks):
                servers, counts = machines, change
            else:
                servers = np.fromiter(tasks, np.int64, len(tasks))
                counts = change * np.fromiter(tasks.values(), np.int64, len(tasks))
            for free, amount in zip(self.free, group.need, strict=False):
                free[servers] = left = free.take(servers) - amount * counts
                overdrawn |= change > 0 and left.item(left.argmin()) < 0
            return overdrawn
        cells, resource = self._cells, 0
        for amount in group.need:
            for server, count in tasks.items():
                cells[resource, server] = rest = cells[resource, server] - change * amount * count
                if rest < 0:
                    overdrawn = True
            resource += 1  # noqa: SIM113 (faster than enumerate)
        return overdrawn


class SwitchPool(Pool):
    """Beside stages, SRAM and recirculation, a task takes an instance and a service takes a slot.

    A service's *context* is its slot and its shared demand. It is charged with the service's first task on
    a switch and refunded with its last. SRAM is charged in whole pages.
    """

    kind = "switch"
    priced = slice(INSTANCES)

    def __init__(self, topology: Topology, shared_demands: Mapping[str, tuple[int, ...]]) -> None:
        types = [switch.type for switch in topology.switches]
        super().__init__(
            [switch.name for switch in topology.switches],
            ["stages", "sram", "recirculation", "instances", "slots"],
            [
                (
                    t.rmt_stages,
                    t.sram - t.sram % t.page_size,
                    t.recirculation,
                    t.max_instances,
                    t.max_services,
                )
                for t in types
            ],
        )
        self.shared_per_task = False
        """Charge the shared demand with every task, as the published baselines do. Set it while empty."""
        # [switch]
        self.page_size: Ints = np.array([t.page_size for t in types])
        # [service, (stages, sram, recirculation)]
        self.shared: Ints = np.array(list(shared_demands.values()))
        # [service, switch]
        self.supports: Mask = np.array(
            [[t.services is None or service in t.services for t in types] for service in shared_demands]
        )
        self.service_tasks = np.zeros(self.supports.shape, dtype=np.int64)
        # [resource, service, switch]. An unsupported service needs more slots than the switch has.
        self._contexts = np.zeros((len(self.resources), *self.supports.shape), dtype=np.int64)
        self._contexts[:INSTANCES] = self.shared.T[:, :, None]
        self._contexts[SRAM] += -self._contexts[SRAM] % self.page_size
        self._contexts[SLOTS] = np.where(self.supports, 1, self.capacity[SLOTS] + 1)
        self.due = self._contexts.copy()
        """[resource, service, switch]: the context that the service's next task would pay for."""
        # The same numbers again, for `book`
        self._due_cells, self._task_cells = self.due.data, self.service_tasks.data
        self._page_sizes: list[int] = self.page_size.tolist()
        self._context_of: list[list[list[int]]] = self._contexts.transpose(1, 2, 0).tolist()

    @property
    def by_service(self) -> Ints:
        """[resource of a `demand`, service, switch]: what a task may take."""
        return _for_demands(self.free, self.due)

    def available(self, group: Group) -> Ints:
        """Free SRAM is whole pages, so a demand that fits still does when it is rounded up."""
        return self.free - self.due[:, group.service]

    def available_on(self, group: Group, machine: int) -> Iterable[int]:
        return map(sub, self.free[:, machine].tolist(), self.due[:, group.service, machine].tolist())

    def has_slot(self, service: int, switch: int) -> bool:
        """Whether the switch runs the service, or may start to."""
        return self.free.item(SLOTS, switch) >= self.due.item(SLOTS, service, switch)

    def charge(self, group: Group, switches: Ints) -> Ints:
        """[resource, one of `switches`]: what one more task of the group would take."""
        charge: Ints = self.due[:, group.service].take(switches, axis=1) + column(group.need)
        charge[SRAM] += -group.demand[SRAM] % self.page_size.take(switches)
        return charge

    def available_without(self, group: Group, switches: Ints, services: Ints, demands: Ints) -> Ints:
        """[resource, task]: `available` on each task's switch, had it left. `demands` is [resource, task]."""
        available: Ints = self.available(group).take(switches, axis=1)
        available[:INSTANCES] += demands
        available[INSTANCES] += 1
        last = (self.service_tasks[services, switches] == 1) & (services != group.service)
        available += self._contexts[:, services, switches] * last
        return available

    def book(self, group: Group, tasks: Mapping[int, int], change: int, machines: Ints | None = None) -> bool:
        service, free, due, counts = group.service, self._cells, self._due_cells, self._task_cells
        assert service is not None
        self._charge_tenant(group, change * len(tasks))
        overdrawn = False
        for switch in tasks:
            stages, sram, recirculation = group.demand
            sram += -sram % self._page_sizes[switch]
            before = counts[service, switch]
            counts[service, switch] = after = before + change
            alone = not before or not after
            if alone or self.shared_per_task:
                context = self._context_of[service][switch]
                stages, sram = stages + context[STAGES], sram + context[SRAM]
                recirculation += context[RECIRCULATION]
            if alone:
                free[SLOTS, switch] = slots = free[SLOTS, switch] - change * context[SLOTS]
                overdrawn |= slots < 0
                # The first task pays for the whole context, or under `shared_per_task` only for the slot.
                for resource in (SLOTS,) if self.shared_per_task else (STAGES, SRAM, RECIRCULATION, SLOTS):
                    due[resource, service, switch] = 0 if after else context[resource]
            free[STAGES, switch] = stages = free[STAGES, switch] - change * stages
            free[SRAM, switch] = sram = free[SRAM, switch] - change * sram
            free[RECIRCULATION, switch] = recirculation = free[RECIRCULATION, switch] - change * recirculation
            free[INSTANCES, switch] = instances = free[INSTANCES, switch] - change
            if stages < 0 or sram < 0 or recirculation < 0 or instances < 0:
                overdrawn = True
        return overdrawn

    def copy(self) -> Self:
        other = super().copy()
        other.due, other.service_tasks = self.due.copy(), self.service_tasks.copy()
        other._due_cells, other._task_cells = other.due.data, other.service_tasks.data
        return other


def _for_demands(free: Ints, due: Ints) -> Ints:
    """A switch with no instance or no slot left shows -1 stages, which saves comparing those two."""
    available = free[:INSTANCES, None] - due[:INSTANCES]
    slots_left = np.where(free[INSTANCES] > 0, free[SLOTS], -1) - due[SLOTS]
    available[STAGES] |= slots_left >> 63  # all ones, which is -1, where it is negative
    return available


@lru_cache(maxsize=4096)
def column(need: tuple[int, ...]) -> Ints:
    """[resource, 1]"""
    return np.array(need)[:, None]
