"""K8++: Kubernetes' queues and back-off, with next-fit placement. docs/rivals.md describes it."""

import heapq
from dataclasses import dataclass
from itertools import count
from random import Random

from hire.scheduler.jobs import Group
from hire.scheduler.ledger import Cluster
from hire.scheduler.rivals.desk import Case, Entry
from hire.scheduler.rivals.machines import Pool, Pools
from hire.scheduler.rivals.rival import Rival, Scheduler

FIRST_BACKOFF_MS = 10_000
LONGEST_BACKOFF_MS = 360_000
MAX_FAILURES = 10
EXHAUSTED = 0.98


@dataclass(eq=False, slots=True)
class _Pod(Entry):
    number: int = 0
    """Its place in the queue, which it keeps through every back-off."""
    failures: int = 0


class _K8Scheduler(Scheduler):
    def __init__(self, cluster: Cluster, timeouts: bool, random: Random) -> None:
        super().__init__(cluster, timeouts, random)
        self._pools = Pools(cluster)
        self._cursors = {self._pools.servers: 0, self._pools.switches: 0}
        self._numbers = count()
        self._active: list[tuple[bool, int, _Pod]] = []
        self._parked: list[_Pod] = []

    def enqueue(self, group: Group, case: Case) -> Entry:
        pod = _Pod(group, case, self.desk.now, number=next(self._numbers))
        self._activate(pod)
        return pod

    def decide(self) -> bool:
        if pod := self._head():
            pool = self._pools.of(pod.group)
            machine, examined = self._next_fit(pod.group, pool)
            self.desk.decisions.think_ms = pool.think_ms(examined)
            if machine is None:
                heapq.heappop(self._active)
                self._failed(pod)
            else:
                self._cursors[pool], pod.failures = machine, 0
                self.desk.place(pod, [machine] * pool.room_for(pod.group, machine))
        return self._head() is not None

    def _activate(self, pod: _Pod) -> None:
        heapq.heappush(self._active, (not pod.group.job.high_priority, pod.number, pod))

    def _head(self) -> _Pod | None:
        while self._active or self._parked:
            if not self._active:
                self._activate_parked()
            elif (pod := self._active[0][2]).open:
                return pod
            else:
                heapq.heappop(self._active)
        return None

    def _activate_parked(self) -> None:
        while self._parked:
            pod = self._parked.pop()
            pod.failures = 0
            self._activate(pod)

    def _next_fit(self, group: Group, pool: Pool) -> tuple[int | None, int]:
        """The first machine after the cursor on which a task fits, and how many were examined.

        As published: a tenth of the machines should be scored, but the search ends at the first that fits.
        """
        if not pool.size or self._exhausted(group, pool):
            return None, 0
        start = (self._cursors[pool] + 1) % pool.size
        if pool.room_for(group, start):
            return start, 1
        fitting = self.cluster.fits(group).nonzero()[0]
        if not len(fitting):
            return None, pool.size
        machine = fitting.item(fitting.searchsorted(start) % len(fitting))
        return machine, (machine - start) % pool.size + 1

    def _exhausted(self, group: Group, pool: Pool) -> bool:
        """Whether a resource that the group needs is all but used up, over the whole pool."""
        if group.service is None:
            loads = self.cluster.server_loads
        else:
            free = pool.free.sum(axis=1).tolist()
            loads = [1 - left / max(1, total) for left, total in zip(free, pool.total, strict=True)]
        return max(loads) >= EXHAUSTED and any(
            amount and load >= EXHAUSTED for amount, load in zip(group.demand, loads, strict=True)
        )

    def _failed(self, pod: _Pod) -> None:
        desk = self.desk
        pod.failures += 1
        if pod.failures < MAX_FAILURES:
            wait = min(FIRST_BACKOFF_MS << (pod.failures - 1), LONGEST_BACKOFF_MS)
            desk.timers.set(desk.now + wait, pod, self._activate)
        elif desk.timeouts or pod.group.service is None or not desk.fall_back(pod.case):
            self._parked.append(pod)


class K8(Rival):
    def scheduler(self, cluster: Cluster, random: Random) -> Scheduler:
        return _K8Scheduler(cluster, self.timeouts, random)


class K8Timeout(K8):
    timeouts = True
