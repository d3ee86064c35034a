"""Yarn++: dominant resource fairness between jobs, and delay scheduling. docs/rivals.md describes it."""

import heapq
from collections import deque
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from random import Random

import numpy as np

from hire.scheduler.jobs import Group, Job
from hire.scheduler.ledger import Cluster
from hire.scheduler.rivals.desk import Case, Entry
from hire.scheduler.rivals.machines import Pool, Pools
from hire.scheduler.rivals.rival import Rival, Scheduler
from hire.scheduler.rivals.sleepers import Sleepers
from hire.topologies.graph import Ints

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
class _Ask(Entry):
    level: _Level = _Level.FIRST_TASK
    used: set[int] = field(default_factory=set)
    last_success: int = 0
    failures_anywhere: int = 0


class _YarnScheduler(Scheduler):
    def __init__(self, cluster: Cluster, timeouts: bool, random: Random) -> None:
        super().__init__(cluster, timeouts, random)
        self._pools = Pools(cluster)
        self._empty = cluster.emptied()
        self._sleepers: Sleepers[_Ask] = Sleepers(cluster, self._pools, RECHECK_MS)
        tiers = cluster.topology.tiers
        self._rack_switches = np.flatnonzero(tiers == tiers.max())
        self._due: list[_Ask] = []
        self._asks: dict[Job, deque[_Ask]] = {}
        self._jobs: list[tuple[int, int, Job]] = []
        """Those in `_asks`, by their share when they last took a place. Equals take turns."""
        self._turns = count()

    def enqueue(self, group: Group, case: Case) -> Entry:
        ask = _Ask(group, case, self.desk.now)
        self._due.append(ask)
        self.desk.fall_back_after(ask, PATIENCE_MS, every=RECHECK_MS)
        return ask

    def decide(self) -> bool:
        """A look that finds nothing takes no time, so a round goes on until it has placed something."""
        for time, ask in self._sleepers.wake(self.desk.now):
            self.desk.timers.set(time, ask, self._due.append)
        self._line_up()
        while self._jobs and not self.desk.decisions.placements:
            _, _, job = heapq.heappop(self._jobs)
            asks = self._asks[job]
            if (ask := asks.popleft()).open:
                self._look(ask)
            while asks and not asks[0].open:
                asks.popleft()
            if asks:
                self._take_place(job)
            else:
                del self._asks[job]
        return bool(self._jobs)

    def _line_up(self) -> None:
        for ask in self._due:
            job = ask.group.job
            if job not in self._asks:
                self._asks[job] = deque()
                self._take_place(job)
            self._asks[job].append(ask)
        self._due.clear()

    def _take_place(self, job: Job) -> None:
        heapq.heappush(self._jobs, (self._dominant_share(job), next(self._turns), job))

    def _dominant_share(self, job: Job) -> int:
        """In whole per cent."""
        held: dict[tuple[Pool, int], int] = {}
        for group in job.groups:
            if group.running:
                pool, tasks = self._pools.of(group), sum(group.running.values())
                for resource, amount in enumerate(group.demand):
                    held[pool, resource] = held.get((pool, resource), 0) + tasks * amount
        return max(
            (100 * amount // pool.total[resource] for (pool, resource), amount in held.items() if amount),
            default=0,
        )

    def _look(self, ask: _Ask) -> None:
        pool, machines = self._pools.of(ask.group), self._candidates(ask)
        if found := self._least_loaded(ask.group, pool, machines):
            self._start(ask, pool, *found)
        elif ask.level is _Level.FIRST_TASK:
            self._sleepers.add(ask, machines, self.desk.now)
            return
        else:
            self._widen(ask)
        if ask.open:
            self.desk.timers.set(self.desk.now + self._delay(ask), ask, self._due.append)

    def _start(self, ask: _Ask, pool: Pool, machine: int, examined: int) -> None:
        most = MAX_REMOTE_TASKS if ask.level is _Level.ANYWHERE else MAX_LOCAL_TASKS
        self.desk.place(ask, [machine] * min(most, pool.room_for(ask.group, machine)))
        self.desk.decisions.think_ms = pool.think_ms(examined)
        ask.used.add(machine)
        ask.level, ask.last_success, ask.failures_anywhere = _Level.SAME_MACHINE, self.desk.now, 0

    def _candidates(self, ask: _Ask) -> Ints | None:
        """The machines that its level allows, in order. None for all."""
        if ask.level is _Level.ANYWHERE:
            return None
        if ask.level is _Level.FIRST_TASK:
            return None if ask.group.service is None else self._first_switches(ask.group)
        used = np.array(sorted(ask.used))
        if ask.level is _Level.SAME_MACHINE:
            return used
        racks = self.cluster.topology.racks
        in_use = np.zeros(self._pools.switches.size, dtype=np.bool_)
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

    def _least_loaded(self, group: Group, pool: Pool, machines: Ints | None) -> tuple[int, int] | None:
        """The first of the least loaded that fit, and how many were examined. An idle one ends the search."""
        if machines is not None and len(machines) <= len(group.running) and group.service is not None:
            if all(switch in group.running for switch in machines.tolist()):
                return None
        fits = self.cluster.fits(group)
        positions = (fits if machines is None else fits[machines]).nonzero()[0]
        if not len(positions):
            return None
        fitting = positions if machines is None else machines[positions]
        loads = pool.loads(fitting)
        best = loads.argmin()
        listed = pool.size if machines is None else len(machines)
        return fitting.item(best), listed if loads[best] else positions.item(best) + 1

    def _widen(self, ask: _Ask) -> None:
        if ask.level is _Level.ANYWHERE:
            ask.failures_anywhere += 1
        elif self._time_left(ask) <= 0:
            in_racks = ask.level is _Level.SAME_MACHINE and ask.group.service is None
            ask.level = _Level.SAME_RACK if in_racks else _Level.ANYWHERE

    def _time_left(self, ask: _Ask) -> int:
        """Until it may try the next level."""
        allowed = SAME_MACHINE_MS
        if ask.level is _Level.SAME_RACK:
            allowed += 1000 * ask.group.count // self._pools.servers.size
        return ask.last_success + allowed - self.desk.now

    def _delay(self, ask: _Ask) -> int:
        if ask.level is _Level.ANYWHERE:
            return RECHECK_MS * max(LEAST_ANYWHERE_RECHECKS, ask.failures_anywhere + 1)
        return min(RECHECK_MS, max(1, self._time_left(ask)))


class Yarn(Rival):
    def scheduler(self, cluster: Cluster, random: Random) -> Scheduler:
        return _YarnScheduler(cluster, self.timeouts, random)


class YarnTimeout(Yarn):
    timeouts = True
