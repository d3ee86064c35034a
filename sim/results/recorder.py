"""Turns what happens in a run into the rows of its result."""

import time
from collections.abc import Callable, Collection, Iterable
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from hire.common.types import Ints
from hire.scheduler.framework.mincost import Network, Solver
from hire.scheduler.framework.policy import Decisions, Policy
from hire.scheduler.model.jobs import Composite, Group, Job
from hire.scheduler.model.ledger import CPU, MEM, Cluster
from hire.sim.engine.history import History, Mishaps, Stint
from hire.sim.engine.progress import Batch
from hire.sim.results.fairness import tenant_fairness
from hire.sim.results.paths import Footprint, Paths
from hire.sim.results.store import Tables

JobState = Literal["finished", "running", "waiting", "rejected"]
LEAST_UNPLACED_LATENCY_MS = 1000
UNCOUNTED_SERVICE = "r2p2"
"""The published switch utilisation leaves it out."""
_NO_MISHAPS = Mishaps()


@runtime_checkable
class Solving(Protocol):
    """A policy that holds its solver in this attribute has it timed."""

    solver: Solver


class Recorder:
    def __init__(
        self, cluster: Cluster, tables: Tables, on_sample: Callable[[int], None] | None = None
    ) -> None:
        self._cluster = cluster
        self._tables = tables
        self._on_sample = on_sample
        self._paths = Paths(cluster.topology)
        self._server: list[int] = cluster.server_capacity[0].tolist()
        self._solver_ms: float | None = None

    def time_solver(self, policy: object) -> None:
        if not isinstance(policy, Solving):
            return
        solver = policy.solver

        def timed(network: Network) -> Ints:
            began = time.perf_counter()
            flows = solver(network)
            self._solver_ms = (self._solver_ms or 0) + 1000 * (time.perf_counter() - began)
            return flows

        policy.solver = timed

    def round(self, policy: Policy, pending: Collection[Job], now: int) -> Decisions:
        """Hold a round, and note what it took."""
        self._solver_ms = None
        began = time.perf_counter()
        decisions = policy.round(self._cluster, pending, now)
        wall_ms = 1000 * (time.perf_counter() - began)
        placed = sum(len(machines) for _, machines in decisions.placements)
        self._tables.add("rounds", (now, len(pending), placed, decisions.think_ms, wall_ms, self._solver_ms))
        return decisions

    def sample(self, now: int, jobs: Iterable[Job], pending: Collection[Job]) -> None:
        cluster = self._cluster
        used = cluster.switch_capacity - cluster.switch_free
        overall = _percent(used.sum(axis=0), cluster.switch_capacity.sum(axis=0))
        servers = [100 * load for load in cluster.server_loads]
        jain = tenant_fairness(jobs, pending, self._server, now)
        self._tables.add("samples", (now, len(pending), *servers, *overall, *self._utilisation(used), jain))
        if self._on_sample:
            self._on_sample(now)

    def _utilisation(self, used: Ints) -> list[float | None]:
        """[resource]: the load of each service's switches, less what it reserves beyond its real need."""
        cluster = self._cluster
        counted = np.array(cluster.services) != UNCOUNTED_SERVICE
        tasks = cluster.service_tasks[counted]
        services = (tasks > 0).sum(axis=0)
        needless = (tasks - 1).clip(0).sum(axis=1) @ cluster.shared[counted] * cluster.shared_per_task
        return _percent(services @ used - needless, services @ cluster.switch_capacity)

    def job(
        self,
        history: History,
        state: JobState,
        now: int,
        reason: str | None = None,
        running: Callable[[Group], Iterable[Batch]] = lambda _: (),
    ) -> None:
        """Write all rows of a job: when it finishes, when it is rejected, or when the run ends."""
        job = history.job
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
                if group.arrival <= now and (not group.dead or group in history.starts):
                    self._group(history, group, footprints, now, running(group))

    def _size(self, history: History) -> tuple[float, float]:
        """Its work in whole servers times ms, and the least that it could take alone on the cluster."""
        job, (cpu, mem) = history.job, self._server
        cpu_ms = mem_ms = last_end = 0
        for group in job.groups:
            if group.materialised and (duration := history.duration(group)):
                last_end = max(last_end, group.arrival + duration)
                if group.service is None:
                    cpu_ms += group.count * duration * group.demand[CPU]
                    mem_ms += group.count * duration * group.demand[MEM]
        work = max(cpu_ms / cpu, mem_ms / mem)
        return work, max(last_end - job.arrival, work / len(self._cluster.server_free))

    def _composite(self, history: History, composite: Composite, now: int) -> bool:
        """Returns whether it was served."""
        chosen = composite.chosen
        flavor = chosen if chosen and chosen.inc else next(f for f in composite.flavors if f.inc)
        arrival = min(group.arrival for group in flavor.groups)
        if arrival > now:
            return False
        served = flavor is chosen and not any(group.unplaced for group in flavor.groups)
        given_up = any(group in history.kills for group in flavor.groups)
        switch_tasks = switch_ms = 0
        for group in flavor.groups:
            if group.service is not None:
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
        self, history: History, group: Group, footprints: "_Footprints", now: int, running: Iterable[Batch]
    ) -> None:
        dead = group.dead
        latency = detour = None
        hops = []
        if stint := history.stints.get(group):
            partners = [partner for partner in group.links if partner in history.stints]
            hops = [footprints.hops(group, partner) for partner in partners]
            others = [p for p in partners if (p.service is None) != (group.service is None)]
            if others and not group.unplaced:
                detour = self._paths.detour([footprints[side] for side in (group, *others)])
        if stint and not group.unplaced:
            latency = stint.last_start - group.arrival
        elif not dead:
            latency = max(now - group.arrival, LEAST_UNPLACED_LATENCY_MS)
        killed, mishaps = history.kills.get(group, 0), history.mishaps.get(group, _NO_MISHAPS)
        row = (
            history.job.name,
            group.name,
            group.flavor and group.flavor.name,
            group.service is not None,
            dead,
            group.arrival,
            history.duration(group),
            group.count,
            history.starts.get(group, 0) - killed - mishaps.lost - mishaps.beaten,
            killed,
            latency,
            detour,
            len(hops),
            sum(hops) / len(hops) if hops else None,
            mishaps.copies,
            mishaps.lost,
            stint.finished_ms / stint.finished if stint and stint.finished else None,
            stint and _slowdown(stint, history.duration(group), running, now),
        )
        self._tables.add("groups", row)


