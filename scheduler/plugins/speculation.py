"""Speculation: copies of running tasks that are late, and a filter against the servers that hold them up."""

import heapq
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import NamedTuple

from hire.common.types import Ints
from hire.scheduler.framework.composition import PRIORITY_BITS, Candidate, PolicyPlugin, Round
from hire.scheduler.framework.policy import Ended
from hire.scheduler.model import Cluster, Copy, Group, Job, count_each
from hire.scheduler.plugins.ordering import LeastWorkFirst
from hire.scheduler.plugins.running import RunningTasks

LATE = 1.2
"""A task straggles once it has run so many times as long as the fastest of its group."""
HELD_UP = 1.5
"""One that finishes after so many times as long casts suspicion on its server."""
LIKELY_END = 3
"""A straggler is expected to take so many times as long."""
MOST_SHUNNED = 0.25
"""The share of the servers that may be shunned at once."""
YOUNG_MS = 120_000
"""On a server that has just come under suspicion, tasks younger than this are copied too."""


@dataclass(eq=False, slots=True)
class _Waves:
    """Where and since when one server group's tasks run."""

    group: Group
    waves: dict[int, dict[int, int]] = field(default_factory=dict)
    """Running tasks by start, oldest first, and by server. Copies and their originals are left out."""
    run_ms: int | None = None
    """That of its fastest task, for which the timers were last set."""

    def count(self, start: int, tasks: Mapping[int, int], change: int) -> None:
        """Add (`change` 1) or remove (-1) tasks, by server, that began at `start`."""
        wave = self.waves.setdefault(start, {})
        for server, number in tasks.items():
            wave[server] = wave.get(server, 0) + change * number
            if wave[server] <= 0:
                del wave[server]
        if not wave:
            del self.waves[start]


class Wave(NamedTuple):
    """The tasks of a group that started at one time."""

    track: _Waves
    start: int
    server: int | None = None
    """Only those on this one."""

    @property
    def runs(self) -> bool:
        tasks = self.track.waves.get(self.start, ())
        return bool(tasks) if self.server is None else self.server in tasks

    @property
    def servers(self) -> list[int]:
        """One for each task that still runs and has no copy."""
        tasks = self.track.waves.get(self.start, {})
        return [
            server for server, number in tasks.items() if self.server in (None, server) for _ in range(number)
        ]


