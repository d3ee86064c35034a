"""`least-loaded`: each task goes to the machine with the least load. The baseline for co-location."""

from random import Random

import numpy as np

from hire.common.types import Ints
from hire.scheduler.live.shortage import room
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.policies.baselines.base import Rival, Scheduler
from hire.scheduler.policies.baselines.machines import FULL_SCAN_MS, Pool, Pools
from hire.scheduler.policies.baselines.queue import Case, Entry
from hire.scheduler.policies.hire.fallback import PATIENCE_MS


class _LeastLoadedScheduler(Scheduler):
    """A round serves the oldest group that has room, high priority first."""

    def __init__(self, cluster: Cluster, timeouts: bool, random: Random) -> None:
        super().__init__(cluster, timeouts, random)
        self._pools = Pools(cluster)
        self._high: list[Entry] = []
        self._low: list[Entry] = []

    def enqueue(self, group: Group, case: Case) -> Entry:
        entry = Entry(group, case, self.desk.now)
        (self._high if group.job.high_priority else self._low).append(entry)
        self.desk.fall_back_after(entry, PATIENCE_MS, PATIENCE_MS)
        return entry

    def decide(self) -> bool:
        too_large: set[tuple[int, ...]] = set()
        for queue in (self._high, self._low):
            queue[:] = [entry for entry in queue if entry.open]
            for entry in queue:
                group = entry.group
                if group.demand in too_large:
                    continue
                if machines := _least_loaded(group, self._pools.of(group), room(group, self.cluster)):
                    self.desk.decisions.think_ms = FULL_SCAN_MS
                    self.desk.place(entry, machines)
                    return True
                if group.service is None:
                    too_large.add(group.demand)
        return False


def _least_loaded(group: Group, pool: Pool, space: Ints) -> list[int]:
    """As if its tasks were placed one by one. A load is the sum of the shares in use of each resource."""
    capacity = pool.capacity.clip(1)
    loads = ((capacity - pool.free) / capacity).sum(axis=0)
    machines = space.nonzero()[0]
    machines = machines[loads[machines].argsort(kind="stable")[: group.unplaced]]
    slots = np.minimum(space[machines], group.unplaced)
    earlier = np.arange(slots.sum()) - np.repeat(slots.cumsum() - slots, slots)
    machines = np.repeat(machines, slots)
    before = loads[machines] + earlier * (group.demand / capacity.T[machines]).sum(axis=1)
    chosen: list[int] = machines[before.argsort(kind="stable")[: group.unplaced]].tolist()
    return chosen


class LeastLoaded(Rival):
    shared_per_task = False

    def scheduler(self, cluster: Cluster, random: Random) -> Scheduler:
        return _LeastLoadedScheduler(cluster, self.timeouts, random)
