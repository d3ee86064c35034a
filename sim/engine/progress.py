"""How far the running tasks have come, on servers whose pace may change, and when each one ends."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import numpy as np

from hire.common.types import Ints
from hire.scheduler.model import Copy, Group, OverdrawnError, Placement

Slowdowns = Callable[[int, Mapping[Group, int]], Mapping[Group, float]]
"""Given a server and its tasks by group: how many times longer each group's take there. 1 if left out."""
Schedule = Callable[[int, Callable[[], None]], None]


class Fate(Enum):
    FINISHED = auto()
    BEATEN = auto()
    """Its copy, or its original, finished first."""
    LOST = auto()
    """Its server failed. Unless a copy or an original runs on, it must run again."""
    KILLED = auto()
    """By the policy, which has released it already: it was given up, or its composite was moved."""


@dataclass(eq=False, slots=True)
class Batch:
    """Tasks of one group that started together and have kept the same pace."""

    group: Group
    machines: Ints
    start: int
    work: float
    """How long a task takes at full speed. Infinite if it never ends."""
    since: int
    done: float = 0
    """Of `work`, at the time `since`."""
    slowdown: float = 1
    alarm: float = math.inf
    """When it is next looked at, which is never after its end."""
    rival: "Batch | None" = None
    """For a speculative copy its original, and the other way round. Each is a batch of one task."""
    head_start: int = 0
    """How long before `start` its work began: with the original for a copy, and later for a gang's task."""

    def done_at(self, time: int) -> float:
        return self.done + max(time - self.since, 0) / self.slowdown

    @property
    def end(self) -> float:
        left = (self.work - self.done) * self.slowdown
        return left if left == math.inf else self.since + max(round(left), 0)


def share_done(batches: Iterable[Batch], now: int) -> float:
    """Of the work of the task that lags most. 0 if there is none, or its work has no end."""
    return min((batch.done_at(now) / (batch.work or 1) for batch in batches), default=0)


