"""What the retrofitted schedulers share: which groups are queued, the job's one decision, and timers.

A round costs time only for what has changed, however many jobs wait.
"""

import heapq
from collections.abc import Callable, Collection, Iterable, Reversible
from dataclasses import dataclass, field
from itertools import count, takewhile
from random import Random
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hire.scheduler.framework.flavors import given_up, timeout_at, whole_job
from hire.scheduler.model import Cluster, Composite, Decisions, Flavor, Group, Job, Placement


@dataclass(eq=False, slots=True)
class JobState:
    """A job, from its arrival or its restart until it is fully placed."""

    job: Job
    chosen: dict[Composite, Flavor]
    """As they will be once this round is applied."""
    entries: dict[Group, "QueueEntry"] = field(default_factory=dict)
    expected: set[Group] = field(default_factory=set)
    """Groups that are yet to arrive."""
    open: bool = True

    def wants(self, group: Group) -> bool:
        return group.flavor is None or self.chosen.get(group.flavor.composite, group.flavor) is group.flavor


@dataclass(eq=False, slots=True)
class QueueEntry:
    """A group in a scheduler's queue. Schedulers add their own fields, and skip what is no longer open."""

    group: Group
    state: JobState
    since: int
    open: bool = True


Subject = TypeVar("Subject", bound=JobState | QueueEntry)