class Speculation(PolicyPlugin):
    """It must come after the plug-in that orders jobs: a copy bids no more than the rest of its job."""

    simulator_only = "speculation"

    def __init__(self, running: RunningTasks, order: LeastWorkFirst) -> None:
        self.copies = True
        self.shun_ms = 60_000
        """For how long a server on which a task straggled gets no more."""
        self._running = running
        self._ordering = order

    def on_start(self, cluster: Cluster) -> None:
        self._most_shunned = int(MOST_SHUNNED * cluster.servers.size)
        self._tracks: dict[Job, dict[Group, _Waves]] = {}
        self._wake_at: int | None = None
        self._watched: list[tuple[int, int, Wave]] = []
        """A heap, by when each becomes late."""
        self._order = count()
        self._late: dict[Wave, None] = {}
        self._suspected_at: dict[int, float] = {}
        """By server, the latest last."""

    def prepare(self, round: Round) -> None:
        now = round.now
        while self._watched and self._watched[0][0] <= now:
            *_, wave = heapq.heappop(self._watched)
            self._suspect(wave.servers, now)
            if self.copies:
                self._late[wave] = None
        latest = islice(reversed(self._suspected_at.items()), self._most_shunned)
        if shunned := [server for server, time in latest if now - time < self.shun_ms]:
            round.draft.servers.free[:, shunned] = 0

    def offer(self, round: Round) -> None:
        """The late waves on which the end of their job depends."""
        self._late = {wave: None for wave in self._late if wave.runs and self._matters(wave, round.now)}
        job_bids = self._ordering.bids
        for wave in self._late:
            group, running = wave.track.group, self._running
            work = len(wave.servers) * running.size(group) * running.expected_ms(group, round.now) / 1000
            bid = min(
                PRIORITY_BITS * group.job.high_priority - math.log2(work), job_bids.get(group.job, math.inf)
            )
            round.candidates.append(Candidate(bid, group, partial(self._copy, wave)))

    def finish(self, round: Round) -> None:
        start = round.now + round.decisions.think_ms
        for group, _ in round.decisions.placements:
            self._watch(self._track(group), start)
        self._wake_at = self._next_due(start)
        round.decisions.wake_by(self._wake_at)

    def on_placement(self, group: Group, machines: Ints, start: int) -> None:
        if not group.on_switches:
            track = self._track(group) or self._tracks.setdefault(group.job, {}).setdefault(
                group, _Waves(group)
            )
            track.count(start, count_each(machines), +1)

    def on_departure(self, job: Job) -> None:
        self._tracks.pop(job, None)

    def ended(self, tasks: Ended) -> bool:
        """It wants a round if this has shown a task to be late, or about to be, before its timer."""
        track, known = self._track(tasks.group), self._running.track(tasks.group)
        if not track or not known:
            return False
        track.count(tasks.start, count_each(tasks.machines), -1)
        if not known.run_ms or not tasks.finished:
            return False
        if known.run_ms != track.run_ms:
            track.run_ms = known.run_ms
            for start in track.waves:
                self._watch(track, start)
        elif tasks.end - tasks.start > HELD_UP * known.run_ms:
            self._suspect(tasks.machines.tolist(), tasks.end)
        due = self._next_due()
        return due is not None and due < (math.inf if self._wake_at is None else self._wake_at)

    def _track(self, group: Group) -> _Waves | None:
        return self._tracks[group.job].get(group) if group.job in self._tracks else None

    def _next_due(self, starting_at: int | None = None) -> int | None:
        """A wave `starting_at` the end of this round is not yet among the running tasks."""
        while self._watched and not (wave := self._watched[0][2]).runs and wave.start != starting_at:
            heapq.heappop(self._watched)
        return self._watched[0][0] if self._watched else None

    def _watch(self, track: _Waves | None, start: int) -> None:
        if track and track.run_ms and not track.group.gang:
            due = start + math.ceil(LATE * track.run_ms)
            heapq.heappush(self._watched, (due, next(self._order), Wave(track, start)))

    def _copy(self, wave: Wave, group: Group, round: Round, bid: float, _most: float) -> bool:
        if any(group in move.source.groups for move in round.decisions.moves):
            return False
        originals = wave.servers[: round.draft.allowance(group)]
        servers = (
            round.placer.allocate_copies(round, group, len(originals), bid)
            if originals and not round.is_hopeless(group)
            else []
        )
        for original, server in zip(originals, servers, strict=False):
            round.decisions.copies.append(Copy(group, original, server))
            wave.track.count(wave.start, {original: 1}, -1)
        return False

    def _suspect(self, servers: list[int], now: int) -> None:
        for server in dict.fromkeys(servers):
            anew = now - self._suspected_at.pop(server, -math.inf) >= self.shun_ms
            if anew and self.copies:
                self._doubt_young_tasks(server, now)
            self._suspected_at[server] = now

    def _doubt_young_tasks(self, server: int, now: int) -> None:
        """They have little to lose by starting again, and may have no peer to be compared with."""
        for tracks in self._tracks.values():
            for track in tracks.values():
                for start, tasks in track.waves.items():
                    if server in tasks and now - start < YOUNG_MS and not track.group.gang:
                        self._late[Wave(track, start, server)] = None

    def _matters(self, wave: Wave, now: int) -> bool:
        """Whether a copy would end before it, and the rest of the job would too."""
        track, running = wave.track, self._running
        run_ms = running.expected_ms(track.group, now)
        likely_end = wave.start + LIKELY_END * run_ms
        return now + run_ms < likely_end and all(
            next(reversed(other.waves)) + running.expected_ms(group, now) < likely_end
            for group, other in self._tracks[track.group.job].items()
            if other.waves
        )
