"""K8++: Kubernetes' queues and back-off, with next-fit placement. docs/rivals.md describes it."""

from dataclasses import dataclass

from hire.scheduler.model import Cluster, Group, Pool
from hire.scheduler.policies.baselines.base import Baseline
from hire.scheduler.policies.baselines.machines import scan_ms
from hire.scheduler.policies.baselines.queue import JobState, QueueEntry

FIRST_BACKOFF_MS = 10_000
LONGEST_BACKOFF_MS = 360_000
MAX_FAILURES = 10
EXHAUSTED = 0.98


@dataclass(eq=False, slots=True)
class _Pod(QueueEntry):
    failures: int = 0


class _PodHeap:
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


class K8(Baseline):
    """K8++: Kubernetes' queues and back-off, with next-fit placement."""

    def on_start(self, cluster: Cluster) -> None:
        super().on_start(cluster)
        self._cursors: dict[Pool, int] = {cluster.servers: 0, cluster.switches: 0}
        self._high, self._low = _PodHeap(), _PodHeap()
        self._parked: list[_Pod] = []

    def enqueue(self, group: Group, state: JobState) -> QueueEntry:
        pod = _Pod(group, state, self.queue.now)
        self._activate(pod)
        return pod

    def decide(self) -> bool:
        if heap := self._next_queue():
            pod = heap.pop()
            pool = self.cluster.pool(pod.group)
            machine, examined = self._next_fit(pod.group, pool)
            self.queue.decisions.think_ms = scan_ms(pool, examined)
            if machine is None:
                self._failed(pod)
            else:
                self._cursors[pool], pod.failures = machine, 0
                tasks = self.cluster.room_on(pod.group, machine, pod.group.unplaced)
                self.queue.place(pod, [machine] * tasks, examined=examined)
                if pod.open:
                    self._activate(pod)
        return self._next_queue() is not None

    def _activate(self, pod: _Pod) -> None:
        (self._high if pod.group.job.high_priority else self._low).push(pod)

    def _next_queue(self) -> _PodHeap | None:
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
        if self.cluster.room_on(group, start, 1):
            return start, 1
        if not len(fitting := self.cluster.fits(group).nonzero()[0]):
            return None, pool.size
        machine = fitting.item(fitting.searchsorted(start) % len(fitting))
        return machine, (machine - start) % pool.size + 1

    def _exhausted(self, group: Group, pool: Pool) -> bool:
        """Whether a resource that the group needs is all but used up, over the whole pool.

        A gang is exempt: it would wait for ever for room that it holds itself.
        """
        if group.gang:
            return False
        if not group.on_switches:
            loads = self.cluster.server_loads
        else:
            free = pool.free[pool.priced].sum(axis=1).tolist()
            loads = [1 - left / max(1, total) for left, total in zip(free, pool.total, strict=False)]
        return max(loads) >= EXHAUSTED and any(
            amount and load >= EXHAUSTED for amount, load in zip(group.demand, loads, strict=True)
        )

    def _failed(self, pod: _Pod) -> None:
        queue = self.queue
        pod.failures += 1
        if pod.failures < MAX_FAILURES:
            wait = min(FIRST_BACKOFF_MS << (pod.failures - 1), LONGEST_BACKOFF_MS)
            queue.timers.set(queue.now + wait, pod, self._activate)
        elif queue.timeouts or not pod.group.on_switches or not queue.fall_back(pod.state):
            self._parked.append(pod)


class K8Timeout(K8):
    """K8++, taking INC on arrival and falling back on a timer."""

    timeouts = True
