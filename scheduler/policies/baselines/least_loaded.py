"""`least-loaded`: each task goes to the machine with the least load. The baseline for co-location."""

from random import Random

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.framework.flavors import PATIENCE_MS
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.model.pools import Pool
from hire.scheduler.policies.baselines.base import Baseline, BaselineScheduler
from hire.scheduler.policies.baselines.machines import FULL_SCAN_MS
from hire.scheduler.policies.baselines.queue import JobState, QueueEntry


class _LeastLoadedScheduler(BaselineScheduler):
    """A round serves the oldest group that has room, high priority first."""

    def __init__(self, cluster: Cluster, timeouts: bool, random: Random) -> None:
        super().__init__(cluster, timeouts, random)
        self._high: list[QueueEntry] = []
        self._low: list[QueueEntry] = []

    def enqueue(self, group: Group, state: JobState) -> QueueEntry:
        entry = QueueEntry(group, state, self.queue.now)
        (self._high if group.job.high_priority else self._low).append(entry)
        self.queue.fall_back_after(entry, PATIENCE_MS, PATIENCE_MS)
        return entry

    def decide(self) -> bool:
        too_large: set[tuple[int, ...]] = set()
        for entries in (self._high, self._low):
            entries[:] = [entry for entry in entries if entry.open]
            for entry in entries:
                group = entry.group
                if group.demand in too_large:
                    continue
                if (space := self.cluster.room(group)).any():
                    machines, loads = _least_loaded(group, self.cluster.pool(group), space)
                    self.queue.decisions.think_ms = FULL_SCAN_MS
                    self.queue.place(entry, machines.tolist(), load=100 * loads)
                    return True
                if not group.constrained:
                    too_large.add(group.demand)
        return False


def _least_loaded(group: Group, pool: Pool, space: Ints) -> tuple[Ints, Floats]:
    """[task]: its machine, as if placed one by one, and the sum of the shares in use that it finds."""
    capacity = pool.capacity[: len(group.demand)].clip(1)
    loads = ((capacity - pool.free[: len(capacity)]) / capacity).sum(axis=0)
    machines = space.nonzero()[0]
    machines = machines[loads[machines].argsort(kind="stable")[: group.unplaced]]
    slots = np.minimum(space[machines], group.unplaced)
    earlier = np.arange(slots.sum()) - np.repeat(slots.cumsum() - slots, slots)
    machines = np.repeat(machines, slots)
    before = loads[machines] + earlier * (group.demand / capacity.T[machines]).sum(axis=1)
    chosen = before.argsort(kind="stable")[: group.unplaced]
    return machines[chosen], before[chosen]


class LeastLoaded(Baseline):
    """Each task goes to the machine with the least load."""

    shared_per_task = False

    def scheduler(self, cluster: Cluster, random: Random) -> BaselineScheduler:
        return _LeastLoadedScheduler(cluster, self.timeouts, random)
