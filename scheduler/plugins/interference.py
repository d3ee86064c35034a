"""Interference: what more tasks on a server would cost in slowdown, their own and their neighbours'.

Every job counts alike, however wide it is, so that a wide one does not crowd out many small ones.
"""

from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Ints, Mask
from hire.scheduler.framework.composition import PolicyPlugin, Round
from hire.scheduler.model import CPU, Cluster, Group
from hire.scheduler.model.neighbours import WHOLE_JOB, Residents, part_of_job
from hire.scheduler.profiles.profile import SHARED, Pressure

UNPROFILED = Pressure(cpu=1).vector
"""A task with no profile is taken to use the cores that it asked for, and nothing else."""
CANDIDATE_SERVERS = 128
"""Those that are priced for a group, unless it has more tasks."""
STEPS = np.array([1 / 16, 1 / 4, 1 / 2, 3 / 4, 1])
"""Slowdown is not linear, so a server makes an offer up to each of these shares of the largest room."""
BREACH = 10**6
"""Dearer than any place that keeps high-priority work within its limit."""
PROTECTED_SLOWDOWN = 1.1
"""That limit. No task pushes high-priority work beyond it while any other server has room."""
HARM_COST = 4000
"""Of slowing one job by 100 %."""
PRIORITY_WEIGHT = 10
"""How many times as much the slowdown of high-priority work counts."""
QUIET = 0.3
"""How many jobs are expected for each that runs now, and will want a quiet server."""


class Offers(NamedTuple):
    """Room for a group's tasks, as arrays [offer], cheapest first. A server may come again, dearer."""

    servers: Ints
    tasks: Ints
    costs: Floats
    """Of one task."""


class _Harm(NamedTuple):
    """Each is [server, step], and the first two are slowdowns less 1, summed over jobs by their weights."""

    present: Floats
    """To those on the server, the new tasks included."""
    future: Floats
    """To those that are yet to come."""
    breached: Mask
    """Whether a high-priority task there would be slowed further, and beyond the limit."""


class InterferenceCosts(PolicyPlugin):
    """Prices servers by the profiles of what runs there. It does nothing until a profile is in play."""

    def prepare(self, round: Round) -> None:
        self._cluster = round.cluster
        self._in_play = bool(round.cluster.neighbours)
        self._pressures: Pressures | None = None

    def pressures_for(self, group: Group) -> "Pressures | None":
        if self._pressures is None and (self._in_play or group.profile is not None):
            self._pressures = Pressures(self._cluster)
        return self._pressures


