"""Keeping a composite's replicas apart by default, and how many failures a placement survives."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from hire.scheduler.model.jobs import Group, Job, SpreadLimits
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.requests.parsing import Request, ServerNeed


def loosening_spreads(job: Job, request: Request, cluster: Cluster) -> Iterator[None]:
    """Gives the job's replicas that state no `spread` one rule after another, from the strictest.

    First each group is spread over servers and racks as evenly as it fits by itself, then only over
    servers, and then not at all. The caller stops at the first with which the whole job fits.
    """
    groups = [
        flavor.groups[-1]
        for composite in job.composites
        for flavor in composite.flavors
        if (need := request.composites[composite.name].implementations[flavor.name].servers)
        and need.replicas
        and need.spread is None
    ]
    if groups:
        for group in groups:
            _spread_evenly(group, cluster)
        yield
        for group in groups:
            group.spread = group.spread and group.spread._replace(per_rack=group.count)
        yield
        for group in groups:
            group.spread = None
    yield


def _spread_evenly(group: Group, cluster: Cluster) -> None:
    def holds(per_server: int, per_rack: int) -> bool:
        group.spread = SpreadLimits(per_server, per_rack)
        return cluster.holds(group)

    limits = range(1, group.count)
    per_server = 1 + bisect_left(limits, True, key=lambda limit: holds(limit, group.count))
    per_rack = 1 + bisect_left(limits, True, key=lambda limit: holds(per_server, limit))
    group.spread = SpreadLimits(per_server, per_rack)


def failures_survived(need: ServerNeed | None, servers: Sequence[int]) -> int | None:
    """How many hosts may die, whichever they are, with the data kept. None unless they are replicas."""
    if need is None or need.replicas is None:
        return None
    spare = len(servers) - 1 if need.replicas == "one" else len(servers) // 2
    return sum(lost <= spare for lost in accumulate(sorted(Counter(servers).values(), reverse=True)))
