"""From a request to task groups and flavors, and from placed groups back to an assignment."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from types import MappingProxyType

import numpy as np
from pydantic import TypeAdapter

from hire.common.types import Json
from hire.scheduler.model import Cluster, Composite, Flavor, Group, Job, SpreadLimits
from hire.scheduler.model.pools import SRAM
from hire.scheduler.model.shapes import arranged
from hire.scheduler.requests.exchanges import add_exchanges, paths_of
from hire.scheduler.requests.parsing import CompositeRequest, Implementation, Request, ServerNeed, SwitchNeed
from hire.topologies.graph import Topology
from hire.topologies.routes import Route

Avoided = Mapping[str, Collection[int]]
"""Switches that are not to be used, by what they are, such as "drained or down"."""


@dataclass(frozen=True)
class Assignment:
    """Where a composite runs."""

    implementation: str
    switches: tuple[int, ...]
    """Distinct. A chain runs from head to tail; in a tree, the children of i are 2i + 1 and 2i + 2."""
    servers: tuple[int, ...]
    """One for each container."""
    paths: tuple[Route, ...] = ()
    """Those that were chosen for its traffic."""
    sram: int | None = None
    """Bytes on each switch, if it has been resized."""

    def as_json(self) -> Json:
        """Without the optional fields that it does not use."""
        fields: Json = json.loads(json.dumps(asdict(self)))
        return {name: value for name, value in fields.items() if value or name in ("switches", "servers")}

    @classmethod
    def from_json(cls, fields: Json) -> "Assignment":
        return TypeAdapter(cls).validate_python(fields)


def _switch_group(name: str, job: Job, service: str, need: SwitchNeed, cluster: Cluster) -> Group:
    """A tree is one group, which makes its switches distinct."""
    group = Group(name, job, need.count, need.demand, job.arrival, None, cluster.services.index(service))
    switches, group.sram_bounds = cluster.topology.switches, need.sram_bounds
    group.restrict("ruled out by locality", np.array([need.locality in ("any", s.tier) for s in switches]))
    group.restrict("ruled out by p4v", np.array([not need.p4v.isdisjoint(s.type.p4v) for s in switches]))
    return group


def _server_group(name: str, job: Job, need: ServerNeed, cluster: Cluster) -> Group:
    group = Group(name, job, need.count, need.demand, job.arrival, None, profile=need.profile)
    if need.extras:
        cluster.servers.demand_extras(group, need.extras)
    if need.hosts:
        group.restrict(
            "not among its hosts", np.array([name in need.hosts for name in cluster.servers.names])
        )
    if need.spread in ("server", "rack"):
        group.spread = SpreadLimits(per_server=1, per_rack=1 if need.spread == "rack" else need.count)
    return group


def _flavor(
    job: Job, composite: Composite, implementation: Implementation, cluster: Cluster, avoid: Avoided
) -> Flavor:
    """Its switch group first, if it has one."""
    flavor = Flavor(implementation.name, composite)
    name = f"{job.name}/{composite.name}/{implementation.name}"
    if implementation.switches:
        flavor.groups.append(_switch_group(name, job, implementation.name, implementation.switches, cluster))
        for cause, switches in avoid.items():
            flavor.groups[0].restrict(
                cause, np.isin(np.arange(cluster.switches.size), list(switches), invert=True)
            )
    if implementation.servers:
        flavor.groups.append(_server_group(name, job, implementation.servers, cluster))
    for group in flavor.groups:
        group.flavor = flavor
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
    avoid: Avoided = MappingProxyType({}),
    held: Mapping[str, Flavor] = {},
) -> Job:
    """A job for the composites in `options`. It is linked to the request's others, which are `held`."""
    job = Job(request.name, now, request.priority == "high", tenant=request.tenant)
    flavors = {name: [flavor] for name, flavor in held.items()}
    for name, implementations in options.items():
        composite = Composite(name, movable=request.composites[name].movable)
        composite.flavors = [_flavor(job, composite, each, cluster, avoid) for each in implementations]
        if len(composite.flavors) == 1:
            composite.chosen = composite.flavors[0]
        job.composites.append(composite)
        job.groups += [group for flavor in composite.flavors for group in flavor.groups]
        flavors[name] = composite.flavors
    for group in job.groups:
        group.duration = request.duration
    for source, target in request.connections:
        entries = [_endpoint(flavor, request, ("front", "mesh")) for flavor in flavors.get(target, ())]
        for flavor in flavors.get(source, ()):
            leaving = _endpoint(flavor, request, ("front", "mesh", "tree"))
            if source in options:
                leaving.links += entries
            elif target in options:
                for entry in entries:
                    entry.callers += (leaving,)
    add_exchanges(job, request, flavors)
    return job


def _endpoint(flavor: Flavor, request: Request, through_switches: Collection[str]) -> Group:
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
            (switches if group.on_switches else servers).extend([machine] * tasks)
    if need is None:
        return Assignment(flavor.name, (), tuple(servers), paths_of(flavor))
    sram, shaped = flavor.groups[0].demand[SRAM], tuple(arranged(need.shape, switches, topology))
    return Assignment(
        flavor.name, shaped, tuple(servers), paths_of(flavor), None if sram == need.demand[SRAM] else sram
    )


def sram_of(placed: Assignment, composite: CompositeRequest) -> int:
    """The bytes that it has on each of its switches."""
    need = composite.implementations[placed.implementation].switches
    return placed.sram or (need.demand[SRAM] if need else 0)
