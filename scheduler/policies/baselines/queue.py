"""What the retrofitted schedulers share: which groups are queued, the job's one decision, and timers.

A round costs time only for what has changed, however many jobs wait.
"""

import heapq
from collections.abc import Callable, Collection, Iterable, KeysView, Reversible
from dataclasses import dataclass, field
from itertools import count, takewhile
from random import Random
from typing import Any, TypeVar

import numpy as np

from hire.scheduler.framework.flavors import given_up, timeout_at, whole_job
from hire.scheduler.framework.policy import Decisions, Placement
from hire.scheduler.model.jobs import Composite, Flavor, Group, Job


@dataclass(eq=False, slots=True)
class Case:
    """A job, from its arrival or its restart until it is fully placed."""

    job: Job
    chosen: dict[Composite, Flavor]
    """As they will be once this round is applied."""
    entries: dict[Group, "Entry"] = field(default_factory=dict)
    expected: set[Group] = field(default_factory=set)
    """Groups that are yet to arrive."""
    open: bool = True

    def wants(self, group: Group) -> bool:
        return group.flavor is None or self.chosen.get(group.flavor.composite, group.flavor) is group.flavor


@dataclass(eq=False, slots=True)
class Entry:
    """A group in a scheduler's queue. Schedulers add their own fields, and skip what is no longer open."""

    group: Group
    case: Case
    since: int
    open: bool = True


Subject = TypeVar("Subject", bound=Case | Entry)


class Timers:
    """In order of time, and then of setting. One whose subject has closed is void."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Case | Entry, Callable[[Any], object]]] = []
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


class Desk:
    """Hands each group to `enqueue` when it arrives, and gathers the round's decisions.

    With `timeouts` a job takes INC on arrival. Without, the first task placed decides for the whole job.
    """

    def __init__(self, enqueue: Callable[[Group, Case], Entry], timeouts: bool, random: Random) -> None:
        self.now = 0
        self.decisions = Decisions()
        self.timers = Timers()
        self.timeouts = timeouts
        self._enqueue = enqueue
        self._random = random
        self._arrivals = Timers()
        self._cases: dict[Job, Case] = {}
        self._queued: dict[Job, Case] = {}
        """Those with an open entry."""
        self._losses = 0

    def begin_round(self, pending: Collection[Job], now: int, losses: int) -> None:
        """`losses` is the ledger's count."""
        self.now, self.decisions = now, Decisions()
        if losses != self._losses:
            self._losses = losses
            self._queue_lost_tasks()
        self._arrivals.fire(now)
        if not self._admit_last(pending):
            self._compare_with(pending)
        self.timers.fire(now)

    def place(self, entry: Entry, machines: list[int]) -> None:
        """At most once a round for each entry."""
        group, case = entry.group, entry.case
        self.decisions.placements.append(Placement(group, np.array(machines)))
        if group.flavor is not None and group.flavor.composite not in case.chosen:
            self._choose(case, whole_job(case.job, group.flavor.inc, group.flavor))
        if len(machines) == group.unplaced:
            self._retire(entry)

    def fall_back(self, case: Case) -> bool:
        """Start the job again on servers, if it has INC to give up. Place nothing more in this round."""
        if not (composites := given_up(case.chosen)):
            return False
        self._close(case)
        self.decisions.restarts.append(case.job)
        self._open(Case(case.job, case.chosen | composites), case.job.groups)
        return True

    def fall_back_after(self, entry: Entry, patience: int, every: int) -> None:
        """The concurrent trigger. While the job is undecided it has nothing to give up, so look again."""

        def look(entry: Entry) -> None:
            case = entry.case
            if not self.fall_back(case) and len(case.chosen) < len(case.job.composites):
                self.timers.set(self.now + every, entry, look)

        if not self.timeouts and entry.group.service is not None:
            self.timers.set(self.now + patience, entry, look)

    def _queue_lost_tasks(self) -> None:
        """A job whose case has closed is admitted anew instead."""
        for case in self._cases.values():
            for group in case.job.groups:
                known = group in case.entries or group in case.expected
                if group.unplaced and case.wants(group) and not known:
                    self._queue(case, group)

    def _admit_last(self, pending: Collection[Job]) -> bool:
        """The simulator's table grows at its end and loses no job. Returns whether that explains it."""
        if not isinstance(pending, _ORDERED_KEYS):
            return False
        if len(pending) != len(self._queued):
            assert isinstance(pending, Reversible)
            for job in reversed(list(takewhile(lambda job: job not in self._cases, reversed(pending)))):
                self._admit(job)
        return len(pending) == len(self._queued)

    def _compare_with(self, pending: Collection[Job]) -> None:
        present = set(pending)
        for withdrawn in [case for job, case in self._queued.items() if job not in present]:
            self._close(withdrawn)
        for job in pending:
            if job not in self._cases:
                self._admit(job)

    def _admit(self, job: Job) -> None:
        case = Case(job, {composite: composite.chosen for composite in job.composites if composite.chosen})
        if self.timeouts and not any(group.started for group in job.groups):
            self._choose(case, whole_job(job, inc=True))
            if given_up(case.chosen):
                self.timers.set(timeout_at(case.chosen.values()), case, self.fall_back)
        self._open(case, (group for group in job.groups if group.unplaced))

    def _open(self, case: Case, groups: Iterable[Group]) -> None:
        self._cases[case.job] = case
        wanted = [group for group in groups if group.count and case.wants(group)]
        self._random.shuffle(wanted)
        for group in wanted:
            if group.arrival <= self.now:
                self._queue(case, group)
            else:
                self._expect(case, group)
        if not wanted:
            self._close(case)

    def _expect(self, case: Case, group: Group) -> None:
        def arrive(case: Case) -> None:
            if group in case.expected:
                case.expected.remove(group)
                self._queue(case, group)

        case.expected.add(group)
        self._arrivals.set(group.arrival, case, arrive)

    def _queue(self, case: Case, group: Group) -> None:
        case.entries[group] = self._enqueue(group, case)
        self._queued[case.job] = case

    def _choose(self, case: Case, flavors: list[Flavor]) -> None:
        self.decisions.choices += flavors
        case.chosen.update((flavor.composite, flavor) for flavor in flavors)
        case.expected = set(filter(case.wants, case.expected))
        for entry in [entry for group, entry in case.entries.items() if not case.wants(group)]:
            self._retire(entry)

    def _retire(self, entry: Entry) -> None:
        case = entry.case
        entry.open = False
        del case.entries[entry.group]
        if not case.entries:
            del self._queued[case.job]
            if not case.expected:
                self._close(case)

    def _close(self, case: Case) -> None:
        case.open = False
        for entry in case.entries.values():
            entry.open = False
        case.entries.clear()
        self._queued.pop(case.job, None)
        del self._cases[case.job]


_ORDERED_KEYS: type[KeysView[Job]] = type(dict[Job, None]().keys())
