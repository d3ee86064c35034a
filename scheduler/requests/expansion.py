"""From a request to task groups and flavors, and from placed groups back to an assignment."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hire.common.types import Mask
from hire.scheduler.model.jobs import Composite, Flavor, Group, Job
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.requests.parsing import Implementation, Request, SwitchNeed
from hire.topologies.graph import Topology


@dataclass(frozen=True)
class Assignment:
    """Where a composite runs."""

    implementation: str
    switches: tuple[int, ...]
    """Distinct. A chain runs from head to tail; in a tree, the children of i are 2i + 1 and 2i + 2."""
    servers: tuple[int, ...]
    """One for each container."""


def permitted(need: SwitchNeed, topology: Topology) -> Mask:
    """[switch]: whether it meets the request's hard constraints."""
    return np.array(
        [need.locality in ("any", s.tier) and not need.p4v.isdisjoint(s.type.p4v) for s in topology.switches]
    )


def expand_flavor(
    job: Job, composite: Composite, implementation: Implementation, cluster: Cluster, avoid: Collection[int]
) -> Flavor:
    """Its switch group first, if it has one. A tree is one group, which makes its switches distinct."""
    flavor = Flavor(implementation.name, composite)
    name = f"{job.name}/{composite.name}/{implementation.name}"
    if need := implementation.switches:
        allowed = permitted(need, cluster.topology)
        allowed[list(avoid)] = False
        service = cluster.services.index(implementation.name)
        flavor.groups.append(
            Group(name, job, need.count, need.demand, job.arrival, None, service, allowed, flavor)
        )
    if servers := implementation.servers:
        flavor.groups.append(
            Group(
                name,
                job,
                servers.count,
                servers.demand,
                job.arrival,
                None,
                flavor=flavor,
                profile=servers.profile,
            )
        )
    if len(flavor.groups) == 2:
        on_switches, on_servers = flavor.groups
        on_switches.links.append(on_servers)
        on_servers.links.append(on_switches)
    return flavor


def expand(
    request: Request,
    options: Mapping[str, Sequence[Implementation]],
    cluster: Cluster,
    now: int,
    avoid: Collection[int] = (),
    held: Mapping[str, Flavor] = {},
) -> Job:
    """A job for the composites in `options`. It is linked to the request's others, which are `held`."""
    job = Job(request.name, now, request.priority == "high", tenant=request.tenant)
    flavors = {name: [flavor] for name, flavor in held.items()}
    for name, implementations in options.items():
        composite = Composite(name)
        composite.flavors = [expand_flavor(job, composite, each, cluster, avoid) for each in implementations]
        if len(composite.flavors) == 1:
            composite.chosen = composite.flavors[0]
        job.composites.append(composite)
        job.groups += [group for flavor in composite.flavors for group in flavor.groups]
        flavors[name] = composite.flavors
    for group in job.groups:
        group.duration = request.duration
    for source, target in request.connections:
        if source in options and target in flavors:
            for flavor in flavors[source]:
                leaving = _door(flavor, request, ("front", "mesh", "tree"))
                leaving.links += [_door(other, request, ("front", "mesh")) for other in flavors[target]]
    return job


def _door(flavor: Flavor, request: Request, through_switches: Collection[str]) -> Group:
    """The group at which a connection enters or leaves a flavor."""
    need = request.composites[flavor.composite.name].implementations[flavor.name].switches
    return flavor.groups[0 if need and need.shape in through_switches else -1]


def assignment_of(flavor: Flavor, request: Request, topology: Topology) -> Assignment:
    """Gives the switches of a fully placed flavor their shape."""
    need = request.composites[flavor.composite.name].implementations[flavor.name].switches
    switches: list[int] = []
    servers: list[int] = []
    for group in flavor.groups:
        for machine, tasks in sorted(group.running.items()):
            (servers if group.service is None else switches).extend([machine] * tasks)
    if need and need.shape == "chain":
        switches = _short_chain(switches, topology)
    elif need and need.shape == "tree":
        switches = _tree(switches, topology)
    return Assignment(flavor.name, tuple(switches), tuple(servers))


def _short_chain(switches: list[int], topology: Topology) -> list[int]:
    """Starts at the most remote switch and always goes on to the nearest."""
    chain = [max(switches, key=lambda switch: topology.distances[switch, switches].sum())]
    left = [switch for switch in switches if switch != chain[0]]
    while left:
        chain.append(left.pop(int(topology.distances[chain[-1], left].argmin())))
    return chain


def _tree(switches: list[int], topology: Topology) -> list[int]:
    """High, central switches first, so that the leaves are the ones nearest to hosts."""
    return sorted(switches, key=lambda s: (topology.tiers[s], topology.distances[s, switches].sum()))
