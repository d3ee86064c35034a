"""Yarn++: dominant resource fairness between jobs, and delay scheduling. docs/rivals.md describes it."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from random import Random

import numpy as np

from hire.common.types import Ints, Mask
from hire.scheduler.model.jobs import Group, Job
from hire.scheduler.model.ledger import CPU, MEM, RECIRCULATION, SRAM, STAGES, Cluster
from hire.scheduler.policies.baselines.base import Rival, Scheduler
from hire.scheduler.policies.baselines.machines import Pool, Pools
from hire.scheduler.policies.baselines.queue import Case, Entry
from hire.scheduler.policies.baselines.unschedulable import Sleepers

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
    neighbours: Ints | None = None
    """The other servers in the racks of `used`, once it has needed them."""
    last_success: int = 0
    failures_anywhere: int = 0


def _by_load(loads: Ints, hopeful: Callable[[], Mask]) -> Iterator[int]:
    """Positions in `loads`, least first. The very first mostly fits, so only the rest are sifted."""
    yield int(loads.argmin())
    rest = hopeful().nonzero()[0]
    yield from rest[loads[rest].argsort(kind="stable")].tolist()


class _YarnScheduler(Scheduler):
    def __init__(self, cluster: Cluster, timeouts: bool, random: Random) -> None:
        super().__init__(cluster, timeouts, random)
        self._pools = Pools(cluster)
        self._empty = cluster.emptied()
        self._sleepers: Sleepers[_Ask] = Sleepers(cluster, self._pools, RECHECK_MS)
        tiers = cluster.topology.tiers
        self._rack_switches = np.flatnonzero(tiers == tiers.max())
        self._totals = self._pools.servers.total + self._pools.switches.total
        self._due: list[_Ask] = []
        self._asks: dict[Case, deque[_Ask]] = {}
        """Those that are due, of each job that takes turns."""
        self._rings: dict[int, deque[Case]] = {}
        """Those jobs by their share. Equals take turns."""
        self._joining: list[Case] = []

    def enqueue(self, group: Group, case: Case) -> Entry:
        ask = _Ask(group, case, self.desk.now)
        self._due.append(ask)
        self.desk.fall_back_after(ask, PATIENCE_MS, every=RECHECK_MS)
        return ask

    def decide(self) -> bool:
        """As published, one job of each share has a turn, even if nothing of it is due.

        If none of them places anything, the next jobs wait for the next event, or for the re-check.
        """
        for time, ask in self._sleepers.wake(self.desk.now):
            self.desk.timers.set(time, ask, self._due.append)
        self._line_up()
        for share in sorted(self._rings):
            self._take_turn(share)
            if self.desk.decisions.placements:
                return True
        self.desk.decisions.backoff_ms = RECHECK_MS
        return any(self._asks.values())

    def _line_up(self) -> None:
        for ask in self._due:
            if ask.case not in self._asks:
                self._asks[ask.case] = deque()
                self._joining.append(ask.case)
            self._asks[ask.case].append(ask)
        for case in self._joining:
            self._rings.setdefault(self._dominant_share(case.job), deque()).append(case)
        self._due.clear()
        self._joining.clear()

    def _take_turn(self, share: int) -> None:
        ring = self._rings[share]
        case = ring.popleft()
        asks = self._asks[case]
        if asks and (ask := asks.popleft()).open:
            self._look(ask)
            # No share is lower than 0, and only a placement can raise it.
            (self._joining if share or self.desk.decisions.placements else ring).append(case)
        elif case.open and (asks or any(entry not in self._sleepers for entry in case.entries.values())):
            ring.append(case)
        else:
            del self._asks[case]
        if not ring:
            del self._rings[share]

    def _dominant_share(self, job: Job) -> int:
        """In whole per cent. As published, the tasks that a group has on one machine count as one."""
        cpu = mem = stages = sram = recirculation = 0
        for group in job.groups:
            if group.running:
                machines, demand = len(group.running), group.demand
                if group.service is None:
                    cpu += machines * demand[CPU]
                    mem += machines * demand[MEM]
                else:
                    stages += machines * demand[STAGES]
                    sram += machines * demand[SRAM]
                    recirculation += machines * demand[RECIRCULATION]
        held = zip((cpu, mem, stages, sram, recirculation), self._totals, strict=True)
        return max([100 * amount // total for amount, total in held if amount], default=0)

    def _look(self, ask: _Ask) -> None:
        pool = self._pools.of(ask.group)
        if found := self._search(ask, pool):
            self._start(ask, pool, *found)
        elif ask.level is _Level.FIRST_TASK:
            self._sleepers.add(ask, self._candidates(ask), self.desk.now)
            return
        else:
            self._widen(ask)
        if ask.open:
            self.desk.timers.set(self.desk.now + self._delay(ask), ask, self._due.append)

    def _search(self, ask: _Ask, pool: Pool) -> tuple[int, int] | None:
        """The group's own machines are few and mostly full, which is quicker to find out one by one."""
        if ask.level is _Level.SAME_MACHINE and not pool.any_room(ask.group, ask.used):
            return None
        return self._least_loaded(ask.group, pool, self._candidates(ask))

    def _start(self, ask: _Ask, pool: Pool, machine: int, examined: int) -> None:
        most = MAX_REMOTE_TASKS if ask.level is _Level.ANYWHERE else MAX_LOCAL_TASKS
        self.desk.place(ask, [machine] * min(most, pool.room_for(ask.group, machine)))
        self.desk.decisions.think_ms = pool.think_ms(examined)
        ask.used.add(machine)
        ask.neighbours = None
        ask.level, ask.last_success, ask.failures_anywhere = _Level.SAME_MACHINE, self.desk.now, 0

    def _candidates(self, ask: _Ask) -> Ints | None:
        """The machines that its level allows, in order. None for all."""
        if ask.level is _Level.ANYWHERE:
            return None
        if ask.level is _Level.FIRST_TASK:
            return None if ask.group.service is None else self._first_switches(ask.group)
        if ask.level is _Level.SAME_MACHINE:
            return np.array(sorted(ask.used))
        if ask.neighbours is None:
            ask.neighbours = self._neighbours(np.array(list(ask.used)))
        return ask.neighbours

    def _neighbours(self, used: Ints) -> Ints:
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
        listed = pool.machines if machines is None else machines
        if not len(listed):
            return None
        loads = pool.loads(100) if machines is None else pool.loads(100)[machines]
        for place in _by_load(loads, lambda: pool.may_fit(group)[listed]):
            if pool.room_for(group, machine := listed.item(place)):
                return machine, len(listed) if loads.item(place) else place + 1
        return None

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