class Pressures:
    """A round's working copy of who runs where, and of the pressure on each server."""

    def __init__(self, cluster: Cluster) -> None:
        self._neighbours = cluster.neighbours.copy()
        # [server]
        self._server_cpu: Ints = cluster.servers.capacity[CPU]
        self._load: Floats = 1 - cluster.servers.free[CPU] / self._server_cpu
        # [server, SHARED]: of all its tasks
        self._pressure: Floats = np.outer(self._load, UNPROFILED)
        for residents in self._neighbours:
            self._pressure += np.outer(residents.cpu / self._server_cpu, residents.exerts - UNPROFILED)
        self._at_stake: dict[int, Floats] = {}

    def allocate(
        self, round: Round, group: Group, wanted: int, room: Ints, own_terms: dict[str, Floats]
    ) -> Ints:
        """The cheapest server for each task, counted as running there.

        `room` and `own_terms`, which are the placer's costs of one task, are [server].
        """
        own_costs: Floats = sum(own_terms.values(), np.zeros(len(room)))
        servers = self._candidates(group, wanted, room.nonzero()[0], own_costs)
        steps = np.unique(np.ceil(STEPS * min(room.max(), wanted))).astype(np.int64)
        # [server, step]
        tasks = np.minimum(steps, room[servers, None])
        harm = self._harm(group, servers, tasks)
        slopes = (HARM_COST * _rising_slopes(tasks, harm.present + harm.future)).clip(0, BREACH)
        protection = BREACH * np.logical_or.accumulate(harm.breached, axis=1)
        costs = slopes + (protection + own_costs[servers, None])
        sizes = np.diff(tasks, prepend=0)
        kept = np.flatnonzero(sizes)
        kept = kept[costs.take(kept).argsort(kind="stable")]
        offers = Offers(servers[kept // len(steps)], sizes.take(kept), costs.take(kept))
        if round.cluster.explains:
            quiet = np.minimum(HARM_COST * harm.future / tasks, slopes)
            terms = {name: term[offers.servers] for name, term in own_terms.items()}
            added = {"interference": slopes - quiet, "quiet": quiet, "protection": protection}
            round.decisions.explain(
                group, offers.servers, **terms, **{n: t.take(kept) for n, t in added.items()}
            )
        chosen = round.draft.within_rules(group, offers.servers.repeat(offers.tasks))[:wanted]
        self._add(group, chosen)
        return chosen

    def _add(self, group: Group, machines: Ints) -> None:
        servers, tasks = np.unique(machines, return_counts=True)
        load = tasks * group.demand[CPU] / self._server_cpu[servers]
        self._load[servers] += load
        self._pressure[servers] += np.outer(load, _exerts(self._neighbours.of(group)))
        self._neighbours.book(group, servers, tasks)

    def _candidates(self, group: Group, tasks: int, servers: Ints, own_costs: Floats) -> Ints:
        """The cheapest of `servers` for one task, were the slowdown of its neighbours linear."""
        wanted = max(CANDIDATE_SERVERS, tasks)
        if len(servers) <= wanted or group.spread:
            return servers
        own, load = self._neighbours.of(group), group.demand[CPU] / self._server_cpu[servers]
        harm = load * self._stakes(own).take(servers) + self._future(own, servers, load[:, None])[:, 0]
        if own:
            slowdown = own.profile.slowdown(self._pressure[servers].clip(min=0))
            harm += _weight(own) * part_of_job(group) * (slowdown - 1)
        costs = HARM_COST * harm + own_costs.take(servers)
        return servers.take(np.sort(costs.argsort(kind="stable")[:wanted]))

    def _stakes(self, own: Residents | None) -> Floats:
        """[server]: the harm to those that run there, if a server's worth of such tasks were beside them."""
        if (program := id(own and own.profile)) not in self._at_stake:
            stakes = self._at_stake[program] = np.zeros(len(self._load))
            for residents in self._neighbours:
                excess = residents.profile.slowdown(_exerts(own)[None]).item() - 1
                stakes += _weight(residents) * excess * residents.parts
        return self._at_stake[program]

    def _future(self, own: Residents | None, servers: Ints, load: Floats) -> Floats:
        """[server, step]: of so much more `load` there.

        Jobs to come are taken to be like those that run now. They will seek the quietest servers, so the
        first of a server's cores harms them most, and the last not at all.
        """
        idle = 1 - self._load[servers, None]
        return np.asarray(QUIET * self._stakes(own).mean() * (idle**2 - (idle - load) ** 2))

    def _harm(self, group: Group, servers: Ints, tasks: Ints) -> _Harm:
        """Of so many more `tasks` [server, step] of the group on each of `servers`."""
        own = self._neighbours.of(group)
        tasks = np.column_stack([np.zeros_like(servers), tasks])
        load = tasks * group.demand[CPU] / self._server_cpu[servers, None]
        pressure = self._pressure[servers, None] + load[:, :, None] * _exerts(own)
        total = np.zeros(tasks.shape)
        breached = np.zeros(tasks.shape, dtype=np.bool_)
        for residents in self._neighbours:
            there = np.arange(len(servers)) if residents is own else residents.tasks[servers].nonzero()[0]
            if not len(there):
                continue
            theirs = servers[there, None]
            count, cpu, parts = residents.tasks[theirs], residents.cpu[theirs], residents.parts[theirs]
            if residents is own:
                count, cpu = count + tasks, cpu + tasks * group.demand[CPU]
                parts = parts + tasks * part_of_job(group)
            slowdown = _slowdown(
                residents, pressure[there], cpu / self._server_cpu[theirs] / np.maximum(count, 1)
            )
            total[there] += _weight(residents) * parts * (slowdown - 1)
            if residents.high_priority:
                before = np.where(count[:, :1], slowdown[:, :1], 1)
                breached[there] |= slowdown > np.maximum(before, PROTECTED_SLOWDOWN)
        return _Harm(total[:, 1:] - total[:, :1], self._future(own, servers, load[:, 1:]), breached[:, 1:])


def _weight(residents: Residents) -> float:
    """Of one part of a job."""
    return (PRIORITY_WEIGHT if residents.high_priority else 1) / WHOLE_JOB


def _exerts(residents: Residents | None) -> Floats:
    return residents.exerts if residents else UNPROFILED


def _slowdown(residents: Residents, pressure: Floats, task_load: Floats) -> Floats:
    """[server, step]: of one of them, which feels all of `pressure` but its own."""
    felt = (pressure - task_load[:, :, None] * residents.exerts).round(9).clip(min=0)
    return residents.profile.slowdown(felt.reshape(-1, len(SHARED))).reshape(felt.shape[:2])


def _rising_slopes(tasks: Ints, totals: Floats) -> Floats:
    """[server, step]: the slopes of the lower convex hull of `totals` over `tasks`, from (0, 0).

    The cheapest offers are taken first, so steps that get cheaper must share one price.
    """
    starts, bases = (np.column_stack([np.zeros(len(tasks)), each[:, :-1]]) for each in (tasks, totals))
    # [server, first step, last step]
    spans = tasks[:, None, :] - starts[:, :, None]
    means = (totals[:, None, :] - bases[:, :, None]) / np.maximum(spans, 1)
    least_onwards = np.minimum.accumulate(means[:, :, ::-1], axis=2)[:, :, ::-1]
    first_not_later = np.tri(tasks.shape[1], dtype=np.bool_).T
    return np.asarray(np.where(first_not_later, least_onwards, -np.inf).max(axis=1))
