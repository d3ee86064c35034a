"""What the live page draws: the status, the graph, and each request's share and paths."""

from itertools import pairwise, product

from hire.common.types import Json
from hire.controlplane.http import reports
from hire.controlplane.lifecycle.controller import Controller
from hire.controlplane.network.routing import Routing
from hire.scheduler.live.report import amounts
from hire.scheduler.live.state import RequestState
from hire.topologies.graph import UNREACHABLE

ROUNDS_SHOWN = 80
ENDS_TRACED = 16
"""The most switches, and the most servers, of one composite whose paths are drawn."""

End = tuple[int, int | None]
"""A switch, and the server on it if that is what is meant."""


def view(controller: Controller) -> Json:
    topology = controller.network.topology
    names = [switch.name for switch in topology.switches]
    report = reports.status(controller)
    del report["history"]
    for switch in report["switches"].values():
        switch["parts"] = []
    for reconciler in controller.reconcilers.values():
        request = reconciler.state.request
        for name, placed in reconciler.state.assignments.items():
            need = request.composites[name].implementations[placed.implementation].switches
            if need:
                part = {"request": request.name, "service": placed.implementation} | amounts(*need.demand)
                for i in placed.switches:
                    report["switches"][names[i]]["parts"].append(part)
    return report | {
        "servers": {server.name: names[server.switch] for server in topology.servers},
        "links": [[names[a], names[b]] for a, b in topology.links],
        "rounds": reports.rounds(controller)[-ROUNDS_SHOWN:],
    }


def paths(state: RequestState, routing: Routing) -> list[list[str]]:
    """The links that its packets cross, inside its composites and between connected ones."""
    topology = routing.topology
    pairs: list[tuple[End, End]] = []
    entrances: dict[str, list[End]] = {}
    for name, placed in state.assignments.items():
        switches: list[End] = [(switch, None) for switch in placed.switches[:ENDS_TRACED]]
        servers: list[End] = [
            (topology.servers[i].switch, i) for i in sorted(set(placed.servers))[:ENDS_TRACED]
        ]
        need = state.request.composites[name].implementations[placed.implementation].switches
        entrances[name] = switches or servers
        pairs += product(switches, servers)
        if need and need.shape == "chain":
            pairs += pairwise(switches)
        elif need and need.shape == "tree":
            pairs += [(child, switches[(i - 1) // 2]) for i, child in enumerate(switches) if i]
            entrances[name] = switches[len(switches) // 2 :]
    for source, target in state.request.connections:
        pairs += product(entrances.get(source, ()), entrances.get(target, ()))

    links: set[tuple[str, str]] = set()
    for (at, from_server), (target_switch, to_server) in pairs:
        if topology.distances[at, target_switch] == UNREACHABLE or (from_server == to_server is not None):
            continue
        for server in (topology.servers[i] for i in (from_server, to_server) if i is not None):
            links.add((server.name, topology.switches[server.switch].name))
        while at != target_switch:
            hop = topology.next_hop(at, target_switch, target_switch if to_server is None else to_server)
            links.add((topology.switches[at].name, topology.switches[hop].name))
            at = hop
    return sorted(map(list, links))
