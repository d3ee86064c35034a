"""Why a request is where it is: the policy's costs, and what the nearest switches lack."""

import numpy as np

from hire.common.types import Ints, Json
from hire.scheduler.live.report import amounts, describe_request
from hire.scheduler.live.scheduler import LiveScheduler, RequestState
from hire.scheduler.live.shortage import obstacles, shortage
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.requests.expansion import expand

NEAREST = 5


def explain(scheduler: LiveScheduler, ticket: RequestState) -> Json:
    cluster, request = scheduler.cluster, ticket.request
    topology = cluster.topology
    explanation = describe_request(ticket, topology)
    racks = topology.racks[[server for placed in ticket.assignments.values() for server in placed.servers]]
    # [switch]: from the request's nearest server, or from any while it has none
    hops = topology.distances[racks if len(racks) else topology.racks].min(axis=0) + 1
    options = {
        name: list(composite.implementations.values()) for name, composite in request.composites.items()
    }
    avoid = ticket.avoid.keys() | scheduler.closed_switches
    for composite in expand(request, options, cluster, 0, avoid).composites:
        described = explanation["composites"][composite.name]
        chosen = described["implementation"]
        described["costs"] = [
            {"machine": topology.switches[i].name if on_switch else topology.servers[i].name, "terms": terms}
            for (on_switch, i), terms in ticket.costs.get((composite.name, chosen), {}).items()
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
    causes, charge = obstacles(group, cluster), cluster.charge(group)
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
