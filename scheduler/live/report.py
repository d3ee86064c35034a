"""The state of a live scheduler as plain data: what `plan` and `status` print."""

from collections.abc import Iterable

from hire.common.types import Json
from hire.common.units import PERCENT
from hire.scheduler.live.scheduler import LiveScheduler, RequestState
from hire.scheduler.model.ledger import RECIRCULATION, SRAM, STAGES, Cluster
from hire.scheduler.requests.parsing import Request
from hire.topologies.graph import Topology


def settle_in_turn(scheduler: LiveScheduler, requests: Iterable[Request]) -> None:
    """Places the requests in order, each until it settles, on a clock that skips the waiting."""
    now = 0
    for request in requests:
        scheduler.submit(request, now)
        while scheduler.next_round is not None:
            now = scheduler.next_round
            scheduler.round(now)


def report(scheduler: LiveScheduler) -> Json:
    topology = scheduler.cluster.topology
    return {
        "requests": [describe_request(ticket, topology) for ticket in scheduler.tickets.values()],
        "switches": describe_switches(scheduler.cluster),
    }


def describe_switches(cluster: Cluster) -> Json:
    return {switch.name: _describe_switch(i, cluster) for i, switch in enumerate(cluster.topology.switches)}


def describe_request(ticket: RequestState, topology: Topology) -> Json:
    def composite(name: str) -> Json:
        placed = ticket.assignments.get(name)
        return {
            "implementation": placed.implementation if placed else None,
            "switches": [topology.switches[i].name for i in placed.switches] if placed else [],
            "servers": [topology.servers[i].name for i in placed.servers] if placed else [],
            "reason": ticket.notes.get(name),
        }

    return {
        "name": ticket.request.name,
        "tenant": ticket.request.tenant,
        "state": ticket.state,
        "reason": ticket.reason,
        "composites": {name: composite(name) for name in ticket.request.composites},
    }


def amounts(stages: int, sram: int, recirculation: int) -> Json:
    return {"stages": int(stages), "sram_bytes": int(sram), "recirculation": int(recirculation) / PERCENT}


def _describe_switch(switch: int, cluster: Cluster) -> Json:
    used = cluster.switch_capacity[switch] - cluster.switch_free[switch]
    active = cluster.service_tasks[:, switch] > 0
    return {
        "tier": cluster.topology.switches[switch].tier,
        "services": sorted(name for name, here in zip(cluster.services, active, strict=True) if here),
        "instances": int(cluster.instances[switch]),
        "used": amounts(used[STAGES], cluster.sram_asked[switch], used[RECIRCULATION]),
        "shared": amounts(*cluster.shared[active].sum(axis=0)),
        "capacity": amounts(*cluster.switch_capacity[switch]),
        "sram_charged_bytes": int(used[SRAM]),
    }
