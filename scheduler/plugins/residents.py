"""The composites that run and could be moved, and which of their tasks each switch holds."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from hire.common.types import Ints
from hire.scheduler.framework.composition import PolicyPlugin, Round
from hire.scheduler.framework.policy import Ended
from hire.scheduler.model import Cluster, Composite, Flavor, Group, Job
from hire.scheduler.model.decisions import MOVE_GAP_MS
from hire.scheduler.plugins.worth import SwitchRequest, Valuation

SCAN_MS = 2000
"""The least time between two looks at the composites on servers. Newcomers get the room meanwhile."""
_EMPTY = -1


@dataclass(eq=False, slots=True)
class Resident:
    """A running composite that has an INC flavor."""

    composite: Composite
    job: Job
    ready_at: int = 0
    """When it may next be moved."""
    requests: dict[Flavor, SwitchRequest] = field(default_factory=dict)
    appraised_until: float = 0
    """Until then, its last appraisal will do."""

    def moved(self, now: int) -> None:
        self.ready_at, self.appraised_until = now + MOVE_GAP_MS, 0

    def request(self, flavor: Flavor, valuation: Valuation) -> SwitchRequest:
        return self.requests.get(flavor) or self.requests.setdefault(flavor, valuation.request(flavor.groups))

    def may_move(self, round: Round) -> bool:
        flavor, cordoned = self.composite.chosen, round.cluster.cordoned
        return (
            self.ready_at <= round.now
            and self.composite.movable
            and flavor is not None
            and flavor.runs_whole
            and (not cordoned or all(g.on_switches or cordoned.isdisjoint(g.running) for g in flavor.groups))
        )


class Residents(PolicyPlugin):
    """Follows the events, and asks for a round whenever a move may have become possible."""

    makes_moves = True

    def on_start(self, cluster: Cluster) -> None:
        self._page_sizes: list[int] = cluster.switches.page_size.tolist()
        self._by_job: dict[Job, dict[Composite, Resident]] = {}
        self.on_servers: dict[Resident, None] = {}
        """Those that would rather be on switches."""
        self.tasks: Ints = np.full((64, 5), _EMPTY)
        """[row, (switch, service, stages, sram in whole pages, recirculation)]. An unused row is all -1."""
        self.owners: dict[int, tuple[Resident, Group]] = {}
        """By row."""
        self._rows: dict[tuple[Group, int], int] = {}
        self._unused = list(range(len(self.tasks)))
        self._scan_at = 0
        self._round_asked = False
        self._limits_end: deque[int] = deque()
        """When the composites of each recent round may be moved again."""

    def of(self, composite: Composite, job: Job) -> Resident:
        known = self._by_job.get(job) or self._by_job.setdefault(job, {})
        return known.get(composite) or known.setdefault(composite, Resident(composite, job))

    def scan(self, round: Round) -> list[Resident] | None:
        """Those that may move up, or None if it is too soon to look again."""
        self._round_asked = round.now < self._scan_at and bool(self.on_servers)
        if self._round_asked:
            round.decisions.wake_by(self._scan_at)
            return None
        if ready := [resident for resident in self.on_servers if resident.may_move(round)]:
            self._scan_at = round.now + SCAN_MS
        return ready

    def finish(self, round: Round) -> None:
        ends = self._limits_end
        while ends and ends[0] <= round.now:
            ends.popleft()
        if round.decisions.moves:
            ends.append(round.now + MOVE_GAP_MS)
        if ends and not self._round_asked and (self.on_servers or round.contested):
            round.decisions.wake_by(ends[0])

    def on_placement(self, group: Group, machines: Ints, start: int) -> None:
        if (flavor := group.flavor) is None:
            return
        if group.on_switches:
            resident = self.of(flavor.composite, group.job)
            for switch in machines.tolist():
                self._add(resident, group, switch)
        elif not flavor.inc and len(flavor.composite.flavors) > 1:
            self.on_servers[self.of(flavor.composite, group.job)] = None

    def ended(self, tasks: Ended) -> bool:
        group = tasks.group
        if not group.on_switches:
            flavor, known = group.flavor, self._by_job.get(group.job)
            if known and flavor and not flavor.inc and (resident := known.get(flavor.composite)):
                self.on_servers.pop(resident, None)
            return False
        for switch in tasks.machines.tolist():
            if (row := self._rows.pop((group, switch), None)) is not None:
                self.tasks[row] = _EMPTY
                self._unused.append(row)
                del self.owners[row]
        asks = bool(self.on_servers) and not self._round_asked
        self._round_asked |= asks
        return asks

    def on_departure(self, job: Job) -> None:
        for resident in self._by_job.pop(job, {}).values():
            self.on_servers.pop(resident, None)

    def _add(self, resident: Resident, group: Group, switch: int) -> None:
        if not self._unused:
            self._unused += range(len(self.tasks), 2 * len(self.tasks))
            self.tasks = np.concatenate([self.tasks, np.full_like(self.tasks, _EMPTY)])
        row = self._rows[group, switch] = self._unused.pop()
        self.owners[row] = resident, group
        stages, sram, recirculation = group.demand
        sram += -sram % self._page_sizes[switch]
        self.tasks[row] = switch, group.service or 0, stages, sram, recirculation
