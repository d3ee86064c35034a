"""Turns what happens in a run into the rows of its result."""

import inspect
import time
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from hire.common.types import Ints
from hire.scheduler.framework.composition import Composition
from hire.scheduler.framework.mincost import FlowNetwork, Solver
from hire.scheduler.framework.policy import Policy, checked
from hire.scheduler.model import Cluster, Composite, Decisions, Group, Job
from hire.sim.engine.history import Attempt, JobHistory
from hire.sim.engine.progress import Batch
from hire.sim.results.fairness import tenant_fairness
from hire.sim.results.paths import Footprint, Paths
from hire.sim.results.store import Tables

JobOutcome = Literal["finished", "running", "waiting", "rejected"]
LEAST_UNPLACED_LATENCY_MS = 1000
UNCOUNTED_SERVICE = "r2p2"
"""The published switch utilisation leaves it out."""


@runtime_checkable
class Solving(Protocol):
    """A policy that holds its solver in this attribute has it timed."""

    solver: Solver


class Recorder:
    """Writes the rows of a run's five tables."""

    def __init__(
        self, cluster: Cluster, tables: Tables, on_sample: Callable[[int], None] | None = None
    ) -> None:
        self._cluster = cluster
        self._tables = tables
        self._on_sample = on_sample
        self._paths = Paths(cluster.topology)
        self._solver_ms: float | None = None

    def time_solver(self, policy: object) -> None:
        """Of a policy, or of its placer, that holds it in the attribute `solver`."""
        owner = policy.placer if isinstance(policy, Composition) else policy
        if not isinstance(owner, Solving):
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
        placed = sum(len(machines) for _, machines in decisions.placements)
        self._tables.add("rounds", (now, len(pending), placed, decisions.think_ms, wall_ms, self._solver_ms))
        return decisions

    def sample(self, now: int, jobs: Iterable[Job], pending: Collection[Job], queued: list[Group]) -> None:
        """`queued` are the server groups of the gangs that wait to be admitted."""
        cluster = self._cluster
        used = cluster.switch_capacity - cluster.switch_free
        overall = _percent(used.sum(axis=0), cluster.switch_capacity.sum(axis=0))
        servers = [100 * load for load in cluster.server_loads]
        jain = tenant_fairness(jobs, pending, cluster.servers, now, queued)
        waiting = len({*pending, *(group.job for group in queued)})
        self._tables.add("samples", (now, waiting, *servers, *overall, *self._utilisation(used), jain))
        if self._on_sample:
            self._on_sample(now)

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
        running: Callable[[Group], Iterable[Batch]] = lambda _: (),
    ) -> None:
        """Write all rows of a job: when it finishes, when it is rejected, or when the run ends."""
        job = history.job
        if history.stages:
            history.stages.restore(now)
        choices = [c for c in job.composites if any(flavor.inc for flavor in c.flavors)]
        served = sum(self._composite(history, composite, now) for composite in choices)
        fully_placed = state == "finished" or job.fully_placed
        tasks = sum(group.count for group in job.groups if group.materialised)
        end = now if state == "finished" else None
        row = (
            job.name,
            job.high_priority,
            job.arrival,
            end,
            state,
            reason,
            fully_placed,
            tasks,
            len(choices),
            served,
            job.tenant,
            *self._size(history),
        )
        self._tables.add("jobs", row)
        if state != "rejected":
            footprints = _Footprints(history, self._paths)
            for group in job.groups:
                if group.arrival <= now and (not group.dead or history.counts[group].started):
                    self._group(history, group, footprints, now, running(group))

    def _size(self, history: JobHistory) -> tuple[float, float]:
        """Its work in largest servers times ms, and the least that it could take alone on the cluster."""
        job, servers = history.job, self._cluster.servers
        # [resource]: amount * ms
        used, last_end = [0] * len(servers.resources), 0
        for group in job.groups:
            if group.materialised and (duration := history.duration(group)):
                last_end = max(last_end, group.arrival + duration)
                for resource, amount in enumerate(() if group.on_switches else group.need):
                    used[resource] += group.count * duration * amount
        if history.stages:
            last_end = history.stages.earliest_end(history.duration)
        shares = [amount / most for amount, most in zip(used, servers.largest, strict=True)]
        at_full_width = (
            share / (total / most)
            for share, total, most in zip(shares, servers.total, servers.largest, strict=True)
        )
        return max(shares), max(last_end - job.arrival, *at_full_width)

    def _composite(self, history: JobHistory, composite: Composite, now: int) -> bool:
        """Returns whether it was served."""
        chosen = composite.chosen
        flavor = chosen if chosen and chosen.inc else next(f for f in composite.flavors if f.inc)
        arrival = min(group.arrival for group in flavor.groups)
        if arrival > now:
            return False
        served = flavor is chosen and not any(group.unplaced for group in flavor.groups)
        given_up = any(group in history.given_up for group in flavor.groups)
        switch_tasks = switch_ms = 0
        for group in flavor.groups:
            if group.on_switches:
                switch_tasks += group.count
                switch_ms += group.count * (history.duration(group) or now - group.arrival)
        row = (
            history.job.name,
            composite.name,
            flavor.name,
            arrival,
            switch_tasks,
            switch_ms,
            served,
            given_up,
        )
        self._tables.add("composites", row)
        return served

    def _group(
        self, history: JobHistory, group: Group, footprints: "_Footprints", now: int, running: Iterable[Batch]
    ) -> None:
        dead = group.dead
        latency = detour = None
        hops = []
        if attempt := history.attempts.get(group):
            partners = [partner for partner in group.links if partner in history.attempts]
            hops = [footprints.hops(group, partner) for partner in partners]
            others = [p for p in partners if p.on_switches != group.on_switches]
            if others and not group.unplaced:
                detour = self._paths.detour([footprints[side] for side in (group, *others)])
        if attempt and not group.unplaced:
            latency = attempt.last_start - group.arrival
        elif not dead:
            latency = max(now - group.arrival, LEAST_UNPLACED_LATENCY_MS)
        counts = history.counts[group]
        row = (
            history.job.name,
            group.name,
            group.flavor and group.flavor.name,
            group.on_switches,
            dead,
            group.arrival,
            history.duration(group),
            group.count,
            counts.started - counts.killed - counts.lost - counts.beaten,
            counts.killed,
            latency,
            detour,
            len(hops),
            sum(hops) / len(hops) if hops else None,
            counts.copies,
            counts.lost,
            attempt.finished_ms / attempt.finished if attempt and attempt.finished else None,
            attempt and _slowdown(attempt, history.duration(group), running, now),
        )
        self._tables.add("groups", row)


