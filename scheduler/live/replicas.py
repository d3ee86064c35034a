"""Keeping a composite's replicas apart by default, and how many failures a placement survives."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, product

from hire.scheduler.live.packing import Packing, pack
from hire.scheduler.model.jobs import Flavor, Group, Job, SpreadLimits
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.requests.parsing import Request, ServerNeed

MOST_FITTED = 8
"""Of a job's replica groups: for how many a spread is searched if they do not all fit at their best."""


def pack_apart(job: Job, request: Request, cluster: Cluster, certain: bool) -> Packing:
    """`pack`, having given each group of replicas that states no `spread` the strictest one that fits.

    Unless `certain`, spreads of which that is not known are left to the policy to try.
    """
    groups = spread_apart([f for composite in job.composites for f in composite.flavors], request, cluster)
    packing = pack(job, cluster)
    if isinstance(packing, list) or not groups or (packing == "unknown" and not certain):
        return packing
    for group in groups:
        group.spread = None
    if isinstance(packing := pack(job, cluster), list):
        _tighten(groups[:MOST_FITTED], lambda _: isinstance(pack(job, cluster), list))
        return pack(job, cluster)
    return packing


def spread_apart(flavors: Sequence[Flavor], request: Request, cluster: Cluster) -> list[Group]:
    """Gives the replicas that state no `spread` the strictest that fits each group alone. Returns those."""
    groups = [
        flavor.groups[-1]
        for flavor in flavors
        if (need := request.composites[flavor.composite.name].implementations[flavor.name].servers)
        and need.replicas
        and need.spread is None
    ]
    for group in groups:
        group.spread = None
    _tighten(groups, cluster.holds)
    return groups


def _tighten(groups: list[Group], fits: Callable[[Group], bool]) -> None:
    """Lowers each group's limit for a server, and then each one's for a rack, as far as `fits` allows."""

    def fits_with(group: Group, limit: str, tasks: int) -> bool:
        group.spread = (group.spread or SpreadLimits(group.count, group.count))._replace(**{limit: tasks})
        return fits(group)

    for limit, group in product(SpreadLimits._fields, groups):
        least = 1 + bisect_left(range(1, group.count), True, key=partial(fits_with, group, limit))
        fits_with(group, limit, least)


def failures_survived(need: ServerNeed | None, servers: Sequence[int]) -> int | None:
    """How many hosts may die, whichever they are, with the data kept. None unless they are replicas."""
    if need is None or need.replicas is None:
        return None
    spare = len(servers) - 1 if need.replicas == "one" else len(servers) // 2
    return sum(lost <= spare for lost in accumulate(sorted(Counter(servers).values(), reverse=True)))
