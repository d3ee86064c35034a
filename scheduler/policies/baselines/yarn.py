"""Yarn++: dominant resource fairness between jobs, and delay scheduling. docs/rivals.md describes it."""

from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from hire.common.types import Ints
from hire.scheduler.model import Cluster, Group, Job, Pool
from hire.scheduler.policies.baselines.base import Baseline
from hire.scheduler.policies.baselines.machines import loads, scan_ms
from hire.scheduler.policies.baselines.queue import JobState, QueueEntry
from hire.scheduler.policies.baselines.unschedulable import UnschedulableQueue

RECHECK_MS = 50
SAME_MACHINE_MS = 100
LEAST_ANYWHERE_RECHECKS = 10
PATIENCE_MS = 60_000
MAX_LOCAL_TASKS = 4000
MAX_REMOTE_TASKS = 1000


class _Level(Enum):
    FIRST_TASK = auto()
    SAME_MACHINE = auto()
    SAME_RACK = auto()
    ANYWHERE = auto()


@dataclass(eq=False, slots=True)
class _Ask(QueueEntry):
    level: _Level = _Level.FIRST_TASK
    used: set[int] = field(default_factory=set)
    neighbours: Ints | None = None
    """The other servers in the racks of `used`, once it has needed them."""
    last_success: int = 0
    failures_anywhere: int = 0


