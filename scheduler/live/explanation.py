"""Why a request is where it is: the policy's costs, and what the nearest switches lack."""

import numpy as np

from hire.common.types import Ints, Json
from hire.scheduler.live.isolation import EXPLAINED_MACHINES
from hire.scheduler.live.report import amounts, describe_request
from hire.scheduler.live.scheduler import LiveScheduler, RequestState
from hire.scheduler.live.screening import shortage
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.model.pools import INSTANCES
from hire.scheduler.requests.expansion import expand

NEAREST = 5


def explain(scheduler: LiveScheduler, state: RequestState) -> Json:
    cluster, request = scheduler.cluster, state.request
    topology = cluster.topology
    explanation = describe_request(state, topology)
    racks = topology.racks[[server for placed in state.assignments.values() for server in placed.servers]]
    # [switch]: from the request's nearest server, or from any while it has none
    hops = topology.distances[racks if len(racks) else topology.racks].min(axis=0) + 1
    options = {
        name: list(composite.implementations.values()) for name, composite in request.composites.items()
    }
    for composite in expand(request, options, cluster, 0, scheduler.avoided(state)).composites:
        described = explanation["composites"][composite.name]
        chosen = described["implementation"]
        described["costs"] = [
            {"machine": cluster.pool(group).names[machine], "terms": terms}
            for group in (state.held[composite.name].groups if chosen else ())
            for machine, terms in [
                item for item in state.terms.get(group, {}).items() if item[0] in group.running
            ][:EXPLAINED_MACHINES]
        ]
        described["alternatives"] = [
            {
                "implementation": flavor.name,
                "shortage": shortage(flavor, cluster),
                "nearest": _nearest(flavor.groups[0], cluster, hops) if flavor.inc else [],
            }
            for flavor in composite.flavors
            if flavor.name != chosen
        ]
    return explanation


def _nearest(group: Group, cluster: Cluster, hops: Ints) -> list[Json]:
    """As things stand now. Switches that the request's constraints allow come first."""
    causes, charge = (
        cluster.obstacles(group),
        cluster.switches.charge(group, np.arange(len(hops)))[:INSTANCES].T,
    )
    assert group.allowed is not None
    return [
        {
            "switch": cluster.topology.switches[i].name,
            "hops": int(hops[i]),
            "obstacles": [cause for cause, switches in causes.items() if switches[i]],
            "needs": amounts(*charge[i]),
            "free": amounts(*cluster.switch_free[i]),
        }
        for i in np.lexsort((hops, ~group.allowed))[:NEAREST].tolist()
    ]