class _Footprints(dict[Group, Footprint]):
    """Those of one job's groups, each worked out when it is first needed."""

    def __init__(self, history: History, paths: Paths) -> None:
        self._stints = history.stints
        self._paths = paths
        self._hops: dict[tuple[Group, Group], float] = {}

    def __missing__(self, group: Group) -> Footprint:
        self[group] = self._paths.footprint(
            np.concatenate(self._stints[group].machines), group.service is None
        )
        return self[group]

    def hops(self, a: Group, b: Group) -> float:
        if (a, b) not in self._hops:
            self._hops[a, b] = self._hops[b, a] = self._paths.hops(self[a], self[b])
        return self._hops[a, b]


def _slowdown(stint: Stint, duration: int | None, running: Iterable[Batch], now: int) -> float | None:
    """Real time over work done, of the finished tasks and of those that still run."""
    real, work = stint.finished_ms, float(stint.finished * (duration or 0))
    for batch in running:
        real += len(batch.machines) * max(now - batch.start, 0)
        work += len(batch.machines) * batch.done_at(now)
    return real / work if work else None


def _percent(parts: Ints, wholes: Ints) -> list[float | None]:
    return [
        100 * part / whole if whole else None
        for part, whole in zip(parts.tolist(), wholes.tolist(), strict=True)
    ]
