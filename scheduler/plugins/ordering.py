"""What a job would pay for a server-second.

Fractional flow time counts each piece of a job's work as that share of the job, so it falls fastest when
the job with the least work left runs first. A bid is the binary logarithm of one over that work.
"""

import math
from dataclasses import dataclass

from hire.scheduler.model.jobs import Group, Job
from hire.scheduler.plugins.flow_time_tuning import Tuning
from hire.scheduler.plugins.running import Running

PRIORITY_BITS = 200
"""More than work and fairness can make up for. Only waiting can."""
FRESH_MS = 200
FRESH_SHARE = 0.05
"""An order stands for so long, or for this share of its age, unless something happens to its job."""


@dataclass(eq=False, slots=True)
class Order:
    """A job's server groups that wait, longest first."""

    job: Job
    groups: list[Group]
    bid: float
    probes: list[tuple[float, Group]]
    """The groups with no task started, each with the bid of its first task."""
    stale_at: float


def order_of(
    job: Job, groups: list[Group], running: Running, tuning: Tuning, fairness: float, now: int
) -> Order:
    next_arrival = min((group.arrival for group in job.groups if group.arrival > now), default=math.inf)
    if not groups:
        return Order(job, [], 0, [], next_arrival)
    mean_ms = running.run_times.mean_ms
    horizon_ms = tuning.horizon * mean_ms
    lengths = {group: running.expected_ms(group, now) for group in groups}
    task_work = {
        group: running.size(group) * horizon_ms * math.log1p(length / horizon_ms) / 1000
        for group, length in lengths.items()
    }
    waited = now - min(group.arrival for group in groups)
    bonus = PRIORITY_BITS * job.high_priority + waited / (tuning.patience * mean_ms)
    if fairness:
        started = (running.expected_ms(group, now) for group in running.tracks.get(job, ()))
        slowdown = 1 + (waited + tuning.next_chance * mean_ms) / max(*lengths.values(), *started, 1)
        bonus += fairness * tuning.slowdown_bits * math.log2(slowdown)
    bid = bonus - math.log2(sum(group.unplaced * work for group, work in task_work.items()))
    probes = [
        (bonus - math.log2(len(groups) * work), group)
        for group, work in task_work.items()
        if tuning.probes and not group.started
    ]
    stale_at = min(now + max(FRESH_MS, FRESH_SHARE * waited), next_arrival)
    return Order(job, sorted(groups, key=lengths.__getitem__, reverse=True), bid, probes, stale_at)


def copy_bid(group: Group, tasks: int, running: Running, now: int) -> float:
    work = tasks * running.size(group) * running.expected_ms(group, now) / 1000
    return PRIORITY_BITS * group.job.high_priority - math.log2(work)
