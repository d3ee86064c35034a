"""The queue, kept in order between rounds, so that a round costs time only for what it can place."""

import heapq
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

from hire.scheduler.framework.composition import Candidate, Round
from hire.scheduler.model import Job


class _Entry(NamedTuple):
    rank: float
    """Its bid, negated."""
    number: int
    candidate: Candidate
    shape: object
    """The same for groups whose tasks fit in the same places."""


class Backlog:
    """Holds the bids of jobs that wait only for servers. They are not `due` until something wakes them.

    Each tenant's groups queue by the shape of their tasks. If one finds no room, nor will those behind it.
    """

    def __init__(self) -> None:
        self._numbers = count()
        self._awake: dict[Job, None] = {}
        """The jobs that are not parked, and may have tasks to place now or later."""
        self._parked: dict[Job, list[_Entry]] = {}
        self._queues: dict[str, dict[object, list[_Entry]]] = {}
        self._alarms: list[tuple[float, int]] = []
        """A heap, by when each of `_alarmed` is to be woken."""
        self._alarmed: dict[int, Job] = {}
        """The parked jobs, by the number of their first entry."""

    def __bool__(self) -> bool:
        return bool(self._parked)

    def park(self, job: Job, candidates: Iterable[Candidate], until: float) -> None:
        self._awake.pop(job, None)
        queues, entries = self._queues.setdefault(job.tenant, {}), self._parked.setdefault(job, [])
        for candidate in candidates:
            group = candidate.group
            shape = group if group.filters or group.spread else group.need
            entries.append(entry := _Entry(-candidate.bid, next(self._numbers), candidate, shape))
            insort(queues.setdefault(shape, []), entry)
        self._alarmed[entries[0].number] = job
        heapq.heappush(self._alarms, (until, entries[0].number))

    def wake(self, job: Job) -> None:
        """Does nothing to a job that is not parked."""
        if not (entries := self._parked.pop(job, None)):
            return
        self._awake[job] = None
        del self._alarmed[entries[0].number]
        queues = self._queues[job.tenant]
        for entry in entries:
            queue = queues[entry.shape]
            del queue[bisect_left(queue, entry[:2])]
            if not queue:
                del queues[entry.shape]
        if not queues:
            del self._queues[job.tenant]

    def expect(self, job: Job) -> None:
        """The job has tasks to place."""
        self.wake(job)
        self._awake[job] = None

    def forget(self, job: Job) -> None:
        self.wake(job)
        self._awake.pop(job, None)

    def begin(self, round: Round) -> None:
        """Says which jobs are due, and gives the round the bids of the others."""
        while self._alarms and self._alarms[0][0] <= round.now:
            if job := self._alarmed.get(heapq.heappop(self._alarms)[1]):
                self.wake(job)
        if self._parked:
            self._awake = {job: None for job in self._awake if job in round.pending or not job.fully_placed}
            round.due = [job for job in self._awake if job in round.pending]
            round.backlog = {tenant: _in_order(queues, round) for tenant, queues in self._queues.items()}


def _in_order(queues: dict[object, list[_Entry]], round: Round) -> Iterator[Candidate]:
    """The highest bid first. The caller serves each before it asks for the next."""
    heads = [(queue[0], 1, queue) for queue in queues.values()]
    heapq.heapify(heads)
    while heads:
        entry, position, queue = heapq.heappop(heads)
        if round.is_hopeless(entry.candidate.group):
            continue
        yield entry.candidate
        if position < len(queue) and entry.candidate.group not in round.turned_away:
            heapq.heappush(heads, (queue[position], position + 1, queue))
