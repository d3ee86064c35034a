"""Which running tasks are late, which servers hold them up, and whether a copy is likely to win."""

import heapq
import math
from itertools import count, islice
from typing import NamedTuple

from hire.scheduler.framework.policy import Ended
from hire.scheduler.plugins.flow_time_tuning import Tuning
from hire.scheduler.plugins.running import Running, Track

LATE = 1.2
"""A task straggles once it has run so many times as long as the fastest of its group."""
HELD_UP = 1.5
"""One that finishes after so many times as long casts suspicion on its server."""
LIKELY_END = 3
"""A straggler is expected to take so many times as long."""
MOST_SHUNNED = 0.25
"""Of the servers."""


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
        if (tasks := self.track.waves.get(self.start)) is None:
            return []
        return list(tasks.elements()) if self.server is None else [self.server] * tasks[self.server]


class Stragglers:
    def __init__(self, running: Running, servers: int, tuning: Tuning) -> None:
        self._running = running
        self._tuning = tuning
        self._most_shunned = int(MOST_SHUNNED * servers)
        self._watched: list[tuple[int, int, Wave]] = []
        """A heap, by when each becomes late."""
        self._order = count()
        self._late: dict[Wave, None] = {}
        self._suspected_at: dict[int, float] = {}
        """By server, the latest last."""

    @property
    def next_due(self) -> int | None:
        while self._watched and not self._watched[0][2].runs:
            heapq.heappop(self._watched)
        return self._watched[0][0] if self._watched else None

    def watch(self, track: Track, start: int) -> None:
        if track.run_ms:
            due = start + math.ceil(LATE * track.run_ms)
            heapq.heappush(self._watched, (due, next(self._order), Wave(track, start)))

    def finished(self, track: Track, tasks: Ended) -> None:
        assert track.run_ms
        if track.run_ms != track.watched_for:
            track.watched_for = track.run_ms
            for start in track.waves:
                self.watch(track, start)
        elif tasks.end - tasks.start > HELD_UP * track.run_ms:
            self._suspect(tasks.machines.tolist(), tasks.end)

    def worth_copying(self, now: int) -> list[Wave]:
        """The late waves on which the end of their job depends."""
        while self._watched and self._watched[0][0] <= now:
            *_, wave = heapq.heappop(self._watched)
            self._suspect(wave.servers, now)
            if self._tuning.copies:
                self._late[wave] = None
        self._late = {wave: None for wave in self._late if wave.runs and self._matters(wave, now)}
        return list(self._late)

    def shunned(self, now: int) -> list[int]:
        latest = islice(reversed(self._suspected_at.items()), self._most_shunned)
        return [server for server, time in latest if now - time < self._tuning.shun_ms]

    def _suspect(self, servers: list[int], now: int) -> None:
        for server in dict.fromkeys(servers):
            anew = now - self._suspected_at.pop(server, -math.inf) >= self._tuning.shun_ms
            if anew and self._tuning.copies:
                self._doubt_young_tasks(server, now)
            self._suspected_at[server] = now

    def _doubt_young_tasks(self, server: int, now: int) -> None:
        """They have little to lose by starting again, and may have no peer to be compared with."""
        for tracks in self._running.tracks.values():
            for track in tracks.values():
                for start, tasks in track.waves.items():
                    if server in tasks and now - start < self._tuning.young_ms:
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