class _Footprints(dict[Group, Footprint]):
    """Those of one job's groups, each worked out when it is first needed."""

    def __init__(self, history: JobHistory, paths: Paths) -> None:
        self._attempts = history.attempts
        self._paths = paths
        self._hops: dict[tuple[Group, Group], float] = {}

    def __missing__(self, group: Group) -> Footprint:
        self[group] = self._paths.footprint(
            np.concatenate(self._attempts[group].machines), not group.on_switches
        )
        return self[group]

    def hops(self, a: Group, b: Group) -> float:
        if (a, b) not in self._hops:
            self._hops[a, b] = self._hops[b, a] = self._paths.hops(self[a], self[b])
        return self._hops[a, b]


def _slowdown(attempt: Attempt, duration: int | None, running: Iterable[Batch], now: int) -> float | None:
    """Real time over work done, of the finished tasks and of those that still run."""
    real, work = attempt.finished_ms, float(attempt.finished * (duration or 0))
    for batch in running:
        real += len(batch.machines) * max(now - batch.start + min(batch.head_start, 0), 0)
        work += len(batch.machines) * batch.done_at(now)
    return real / work if work else None


def _percent(parts: Ints, wholes: Ints) -> list[float | None]:
    return [
        100 * part / whole if whole else None
        for part, whole in zip(parts.tolist(), wholes.tolist(), strict=True)
    ]
