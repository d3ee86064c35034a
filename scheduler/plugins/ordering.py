"""Ordering: what each job bids for servers."""

import math
from collections.abc import Callable
from operator import le

from hire.common.types import Ints
from hire.scheduler.framework.composition import PRIORITY_BITS, Candidate, PolicyPlugin, Round
from hire.scheduler.framework.policy import Ended
from hire.scheduler.model import Cluster, Group, Job
from hire.scheduler.plugins.backlog import Backlog
from hire.scheduler.plugins.running import RunningTasks

PATIENCE_RUNS = 50
"""Waiting for so many mean run times adds one bit to a bid."""
SLOWDOWN_BITS = 5
"""At full fairness, what a job gains each time that its slowdown doubles."""
FRESH_SHARE = 0.25
"""Unless something happens to its job, a bid stands for FRESH_SHARE * (wait + mean run time)."""


def _serve_group(group: Group, round: Round, bid: float, most: float) -> bool:
    if not (unplaced := round.draft.unplaced(group)):
        return False
    tasks = (
        unplaced if most == math.inf else min(unplaced, 1 + int(most / round.draft.servers.task_size(group)))
    )
    allowed = 0 if round.is_hopeless(group) else min(tasks, round.draft.allowance(group))
    if not allowed or round.placer.allocate(round, group, allowed, bid) < tasks:
        round.turned_away.add(group)
        return False
    return tasks < unplaced


def _serve_first_task(group: Group, round: Round, bid: float, _most: float) -> bool:
    """Its run time tells of the others'."""
    if round.draft.unplaced(group) == group.count:
        _serve_group(group, round, bid, 0)
    return False


class LeastWorkFirst(PolicyPlugin):
    """bid = -log2(the job's work left) + bits for priority, waiting and slowdown - bits for overrunning.

    Fractional flow time counts each piece of a job's work as that share of the job, so it falls fastest
    when the job with the least work left runs first. The first task of each group also bids for itself.
    """

    def __init__(
        self,
        running: RunningTasks,
        fairness: float,
        on_new: Callable[[float, list[Group]], None] | None = None,
    ) -> None:
        """`on_new` is told the bid and the groups of each job that was not waiting."""
        self.probes = True
        """Whether the first task of each group bids for itself. Not live, where a request starts whole."""
        self.parks = True
        """Whether a simulated job that waits keeps its bids for a while. A live one may leave unannounced."""
        self._running = running
        self._fairness = fairness
        self._on_new = on_new

    def on_start(self, cluster: Cluster) -> None:
        self.bids: dict[Job, float] = {}
        """Of the jobs that wait for servers."""
        self._backlog = Backlog()
        self._was_short = False
        """Whether the last round turned a group away."""
        self._longest_ms: dict[Job, float] = {}
        self._offered: dict[Job, tuple[list[Candidate], float]] = {}
        """In this round: each job's candidates, and until when they stand."""

    def gang_order(self, groups: list[Group]) -> float:
        """Least work first, in servers * ms."""
        running = self._running
        work = sum(g.count * running.size(g) * running.expected_ms(g, g.arrival) for g in groups)
        return work * 2 ** running.tenant_bits(groups[0].job.tenant) if groups else 0

    def prepare(self, round: Round) -> None:
        for job in self._running.overran:
            self._backlog.wake(job)
        self._backlog.begin(round)

    def offer(self, round: Round) -> None:
        groups = round.server_groups
        round.roomy = bool(groups) and self._is_roomy(round)
        if round.roomy and not self._on_new:
            # Narrow groups go first, so that they can share a server with their partners.
            size = self._running.size
            round.candidates += [
                Candidate(PRIORITY_BITS * g.job.high_priority - math.log2(g.count * size(g)), g, _serve_group)
                for g in groups
            ]
            return
        waiting: dict[Job, list[Group]] = {}
        for group in groups:
            waiting.setdefault(group.job, []).append(group)
        self._offered = {job: self._bid(job, groups, round) for job, groups in waiting.items()}
        for candidates, _ in self._offered.values():
            round.candidates += candidates

    def _is_roomy(self, round: Round) -> bool:
        """Live, a request that was short of room comes back as a new job, so that cannot be told."""
        if self._backlog or self._was_short or round.cluster.live:
            return False
        asked = [0] * len(round.draft.servers.resources)
        for group in round.server_groups:
            for resource, amount in enumerate(group.need):
                asked[resource] += amount * (group.count - group.started)
        return all(map(le, asked, round.draft.servers.free.sum(axis=1).tolist()))

    def finish(self, round: Round) -> None:
        self._was_short = bool(round.turned_away)
        if not self._offered:
            return
        busy = round.contested.union([group.job for group, _ in round.draft.placements])
        parks = self.parks and not round.cluster.live
        for job, (candidates, until) in self._offered.items():
            if job not in busy and parks:
                later = [group.arrival for group in job.groups if group.arrival > round.now]
                self._backlog.park(job, candidates, min([until, *later]))
        self._offered = {}

    def on_arrival(self, job: Job) -> None:
        self._backlog.expect(job)

    def on_requeue(self, group: Group) -> None:
        self._backlog.expect(group.job)

    def on_placement(self, group: Group, machines: Ints, start: int) -> None:
        self._backlog.wake(job := group.job)
        if group.started == group.count and not job.is_pending(start):
            self.bids.pop(job, None)

    def ended(self, tasks: Ended) -> None:
        self._backlog.wake(tasks.group.job)

    def on_departure(self, job: Job) -> None:
        self._backlog.forget(job)
        self.bids.pop(job, None)
        self._longest_ms.pop(job, None)

    def _bid(self, job: Job, groups: list[Group], round: Round) -> tuple[list[Candidate], float]:
        running, now = self._running, round.now
        mean_ms = running.run_times.mean_ms
        lengths = {group: running.expected_ms(group, now) for group in groups}
        # In server-seconds
        task_work = {group: running.size(group) * length / 1000 for group, length in lengths.items()}
        waited = now - min([group.arrival for group in groups])
        longest_ms = self._longest_ms[job] = max(self._longest_ms.get(job, 1), *lengths.values())
        slowdown = 1 + waited / longest_ms
        bonus = (
            PRIORITY_BITS * job.high_priority
            + waited / (PATIENCE_RUNS * mean_ms)
            + self._fairness * SLOWDOWN_BITS * math.log2(slowdown)
            - running.overrun_bits.get(job, 0)
        )
        bid = bonus - math.log2(sum([group.unplaced * work for group, work in task_work.items()]))
        if self._on_new and job not in self.bids:
            self._on_new(bid, groups)
        self.bids[job] = bid
        in_order = sorted(groups, key=lengths.__getitem__, reverse=True)
        candidates = [Candidate(bid, group, _serve_group) for group in in_order]
        if self.probes and not round.roomy and not round.cluster.live:
            candidates += [
                Candidate(bonus - math.log2(len(groups) * work), group, _serve_first_task)
                for group, work in task_work.items()
                if not group.started
            ]
        return candidates, now + FRESH_SHARE * (waited + mean_ms)
