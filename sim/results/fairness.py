"""How evenly the tenants share the servers at one moment."""

from collections.abc import Collection, Iterable

from hire.scheduler.model import Group, Job, ServerPool

WAITING_MS = 1000
"""A group that arrived more recently is only being placed, and does not count as waiting."""


def tenant_fairness(
    jobs: Iterable[Job],
    pending: Collection[Job],
    servers: ServerPool,
    now: int,
    queued: Collection[Group] = (),
) -> float | None:
    """Jain's index of each tenant's share over its max-min fair share. None unless tenants compete.

    A task counts for its dominant share of the largest server. `queued` groups wait outside their jobs.
    """

    def waiting(group: Group) -> int:
        return group.unplaced if group.arrival <= now - WAITING_MS and group.materialised else 0

    queued = [group for group in queued if group.arrival <= now - WAITING_MS]
    if not queued and not any(not g.on_switches and waiting(g) for job in pending for g in job.groups):
        return None
    held: dict[str, float] = {}
    wanted: dict[str, float] = {}
    for job in jobs:
        for group in job.groups:
            if not group.on_switches and (group.running or waiting(group)):
                size = servers.task_size(group)
                running = sum(group.running.values())
                held[job.tenant] = held.get(job.tenant, 0) + size * running
                wanted[job.tenant] = wanted.get(job.tenant, 0) + size * (running + waiting(group))
    for group in queued:
        held.setdefault(group.job.tenant, 0)
        wanted[group.job.tenant] = wanted.get(group.job.tenant, 0) + servers.task_size(group) * group.count
    if len(held) < 2 or not (total := sum(held.values())):
        return None
    level = _water_level(sorted(wanted.values()), total)
    ratios = [share / min(wanted[tenant], level) for tenant, share in held.items()]
    return sum(ratios) ** 2 / (len(ratios) * sum(ratio**2 for ratio in ratios))


def _water_level(wants: list[float], total: float) -> float:
    """The most that anyone gets if `total` is shared equally, but nobody gets more than it wants."""
    for served, want in enumerate(wants):
        if (level := total / (len(wants) - served)) <= want:
            break
        total -= want
    return level
