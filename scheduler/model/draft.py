"""A round's working copy of the switches.

Here a switch has five resources: the ledger's three, instances, and places for services. A task takes one
instance and a service's context takes one place, so every rule of the ledger is a comparison.
"""

from functools import lru_cache

import numpy as np

from hire.common.types import Ints, Mask
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.ledger import SRAM, Cluster

INSTANCES, PLACES = 3, 4


@lru_cache(maxsize=4096)
def per_task(demand: tuple[int, ...]) -> Ints:
    """[resource, 1]"""
    return np.array((*demand, 1, 0))[:, None]


def context_demands(cluster: Cluster) -> Ints:
    """[resource, service, switch]. A service that a switch does not support needs more places than it has."""
    contexts = np.zeros((5, *cluster.supports.shape), dtype=np.int64)
    contexts[:INSTANCES] = cluster.shared.T[:, :, None]
    contexts[SRAM] += -contexts[SRAM] % cluster.page_size
    contexts[PLACES] = np.where(cluster.supports, 1, cluster.max_services + 1)
    return contexts


class SwitchDraft:
    def __init__(self, cluster: Cluster, contexts: Ints) -> None:
        self._page_size = cluster.page_size
        free = np.empty((5, 1, len(cluster.page_size)), dtype=np.int64)
        free[:INSTANCES, 0] = cluster.switch_free.T
        free[INSTANCES] = cluster.max_instances - cluster.instances
        free[PLACES] = cluster.max_services - cluster.active_services
        # [resource, service, switch]: the context that is yet to be paid for, and what a task may take
        self._due: Ints = contexts * (cluster.service_tasks == 0)
        self.room: Ints = free - self._due
        self._undo: list[tuple[Ints, Ints, Ints]] = []

    def open_to(self, group: Group) -> Mask:
        """[switch]: whether a task of the group fits."""
        fits: Mask = np.logical_and.reduce(self.room[:, group.service] >= per_task(group.demand))
        if group.allowed is not None:
            fits &= group.allowed
        if group.running:
            fits[list(group.running)] = False
        return fits

    def lacks_context(self, group: Group, switches: Ints) -> Ints:
        """[one of `switches`]: 1 or 0."""
        return np.asarray(self._due[PLACES, group.service].take(switches))

    def room_after(self, group: Group, switches: Ints) -> Ints:
        """[resource, service, one of `switches`]: `room`, had each taken a task of the group."""
        context = self._due[:, group.service].take(switches, axis=1)
        charge = context + per_task(group.demand)
        charge[SRAM] += -group.demand[SRAM] % self._page_size.take(switches)
        after = self.room.take(switches, axis=2) - charge[:, None]
        after[:, group.service] += context
        return np.asarray(after)

    def book(self, group: Group, switches: Ints, room_after: Ints) -> None:
        self._undo.append((switches, self.room.take(switches, axis=2), self._due.take(switches, axis=2)))
        self.room[:, :, switches] = room_after
        self._due[:, group.service, switches] = 0

    def keep(self) -> None:
        self._undo.clear()

    def undo(self) -> None:
        """Cancel the bookings since the last `keep`."""
        while self._undo:
            switches, self.room[:, :, switches], self._due[:, :, switches] = self._undo.pop()
