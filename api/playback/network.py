"""The testbed in the place of the simulator's fluid network. It holds the engine to real time."""

import math
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future

import numpy as np

from hire.common.types import Floats
from hire.playback.player import Attempt, Clock, Player, attempt_of, finish, in_thread
from hire.playback.requests import Row
from hire.scheduler.model import Cluster, Flavor, Group
from hire.scheduler.model.flows import Fabric
from hire.sim.network.loads import LoadLog
from hire.sim.results.store import Tables
from hire.testbed.launcher import Testbed

POLL_MS = 10
"""How soon the engine learns that a row's traffic has ended."""


class LinkMeter:
    """Reads the links' counters once a period, for the table `links` and the ledger's `link_loads`."""

    def __init__(self, testbed: Testbed, cluster: Cluster, tables: Tables, start: int) -> None:
        self._testbed, self._cluster, self._start = testbed, cluster, start
        self._capacity = Fabric(cluster.topology).capacity[:-1]
        self._log = LoadLog(cluster.topology, np.append(self._capacity, 0), tables, start)
        self._ways = [way for ends in cluster.topology.link_names for way in (ends, ends[::-1])]
        self._since_s, self._before = 0.0, self._carried()

    @property
    def due(self) -> float:
        return self._start + 1000 * self._log.due_s

    def read(self, now: float) -> None:
        """Within a period nothing is seen, so a link's peak is its mean."""
        now_s, after = (now - self._start) / 1000, self._carried()
        rates = (after - self._before) / (now_s - self._since_s)
        self._log.write(now_s, after - self._before, rates)
        self._cluster.link_loads[:] = (rates / self._capacity).reshape(-1, 2)
        self._since_s, self._before = now_s, after

    def _carried(self) -> Floats:
        """[channel]: bytes so far."""
        carried = {
            (sender, receiver): count for sender, receiver, count in self._testbed.ask("links")["links"]
        }
        return np.array([carried[way] for way in self._ways], float)


class PacketNetwork:
    """A `Carrier` whose rows are requests on a testbed. `on_end` hears of each whose traffic has ended."""

    def __init__(
        self,
        rows: Sequence[Row],
        player: Player,
        meter: LinkMeter,
        clock: Clock,
        tables: Tables,
        on_end: Callable[[Attempt], None],
    ) -> None:
        self._player, self._meter, self._clock, self._tables, self._on_end = (
            player,
            meter,
            clock,
            tables,
            on_end,
        )
        self._row_of = {group: row for row in rows for groups in row.flavors.values() for group in groups}
        self._to_come = deque(sorted(rows, key=lambda row: row.original.arrival))
        self._silent: list[Row] = []
        """Those without traffic that have arrived, and have not been installed."""
        self._attempts: dict[Row, Attempt] = {}
        self._threads: dict[Attempt, Future[None]] = {}
        self._now = int(clock.now())

    def wait(self, now: int) -> None:
        """Returns at that trace time. Rounds that could only wait for ever take none."""
        self._follow_silent_rows()
        if not self._to_come and not any(group.running for group in self._row_of):
            self._clock.skip_to(now)
        while True:
            for attempt, thread in list(self._threads.items()):
                if thread.done():
                    self._threads.pop(attempt).result()
            if self._clock.now() >= self._meter.due:
                self._meter.read(self._clock.now())
            if self._clock.now() >= now:
                break
            self._clock.sleep_until(min(now, self._meter.due))
        self._now = now
        while self._to_come and self._to_come[0].original.arrival <= now:
            if not (row := self._to_come.popleft()).traffic:
                self._silent.append(row)

    def begin(self, group: Group, start: int, duration: Callable[[Group], int | None]) -> bool:
        if not group.exchanges or group.dead:
            return False
        if (row := self._row_of[group]) not in self._attempts:
            attempt = attempt_of(row, start)
            assert attempt
            self._launch(attempt)
        return True

    def next_event(self) -> float:
        return self._now + POLL_MS if any(row.traffic for row in self._attempts) else math.inf

    def play(self, now: int) -> list[Group]:
        ended = [each for each in self._attempts.values() if each.end is not None and each.end <= now]
        for attempt in ended:
            self._end(attempt, finished=True)
        return [group for attempt in ended for group in attempt.groups]

    def stop(self, group: Group, now: int) -> None:
        if (attempt := self._attempts.get(self._row_of[group])) and group in attempt.groups:
            self._end(attempt, finished=False)

    def suspend(self, flavor: Flavor, now: int) -> None:
        """No composite of a trace on packets is movable."""

    def resume(self, flavor: Flavor, start: int, duration: Callable[[Group], int | None]) -> None:
        """Likewise."""

    def pace(self, group: Group, slowdown: Callable[[Group], float], now: int) -> None:
        """No server of a testbed is made slow."""

    def reroute(self, broken: Collection[int], now: int) -> None:
        """No link of a testbed is made to fail."""

    def close(self, now: int) -> None:
        self._meter.read(self._clock.now())
        self._end_silent_rows()
        for attempt in list(self._attempts.values()):
            self._end(attempt, finished=False)
        finish(self._threads.values())

    def _follow_silent_rows(self) -> None:
        """Such a row's tasks start and end one by one. It has a request while all of them run."""
        self._end_silent_rows()
        for attempt in filter(None, [attempt_of(row, self._now) for row in self._silent]):
            self._silent.remove(attempt.row)
            self._launch(attempt)

    def _end_silent_rows(self) -> None:
        for row, attempt in list(self._attempts.items()):
            if not row.traffic and not ((now := attempt_of(row, 0)) and now.pins == attempt.pins):
                self._end(attempt, finished=True)

    def _launch(self, attempt: Attempt) -> None:
        self._end_silent_rows()
        leaving = [thread for other, thread in self._threads.items() if other.over.is_set()]
        self._attempts[attempt.row] = attempt
        self._threads[attempt] = in_thread(self._player.play, attempt, leaving)

    def _end(self, attempt: Attempt, finished: bool) -> None:
        del self._attempts[attempt.row]
        attempt.over.set()
        if traffic := attempt.row.traffic:
            group = attempt.row.original
            names = group.job.name, group.name, traffic.pattern, attempt.flavor
            times = group.job.arrival, attempt.start, attempt.end if finished else None
            work = attempt.steps, (group.duration or 0) * attempt.steps / traffic.steps
            self._tables.add("traffic", (*names, *times, *work, attempt.communication_ms, False))
            if finished:
                self._on_end(attempt)
