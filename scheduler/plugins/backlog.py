"""A long queue, kept in order between rounds, so that a round costs time only for what it can place."""

import heapq
from bisect import insort
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

from hire.scheduler.framework.composition import SHORT_QUEUE, PolicyPlugin, Round
from hire.scheduler.model import Cluster, Group, Job

Urgency = tuple[bool, float]
"""The lowest is served first. A group's does not change while it waits."""


class _Entry(NamedTuple):
    urgency: Urgency
    number: int
    """Rises with each entry. Those below their job's number in `Backlog._parked` are void."""
    group: Group


class Backlog(PolicyPlugin):
    """Parks the jobs that wait only for servers. They are not `due` until something happens to them.

    Their groups queue by the shape of their tasks. Once one finds no room, those behind it cannot either.
    """

    def __init__(self, urgency: Callable[[Group], Urgency]) -> None:
        self._urgency = urgency

    def on_start(self, cluster: Cluster) -> None:
        self._size = cluster.servers.task_size
        self._numbers = count()
        self._awake: dict[Job, None] = {}
        """The jobs that are not parked, and may have tasks to place now or later."""
        self._parked: dict[Job, int] = {}
        self._queues: dict[object, list[_Entry]] = {}
        self._alarms: list[tuple[int, int, Job]] = []
        """A heap, by when the next group of a parked job arrives."""

    def on_arrival(self, job: Job) -> None:
        self._parked.pop(job, None)
        self._awake[job] = None

    def on_requeue(self, group: Group) -> None:
        self.on_arrival(group.job)

    def on_departure(self, job: Job) -> None:
        self._parked.pop(job, None)
        self._awake.pop(job, None)

    def prepare(self, round: Round) -> None:
        while self._alarms and self._alarms[0][0] <= round.now:
            if (job := heapq.heappop(self._alarms)[2]) in self._parked:
                self.on_arrival(job)
        if self._queues:
            self._awake = {job: None for job in self._awake if job in round.pending or not job.fully_placed}
            round.due = [job for job in self._awake if job in round.pending]

    def finish(self, round: Round) -> None:
        # Live, a job may leave the queue for a while without an event.
        if len(round.pending) > SHORT_QUEUE and not round.cluster.live:
            for job in round.due:
                if job not in round.contested and job in self._awake:
                    self._park(job, round.now)

    @property
    def empty(self) -> bool:
        return not self._queues

    def groups(self, round: Round) -> Iterator[tuple[Urgency, Group]]:
        """The most urgent first. The caller serves each before it asks for the next."""
        heads = [(queue[0], 0, shape) for shape, queue in self._queues.items()]
        heapq.heapify(heads)
        while heads:
            (urgency, number, group), position, shape = heapq.heappop(heads)
            queue = self._queues[shape]
            if group.started == group.count or self._parked.get(group.job, number + 1) > number:
                del queue[position]
            else:
                yield urgency, group
                if round.draft.unplaced(group):
                    continue
                position += 1
            if position < len(queue):
                heapq.heappush(heads, (queue[position], position, shape))
            elif not queue:
                del self._queues[shape]

    def _park(self, job: Job, now: int) -> None:
        del self._awake[job]
        self._parked[job] = number = next(self._numbers)
        for group in job.waiting(now):
            # A group that needs more than one server is kept out of some room that a narrow one may take.
            wide = not group.gang and group.count * self._size(group) > 1
            shape = group if group.filters or group.spread else (group.need, wide)
            insort(
                self._queues.setdefault(shape, []), _Entry(self._urgency(group), next(self._numbers), group)
            )
        if later := [group.arrival for group in job.groups if group.arrival > now]:
            heapq.heappush(self._alarms, (min(later), number, job))
