"""What more tasks on a server would cost in slowdown, their own and their neighbours', by the profiles."""

from typing import NamedTuple

import numpy as np

from hire.scheduler.jobs import Group
from hire.scheduler.ledger import CPU, Cluster
from hire.scheduler.neighbours import Residents
from hire.scheduler.plus.tuning import Tuning
from hire.scheduler.profiles import SHARED, Floats, Pressure
from hire.topologies.graph import Ints, Mask

UNPROFILED = Pressure(cpu=1).vector
"""A task with no profile is taken to use the cores that it asked for, and nothing else."""
CANDIDATE_SERVERS = 128
"""Those that are priced for a group, unless it has more tasks."""
STEPS = np.array([1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1])
"""Slowdown is not linear, so a server has an arc up to each of these shares of the most that one takes."""
BREACH = 10**6
"""Dearer than any place that keeps high-priority work within its limit."""


class _Harm(NamedTuple):
    """Each is [server, step]."""

    added: Floats
    """To the slowdown of all on the server: each task's less 1, times its CPU and its weight."""
    breached: Mask
    """Whether a high-priority task there would be slowed further, and beyond the limit."""


class Interference:
    """A round's working copy of who runs where."""

    def __init__(self, cluster: Cluster, tuning: Tuning) -> None:
        self._tuning = tuning
        self._server_cpu: int = cluster.server_capacity.item(0, CPU)
        self._neighbours = cluster.neighbours.copy()
        used = self._server_cpu - cluster.server_free[:, CPU]
        # [server, SHARED]: of all its tasks
        self._pressure: Floats = np.outer(used / self._server_cpu, UNPROFILED)
        for residents in self._neighbours:
            self._pressure += np.outer(residents.cpu / self._server_cpu, residents.exerts - UNPROFILED)

    def arcs(self, group: Group, room: Ints, own_costs: Floats) -> tuple[Ints, Ints, Floats]:
        """[arc], cheapest first: its server, its tasks, and the cost of one. The arguments are by server."""
        servers = self._candidates(group, room.nonzero()[0], own_costs)
        steps = np.unique(np.ceil(STEPS * min(room.max(), group.unplaced))).astype(np.int64)
        # [server, step]
        tasks = np.minimum(steps, room[servers, None])
        sizes = np.diff(tasks, prepend=0)
        harm = self._harm(group, servers, tasks)
        costs = self._cost(group, np.diff(harm.added, prepend=0) / np.maximum(sizes, 1))
        costs = np.maximum.accumulate(costs + BREACH * harm.breached, axis=1) + own_costs[servers, None]
        arcs = np.flatnonzero(sizes)
        arcs = arcs[costs.take(arcs).argsort(kind="stable")]
        return servers[arcs // len(steps)], sizes.take(arcs), costs.take(arcs)

    def add(self, group: Group, servers: Ints, tasks: Ints) -> None:
        """`servers` are distinct."""
        own, cpu = self._neighbours.of(group), tasks * group.demand[CPU]
        self._pressure[servers] += np.outer(cpu, self._per_cpu(own))
        self._neighbours.book(group, servers, tasks)

    def terms(self, group: Group, server: int) -> dict[str, float]:
        harm = self._harm(group, np.array([server]), np.array([[1]]))
        return {
            "interference": self._cost(group, harm.added).item(),
            "protection": BREACH * harm.breached.item(),
        }

    def _candidates(self, group: Group, servers: Ints, own_costs: Floats) -> Ints:
        """The cheapest of `servers` for one task, were each neighbour's slowdown linear."""
        wanted = max(CANDIDATE_SERVERS, group.unplaced)
        if len(servers) <= wanted:
            return servers
        own = self._neighbours.of(group)
        full = self._server_cpu * self._per_cpu(own)[None]
        harm = np.zeros(len(servers))
        for residents in self._neighbours:
            slope = (residents.profile.slowdown(full).item() - 1) / self._server_cpu
            harm += self._weight(residents) * slope * residents.cpu.take(servers)
        if own:
            harm += self._weight(own) * (own.profile.slowdown(self._pressure[servers].clip(min=0)) - 1)
        costs = self._cost(group, group.demand[CPU] * harm) + own_costs.take(servers)
        return servers.take(np.sort(costs.argsort(kind="stable")[:wanted]))

    def _cost(self, group: Group, harm: Floats) -> Floats:
        """Of a task of the group that does so much harm."""
        return np.asarray(
            (100 * self._tuning.interference / max(group.demand[CPU], 1) * harm).clip(0, BREACH)
        )

    def _harm(self, group: Group, servers: Ints, tasks: Ints) -> _Harm:
        """Of so many more `tasks` [server, step] of the group on each of `servers`."""
        own = self._neighbours.of(group)
        tasks = np.column_stack([np.zeros_like(servers), tasks])
        cpu = tasks * group.demand[CPU]
        pressure = self._pressure[servers, None] + cpu[:, :, None] * self._per_cpu(own)
        total = np.zeros(tasks.shape)
        breached = np.zeros(tasks.shape, dtype=np.bool_)
        for residents in self._neighbours:
            there = np.arange(len(servers)) if residents is own else residents.tasks[servers].nonzero()[0]
            if not len(there):
                continue
            their_tasks, their_cpu = (
                residents.tasks[servers[there], None],
                residents.cpu[servers[there], None],
            )
            if residents is own:
                their_tasks, their_cpu = their_tasks + tasks, their_cpu + cpu
            slowdown = self._slowdown(residents, pressure[there], their_cpu / np.maximum(their_tasks, 1))
            total[there] += self._weight(residents) * their_cpu * (slowdown - 1)
            if residents.high_priority:
                breached[there] |= slowdown > np.maximum(slowdown[:, :1], self._tuning.protected_slowdown)
        return _Harm(total[:, 1:] - total[:, :1], breached[:, 1:])

    def _slowdown(self, residents: Residents, pressure: Floats, task_cpu: Floats) -> Floats:
        """[server, step]: of one of them, which feels all of `pressure` but its own."""
        felt = (pressure - task_cpu[:, :, None] * self._per_cpu(residents)).round(9).clip(min=0)
        return residents.profile.slowdown(felt.reshape(-1, len(SHARED))).reshape(felt.shape[:2])

    def _per_cpu(self, residents: Residents | None) -> Floats:
        return (residents.exerts if residents else UNPROFILED) / self._server_cpu

    def _weight(self, residents: Residents) -> float:
        return self._tuning.priority_weight if residents.high_priority else 1