class Yarn(Baseline):
    """Yarn++: dominant resource fairness between jobs, and delay scheduling."""

    def on_start(self, cluster: Cluster) -> None:
        super().on_start(cluster)
        self._empty = cluster.emptied()
        self._unschedulable: UnschedulableQueue[_Ask] = UnschedulableQueue(cluster, RECHECK_MS)
        tiers = cluster.topology.tiers
        self._rack_switches = np.flatnonzero(tiers == tiers.max())
        self._due: list[_Ask] = []
        self._asks: dict[JobState, deque[_Ask]] = {}
        """Those that are due, of each job that takes turns."""
        self._rings: dict[int, deque[JobState]] = {}
        """Those jobs by their share. Equals take turns."""
        self._joining: list[JobState] = []

    def enqueue(self, group: Group, state: JobState) -> QueueEntry:
        ask = _Ask(group, state, self.queue.now)
        self._due.append(ask)
        self.queue.fall_back_after(ask, PATIENCE_MS, every=RECHECK_MS)
        return ask

    def decide(self) -> bool:
        """As published, one job of each share has a turn, even if nothing of it is due.

        If none of them places anything, the next jobs wait for the next event, or for the re-check.
        """
        for time, ask in self._unschedulable.wake(self.queue.now):
            self.queue.timers.set(time, ask, self._due.append)
        self._line_up()
        for share in sorted(self._rings):
            self._take_turn(share)
            if self.queue.decisions.placements:
                return True
        self.queue.decisions.backoff_ms = RECHECK_MS
        return any(self._asks.values())

    def _line_up(self) -> None:
        for ask in self._due:
            if ask.state not in self._asks:
                self._asks[ask.state] = deque()
                self._joining.append(ask.state)
            self._asks[ask.state].append(ask)
        for state in self._joining:
            self._rings.setdefault(self._dominant_share(state.job), deque()).append(state)
        self._due.clear()
        self._joining.clear()

    def _take_turn(self, share: int) -> None:
        ring = self._rings[share]
        state = ring.popleft()
        asks = self._asks[state]
        if asks and (ask := asks.popleft()).open:
            self._look(ask)
            # No share is lower than 0, and only a placement can raise it.
            (self._joining if share or self.queue.decisions.placements else ring).append(state)
        elif state.open and (
            asks or any(entry not in self._unschedulable for entry in state.entries.values())
        ):
            ring.append(state)
        else:
            del self._asks[state]
        if not ring:
            del self._rings[share]

    def _dominant_share(self, job: Job) -> int:
        """In whole per cent. As published, the tasks that a group has on one machine count as one."""
        held: dict[tuple[bool, int], int] = {}
        for group in job.groups:
            if machines := len(group.running):
                for resource, amount in enumerate(group.demand if group.on_switches else group.need):
                    key = group.on_switches, resource
                    held[key] = held.get(key, 0) + machines * amount
        totals = self.cluster.servers.total, self.cluster.switches.total
        return max(
            [100 * amount // totals[kind][resource] for (kind, resource), amount in held.items() if amount],
            default=0,
        )

    def _look(self, ask: _Ask) -> None:
        pool = self.cluster.pool(ask.group)
        if found := self._search(ask, pool):
            self._start(ask, pool, *found)
        elif ask.level is _Level.FIRST_TASK:
            self._unschedulable.add(ask, self._candidates(ask), self.queue.now)
            return
        else:
            self._widen(ask)
        if ask.open:
            self.queue.timers.set(self.queue.now + self._delay(ask), ask, self._due.append)

    def _search(self, ask: _Ask, pool: Pool) -> tuple[int, int, int] | None:
        """The group's own machines are few and mostly full, which is quicker to find out one by one."""
        if ask.level is _Level.SAME_MACHINE:
            for machine in ask.used:
                if self.cluster.room_on(ask.group, machine, 1):
                    break
            else:
                return None
        return self._least_loaded(ask.group, pool, self._candidates(ask))

    def _start(self, ask: _Ask, pool: Pool, machine: int, load: int, examined: int) -> None:
        most = MAX_REMOTE_TASKS if ask.level is _Level.ANYWHERE else MAX_LOCAL_TASKS
        tasks = self.cluster.room_on(ask.group, machine, min(most, ask.group.unplaced))
        self.queue.place(ask, [machine] * tasks, load=load, examined=examined)
        self.queue.decisions.think_ms = scan_ms(pool, examined)
        ask.used.add(machine)
        ask.neighbours = None
        ask.level, ask.last_success, ask.failures_anywhere = _Level.SAME_MACHINE, self.queue.now, 0

    def _candidates(self, ask: _Ask) -> Ints | None:
        """The machines that its level allows, in order. None for all."""
        if ask.level is _Level.ANYWHERE:
            return None
        if ask.level is _Level.FIRST_TASK:
            return None if not ask.group.on_switches else self._first_switches(ask.group)
        if ask.level is _Level.SAME_MACHINE:
            return np.array(sorted(ask.used))
        if ask.neighbours is None:
            ask.neighbours = self._neighbours(np.array(list(ask.used)))
        return ask.neighbours

    def _neighbours(self, used: Ints) -> Ints:
        racks = self.cluster.topology.racks
        in_use = np.zeros(self.cluster.switches.size, dtype=np.bool_)
        in_use[racks[used]] = True
        neighbours = in_use[racks]
        neighbours[used] = False
        return neighbours.nonzero()[0]

    def _first_switches(self, group: Group) -> Ints:
        """Rack switches. Where constraints rule them all out, the lowest tier that could host the group."""
        if group.allowed is None and group.flavor and group.flavor.composite.server_flavor:
            return self._rack_switches
        tiers, hosts = self.cluster.topology.tiers, self._empty.fits(group)
        if not hosts.any():
            return self._rack_switches
        return np.flatnonzero(tiers == tiers[hosts].max())

    def _least_loaded(self, group: Group, pool: Pool, machines: Ints | None) -> tuple[int, int, int] | None:
        """The first of the least loaded that fit, its load, and how many were examined.

        An idle machine ends the search.
        """
        if machines is not None and not len(machines):
            return None
        summed = loads(pool, 100) if machines is None else loads(pool, 100)[machines]
        place = int(summed.argmin())
        # The very first mostly fits, which saves testing the others.
        if not self.cluster.room_on(group, place if machines is None else machines.item(place), 1):
            fits = self.cluster.fits(group)
            if not len(fitting := (fits if machines is None else fits[machines]).nonzero()[0]):
                return None
            place = fitting.item(summed[fitting].argmin())
        load = summed.item(place)
        return place if machines is None else machines.item(place), load, len(summed) if load else place + 1

    def _widen(self, ask: _Ask) -> None:
        if ask.level is _Level.ANYWHERE:
            ask.failures_anywhere += 1
        elif self._time_left(ask) <= 0:
            in_racks = ask.level is _Level.SAME_MACHINE and not ask.group.on_switches
            ask.level = _Level.SAME_RACK if in_racks else _Level.ANYWHERE

    def _time_left(self, ask: _Ask) -> int:
        """Until it may try the next level."""
        allowed = SAME_MACHINE_MS
        if ask.level is _Level.SAME_RACK:
            allowed += 1000 * ask.group.count // self.cluster.servers.size
        return ask.last_success + allowed - self.queue.now

    def _delay(self, ask: _Ask) -> int:
        if ask.level is _Level.ANYWHERE:
            return RECHECK_MS * max(LEAST_ANYWHERE_RECHECKS, ask.failures_anywhere + 1)
        return min(RECHECK_MS, max(1, self._time_left(ask)))


class YarnTimeout(Yarn):
    """Yarn++, taking INC on arrival and falling back on a timer."""

    timeouts = True
