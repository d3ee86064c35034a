"""The ledger: what every server and switch has left."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from hire.common.types import Ints, Mask
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.neighbours import Neighbours
from hire.topologies.graph import Topology

STAGES, SRAM, RECIRCULATION = range(3)
CPU, MEM = range(2)


class OverdrawnError(RuntimeError):
    """A policy placed a task where it does not fit, or a task that does not run was released."""


class Cluster:
    """A topology with its resources. Policies read the arrays; only its methods write them.

    A service's shared demand is charged with its first task on a switch and released with its last.
    SRAM is charged in whole pages. The arrays lie in memory resource by resource, so `.T` is the fast view.
    """

    def __init__(self, topology: Topology, shared_demands: Mapping[str, tuple[int, ...]]) -> None:
        self.topology = topology
        self.services = tuple(shared_demands)
        self.shared_per_task = False
        """Charge the shared demand with every task, as the published rivals do. Set it while empty."""
        types = [switch.type for switch in topology.switches]
        server = topology.server_type

        # [server, (cpu, mem)]
        self.server_capacity: Ints = np.tile([[server.cpu], [server.mem]], len(topology.servers)).T
        self.server_free = self.server_capacity.copy(order="F")
        # [(cpu, mem)], over all servers that work
        self._server_total = [server.cpu * len(topology.servers), server.mem * len(topology.servers)]
        self._server_used = [0, 0]
        self.neighbours = Neighbours(len(topology.servers))
        self.failed_servers: set[int] = set()
        """They have nothing free, so to a policy they look full."""
        self.losses = 0
        """Rises whenever tasks that had been placed must be placed again."""
        # [switch]
        self.page_size: Ints = np.array([t.page_size for t in types])
        self.max_services: Ints = np.array([t.max_services for t in types])
        self.max_instances: Ints = np.array([t.max_instances for t in types])
        self.active_services = np.zeros_like(self.max_services)
        self.instances = np.zeros_like(self.max_instances)
        self.sram_asked = np.zeros_like(self.page_size)
        # [switch, (stages, sram, recirculation)]
        self.switch_capacity: Ints = np.array(
            [(t.rmt_stages, t.sram // t.page_size * t.page_size, t.recirculation) for t in types], order="F"
        )
        self.switch_free = self.switch_capacity.copy(order="F")
        # [service, (stages, sram, recirculation)]
        self.shared: Ints = np.array(list(shared_demands.values()))
        # [service, switch]
        self.supports: Mask = np.array(
            [[t.services is None or service in t.services for t in types] for service in self.services]
        )
        self.service_tasks = np.zeros(self.supports.shape, dtype=np.int64)
        # [service, resource, switch]
        self._shared_paged: Ints = np.array([self._paged(shared).T for shared in self.shared])

    @property
    def server_loads(self) -> list[float]:
        """[(cpu, mem)]: the share in use, over all servers that work."""
        (cpu, mem), (all_cpu, all_mem) = self._server_used, self._server_total
        return [cpu / (all_cpu or 1), mem / (all_mem or 1)]

    def emptied(self) -> "Cluster":
        """A new ledger of the same cluster, with nothing running."""
        return Cluster(self.topology, dict(zip(self.services, map(tuple, self.shared.tolist()), strict=True)))

    def charge(self, group: Group) -> Ints:
        """[switch, resource]: what one more task of a switch group would take from each switch."""
        assert group.service is not None
        due = (self.service_tasks[group.service] == 0) | self.shared_per_task
        return np.asarray(self._paged(group.demand) + (due * self._shared_paged[group.service]).T)

    def fits(self, group: Group) -> Mask:
        """[machine of the group's kind]: whether one more task fits."""
        if group.service is None:
            cpu, mem = self.server_free.T
            return np.asarray((cpu >= group.demand[CPU]) & (mem >= group.demand[MEM]))
        return np.asarray(self.switches_fit([group])[0])

    def switches_fit(self, groups: Sequence[Group]) -> Mask:
        """[group, switch]: `fits`, for many switch groups at once."""
        row_of: dict[int | None, int] = {}
        rows = [row_of.setdefault(group.service, len(row_of)) for group in groups]
        room = self._room(np.array(list(row_of)))
        demands = np.array([group.demand for group in groups])
        fits = np.asarray((room[rows] >= demands[:, :, None]).all(axis=1))
        for row, group in enumerate(groups):
            if group.allowed is not None:
                fits[row] &= group.allowed
            for switch in group.running:
                fits[row, switch] = False
        return fits

    def fits_switch(self, group: Group, switch: int) -> bool:
        """`fits`, for one switch."""
        assert group.service is not None
        active = self.service_tasks.item(group.service, switch) > 0
        return bool(
            self.supports.item(group.service, switch)
            and switch not in group.running
            and (group.allowed is None or group.allowed[switch])
            and self.instances.item(switch) < self.max_instances.item(switch)
            and (active or self.active_services.item(switch) < self.max_services.item(switch))
            and all(
                amount <= self.switch_free.item(switch, resource)
                for resource, amount in enumerate(self._charge_on(group, switch, alone=not active))
            )
        )

    def claim(self, group: Group, machines: Ints) -> None:
        """Start one task on each of `machines`, or none at all. A server may be named several times."""
        machines = np.asarray(machines, dtype=np.int64)
        listed = machines.tolist()
        if len(listed) > group.unplaced:
            raise OverdrawnError(f"{group.name} has only {group.unplaced} tasks left to place")
        if group.service is None:
            self._book_servers(group, machines, +1)
            if self.server_free.T.take(machines, axis=1).min(initial=0) < 0:
                self._book_servers(group, machines, -1)
                raise OverdrawnError(f"{group.name} does not fit on servers {machines}")
        else:
            if len(set(listed)) < len(listed) or not all(self.fits_switch(group, s) for s in listed):
                raise OverdrawnError(f"{group.name} does not fit on switches {machines}")
            for switch in listed:
                self._book_switch(group, switch, +1)
        group.started += len(listed)
        group.revision += 1
        running = group.running
        for machine in listed:
            running[machine] = running.get(machine, 0) + 1

    def release(self, group: Group, machines: Ints) -> None:
        """End one task on each of `machines`."""
        machines = np.asarray(machines, dtype=np.int64)
        ending = Counter(machines.tolist())
        running = group.running
        if running == ending:
            running.clear()
        elif all(tasks <= running.get(machine, 0) for machine, tasks in ending.items()):
            for machine, tasks in ending.items():
                if left := running.pop(machine) - tasks:
                    running[machine] = left
        else:
            raise OverdrawnError(f"{group.name} does not run on all of {machines}")
        group.revision += 1
        if group.service is None:
            self._book_servers(group, machines, -1)
        else:
            for switch in ending:
                self._book_switch(group, switch, -1)

    def release_all(self, group: Group) -> None:
        """End every running task of the group. Safe to repeat."""
        if group.running:
            self.release(group, np.repeat(list(group.running), list(group.running.values())))

    def claim_copy(self, group: Group, server: int) -> None:
        """Start a second run of one of the group's tasks. It is released like any other."""
        if group.service is not None:
            raise OverdrawnError(f"{group.name} runs on switches, and only tasks on servers can be copied")
        group.started -= 1
        try:
            self.claim(group, np.array([server]))
        except OverdrawnError:
            group.started += 1
            raise

    def requeue(self, group: Group, tasks: int) -> None:
        """So many released tasks did not finish, and are unplaced again."""
        group.started -= tasks
        self.losses += 1

    def set_failed(self, server: int, failed: bool) -> None:
        """A server must be empty when it fails. Safe to repeat."""
        if failed == (server in self.failed_servers):
            return
        self.failed_servers ^= {server}
        change = self.server_capacity[server] * (-1 if failed else 1)
        self.server_free[server] += change
        self._server_total = (self._server_total + change).tolist()

    def _paged(self, demand: Ints | tuple[int, ...]) -> Ints:
        """[switch, resource]: the demand, with SRAM rounded up to each switch's pages."""
        paged = np.tile(demand, (len(self.page_size), 1))
        paged[:, SRAM] += -paged[:, SRAM] % self.page_size
        return paged

    def _room(self, services: Ints) -> Ints:
        """[service, resource, switch]: the largest per-task demand that fits, or less than 0 if none does.

        Free SRAM is whole pages, so a demand that fits still does when it is rounded up.
        """
        absent = self.service_tasks[services] == 0
        closed = absent & (self.active_services >= self.max_services)
        closed |= ~self.supports[services] | (self.instances >= self.max_instances)
        due = absent | self.shared_per_task
        room: Ints = self.switch_free.T - due[:, None, :] * self._shared_paged[services]
        room[:, STAGES][closed] = -1
        return room

    def _charge_on(self, group: Group, switch: int, alone: bool) -> list[int]:
        """[resource]: what a task holds of one switch. `alone`: no other task of its service is there."""
        assert group.service is not None
        charge = list(group.demand)
        charge[SRAM] += -charge[SRAM] % self.page_size.item(switch)
        if alone or self.shared_per_task:
            for resource in (STAGES, SRAM, RECIRCULATION):
                charge[resource] += self._shared_paged.item(group.service, resource, switch)
        return charge

    def _book_servers(self, group: Group, servers: Ints, change: int) -> None:
        for resource, amount in enumerate(group.demand):
            np.subtract.at(self.server_free[:, resource], servers, change * amount)
            self._server_used[resource] += change * amount * len(servers)
        if group.profile is not None:
            self.neighbours.book(group, servers, change)

    def _book_switch(self, group: Group, switch: int, change: int) -> None:
        assert group.service is not None
        before = self.service_tasks.item(group.service, switch)
        alone = 0 in (before, before + change)
        self.service_tasks[group.service, switch] = before + change
        for resource, amount in enumerate(self._charge_on(group, switch, alone)):
            self.switch_free[switch, resource] -= change * amount
        shared_sram = self.shared.item(group.service, SRAM) if alone or self.shared_per_task else 0
        self.sram_asked[switch] += change * (group.demand[SRAM] + shared_sram)
        self.active_services[switch] += change * alone
        self.instances[switch] += change
