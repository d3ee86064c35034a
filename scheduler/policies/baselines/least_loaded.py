"""`least-loaded`: each task goes to the machine with the least load. The baseline for co-location."""

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.framework.flavors import PATIENCE_MS
from hire.scheduler.model import Cluster, Group, Pool
from hire.scheduler.policies.baselines.base import Baseline
from hire.scheduler.policies.baselines.machines import FULL_SCAN_MS
from hire.scheduler.policies.baselines.queue import JobState, QueueEntry


class LeastLoaded(Baseline):
    """Each task goes to the machine with the least load, the oldest group with room first."""

    shared_per_task = False
    pauses_when_full = False

    def on_start(self, cluster: Cluster) -> None:
        super().on_start(cluster)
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
