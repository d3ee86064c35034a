"""The ledger: what every server and switch has left."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from hire.common.types import Ints
from hire.scheduler.model.draft import Draft
from hire.scheduler.model.feasibility import Feasibility, OverdrawnError, count_each
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.neighbours import Neighbours
from hire.scheduler.model.pools import CPU, FEW, INSTANCES, MEM, SRAM, ServerPool, SwitchPool
from hire.scheduler.model.quotas import Quotas
from hire.topologies.graph import Topology


class Cluster(Feasibility):
    """A topology with what its machines have left. Policies read it, and try things out on a `draft`."""

    def __init__(
        self, topology: Topology, shared_demands: Mapping[str, tuple[int, ...]], quotas: Quotas | None = None
    ) -> None:
        self.topology = topology
        self.services = tuple(shared_demands)
        self.servers = ServerPool(topology)
        self.switches = SwitchPool(topology, shared_demands)
        self.quotas = quotas
        if quotas:
            quotas.check(self.servers)
        self.neighbours = Neighbours(self.servers.size)
        self.live = False
        """Under the live layer, which shows the reasons of each decision and starts no copies."""
        self.detailed = False
        """In a simulated run that records the reasons of each decision."""
        self.losses = 0
        """Rises whenever tasks that had been placed must be placed again."""
        # Views of the pools: [server, (cpu, mem)] and [switch, (stages, sram, recirculation)]
        self.server_capacity, self.server_free = self.servers.capacity[:2].T, self.servers.free[:2].T
        self.switch_capacity = self.switches.capacity[:INSTANCES].T
        self.switch_free = self.switches.free[:INSTANCES].T
        self.sram_asked = [0] * self.switches.size
        """[switch]: the tasks' own demands, before they are rounded up to pages."""
        self.link_loads = np.zeros((len(topology.links) + len(topology.host_links), 2))
        """[link, direction]: the share of its bandwidth in use, as last simulated or measured."""
        self.broken_links: frozenset[int] = frozenset()
        """The links that carry nothing now."""
        self._shared_demands = shared_demands
        # [(cpu, mem)], over all servers
        self._used, self._usable = [0, 0], self.servers.total[:2]
        self._withheld: dict[int, Ints] = {}
        """For each cordoned server: what it would have free."""

    @property
    def explains(self) -> bool:
        """Whether the terms of a placement are read, and so worth working out."""
        return self.live or self.detailed

    @property
    def server_loads(self) -> list[float]:
        """[(cpu, mem)]: the share in use, of all that is not withheld by a cordon."""
        (cpu, mem), (all_cpu, all_mem) = self._used, self._usable
        return [cpu / (all_cpu or 1), mem / (all_mem or 1)]

    @property
    def cordoned(self) -> frozenset[int]:
        return frozenset(self._withheld)

    def draft(self) -> Draft:
        return Draft(self)

    def draft_without_quotas(self) -> Draft:
        """For asking what the machines have room for, whoever may take it."""
        draft = Draft(self)
        draft.quotas = None
        return draft

    def emptied(self) -> "Cluster":
        """A new ledger of the same cluster, with nothing running."""
        return Cluster(self.topology, self._shared_demands, self.quotas)

    @contextmanager
    def without_quotas(self) -> Iterator[None]:
        """For tasks that run already. They stay, even if their tenant's quota has been lowered since."""
        quotas, self.quotas = self.quotas, None
        try:
            yield
        finally:
            self.quotas = quotas

    def claim(self, group: Group, machines: Ints) -> None:
        """Start one task on each of `machines`, or none at all. A server may be named several times."""
        machines = np.asarray(machines, np.int64)
        if len(machines) > group.count - group.started:
            self._check_count(group, len(machines))
        self._start(group, machines)
        group.started += len(machines)

    def claim_copy(self, group: Group, server: int) -> None:
        """Start a second run of one of the group's tasks. It is released like any other."""
        if group.on_switches:
            raise OverdrawnError(f"{group.name} runs on switches, and only tasks on servers can be copied")
        self._start(group, np.array([server]))

    def release(self, group: Group, machines: Ints) -> None:
        """End one task on each of `machines`."""
        if any(tasks > group.running.get(machine, 0) for machine, tasks in count_each(machines).items()):
            raise OverdrawnError(f"{group.name} does not run on all of {machines}")
        self.vacate(group, machines)

    def vacate(self, group: Group, machines: Ints) -> None:
        """`release`, unchecked, for tasks that are known to run."""
        running = group.running
        whole = len(running) <= len(machines) == sum(running.values())
        ending = running if whole else count_each(machines)
        (self.switches if group.on_switches else self.servers).book(group, ending, -1, machines)
        self._count(group, machines, ending, -1)
        if self._withheld and not group.on_switches:
            for server in self._withheld.keys() & ending:
                self._withhold(server, self.servers.free[:, server].copy())
        if whole:
            running.clear()
            return
        for machine, tasks in ending.items():
            if left := running.pop(machine) - tasks:
                running[machine] = left

    def release_all(self, group: Group) -> Ints:
        """End every running task of the group, and return their machines. Safe to repeat."""
        machines = np.repeat(np.array(list(group.running), np.int64), list(group.running.values()))
        if len(machines):
            self.release(group, machines)
        return machines

    def unplace(self, group: Group) -> Ints:
        """`release_all`, after which all the group's tasks are to be placed again."""
        group.started = 0
        return self.release_all(group)

    def cordon(self, servers: Collection[int]) -> None:
        """From now on, exactly these servers take no new task. They show nothing free."""
        for server in self._withheld.keys() - servers:
            self._withhold(server, -self._withheld[server])
            del self._withheld[server]
        for server in set(servers) - self._withheld.keys():
            self._withhold(server, self.servers.free[:, server].copy())

    def cordon_switch(self, switch: int, cordoned: bool) -> None:
        """The switch, which runs nothing, has no instance free until this is undone."""
        self.switches.free[INSTANCES, switch] = 0 if cordoned else self.switches.capacity[INSTANCES, switch]

    def _withhold(self, server: int, amounts: Ints) -> None:
        self.servers.free[:, server] -= amounts
        self._withheld[server] = self._withheld.get(server, 0) + amounts
        self._usable = (self._usable - amounts[:2]).tolist()

    def _start(self, group: Group, machines: Ints) -> None:
        """Where only resources decide, it is faster to book first and to look for an overdraft afterwards."""
        tasks, running = count_each(machines), group.running
        pool = self.switches if group.on_switches else self.servers
        if len(tasks) > FEW:
            plain = machines.item(machines.argmin()) >= 0 and machines.item(machines.argmax()) < pool.size
        else:
            plain = True
            for machine in tasks:
                plain &= 0 <= machine < pool.size
        if group.on_switches and (len(tasks) < len(machines) or not running.keys().isdisjoint(tasks)):
            plain = False
        if not plain or group.allowed is not None or group.spread or self.quotas:
            self._checked(group, machines)
        if pool.book(group, tasks, +1, machines):
            pool.book(group, tasks, -1, machines)
            self._checked(group, machines)
            pool.book(group, tasks, +1, machines)
        self._count(group, machines, tasks, +1)
        for machine in running.keys() & tasks.keys() if running else ():
            tasks[machine] += running[machine]
        running.update(tasks)

    def _count(self, group: Group, machines: Ints, tasks: Mapping[int, int], change: int) -> None:
        """Keep up what the ledger knows beside its pools."""
        group.revision += 1
        if group.on_switches:
            for switch in tasks:
                self.sram_asked[switch] += change * group.demand[SRAM]
            return
        used, change_in_tasks = self._used, change * len(machines)
        used[CPU] += change_in_tasks * group.demand[CPU]
        used[MEM] += change_in_tasks * group.demand[MEM]
        if group.profile is not None:
            self.neighbours.book(group, machines, change)
