"""How many composites any policy could serve, had it known the future. docs/hire-plus.md gives the method.

Servers are taken never to run out, and every switch task starts within `WAIT_MS` of its arrival.
"""

from dataclasses import dataclass
from itertools import chain, combinations, islice
from typing import Any, NamedTuple

import numpy as np

from hire.common.errors import HireError, InputError
from hire.common.types import Floats, Ints, Mask
from hire.scheduler.model import Cluster
from hire.scheduler.requests.compstore import load_compstore
from hire.sim.config import SimConfig
from hire.sim.models.inc import trace_jobs
from hire.sim.traces.sources import load_trace

WAIT_MS = 3000
MOST_POOLS = 512
MOST_MOMENTS = 4000
MOST_PASSES = 40
ROWS_A_PASS = 100
"""Leaving constraints out only loosens the relaxation, so these limits cannot make it wrong."""
TOLERANCE = 0.002
"""The share by which a pool may be overfull without a row for it."""


class Need(NamedTuple):
    """The switch side of a composite's INC flavor."""

    arrival: int
    duration: int
    service: int
    demand: tuple[int, ...]
    groups: tuple[int, ...]
    """The task count of each."""

    @property
    def switch_ms(self) -> int:
        return sum(self.groups) * self.duration


@dataclass(frozen=True)
class Problem:
    """The composites to serve, the cluster to serve them on, and the end of the run in ms."""

    cluster: Cluster
    needs: list[Need]
    end: int
    wait_ms: int = WAIT_MS


def problem_of(config: SimConfig) -> Problem:
    """The composites that `simulate(config)` counts, with their true durations."""
    if config.duration_ms is None:
        raise InputError("a bound needs a duration")
    compstore, cluster = load_compstore(config.compstore), config.empty_cluster()
    trace = load_trace(config)
    end = trace.start + config.duration_ms
    needs = []
    for job in trace_jobs(trace, compstore, config.mu, config.seed):
        for flavor in (flavor for composite in job.composites for flavor in composite.flavors if flavor.inc):
            groups = [group for group in flavor.groups if group.on_switches]
            first = groups[0]
            assert first.service is not None
            if trace.start + config.warm_up_ms <= first.arrival <= end:
                duration, counts = first.duration or end - first.arrival, tuple(g.count for g in groups)
                needs.append(Need(first.arrival, duration, first.service, first.demand, counts))
    return Problem(cluster, needs, end)


