"""The `traffic` of a request's composites, as exchanges between its groups."""

from collections.abc import Mapping, Sequence

from hire.scheduler.model import Exchange, Flavor, Job
from hire.scheduler.requests.parsing import Request
from hire.topologies.routes import Route


def add_exchanges(job: Job, request: Request, flavors: Mapping[str, Sequence[Flavor]]) -> None:
    """One for each flavor of a composite with traffic, if `job` has that composite or some of its workers.

    `flavors` are by composite, and may be of earlier jobs. Those are left alone until `share_exchanges`.
    """
    own = {composite.name for composite in job.composites}
    for name, composite in request.composites.items():
        if not (traffic := composite.traffic):
            continue
        partners = request.partners(name)
        if own.isdisjoint([name, *partners]) or not all(map(flavors.get, [name, *partners])):
            continue
        workers = [flavors[partner][0].groups[0] for partner in partners]
        for flavor in flavors[name][0].composite.flavors:
            implementation = composite.implementations[flavor.name]
            kinds = {group.on_switches: group for group in flavor.groups}
            in_ring = traffic.pattern == "allreduce" and bool(implementation.parameters.get("ring"))
            offload = implementation.switches.offload if implementation.switches else None
            Exchange(
                name, traffic, workers, kinds.get(False), kinds.get(True), in_ring, offload, only_for=job
            )


def share_exchanges(job: Job) -> set[str]:
    """Once it is placed, the job's exchanges replace those of the same name in the request's other groups.

    Returns their names, which are those of their composites.
    """
    exchanges = list(dict.fromkeys(exchange for group in job.groups for exchange in group.exchanges))
    names = {exchange.name for exchange in exchanges}
    for group in {group for exchange in exchanges for group in exchange.groups if group.job is not job}:
        kept = [exchange for exchange in group.exchanges if exchange.name not in names]
        group.exchanges = (*kept, *(exchange for exchange in exchanges if group in exchange.groups))
    return names


def paths_of(flavor: Flavor) -> tuple[Route, ...]:
    """Those chosen for the traffic that its composite states."""
    own = (exchange for exchange in flavor.groups[0].exchanges if exchange.name == flavor.composite.name)
    return next((exchange.paths for exchange in own), ())
