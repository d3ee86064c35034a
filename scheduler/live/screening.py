"""Sorting out what a cluster could never run, however empty it were."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from hire.common.errors import unknown
from hire.scheduler.live.packing import pack
from hire.scheduler.model.jobs import Flavor, Job
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.model.pools import SRAM
from hire.scheduler.requests.expansion import expand
from hire.scheduler.requests.parsing import Implementation, Request

REFUSED = "known to refuse its entries"

RunFilter = Callable[[Implementation], str | None]
"""Why an implementation cannot be run, if it cannot."""
Bans = Mapping[int | str, str]
"""For a switch, or a `composite/implementation`: why a request is not to have it.

`composite/implementation/BYTES` bans only that much SRAM and less, which could not hold its data.
"""


class Screening(NamedTuple):
    """What an empty cluster could do for a request. The mappings are by composite."""

    viable: dict[str, list[Implementation]]
    ruled_out: dict[str, list[str]]
    rejection: str | None
    """Why the whole request can never run, if that is so."""


def shortage(flavor: Flavor, cluster: Cluster) -> str | None:
    """Why the flavor does not fit by itself. None if it does."""
    return cluster.over_quota(flavor.groups) or next(filter(None, map(cluster.why_not, flavor.groups)), None)


def _joint_excess(job: Job, cluster: Cluster) -> str | None:
    """How a quota keeps out a job whose composites fit one by one, if it does."""
    fitting = [[f for f in composite.flavors if not shortage(f, cluster)] for composite in job.composites]
    choices = ([each[0] for each in fitting if each], [each[-1] for each in fitting if each])
    excesses = [cluster.over_quota([g for flavor in flavors for g in flavor.groups]) for flavors in choices]
    return f"each composite fits alone, but in all {excesses[0]}" if all(excesses) else None


def why_waiting(job: Job, cluster: Cluster) -> str:
    for composite in job.composites:
        causes = [shortage(flavor, cluster) for flavor in composite.flavors]
        if all(causes):
            return f"{composite.name}: {'; '.join(map(str, causes))}"
    return (
        _joint_excess(job, cluster)
        or "each composite fits alone, but there is not yet room for all of them at once"
    )


def banned_switches(bans: Bans) -> dict[int, str]:
    return {what: why for what, why in bans.items() if isinstance(what, int)}


def screen(request: Request, bans: Bans, empty: Cluster, cannot_run: RunFilter) -> Screening:
    """Changes none of its arguments. It may take an exact search, and so seconds."""
    found, refusing = Screening({}, {}, None), banned_switches(bans)
    everything = {
        name: [
            _large_enough(each, f"{name}/{each.name}/", bans, empty) for each in c.implementations.values()
        ]
        for name, c in request.composites.items()
    }
    for composite in expand(request, everything, empty, 0, {REFUSED: refusing}).composites:
        viable, causes = found.viable[composite.name], found.ruled_out[composite.name] = [], []
        for implementation, flavor in zip(everything[composite.name], composite.flavors, strict=True):
            unfit = bans.get(f"{composite.name}/{implementation.name}")
            if typo := _unknown_host(implementation, empty):
                return found._replace(rejection=f"{composite.name}: {typo}")
            if cause := implementation.obstacle or unfit or cannot_run(implementation):
                causes.append(f"{implementation.name} cannot run: {cause}")
            elif cause := shortage(flavor, empty):
                causes.append("; ".join([*refusing.values(), f"even on an empty cluster, {cause}"]))
            else:
                viable.append(implementation)
        if not viable:
            return found._replace(rejection=f"{composite.name}: {'; '.join(causes)}")
    if pack(job := expand(request, found.viable, empty, 0, {REFUSED: refusing}), empty) == "impossible":
        return found._replace(
            rejection=_joint_excess(job, empty)
            or "each composite fits alone, but even an empty cluster cannot hold them all at once"
        )
    return found


def _large_enough(implementation: Implementation, prefix: str, bans: Bans, empty: Cluster) -> Implementation:
    """With twice the SRAM that was found too small, as far as its bounds and the largest switch allow."""
    need = implementation.switches
    found = {int(str(what)[len(prefix) :]): why for what, why in bans.items() if str(what).startswith(prefix)}
    if not need or (too_small := max(found, default=-1)) < need.demand[SRAM]:
        return implementation
    most = need.sram_bounds.most if need.sram_bounds else 0
    if (sram := min(2 * too_small, most, int(empty.switches.capacity[SRAM].max()))) <= too_small:
        return replace(implementation, obstacle=found[too_small])
    return replace(
        implementation, switches=replace(need, demand=(*need.demand[:SRAM], sram, *need.demand[SRAM + 1 :]))
    )


def _unknown_host(implementation: Implementation, cluster: Cluster) -> str | None:
    names, need = cluster.servers.names, implementation.servers
    hosts = sorted(need.hosts or () if need else ())
    return next((unknown("host", host, names) for host in hosts if host not in names), None)
