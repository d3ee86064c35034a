"""Ordering: what each job bids for servers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from operator import itemgetter, truediv

from hire.common.types import Ints
from hire.scheduler.framework.composition import PRIORITY_BITS, Candidate, PolicyPlugin, Round
from hire.scheduler.framework.policy import Ended
from hire.scheduler.model import Cluster, Group, Job
from hire.scheduler.model.pools import LEAST_SIZE
from hire.scheduler.plugins.backlog import Backlog, Urgency
from hire.scheduler.plugins.running import RunningTasks

OVERTAKEN_MS = 600_000
"""For how long narrow groups go before one that needs the whole cluster, and in proportion for others."""
HORIZON = 20
"""In mean run times. Counted run time = horizon * ln(1 + run time / horizon), so far-off work counts less."""
PATIENCE_RUNS = 50
"""Waiting for so many mean run times adds one bit to a bid."""
SLOWDOWN_BITS = 5
"""At full fairness, what a job gains each time that its slowdown doubles."""
NEXT_CHANCE = 3
"""A job's slowdown is reckoned as if it were passed over now, for so many mean run times."""
FRESH_MS, FRESH_SHARE = 200, 0.05
"""A bid stands for max(FRESH_MS, FRESH_SHARE * wait), unless something happens to its job."""
_LN_2 = math.log(2)


def _serve_group(group: Group, round: Round, bid: float, most: float) -> float:
    if not (tasks := round.draft.unplaced(group)):
        return 0
    size = round.cluster.servers.task_size(group)
    if tasks > 1 + most / size:
        tasks = int(1 + most / size)
    return size * round.placer.allocate(round, group, tasks, bid)


def _serve_groups(groups: list[Group], round: Round, bid: float, most: float) -> float:
    given = 0.0
    for group in groups:
        if given < most:
            given += _serve_group(group, round, bid, most - given)
    return given


def _serve_first_task(group: Group, round: Round, bid: float, _most: float) -> float:
    """Its run time tells of the others'."""
    return (
        _serve_groups([group], round, bid, LEAST_SIZE / 2)
        if round.draft.unplaced(group) == group.unplaced
        else 0
    )


class OldestFirst(PolicyPlugin):
    """High priority first, and then by arrival + OVERTAKEN_MS * (the group's share of the cluster)."""

    def __init__(self, parks: bool) -> None:
        """If it `parks` jobs, `backlog` must be a plug-in too, and the highest bid be served first."""
        self.backlog = Backlog(self._urgency) if parks else None

    def on_start(self, cluster: Cluster) -> None:
        self._totals = [max(total, 1) for total in cluster.servers.total]

    def offer(self, round: Round) -> None:
        groups = round.server_groups
        in_order = sorted(zip(map(self._urgency, groups), groups, strict=True), key=itemgetter(0))
        candidate = partial(_candidate, round.now)
        round.candidates += starmap(candidate, in_order)
        if self.backlog and not self.backlog.empty:
            round.backlog = starmap(candidate, self.backlog.groups(round))

    def _urgency(self, group: Group) -> Urgency:
        share = group.count * max(map(truediv, group.need, self._totals))
        return not group.job.high_priority, group.arrival + OVERTAKEN_MS * (share if share < 1 else 1)


def _candidate(now: int, urgency: Urgency, group: Group) -> Candidate:
    """It bids a bit for each doubling of the seconds for which it is overdue."""
    low, due = urgency
    bid = PRIORITY_BITS * (not low) + math.asinh((now - due) / 1000) / _LN_2
    return Candidate(bid, group.job, partial(_serve_group, group))


@dataclass(eq=False, slots=True)
class _Standing:
    """A job's bids, and the time at which they must be worked out again."""

    candidates: list[Candidate]
    stale_at: float


class LeastWorkFirst(PolicyPlugin):
    """bid = -log2(the job's work left), plus bits for priority, waiting and, with `fairness`, slowdown.

    Fractional flow time counts each piece of a job's work as that share of the job, so it falls fastest
    when the job with the least work left runs first. The first task of each group also bids for itself.
    """

    def __init__(
        self, running: RunningTasks, fairness: float, on_new: Callable[[float, list[Group]], None]
    ) -> None:
        """`on_new` is told the bid and the groups of each job that was not waiting."""
        self._running = running
        self._fairness = fairness
        self._on_new = on_new

    def on_start(self, cluster: Cluster) -> None:
        self._standing: dict[Job, _Standing] = {}

    def prepare(self, round: Round) -> None:
        known = self._standing
        round.due = [job for job in round.pending if job not in known or known[job].stale_at <= round.now]

    def offer(self, round: Round) -> None:
        known = self._standing
        waiting: dict[Job, list[Group]] = {job: [] for job in round.due}
        for group in round.server_groups:
            waiting[group.job].append(group)
        for job, groups in waiting.items():
            standing = self._bids(job, groups, round.now)
            if job in round.contested:
                standing.stale_at = round.now
            if job not in known and groups:
                self._on_new(standing.candidates[0].bid, groups)
            known[job] = standing
        if len(known) > len(round.pending):
            self._standing = {job: known[job] for job in round.pending}
        for standing in self._standing.values():
            round.candidates += standing.candidates

    def on_placement(self, group: Group, machines: Ints, start: int) -> None:
        self._refresh(group.job)

    def ended(self, tasks: Ended) -> None:
        self._refresh(tasks.group.job)

    def on_requeue(self, group: Group) -> None:
        self._refresh(group.job)

    def _refresh(self, job: Job) -> None:
        if standing := self._standing.get(job):
            standing.stale_at = -math.inf

    def _bids(self, job: Job, groups: list[Group], now: int) -> _Standing:
        running = self._running
        next_arrival = min((group.arrival for group in job.groups if group.arrival > now), default=math.inf)
        if not groups:
            return _Standing([Candidate(0, job, partial(_serve_groups, []))], next_arrival)
        mean_ms = running.run_times.mean_ms
        horizon_ms = HORIZON * mean_ms
        lengths = {group: running.expected_ms(group, now) for group in groups}
        # In server-seconds
        task_work = {
            group: running.size(group) * horizon_ms * math.log1p(length / horizon_ms) / 1000
            for group, length in lengths.items()
        }
        waited = now - min(group.arrival for group in groups)
        bonus = PRIORITY_BITS * job.high_priority + waited / (PATIENCE_RUNS * mean_ms)
        if self._fairness:
            started = (running.expected_ms(group, now) for group in running.tracks.get(job, ()))
            slowdown = 1 + (waited + NEXT_CHANCE * mean_ms) / max(*lengths.values(), *started, 1)
            bonus += self._fairness * SLOWDOWN_BITS * math.log2(slowdown)
        bid = bonus - math.log2(sum(group.unplaced * work for group, work in task_work.items()))
        longest_first = sorted(groups, key=lengths.__getitem__, reverse=True)
        candidates = [Candidate(bid, job, partial(_serve_groups, longest_first))]
        candidates += [
            Candidate(bonus - math.log2(len(groups) * work), job, partial(_serve_first_task, group))
            for group, work in task_work.items()
            if not group.started
        ]
        return _Standing(candidates, min(now + max(FRESH_MS, FRESH_SHARE * waited), next_arrival))
