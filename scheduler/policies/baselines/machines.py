"""Servers and switches as the retrofitted schedulers see them: two pools, with a feasibility test."""

from collections.abc import Iterable

import numpy as np

from hire.common.types import Ints, Mask
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.ledger import CPU, MEM, Cluster

FULL_SCAN_MS = 16


class Pool:
    """All machines of one kind."""

    def __init__(self, cluster: Cluster, switches: bool) -> None:
        self._cluster = cluster
        # [resource, machine]. `free` is a view of the ledger.
        self.capacity: Ints = (cluster.switch_capacity if switches else cluster.server_capacity).T
        self.free: Ints = (cluster.switch_free if switches else cluster.server_free).T
        self.size: int = self.free.shape[1]
        self.machines: Ints = np.arange(self.size)
        self.total: list[int] = self.capacity.sum(axis=1).tolist()
        # All servers are of one size, which makes the division quick.
        self._divisor = self.capacity.clip(1) if switches else self.capacity[:, :1].copy()
        # A task that demands nothing still takes a slot of its switch.
        self._watched = [self.free, cluster.instances] if switches else [self.free]
        self._seen = [array.tobytes() for array in self._watched]
        self._marked: set[int] = set()

    def room_for(self, group: Group, machine: int) -> int:
        """How many of the group's unplaced tasks fit there."""
        if group.service is not None:
            return int(self._cluster.fits_switch(group, machine))
        tasks = group.count - group.started
        for resource, amount in enumerate(group.demand):
            if amount:
                tasks = min(tasks, self.free.item(resource, machine) // amount)
        return tasks

    def any_room(self, group: Group, machines: Iterable[int]) -> bool:
        """Whether a task fits on one of a few machines."""
        if group.service is not None:
            return any(m not in group.running and self._cluster.fits_switch(group, m) for m in machines)
        (cpu, mem), free = group.demand, self.free.item
        return any(free(CPU, server) >= cpu and free(MEM, server) >= mem for server in machines)

    def may_fit(self, group: Group) -> Mask:
        """[machine]: true wherever a task fits, and on a few more switches. Quicker than the full test."""
        cluster, service = self._cluster, group.service
        if service is None:
            return cluster.fits(group)
        hopeful: Mask = (cluster.service_tasks[service] > 0) | (
            cluster.active_services < cluster.max_services
        )
        hopeful &= cluster.supports[service]
        for resource, amount in enumerate(group.demand):
            if cluster.shared_per_task:
                amount += cluster.shared.item(service, resource)
            hopeful &= self.free[resource] >= amount
        return hopeful

    def loads(self, scale: int) -> Ints:
        """[machine]: the share in use of each resource, rounded down to parts of `scale`, and summed."""
        shares = self.capacity - self.free
        shares *= scale
        shares //= self._divisor
        loads: Ints = np.add.reduce(shares)
        return loads

    def think_ms(self, examined: int) -> int:
        """The simulated length of a decision that looked at so many machines."""
        return max(1, FULL_SCAN_MS * examined // max(1, self.size))

    def changed(self) -> list[int]:
        """The machines that look different since the last call, and those marked meanwhile."""
        changed, self._marked = self._marked, set()
        for position, array in enumerate(self._watched):
            if (state := array.tobytes()) != self._seen[position]:
                before = np.frombuffer(self._seen[position], dtype=array.dtype)
                changed.update(cell % self.size for cell in (array.ravel() != before).nonzero()[0].tolist())
                self._seen[position] = state
        return sorted(changed)

    def mark(self, machine: int) -> None:
        """Have `changed` name it. A claim and a release between two calls can cancel out."""
        self._marked.add(machine)


class Pools:
    def __init__(self, cluster: Cluster) -> None:
        self.servers = Pool(cluster, switches=False)
        self.switches = Pool(cluster, switches=True)

    def of(self, group: Group) -> Pool:
        return self.servers if group.service is None else self.switches


def has_slot(cluster: Cluster, service: int, switch: int) -> bool:
    """Whether the switch runs the service, or may start to."""
    return bool(
        cluster.supports.item(service, switch)
        and (
            cluster.service_tasks.item(service, switch)
            or cluster.active_services.item(switch) < cluster.max_services.item(switch)
        )
    )
