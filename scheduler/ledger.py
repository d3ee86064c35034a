"""The ledger: what every server and switch has left."""

from collections.abc import Mapping

import numpy as np

from hire.scheduler.jobs import Group
from hire.topologies.graph import Ints, Mask, Topology

STAGES, SRAM, RECIRCULATION = range(3)
CPU, MEM = range(2)


class OverdrawnError(RuntimeError):
    """A policy placed a task where it does not fit, or a task that does not run was released."""


class Cluster:
    """A topology with its resources. Policies read the arrays; only `claim` and `release` write them.

    A service's shared demand is charged with its first task on a switch and released with its last.
    SRAM is charged in whole pages.
    """

    def __init__(self, topology: Topology, shared_demands: Mapping[str, tuple[int, ...]]) -> None:
        self.topology = topology
        self.services = tuple(shared_demands)
        types = [switch.type for switch in topology.switches]
        server = topology.server_type

        # [server, (cpu, mem)]
        self.server_capacity: Ints = np.tile([server.cpu, server.mem], (len(topology.servers), 1))
        self.server_free = self.server_capacity.copy()
        # [switch]
        self.page_size: Ints = np.array([t.page_size for t in types])
        self.max_services: Ints = np.array([t.max_services for t in types])
        self.max_instances: Ints = np.array([t.max_instances for t in types])
        self.active_services = np.zeros_like(self.max_services)
        self.instances = np.zeros_like(self.max_instances)
        self.sram_asked = np.zeros_like(self.page_size)
        # [switch, (stages, sram, recirculation)]
        self.switch_capacity: Ints = np.array(
            [(t.rmt_stages, t.sram // t.page_size * t.page_size, t.recirculation) for t in types]
        )
        self.switch_free = self.switch_capacity.copy()
        # [service, (stages, sram, recirculation)]
        self.shared: Ints = np.array(list(shared_demands.values()))
        # [service, switch]
        self.supports: Mask = np.array(
            [[t.services is None or service in t.services for t in types] for service in self.services]
        )
        self.service_tasks = np.zeros(self.supports.shape, dtype=np.int64)

    def charge(self, group: Group) -> Ints:
        """[switch, resource]: what one more task of a switch group would take from each switch."""
        assert group.service is not None
        first = self.service_tasks[group.service] == 0
        return np.asarray(
            self._paged(group.demand) + first[:, None] * self._paged(self.shared[group.service])
        )

    def fits(self, group: Group) -> Mask:
        """[machine of the group's kind]: whether one more task fits."""
        if group.service is None:
            return np.asarray((self.server_free >= group.demand).all(axis=1))
        fits: Mask = self.supports[group.service] & (self.instances < self.max_instances)
        fits &= (self.service_tasks[group.service] > 0) | (self.active_services < self.max_services)
        fits &= (self.switch_free >= self.charge(group)).all(axis=1)
        if group.allowed is not None:
            fits &= group.allowed
        fits[list(group.running)] = False
        return fits

    def claim(self, group: Group, machines: Ints) -> None:
        """Start one task on each of `machines`, or none at all. A server may be named several times."""
        if len(machines) > group.unplaced:
            raise OverdrawnError(f"{group.name} has only {group.unplaced} tasks left to place")
        targets, tasks = np.unique(machines, return_counts=True)
        if group.service is None:
            left = self.server_free[targets] - np.outer(tasks, group.demand)
            if (left < 0).any():
                raise OverdrawnError(f"{group.name} does not fit on servers {machines}")
            self.server_free[targets] = left
        else:
            if (tasks > 1).any() or not self.fits(group)[targets].all():
                raise OverdrawnError(f"{group.name} does not fit on switches {machines}")
            self._book(group, targets, +1)
        group.started += len(machines)
        for machine, count in zip(targets.tolist(), tasks.tolist(), strict=True):
            group.running[machine] = group.running.get(machine, 0) + count

    def release(self, group: Group, machines: Ints) -> None:
        """End one task on each of `machines`."""
        targets, tasks = np.unique(machines, return_counts=True)
        ending = dict(zip(targets.tolist(), tasks.tolist(), strict=True))
        if any(count > group.running.get(machine, 0) for machine, count in ending.items()):
            raise OverdrawnError(f"{group.name} does not run on all of {machines}")
        if group.service is None:
            self.server_free[targets] += np.outer(tasks, group.demand)
        else:
            self._book(group, targets, -1)
        for machine, count in ending.items():
            group.running[machine] -= count
            if not group.running[machine]:
                del group.running[machine]

    def release_all(self, group: Group) -> None:
        """End every running task of the group. Safe to repeat."""
        if group.running:
            self.release(group, np.repeat(list(group.running), list(group.running.values())))

    def _paged(self, demand: Ints | tuple[int, ...]) -> Ints:
        """[switch, resource]: the demand, with SRAM rounded up to each switch's pages."""
        paged = np.tile(demand, (len(self.page_size), 1))
        paged[:, SRAM] += -paged[:, SRAM] % self.page_size
        return paged

    def _book(self, group: Group, switches: Ints, change: int) -> None:
        assert group.service is not None
        before = self.service_tasks[group.service, switches]
        self.service_tasks[group.service, switches] += change
        contexts = np.sign(before + change) - np.sign(before)
        shared = self.shared[group.service]
        self.switch_free[switches] -= (
            change * self._paged(group.demand)[switches] + contexts[:, None] * self._paged(shared)[switches]
        )
        self.sram_asked[switches] += change * group.demand[SRAM] + contexts * shared[SRAM]
        self.active_services[switches] += contexts
        self.instances[switches] += change