class Timers:
    """Actions to run later, in order of time and then of setting. One whose subject has closed is void."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, JobState | QueueEntry, Callable[[Any], object]]] = []
        self._order = count()

    def set(self, time: int, subject: Subject, action: Callable[[Subject], object]) -> None:
        heapq.heappush(self._heap, (time, next(self._order), subject, action))

    def fire(self, now: int) -> None:
        while self._heap and self._heap[0][0] <= now:
            _, _, subject, action = heapq.heappop(self._heap)
            if subject.open:
                action(subject)

    def next_time(self) -> int | None:
        while self._heap and not self._heap[0][2].open:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None


class SchedulingQueue:
    """Hands each group to `enqueue` when it arrives, and gathers the round's decisions.

    With `timeouts` a job takes INC on arrival. Without, the first task placed decides for the whole job.
    """

    def __init__(
        self,
        cluster: Cluster,
        enqueue: Callable[[Group, JobState], QueueEntry],
        timeouts: bool,
        random: Random,
    ) -> None:
        self.now = 0
        self.decisions = Decisions()
        self.timers = Timers()
        self.timeouts = timeouts
        self._cluster = cluster
        self._enqueue = enqueue
        self._random = random
        self._arrivals = Timers()
        self._states: dict[Job, JobState] = {}
        self._new: set[Job] = set()
        """Pending jobs that have no state yet."""
        self._tasks_lost = False

    def expect(self, job: Job) -> None:
        """The job has arrived, or has tasks to place again."""
        if job in self._states:
            self._tasks_lost = True
        else:
            self._new.add(job)

    def forget(self, job: Job) -> None:
        self._new.discard(job)
        if job in self._states:
            self._close(self._states[job])

    def begin_round(self, pending: Collection[Job], now: int) -> None:
        self.now, self.decisions = now, Decisions()
        if self._tasks_lost:
            self._tasks_lost = False
            self._queue_lost_tasks()
        self._arrivals.fire(now)
        if self._new:
            self._admit_new(pending)
        self.timers.fire(now)

    def place(self, entry: QueueEntry, machines: list[int], **terms: ArrayLike) -> None:
        """At most once a round for each entry. `terms` are what chose the machines."""
        group, state = entry.group, entry.state
        self.decisions.placements.append(Placement(group, np.array(machines)))
        if self._cluster.explains:
            self.decisions.explain(group, machines, **terms)
        if group.flavor is not None and group.flavor.composite not in state.chosen:
            self._choose(state, whole_job(state.job, group.flavor.inc, group.flavor))
        if len(machines) == group.unplaced:
            self._retire(entry)

    def fall_back(self, state: JobState) -> bool:
        """Start the job again on servers, if it has INC to give up. Place nothing more in this round."""
        if not (composites := given_up({c: state.chosen.get(c) for c in state.job.composites})):
            return False
        self._close(state)
        self.decisions.restarts.append(state.job)
        self.decisions.refusals |= {
            state.chosen[c]: "its job waited too long for switches" for c in composites
        }
        self._open(JobState(state.job, state.chosen | composites), state.job.groups)
        return True

    def fall_back_after(self, entry: QueueEntry, patience: int, every: int) -> None:
        """The concurrent trigger. While the job is undecided it has nothing to give up, so look again."""

        def look(entry: QueueEntry) -> None:
            state = entry.state
            if not self.fall_back(state) and any(c not in state.chosen for c in state.job.composites):
                self.timers.set(self.now + every, entry, look)

        if not self.timeouts and entry.group.on_switches:
            self.timers.set(self.now + patience, entry, look)

    def _queue_lost_tasks(self) -> None:
        for state in self._states.values():
            if self.timeouts:
                self._take_inc(state)
            for group in state.job.groups:
                known = group in state.entries or group in state.expected
                if group.unplaced and state.wants(group) and not known:
                    self._queue(state, group)

    def _admit_new(self, pending: Collection[Job]) -> None:
        """First those at the end of `pending`, which usually are all, so that a long queue is not scanned."""
        assert isinstance(pending, Reversible)
        for job in reversed(list(takewhile(self._new.__contains__, reversed(pending)))):
            self._admit(job)
        for job in list(filter(self._new.__contains__, pending)) if self._new else ():
            self._admit(job)

    def _admit(self, job: Job) -> None:
        self._new.remove(job)
        state = JobState(
            job, {composite: composite.chosen for composite in job.composites if composite.chosen}
        )
        if self.timeouts:
            self._take_inc(state, anew=not any(group.started for group in job.groups))
        self._open(state, (group for group in job.groups if group.unplaced))

    def _take_inc(self, state: JobState, anew: bool = False) -> None:
        """For each open composite. The timeout runs from those, or from all if the job starts `anew`."""
        taken = {f.composite: f for f in whole_job(state.job, inc=True) if f.composite not in state.chosen}
        self._choose(state, list(taken.values()))
        if given_up(timed := state.chosen if anew else taken):
            self.timers.set(timeout_at(timed.values()), state, self.fall_back)

    def _open(self, state: JobState, groups: Iterable[Group]) -> None:
        self._states[state.job] = state
        wanted = [group for group in groups if group.count and state.wants(group)]
        self._random.shuffle(wanted)
        for group in wanted:
            if group.arrival <= self.now:
                self._queue(state, group)
            else:
                self._expect(state, group)
        if not wanted:
            self._close(state)

    def _expect(self, state: JobState, group: Group) -> None:
        def arrive(state: JobState) -> None:
            if group in state.expected:
                state.expected.remove(group)
                self._queue(state, group)

        state.expected.add(group)
        self._arrivals.set(group.arrival, state, arrive)

    def _queue(self, state: JobState, group: Group) -> None:
        state.entries[group] = self._enqueue(group, state)

    def _choose(self, state: JobState, flavors: list[Flavor]) -> None:
        self.decisions.choices += flavors
        state.chosen.update((flavor.composite, flavor) for flavor in flavors)
        state.expected = set(filter(state.wants, state.expected))
        for entry in [entry for group, entry in state.entries.items() if not state.wants(group)]:
            self._retire(entry)

    def _retire(self, entry: QueueEntry) -> None:
        state = entry.state
        entry.open = False
        del state.entries[entry.group]
        if not state.entries and not state.expected:
            self._close(state)

    def _close(self, state: JobState) -> None:
        state.open = False
        for entry in state.entries.values():
            entry.open = False
        state.entries.clear()
        del self._states[state.job]
