"""`hire`: the published policy. Each round is one min-cost flow. docs/policy.md describes it."""

import math
from collections.abc import Callable, Collection
from typing import Protocol

from hire.common.types import Ints
from hire.scheduler.framework.mincost import Network, Solver, solve
from hire.scheduler.framework.policy import Decisions, Placement
from hire.scheduler.model.jobs import Group, Job
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.policies.hire.compact import CompactGraph
from hire.scheduler.policies.hire.fallback import Fallback
from hire.scheduler.policies.hire.pricing import Pricer, Prices
from hire.scheduler.policies.hire.queue import Queue, within_limits
from hire.scheduler.policies.hire.terms import cost_terms

ROUND_MS = 100
BACKOFF_MS = 250
"""After a round that could have placed something. Waiting changes the costs."""
LONG_BACKOFF_MS = 25_000
"""After a round in which nothing fitted anywhere."""


class Graph(Protocol):
    @property
    def network(self) -> Network: ...

    def placements(self, flows: Ints) -> list[Placement]: ...


def think_ms(placeable: int, machines: int) -> int:
    """The simulated length of a round. It grows only when there are more tasks than machines."""
    return ROUND_MS if placeable <= machines else int(ROUND_MS * math.log(placeable, machines))


class Hire:
    def __init__(self, graph: Callable[[Prices], Graph] = CompactGraph, solver: Solver = solve) -> None:
        self.solver = solver
        self._graph = graph
        self._queue = Queue()
        self._fallback = Fallback()
        self._pricer: Pricer | None = None

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        if self._pricer is None or self._pricer.cluster is not cluster:
            self._pricer = Pricer(cluster)
        waiting = self._queue.waiting(pending, now)
        prices = self._pricer.prices(within_limits(waiting, cluster), now)
        decisions = Decisions(think_ms=think_ms(prices.placeable, prices.tree.servers + prices.tree.switches))
        if prices.placeable:
            graph = self._graph(prices)
            decisions.placements = graph.placements(self.solver(graph.network))
        decisions.fallbacks = self._fallback.given_up(waiting.materialised, decisions.placements, now)
        if not decisions.placements and not decisions.fallbacks:
            decisions.backoff_ms = BACKOFF_MS if prices.placeable else LONG_BACKOFF_MS
        return decisions

    def terms(self, cluster: Cluster, group: Group, machine: int) -> dict[str, int]:
        """The named cost terms of putting one task of the group on the machine now."""
        return cost_terms(cluster, group, machine)