class Relaxation:
    """A linear program over the share of each composite that is served.

    A *pool* is a set of services. At each moment, the tasks of a pool that must be running then have to fit
    in the switches that support one of its services. Rows are added only when a solution breaks them.
    """

    def __init__(self, problem: Problem) -> None:
        # Slow to load, and no run needs it.
        from ortools.linear_solver import pywraplp  # type: ignore[import-untyped]

        cluster, needs = problem.cluster, problem.needs
        if not needs:
            raise InputError("there is no composite to serve")
        # [need]
        self._services = np.array([need.service for need in needs])
        self._switch_ms = np.array([need.switch_ms for need in needs], dtype=np.float64)
        sure_from = np.array([need.arrival + problem.wait_ms for need in needs])
        sure_until = np.maximum([need.arrival + need.duration for need in needs], sure_from)
        moments = np.unique(sure_from[sure_from <= problem.end])
        moments = moments[:: len(moments) // MOST_MOMENTS + 1]
        self._moments = len(moments)
        self._first, self._last = np.searchsorted(moments, [sure_from, sure_until])
        # [need, measure]; [switch, measure]
        sizes, capacities = _measures(np.array([need.demand for need in needs]), cluster)
        self._sizes = sizes * np.array([[sum(need.groups)] for need in needs])
        # [pool, service]; [pool, measure]
        self._pools = _pools(np.unique(self._services).tolist(), cluster.switches.supports)
        self._limits = (self._pools @ cluster.switches.supports) @ capacities

        self._solver = pywraplp.Solver.CreateSolver("GLOP")
        self._solver.SetSolverSpecificParametersAsString("use_dual_simplex: true use_preprocessing: false")
        supporters = cluster.switches.supports.sum(axis=1)
        self._served = [self._solver.NumVar(0, int(supporters[need.service] > 0), "") for need in needs]
        self._floor = self._solver.Constraint(0, self._solver.infinity())
        self._fill(self._floor, np.arange(len(needs)), 100 * self._switch_ms / self._switch_ms.sum())

    def most_composites(self, switch_seconds: float = 0) -> float:
        """In per cent, for a schedule that serves at least that per cent of the switch-seconds."""
        return self._maximise(np.ones(len(self._served)), switch_seconds)

    def most_switch_seconds(self) -> float:
        """In per cent."""
        return self._maximise(self._switch_ms, 0)

    def _maximise(self, weights: Floats, switch_seconds: float) -> float:
        self._floor.SetLb(switch_seconds)
        objective = self._solver.Objective()
        self._fill(objective, np.arange(len(weights)), weights / weights.mean())
        objective.SetMaximization()
        for _ in range(MOST_PASSES):
            if self._solver.Solve() != self._solver.OPTIMAL:
                raise HireError(f"no schedule serves {switch_seconds:g} % of the switch-seconds")
            served = np.array([share.solution_value() for share in self._served])
            if not self._add_broken_rows(served):
                break
        return float(100 * served @ weights / weights.sum())

    def _add_broken_rows(self, served: Floats) -> bool:
        """Adds the most violated constraint of each stretch of time. Returns whether there was any."""
        changes = np.zeros((self._moments + 1, self._pools.shape[1], self._sizes.shape[1]))
        np.add.at(changes, (self._first, self._services), served[:, None] * self._sizes)
        np.subtract.at(changes, (self._last, self._services), served[:, None] * self._sizes)
        loads = changes.cumsum(axis=0)
        added = False
        for stretch in filter(len, np.array_split(np.arange(self._moments), ROWS_A_PASS)):
            # [moment, pool, measure]
            excess = self._pools @ loads[stretch] - (1 + TOLERANCE) * self._limits
            at, pool, measure = np.unravel_index(excess.argmax(), excess.shape)
            if excess[at, pool, measure] > TOLERANCE:
                running = (self._first <= stretch[at]) & (stretch[at] < self._last)
                sizes = self._sizes[:, measure] * (running & self._pools[pool, self._services])
                row = self._solver.Constraint(-self._solver.infinity(), self._limits[pool, measure])
                self._fill(row, sizes.nonzero()[0], sizes[sizes > 0])
                added = True
        return added

    def _fill(self, row: Any, needs: Ints, coefficients: Floats) -> None:
        for need, coefficient in zip(needs.tolist(), coefficients.tolist(), strict=True):
            row.SetCoefficient(self._served[need], coefficient)


def _measures(demands: Ints, cluster: Cluster) -> tuple[Floats, Floats]:
    """The size of each task and the capacity of each switch, in measures that no packing can exceed.

    One measure is demand / largest, for each resource, where largest is the largest switch's capacity.
    For k from 1 to 3, another is (ceil((k + 1) * demand / largest) - 1) / k, which sums to at most 1 on a
    switch: only k tasks fit that each exceed 1 / (k + 1) of it.
    """
    largest = cluster.switch_capacity.max(axis=0).clip(1)
    sizes, capacities = [demands / largest], [cluster.switch_capacity / largest]
    for k in (1, 2, 3):
        sizes.append((((k + 1) * demands - 1) // largest).clip(0) / k)
        capacities.append(np.ones(cluster.switch_capacity.shape))
    return np.hstack(sizes), np.hstack(capacities)


def _pools(services: list[int], supports: Mask) -> Mask:
    """[pool, service]. A pool takes in every service that adds no switch to it."""
    subsets = chain.from_iterable(combinations(services, size) for size in range(1, len(services)))
    switches = [supports[list(subset)].any(axis=0) for subset in (services, *islice(subsets, MOST_POOLS))]
    return np.unique([(supports <= reached).all(axis=1) for reached in switches], axis=0)
