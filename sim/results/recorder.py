"""Turns what happens in a run into the rows of its result."""

import inspect
import time
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from operator import truediv
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from hire.common.types import Ints
from hire.scheduler.framework.composition import Composition
from hire.scheduler.framework.mincost import FlowNetwork, Solver
from hire.scheduler.framework.policy import Policy, checked
from hire.scheduler.model import SERVER, Cluster, Decisions, Flavor, Group, Job, Move
from hire.sim.engine.history import JobHistory
from hire.sim.results.detail import DetailRecorder
from hire.sim.results.fairness import tenant_fairness
from hire.sim.results.groups import GroupRows, Running
from hire.sim.results.store import Tables

JobOutcome = Literal["finished", "running", "waiting", "rejected"]
UNCOUNTED_SERVICE = "r2p2"
"""The published switch utilisation leaves it out."""


@runtime_checkable
class Solving(Protocol):
    """A policy that holds its solver in this attribute has it timed."""

    solver: Solver


class Recorder:
    """Writes the rows of a run's tables."""

    def __init__(
        self, cluster: Cluster, tables: Tables, on_sample: Callable[[int], None] | None = None
    ) -> None:
        self._cluster = cluster
        self._tables = tables
        self._on_sample = on_sample
        self.detail = DetailRecorder(cluster, tables) if cluster.detailed else None
        self._groups = GroupRows(cluster.topology, tables)
        # [resource]: the whole cluster
        self._in_largest_servers = list(map(truediv, cluster.servers.total, cluster.servers.largest))
        self._solver_ms: float | None = None

    def time_solver(self, policy: object) -> None:
        """Of a policy, or of the plug-in of it, that holds it in the attribute `solver`."""
        parts = policy.event_listeners if isinstance(policy, Composition) else ()
        owner = next((each for each in (policy, *parts) if isinstance(each, Solving)), None)
        if owner is None:
            return
        solver: Solver = inspect.unwrap(owner.solver)

        @wraps(solver)
        def timed(network: FlowNetwork) -> Ints:
            began = time.perf_counter()
            flows = solver(network)
            self._solver_ms = (self._solver_ms or 0) + 1000 * (time.perf_counter() - began)
            return flows

        owner.solver = timed

    def round(
        self, policy: Policy, pending: Collection[Job], now: int, think_ms: int | None = None
    ) -> Decisions:
        """Hold a round, and note what it took. `think_ms` replaces the policy's own, unless that was idle."""
        self._solver_ms = None
        began = time.perf_counter()
        decisions = checked(policy.round(self._cluster, pending, now))
        wall_ms = 1000 * (time.perf_counter() - began)
        if think_ms is not None and (decisions.think_ms or decisions.placements):
            if decisions.think_ms and not think_ms:
                decisions.backoff_ms = decisions.backoff_ms or 1
            decisions.think_ms = think_ms
        placed = sum([len(machines) for _, machines in decisions.placements])
        self._tables.add("rounds", (now, len(pending), placed, decisions.think_ms, wall_ms, self._solver_ms))
        if self.detail:
            self.detail.decided(decisions)
        return decisions

    def sample(
        self, times: range, jobs: Iterable[Job], pending: Collection[Job], queued: list[Group]
    ) -> None:
        """Nothing happens between `times`. `queued` are the server groups of the gangs not yet admitted."""
        cluster = self._cluster
        used = cluster.switch_capacity - cluster.switch_free
        overall = _percent(used.sum(axis=0), cluster.switch_capacity.sum(axis=0))
        servers = [100 * load for load in cluster.server_loads]
        waiting = len({*pending, *(group.job for group in queued)})
        state, jain = (waiting, *servers, *overall, *self._utilisation(used)), None
        for now in times:
            # Only in the first sample can a group be too new to count as waiting.
            if now in times[:2]:
                jain = tenant_fairness(jobs, pending, cluster.servers, now, queued)
            self._tables.add("samples", (now, *state, jain))
        if self._on_sample:
            self._on_sample(times[-1])

    def _utilisation(self, used: Ints) -> list[float | None]:
        """[resource]: the load of each service's switches, less what it reserves beyond its real need."""
        cluster = self._cluster
        counted = np.array(cluster.services) != UNCOUNTED_SERVICE
        tasks = cluster.switches.service_tasks[counted]
        services = (tasks > 0).sum(axis=0)
        needless = (
            (tasks - 1).clip(0).sum(axis=1)
            @ cluster.switches.shared[counted]
            * cluster.switches.shared_per_task
        )
        return _percent(services @ used - needless, services @ cluster.switch_capacity)

    def job(
        self,
        history: JobHistory,
        state: JobOutcome,
        now: int,
        reason: str | None = None,
        running: Running | None = None,
    ) -> None:
        """Write all rows of a job: when it finishes, when it is rejected, or when the run ends."""
        job = history.job
        if history.stages:
            history.stages.restore(now)
        choices = served = 0
        for composite in job.composites:
            flavor = composite.chosen
            if flavor is None or flavor.name == SERVER:
                flavor = next((flavor for flavor in composite.flavors if flavor.name != SERVER), None)
            if flavor:
                choices += 1
                served += self._composite(history, flavor, now, running)
        tasks, server_ms, alone_ms = self._size(history)
        finished = state == "finished"
        row = (
            job.name,
            job.high_priority,
            job.arrival,
            now if finished else None,
            state,
            reason,
            finished or job.fully_placed,
            tasks,
            choices,
            served,
            job.tenant,
            server_ms,
            alone_ms,
        )
        self._tables.add("jobs", row)
        if state != "rejected":
            self._groups.add(history, now, running)
            if self.detail:
                self.detail.job(history, now, running)

    def move(self, move: Move, now: int) -> None:
        source = move.source
        names = source.groups[0].job.name, source.composite.name, source.name, move.target.name
        self._tables.add("moves", (now, *names, move.reason))

    def close(self) -> None:
        """Write the rows that are still held."""
        self._groups.flush()

    def _size(self, history: JobHistory) -> tuple[int, float, float]:
        """Its tasks, its work in largest servers times ms, and the least that it could take alone."""
        job, servers = history.job, self._cluster.servers
        # [resource]: amount * ms
        used, tasks, last_end = [0] * len(servers.resources), 0, 0
        for group in job.groups:
            if (flavor := group.flavor) and flavor.composite.chosen is not flavor:
                continue
            tasks += group.count
            if duration := history.true_durations.get(group, group.duration):
                if group.arrival + duration > last_end:
                    last_end = group.arrival + duration
                for resource, amount in () if group.on_switches else enumerate(group.need):
                    used[resource] += group.count * duration * amount
        if history.stages:
            last_end = history.stages.earliest_end(history.duration)
        shares = list(map(truediv, used, servers.largest))
        return (
            tasks,
            max(shares),
            max(last_end - job.arrival, *map(truediv, shares, self._in_largest_servers)),
        )

    def _composite(self, history: JobHistory, flavor: Flavor, now: int, running: Running | None) -> bool:
        """`flavor` is its chosen INC flavor, or else its first. Returns whether it was served.

        That is whether it has done most of its work on switches.
        """
        arrival, served, given_up = flavor.groups[0].arrival, flavor is flavor.composite.chosen, False
        switch_tasks = switch_ms = 0
        for group in flavor.groups:
            if group.arrival < arrival:
                arrival = group.arrival
            served &= group.started == group.count
            given_up |= group in history.given_up
            if group.on_switches:
                switch_tasks += group.count
                switch_ms += group.count * (history.duration(group) or now - group.arrival)
        if arrival > now:
            return False
        names = history.job.name, flavor.composite.name, flavor.name
        chosen = flavor.composite.chosen
        batches = (batch for group in chosen.groups for batch in running(group)) if chosen and running else ()
        share = history.inc_share(flavor.composite, served, batches, now)
        figures = switch_tasks, switch_ms, share > 0.5, given_up, round(share * switch_ms)
        self._tables.add("composites", (*names, arrival, *figures))
        return share > 0.5


def _percent(parts: Ints, wholes: Ints) -> list[float | None]:
    return [
        100 * part / whole if whole else None
        for part, whole in zip(parts.tolist(), wholes.tolist(), strict=True)
    ]
