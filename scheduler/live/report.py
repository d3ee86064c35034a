"""The state of a live scheduler as plain data: what `plan` and `status` print."""

from collections.abc import Iterable

from hire.common.types import Ints, Json
from hire.common.units import CORE, GPU, PERCENT
from hire.scheduler.live.replicas import failures_survived
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.live.state import MoveRecord, RequestState
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.model.pools import RECIRCULATION, SRAM, STAGES
from hire.scheduler.requests.expansion import Assignment, sram_of
from hire.scheduler.requests.parsing import Request
from hire.topologies.graph import Topology
from hire.topologies.routes import Route

MOVE_SETTLES_MS = 60_000
"""What a plan lets pass after a move, so that no rate limit holds the next request up."""


def settle_in_turn(scheduler: LiveScheduler, requests: Iterable[Request]) -> None:
    """Places the requests in order, each until it settles, on a clock that skips the waiting."""
    now = 0
    for request in requests:
        for state in scheduler.requests.values():
            if state.pinned:
                scheduler.pin(state.request.name, (), now := now + MOVE_SETTLES_MS)
        scheduler.submit(request, now)
        while scheduler.next_round is not None:
            now = scheduler.next_round
            scheduler.round(now)


def report(scheduler: LiveScheduler) -> Json:
    topology = scheduler.cluster.topology
    return {
        "requests": [describe_request(state, topology) for state in scheduler.requests.values()],
        "switches": describe_switches(scheduler.cluster),
        "servers": describe_servers(scheduler.cluster),
    }


def describe_switches(cluster: Cluster) -> Json:
    return {switch.name: _describe_switch(i, cluster) for i, switch in enumerate(cluster.topology.switches)}


def describe_servers(cluster: Cluster) -> Json:
    """CPU is in cores, memory in bytes and GPUs in whole ones."""
    pool = cluster.servers
    units = [{"cpu": CORE, "gpu": GPU}.get(name) for name in pool.resources]

    def named(amounts: Ints) -> Json:
        rows = zip(pool.resources, amounts.tolist(), units, strict=True)
        return {name: amount / unit if unit else amount for name, amount, unit in rows}

    return {
        name: {"capacity": named(pool.capacity[:, i]), "free": named(pool.free[:, i])}
        for i, name in enumerate(pool.names)
    }


def describe_request(state: RequestState, topology: Topology) -> Json:
    def composite(name: str) -> Json:
        placed = state.assignments.get(name)
        implementations = state.request.composites[name].implementations
        survives = (
            failures_survived(implementations[placed.implementation].servers, placed.servers)
            if placed
            else None
        )
        return {
            "implementation": placed.implementation if placed else None,
            "switches": [topology.switches[i].name for i in placed.switches] if placed else [],
            "servers": [topology.servers[i].name for i in placed.servers] if placed else [],
            "sram_bytes": sram_of(placed, state.request.composites[name]) if placed else 0,
            "paths": [_describe_path(path, topology) for path in placed.paths] if placed else [],
            "reason": state.notes.get(name),
            "survives_host_failures": survives,
            "warning": "it survives no failure: the death of one host can lose its data"
            if survives == 0
            else None,
        }

    return {
        "name": state.request.name,
        "tenant": state.request.tenant,
        "state": state.phase,
        "reason": state.reason,
        "error": state.error,
        "composites": {name: composite(name) for name in state.request.composites},
        "moves": [_describe_move(move, state.request, topology) for move in state.moves],
    }


def _describe_move(move: MoveRecord, request: Request, topology: Topology) -> Json:
    def place(placed: Assignment) -> Json:
        return {
            "implementation": placed.implementation,
            "switches": [topology.switches[i].name for i in placed.switches],
            "servers": [topology.servers[i].name for i in placed.servers],
            "sram_bytes": sram_of(placed, request.composites[move.composite]),
        }

    return {
        "at": move.at,
        "composite": move.composite,
        "from": place(move.source),
        "to": place(move.target),
        "reason": move.reason,
        "under_way": move.under_way,
        "pause_ms": move.pause_ms,
        "error": move.error,
    }


def _describe_path(path: Route, topology: Topology) -> Json:
    names, switches = [switch.name for switch in topology.switches], len(topology.switches)
    source, target = (
        names[end] if end < switches else topology.servers[topology.host_links[end - switches, 0]].name
        for end in path[:2]
    )
    return {"from": source, "to": target, "switches": [names[switch] for switch in path.switches]}


def amounts(stages: int, sram: int, recirculation: int) -> Json:
    return {"stages": int(stages), "sram_bytes": int(sram), "recirculation": int(recirculation) / PERCENT}


def _describe_switch(switch: int, cluster: Cluster) -> Json:
    used = cluster.switch_capacity[switch] - cluster.switch_free[switch]
    active = cluster.switches.service_tasks[:, switch] > 0
    shared = cluster.switches.shared[active].sum(axis=0)
    return {
        "tier": cluster.topology.switches[switch].tier,
        "services": sorted(name for name, here in zip(cluster.services, active, strict=True) if here),
        "instances": int(cluster.switches.service_tasks[:, switch].sum()),
        "used": amounts(used[STAGES], cluster.sram_asked[switch] + shared[SRAM], used[RECIRCULATION]),
        "shared": amounts(*shared),
        "capacity": amounts(*cluster.switch_capacity[switch]),
        "sram_charged_bytes": int(used[SRAM]),
    }
