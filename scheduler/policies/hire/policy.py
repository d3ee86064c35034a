"""`hire`: the published policy. Each round is one min-cost flow. docs/policy.md describes it."""

from collections.abc import Callable, Collection
from operator import attrgetter
from typing import Protocol

from hire.common.types import Ints
from hire.scheduler.framework.flavors import PATIENCE_MS, given_up, whole_job
from hire.scheduler.framework.mincost import FlowNetwork, Solver, solve, think_ms
from hire.scheduler.framework.policy import Events
from hire.scheduler.model import REST_MS, Cluster, Decisions, Job, Placement
from hire.scheduler.policies.hire.compact import CompactGraph
from hire.scheduler.policies.hire.fallback import Fallback
from hire.scheduler.policies.hire.pricing import Pricer, Prices
from hire.scheduler.policies.hire.queue import WaitingQueue, within_limits

BACKOFF_MS = 250
"""After a round that could have placed something. Waiting changes the costs."""


class Graph(Protocol):
    """A round's flow network, and how to read its solution."""

    @property
    def network(self) -> FlowNetwork: ...

    def placements(self, flows: Ints) -> list[Placement]: ...


class Hire(Events):
    """The published policy: each round is one min-cost flow over servers, switches and flavors."""

    pauses_when_full = True

    def __init__(self) -> None:
        self.solver: Solver = solve
        self.graph: Callable[[Prices], Graph] = CompactGraph

    def on_start(self, cluster: Cluster) -> None:
        self._queue, self._fallback, self._pricer = WaitingQueue(), Fallback(), Pricer(cluster)

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        waiting = self._queue.waiting(pending, now)
        prices = self._pricer.prices(within_limits(waiting, cluster), now)
        decisions = Decisions(think_ms=think_ms(prices.placeable, prices.tree.servers + prices.tree.switches))
        if prices.placeable:
            graph = self.graph(prices)
            decisions.placements = graph.placements(self.solver(graph.network))
        for group, machines in decisions.placements if cluster.explains else ():
            decisions.terms |= {
                (group, machine): prices.terms(group, machine) for machine in machines.tolist()
            }
        decisions.fallbacks = self._fallback.given_up(waiting.materialised, decisions.placements, now)
        for composite in decisions.fallbacks:
            assert composite.chosen
            decisions.refusals[composite.chosen] = f"its switches were not all placed within {PATIENCE_MS} ms"
        if not decisions.placements and not decisions.fallbacks:
            decisions.backoff_ms = BACKOFF_MS if prices.placeable else REST_MS
        return decisions


class HireSimple(Hire):
    """The published policy, with one decision for a whole job."""

    def on_start(self, cluster: Cluster) -> None:
        super().on_start(cluster)
        self._pricer = Pricer(cluster, option=attrgetter("inc"))

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        decisions = super().round(cluster, pending, now)
        for group, _ in decisions.placements:
            if group.flavor is not None and group.undecided:
                decisions.choices += whole_job(group.job, group.flavor.inc, group.flavor)
        jobs = dict.fromkeys(composite.flavors[0].groups[0].job for composite in decisions.fallbacks)
        decisions.fallbacks = [
            composite for job in jobs for composite in given_up({c: c.chosen for c in job.composites})
        ]
        return decisions