class Progress:
    """The running tasks. One event stands for a whole placement, until the paces of its servers differ.

    Tasks on switches always run at full speed.
    """

    def __init__(
        self,
        schedule: Schedule,
        ended: Callable[[Batch, Fate], None],
        faulty: bool = False,
        slowdowns: Slowdowns | None = None,
        paced: Callable[[Group], None] | None = None,
    ) -> None:
        """`ended` hears of every batch once, and `paced` when a group with traffic changes its pace.

        Only if `faulty` may a server fail or be made slow.
        """
        self._paced = paced
        self._schedule = schedule
        self._ended = ended
        self._slowdowns = slowdowns
        self._by_server = faulty or slowdowns is not None
        self._of_group: dict[Group, dict[Batch, None]] = {}
        self._on_server: dict[int, dict[Batch, int]] = defaultdict(dict)
        """With the number of their tasks there. Kept only if a pace can change."""
        self._slowness: dict[int, float] = {}
        self._reviews: dict[int, set[int]] = {}
        """By time: the servers whose tasks change then."""

    @property
    def groups(self) -> Iterable[Group]:
        """Those that have a task running."""
        return self._of_group.keys()

    def running(self, group: Group) -> Iterable[Batch]:
        return self._of_group.get(group, ())

    def slowdown(self, group: Group) -> float:
        """Of its slowest task."""
        return max((batch.slowdown for batch in self.running(group)), default=1)

    def start(self, group: Group, machines: Ints, start: int, duration: int | None) -> None:
        if duration is None or self._by_server:
            self._launch(Batch(group, machines, start, math.inf if duration is None else duration, start))
            return
        # The usual case, in which its end is certain.
        batch = Batch(group, machines, start, duration, start, 0, 1, end := start + duration)
        self._of_group.setdefault(group, {})[batch] = None
        self._schedule(end, partial(self._ring, batch, end))

    def begin(self, group: Group, start: int, duration: int | None) -> None:
        """The group's tasks, which were started with no end only to hold their machines, set to work."""
        for batch in self.running(group):
            batch.work = math.inf if duration is None else duration
            batch.alarm = math.inf
            batch.done, batch.since, batch.head_start = 0, start, batch.start - start
            self._set_alarm(batch)

    def pause(self, group: Group, now: int, until: int) -> None:
        for batch in self.running(group):
            batch.done, batch.since, batch.alarm = batch.done_at(now), max(until, batch.since), math.inf
            self._set_alarm(batch)

    def resume(self, placement: Placement, start: int, duration: int | None, share: float, at: int) -> None:
        """Tasks go on at `at`, with this share of their work done. They count as started at `start`."""
        work = math.inf if duration is None else duration
        self._launch(Batch(*placement, start, work, at, share * (duration or 0)))

    def copy(self, copy: Copy, start: int) -> None:
        originals = [b for b in self.running(copy.group) if not b.rival and copy.original in b.machines]
        if not originals:
            raise OverdrawnError(f"{copy.group.name} has no task without a copy on server {copy.original}")
        if copy.group.gang:
            raise OverdrawnError(f"{copy.group.name} belongs to a gang, whose tasks cannot be copied")
        original = self._split(min(originals, key=lambda batch: batch.start), copy.original, tasks=1)
        second = original.rival = Batch(copy.group, np.array([copy.server]), start, original.work, start)
        second.rival, second.head_start = original, start - original.start + original.head_start
        self._launch(second)

    def kill(self, group: Group, now: int, fate: Fate = Fate.KILLED) -> None:
        for batch in list(self.running(group)):
            self._end(batch, fate, now)

    def fail(self, server: int, now: int) -> list[Group]:
        """Returns the groups that lost tasks."""
        batches = list(self._on_server[server].items())
        for batch, tasks in batches:
            lost = self._split(batch, server, tasks)
            self._end(lost, Fate.LOST, now)
            if lost.rival:
                lost.rival.rival = None
        return [batch.group for batch, _ in batches]

    def fail_switch(self, switch: int, now: int) -> list[Group]:
        """Returns the groups that lost a task."""
        groups = [group for group in self._of_group if group.on_switches and switch in group.running]
        for batch in [batch for group in groups for batch in self.running(group) if switch in batch.machines]:
            self._end(self._split(batch, switch, tasks=1), Fate.LOST, now)
        return groups

    def set_slowness(self, server: int, slowness: float, now: int) -> None:
        self._slowness[server] = slowness
        self._pace_all(server, now)

    def _launch(self, batch: Batch) -> None:
        self._add(batch)
        if self._slowdowns:
            self._review_at(batch.since, batch)
        elif self._slowness:
            for server in self._servers_of(batch):
                self._pace(batch, server, self._slowness.get(server, 1), batch.since)

    def _servers_of(self, batch: Batch) -> Mapping[int, int]:
        return Counter(batch.machines.tolist()) if not batch.group.on_switches else {}

    def _add(self, batch: Batch) -> None:
        self._of_group.setdefault(batch.group, {})[batch] = None
        if self._by_server:
            for server, tasks in self._servers_of(batch).items():
                self._on_server[server][batch] = tasks
        self._set_alarm(batch)

    def _split(self, batch: Batch, server: int, tasks: int) -> Batch:
        """So many of its tasks on that server, as a batch of their own."""
        if tasks == len(batch.machines):
            return batch
        staying = batch.machines != server
        staying[(~staying).nonzero()[0][tasks:]] = True
        batch.machines = batch.machines[staying]
        if (
            self._by_server
            and not batch.group.on_switches
            and (left := self._on_server[server].pop(batch) - tasks)
        ):
            self._on_server[server][batch] = left
        self._add(part := replace(batch, machines=np.full(tasks, server), alarm=math.inf))
        return part

    def _review_at(self, time: int, batch: Batch) -> None:
        if time not in self._reviews:
            self._reviews[time] = set()
            self._schedule(time, partial(self._review, time))
        self._reviews[time].update(self._servers_of(batch))

    def _review(self, now: int) -> None:
        for server in sorted(self._reviews.pop(now)):
            self._pace_all(server, now)

    def _pace_all(self, server: int, now: int) -> None:
        batches, slowness = self._on_server[server], self._slowness.get(server, 1)
        slowdowns: Mapping[Group, float] = {}
        if self._slowdowns:
            tasks: dict[Group, int] = {}
            for batch, count in batches.items():
                if batch.start <= now:
                    tasks[batch.group] = tasks.get(batch.group, 0) + count
            slowdowns = self._slowdowns(server, tasks) if tasks else {}
        for batch in list(batches):
            self._pace(batch, server, slowness * slowdowns.get(batch.group, 1), now)

    def _pace(self, batch: Batch, server: int, slowdown: float, now: int) -> None:
        if slowdown != batch.slowdown:
            batch = self._split(batch, server, self._on_server[server][batch])
            batch.done, batch.since, batch.slowdown = batch.done_at(now), max(now, batch.since), slowdown
            self._set_alarm(batch)
            if self._paced and batch.group.exchanges:
                self._paced(batch.group)

    def _set_alarm(self, batch: Batch) -> None:
        """An alarm that has become too early stays, which saves most events where paces change often."""
        if (end := batch.end) < batch.alarm:
            batch.alarm = end
            self._schedule(int(end), partial(self._ring, batch, int(end)))

    def _ring(self, batch: Batch, now: int) -> None:
        if batch.alarm != now:
            return
        if self._by_server and batch.end > now:
            batch.alarm = math.inf
            self._set_alarm(batch)
            return
        if batch.rival:
            self._end(batch.rival, Fate.BEATEN, now)
        self._end(batch, Fate.FINISHED, now)

    def _end(self, batch: Batch, fate: Fate, now: int) -> None:
        batch.alarm = math.inf
        batches = self._of_group[batch.group]
        del batches[batch]
        if not batches:
            del self._of_group[batch.group]
        if self._by_server:
            for server in self._servers_of(batch):
                del self._on_server[server][batch]
            if self._slowdowns:
                self._review_at(now, batch)
        self._ended(batch, fate)
