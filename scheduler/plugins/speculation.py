"""Speculation: copies of running tasks that are late, and a filter against the servers that hold them up."""

import heapq
import math
from functools import partial
from itertools import count, islice
from typing import NamedTuple

from hire.scheduler.framework.composition import PRIORITY_BITS, Candidate, PolicyPlugin, Round
from hire.scheduler.framework.policy import Ended
from hire.scheduler.model import Cluster, Copy
from hire.scheduler.plugins.running import RunningTasks, Track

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


class Wave(NamedTuple):
    """The tasks of a group that started at one time."""

    track: Track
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

    def __init__(self, running: RunningTasks) -> None:
        self.copies = True
        self.shun_ms = 60_000
        """For how long a server on which a task straggled gets no more."""
        self._running = running

    def on_start(self, cluster: Cluster) -> None:
        self._most_shunned = int(MOST_SHUNNED * cluster.servers.size)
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
        job_bids = {each.job: each.bid for each in reversed(round.candidates)} if self._late else {}
        for wave in self._late:
            group, running = wave.track.group, self._running
            work = len(wave.servers) * running.size(group) * running.expected_ms(group, round.now) / 1000
            bid = min(
                PRIORITY_BITS * group.job.high_priority - math.log2(work), job_bids.get(group.job, math.inf)
            )
            round.candidates.append(Candidate(bid, group.job, partial(self._copy, wave)))

    def finish(self, round: Round) -> None:
        start = round.now + round.decisions.think_ms
        for group, _ in round.decisions.placements:
            self._watch(self._running.track(group), start)
        self._wake_at = self._next_due(start)
        round.decisions.wake_by(self._wake_at)

    def ended(self, tasks: Ended) -> bool:
        """It wants a round if this has shown a task to be late, or about to be, before its timer."""
        track = self._running.track(tasks.group)
        if not track or not track.run_ms or not tasks.finished:
            return False
        if track.run_ms != track.watched_for:
            track.watched_for = track.run_ms
            for start in track.waves:
                self._watch(track, start)
        elif tasks.end - tasks.start > HELD_UP * track.run_ms:
            self._suspect(tasks.machines.tolist(), tasks.end)
        due = self._next_due()
        return due is not None and due < (math.inf if self._wake_at is None else self._wake_at)

    def _next_due(self, starting_at: int | None = None) -> int | None:
        """A wave `starting_at` the end of this round is not yet among the running tasks."""
        while self._watched and not (wave := self._watched[0][2]).runs and wave.start != starting_at:
            heapq.heappop(self._watched)
        return self._watched[0][0] if self._watched else None

    def _watch(self, track: Track | None, start: int) -> None:
        if track and track.run_ms and not track.group.gang:
            due = start + math.ceil(LATE * track.run_ms)
            heapq.heappush(self._watched, (due, next(self._order), Wave(track, start)))

    def _copy(self, wave: Wave, round: Round, bid: float, _most: float) -> float:
        group, originals = wave.track.group, wave.servers
        servers = round.placer.allocate_copies(round, group, len(originals), bid) if originals else []
        for original, server in zip(originals, servers, strict=False):
            round.decisions.copies.append(Copy(group, original, server))
            wave.track.count(wave.start, {original: 1}, -1)
            self._running.count(group, 1)
        return len(servers) * self._running.size(group)

    def _suspect(self, servers: list[int], now: int) -> None:
        for server in dict.fromkeys(servers):
            anew = now - self._suspected_at.pop(server, -math.inf) >= self.shun_ms
            if anew and self.copies:
                self._doubt_young_tasks(server, now)
            self._suspected_at[server] = now

    def _doubt_young_tasks(self, server: int, now: int) -> None:
        """They have little to lose by starting again, and may have no peer to be compared with."""
        for tracks in self._running.tracks.values():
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
            for group, other in running.tracks[track.group.job].items()
            if other.waves
        )
