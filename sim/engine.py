"""The event loop: jobs arrive, a policy holds rounds, tasks end."""

import heapq
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

from hire.scheduler.jobs import Job
from hire.scheduler.ledger import Cluster
from hire.scheduler.policy import Decisions, Policy, apply
from hire.sim.estimates import Tenants
from hire.sim.history import History, Stint, never_fits
from hire.sim.recorder import Recorder
from hire.topologies.graph import Ints

PAUSE_ABOVE = 0.98
"""No round starts while the servers are fuller than this."""
SAMPLE_MS = 60_000
STALL_MS = 3_600_000
"""A run with no end stops once nothing is due and its rounds have achieved nothing for this long."""


class Engine:
    """Events are ordered by time, and then by when they were scheduled.

    A round claims resources when it starts. Its tasks start, and the next round may, when it ends.
    """

    def __init__(
        self,
        cluster: Cluster,
        policy: Policy,
        jobs: Iterator[Job],
        recorder: Recorder,
        start: int,
        tenants: Tenants | None = None,
    ) -> None:
        self._cluster = cluster
        self._empty = cluster.emptied()
        self._policy = policy
        self._jobs = jobs
        self._tenants = tenants or Tenants()
        self._recorder = recorder
        self._now = self._changed_at = self._sample_at = start
        self._events: list[tuple[int, int, Callable[[], None]]] = []
        self._order = count()
        self._histories: dict[Job, History] = {}
        self._pending: dict[Job, int] = {}
        """Each with its place in the order of arrival."""
        self._in_order = True
        self._rest_until: float = start
        self._timer: float = math.inf

    def run(self, end: int | None = None) -> int:
        """Run up to and including `end`, or until nothing more can happen. Returns the time reached."""
        last = math.inf if end is None else end
        self._expect_next_job()
        time: float = self._now
        while time <= last and time < math.inf:
            self._advance(int(time))
            time = self._round() if self._next_round() <= time else self._next_change()
        end = self._changed_at if end is None else end
        self._advance(end)
        for history in self._histories.values():
            self._recorder.job(history, "waiting" if history.job in self._pending else "running", end)
        return end

    def _next_round(self) -> float:
        if max(self._cluster.server_loads) > PAUSE_ABOVE:
            return math.inf
        return min(self._timer, self._rest_until) if self._pending else self._timer

    def _next_change(self) -> float:
        return min(self._next_round(), self._events[0][0] if self._events else math.inf)

    def _at(self, time: int, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (time, next(self._order), action))

    def _advance(self, time: int) -> None:
        while self._events and self._events[0][0] <= time:
            self._now, _, action = heapq.heappop(self._events)
            self._sample_before(self._now)
            action()
        self._sample_before(time + 1)
        self._now = time

    def _sample_before(self, time: int) -> None:
        while self._sample_at < time:
            self._recorder.sample(self._sample_at, len(self._pending))
            self._sample_at += SAMPLE_MS

    def _round(self) -> float:
        """Hold one. Returns when it ends, or never if the run has stalled."""
        if not self._in_order:
            self._pending = dict(sorted(self._pending.items(), key=lambda item: item[1]))
            self._in_order = True
        decisions = self._recorder.round(self._policy, self._pending.keys(), self._now)
        end = self._now + decisions.think_ms
        if self._carry_out(decisions, end):
            self._changed_at = self._now
        elif not self._events and self._now - self._changed_at > STALL_MS:
            return math.inf
        elif not decisions.think_ms and not decisions.backoff_ms:
            decisions.backoff_ms = STALL_MS
        self._rest_until = end + decisions.backoff_ms
        self._timer = math.inf if decisions.wake_at is None else decisions.wake_at
        return max(end, self._now + 1)

    def _carry_out(self, decisions: Decisions, start: int) -> bool:
        """Returns whether there was anything to do."""
        killed = apply(decisions, self._cluster)
        touched = dict.fromkeys(flavor.groups[0].job for flavor in decisions.choices)
        for group, machines in decisions.placements:
            if len(machines):
                stint = self._histories[group.job].started(group, machines, start)
                if (duration := self._histories[group.job].duration(group)) is not None:
                    self._at(start + duration, partial(self._tasks_end, stint, machines))
                touched[group.job] = None
        for group, tasks in killed.items():
            self._histories[group.job].killed(group, tasks)
            touched[group.job] = None
        for job in touched:
            self._review(job)
        return bool(touched)

    def _review(self, job: Job) -> None:
        if not job.is_pending(self._now):
            self._pending.pop(job, None)
        elif job not in self._pending:
            number = self._histories[job].number
            self._in_order &= not self._pending or next(reversed(self._pending.values())) < number
            self._pending[job] = number

    def _something_changed(self) -> None:
        self._rest_until = self._changed_at = self._now

    def _expect_next_job(self) -> None:
        if (job := next(self._jobs, None)) is not None:
            self._at(job.arrival, partial(self._job_arrives, job))

    def _job_arrives(self, job: Job) -> None:
        self._expect_next_job()
        history = History(job, next(self._order), true_durations=self._tenants.submit(job))
        if reason := never_fits(job, self._empty):
            self._recorder.job(history, "rejected", self._now, reason)
            return
        self._histories[job] = history
        for arrival in sorted({group.arrival for group in job.groups} - {self._now}):
            self._at(arrival, partial(self._groups_arrive, job))
        self._groups_arrive(job)

    def _groups_arrive(self, job: Job) -> None:
        self._something_changed()
        self._review(job)

    def _tasks_end(self, stint: Stint, machines: Ints) -> None:
        if stint.void:
            return
        self._something_changed()
        job = stint.group.job
        self._cluster.release(stint.group, machines)
        history = self._histories[job]
        history.running -= len(machines)
        if not history.running and job.fully_placed:
            self._recorder.job(self._histories.pop(job), "finished", self._now)
