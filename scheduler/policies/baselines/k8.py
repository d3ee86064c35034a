"""K8++: Kubernetes' queues and back-off, with next-fit placement. docs/rivals.md describes it."""

from dataclasses import dataclass
from random import Random

from hire.scheduler.model.jobs import Group
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.policies.baselines.base import Rival, Scheduler
from hire.scheduler.policies.baselines.machines import Pool, Pools
from hire.scheduler.policies.baselines.queue import Case, Entry

FIRST_BACKOFF_MS = 10_000
LONGEST_BACKOFF_MS = 360_000
MAX_FAILURES = 10
EXHAUSTED = 0.98


@dataclass(eq=False, slots=True)
class _Pod(Entry):
    failures: int = 0


class _Queue:
    """Oldest first. As published, a binary heap that never swaps equals, which `heapq` does.

    So the last group of an instant follows the first, and two groups of one instant take turns.
    """

    def __init__(self) -> None:
        self._heap: list[_Pod] = []

    def push(self, pod: _Pod) -> None:
        heap, place = self._heap, len(self._heap)
        heap.append(pod)
        while place and heap[parent := (place - 1) // 2].since > pod.since:
            heap[place], heap[parent], place = heap[parent], pod, parent

    def pop(self) -> _Pod:
        heap, place = self._heap, 0
        heap[0], heap[-1] = heap[-1], heap[0]
        oldest = heap.pop()
        while (child := 2 * place + 1) < len(heap):
            if child + 1 < len(heap) and heap[child + 1].since < heap[child].since:
                child += 1
            if heap[place].since <= heap[child].since:
                break
            heap[place], heap[child], place = heap[child], heap[place], child
        return oldest

    def ready(self) -> bool:
        """Whether `pop` has an open pod to give. Drops the closed ones before it."""
        while self._heap and not self._heap[0].open:
            self.pop()
        return bool(self._heap)


class _K8Scheduler(Scheduler):
    def __init__(self, cluster: Cluster, timeouts: bool, random: Random) -> None:
        super().__init__(cluster, timeouts, random)
        self._pools = Pools(cluster)
        self._cursors = {self._pools.servers: 0, self._pools.switches: 0}
        self._high, self._low = _Queue(), _Queue()
        self._parked: list[_Pod] = []

    def enqueue(self, group: Group, case: Case) -> Entry:
        pod = _Pod(group, case, self.desk.now)
        self._activate(pod)
        return pod

    def decide(self) -> bool:
        if queue := self._next_queue():
            pod = queue.pop()
            pool = self._pools.of(pod.group)
            machine, examined = self._next_fit(pod.group, pool)
            self.desk.decisions.think_ms = pool.think_ms(examined)
            if machine is None:
                self._failed(pod)
            else:
                self._cursors[pool], pod.failures = machine, 0
                self.desk.place(pod, [machine] * pool.room_for(pod.group, machine))
                if pod.open:
                    self._activate(pod)
        return self._next_queue() is not None

    def _activate(self, pod: _Pod) -> None:
        (self._high if pod.group.job.high_priority else self._low).push(pod)

    def _next_queue(self) -> _Queue | None:
        if self._parked and not (self._high.ready() or self._low.ready()):
            self._activate_parked()
        if self._high.ready():
            return self._high
        return self._low if self._low.ready() else None

    def _activate_parked(self) -> None:
        for pod in self._parked:
            pod.failures = 0
            self._activate(pod)
        self._parked.clear()

    def _next_fit(self, group: Group, pool: Pool) -> tuple[int | None, int]:
        """The first machine after the cursor on which a task fits, and how many were examined.

        As published: a tenth of the machines should be scored, but the search ends at the first that fits.
        """
        if not pool.size or self._exhausted(group, pool):
            return None, 0
        start = (self._cursors[pool] + 1) % pool.size
        if pool.room_for(group, start):
            return start, 1
        hopeful = pool.may_fit(group).nonzero()[0]
        first = int(hopeful.searchsorted(start))
        for place in range(first, first + len(hopeful)):
            if pool.room_for(group, machine := hopeful.item(place % len(hopeful))):
                return machine, (machine - start) % pool.size + 1
        return None, pool.size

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
