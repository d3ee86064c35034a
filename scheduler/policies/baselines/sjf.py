"""`sjf`: smallest job first. The baseline for flow time; docs/rivals.md describes it."""

from collections.abc import Collection

from hire.scheduler.framework.mincost import think_ms
from hire.scheduler.framework.policy import Events
from hire.scheduler.model import REST_MS, Cluster, Decisions, Draft, Group, Job

UNSTATED_MS = 30_000
"""The duration of a task that states none. Where none does, a job's size is its width."""


class SmallestJobFirst(Events):
    """The job with the least work still to place goes first, by first fit. Later jobs fill what it leaves."""

    def on_start(self, cluster: Cluster) -> None:
        self._size = cluster.servers.task_size

    def gang_order(self, groups: list[Group]) -> float:
        """The work still to place on servers, in servers * ms."""
        return sum([g.unplaced * self._size(g) * (g.duration or UNSTATED_MS) for g in groups])

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        draft = cluster.draft()
        too_large: set[tuple[int, ...]] = set()
        for job in sorted(pending, key=lambda job: (not job.high_priority, self._work(job, now))):
            # A composite's flavor depends on what the one before it took, so those keep their order.
            groups = draft.waiting(job, now)
            for group in groups if job.composites else sorted(groups, key=lambda g: -(g.duration or 0)):
                if group.need not in too_large and not _place(draft, group) and not group.constrained:
                    too_large.add(group.need)
        decisions = draft.decisions()
        for group, machines in decisions.placements if cluster.explains else ():
            decisions.explain(group, machines, position=machines)
        tasks = sum([len(machines) for _, machines in decisions.placements])
        decisions.think_ms = think_ms(tasks, cluster.servers.size + cluster.switches.size)
        decisions.backoff_ms = REST_MS
        return decisions

    def _work(self, job: Job, now: int) -> float:
        """An open composite counts as its server flavor."""
        groups = [g for g in job.waiting(now) if not g.on_switches]
        return self.gang_order([g for g in groups if not (g.flavor and g.undecided and g.flavor.inc)])


def _place(draft: Draft, group: Group) -> bool:
    """Returns whether all its tasks found room."""
    if len(machines := draft.first_fit(group)):
        draft.reserve(group, machines)
    return not draft.unplaced(group)
