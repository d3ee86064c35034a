"""`hire-plus`: admit whole flavors by price, then place all tasks by one min-cost flow.

docs/hire-plus.md describes it.
"""

from collections import deque
from collections.abc import Collection

import numpy as np

from hire.scheduler.framework.mincost import Solver, solve
from hire.scheduler.framework.policy import Decisions
from hire.scheduler.model.draft import context_demands
from hire.scheduler.model.jobs import Group, Job
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.plugins.admission import Admission, Queue
from hire.scheduler.plugins.booking import Booker
from hire.scheduler.plugins.flow_graph import Side, place, server_side, switch_side
from hire.scheduler.plugins.flow_placement import Bidder
from hire.scheduler.plugins.forecast import Forecast
from hire.scheduler.plugins.locality import Atlas, Layout, Sites
from hire.scheduler.plugins.objective import OBJECTIVES
from hire.scheduler.plugins.tuning import Tuning
from hire.scheduler.policies.hire.policy import LONG_BACKOFF_MS, think_ms

BUSY_JOBS, BUSY_MS = 10, 30_000
"""The cluster is busy while so many jobs have arrived within so long."""
OVERTAKEN_MS = 600_000
"""For how long narrow groups go before one that needs the whole cluster, and in proportion for others."""


class HirePlus:
    def __init__(self, tuning: Tuning | None = None, solver: Solver = solve) -> None:
        self.objective = OBJECTIVES["balanced"]
        self.solver = solver
        self._tuning = tuning or Tuning()
        self._scheduler: _Scheduler | None = None

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        if self._scheduler is None or self._scheduler.cluster is not cluster:
            self._scheduler = _Scheduler(cluster, self._tuning)
        return self._scheduler.round(pending, now, self.objective, self.solver)

    def terms(self, cluster: Cluster, group: Group, machine: int) -> dict[str, int]:
        """The cost of one task of the group on that machine now, by term, in hundredths of a hop."""
        scheduler = self._scheduler
        if scheduler is None or scheduler.cluster is not cluster:
            scheduler = _Scheduler(cluster, self._tuning)
        return {name: round(cost) for name, cost in scheduler.terms(group, machine).items()}


class _Scheduler:
    """What the policy knows of one cluster."""

    def __init__(self, cluster: Cluster, tuning: Tuning) -> None:
        self.cluster = cluster
        self._tuning = tuning
        self._layout = Layout(cluster.topology)
        self._contexts = context_demands(cluster)
        self._total: list[int] = cluster.server_capacity.sum(axis=0).tolist()
        self._forecast = Forecast(cluster.switch_capacity.max(axis=0).tolist(), tuning)
        self._queue = Queue(self._forecast)
        self._atlas = Atlas()
        self._arrivals: deque[int] = deque(maxlen=BUSY_JOBS)

    def round(self, pending: Collection[Job], now: int, objective: float, solver: Solver) -> Decisions:
        cluster = self.cluster
        self._arrivals += [now] * self._atlas.refresh(pending)
        claims, server_groups = self._queue.waiting(pending, objective, now)
        decisions = Decisions()
        sides: list[Side] = []
        if claims:
            booker = self._booker()
            patience_ms = self._tuning.patience_ms if objective else self._tuning.counting_patience_ms
            admission = Admission(cluster, booker, patience_ms, now)
            for claim in claims:
                admission.judge(claim, self._atlas[claim.job])
            decisions.choices, decisions.wake_at = admission.admitted.choices, admission.admitted.wake_at
            server_groups += admission.admitted.server_groups
            if booker.bookings:
                sides.append(switch_side(booker.bookings, cluster, self._layout, self._tuning))
        if server_groups:
            busy = len(self._arrivals) == BUSY_JOBS and now - self._arrivals[0] < BUSY_MS
            bidder = Bidder(cluster, self._layout, self._tuning, busy)
            server_groups.sort(key=self._urgency)
            if bids := [bid for group in server_groups if (bid := bidder.bid(group, self._atlas[group.job]))]:
                sides.append(server_side(bids, cluster))

        offered = sum(int(side.supplies.sum()) for side in sides)
        decisions.think_ms = think_ms(offered, len(cluster.server_free) + len(cluster.switch_free))
        if sides:
            decisions.placements = place(sides, solver)
        for group, machines in decisions.placements:
            if group.service is not None:
                self._atlas[group.job].settle(group, machines.tolist())
        if sum(len(machines) for _, machines in decisions.placements) == offered:
            decisions.backoff_ms = LONG_BACKOFF_MS
        return decisions

    def terms(self, group: Group, machine: int) -> dict[str, float]:
        sites = self._atlas.get(group.job) or Sites(group.job)
        if group.service is None:
            return Bidder(self.cluster, self._layout, self._tuning, busy=False).terms(group, machine, sites)
        booker = self._booker()
        booker.start_pricing()
        quote = booker.quote(group, np.array([machine]))
        hops = self._tuning.hop * self._layout.hops_from(machine, sites.partners(group)) / group.count
        return {"hops": hops, "context": quote.context.item(), "scarcity": quote.scarcity.item()}

    def _booker(self) -> Booker:
        return Booker(self.cluster, self._contexts, self._layout, self._forecast, self._tuning)

    def _urgency(self, group: Group) -> tuple[bool, float]:
        cpu, mem = group.demand
        share = group.count * max(cpu / self._total[0], mem / self._total[1])
        return not group.job.high_priority, group.arrival + OVERTAKEN_MS * min(share, 1)
