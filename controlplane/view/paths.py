"""The links that a request's packets cross."""

from collections.abc import Collection
from itertools import pairwise, product

from hire.common.types import Json
from hire.scheduler.live.state import RequestState
from hire.topologies.graph import UNREACHABLE, Topology

ENDS_TRACED = 16
"""The most switches, and the most servers, of one composite whose paths are drawn."""

End = tuple[int, int | None]
"""A switch, and the server on it if that is what is meant."""


def _both_ways(these: list[End], those: list[End]) -> list[tuple[End, End]]:
    """A reply may take another route than its request."""
    return [*product(these, those), *product(those, these)]


def paths(
    state: RequestState, status: Json, topology: Topology, down: Collection[int] = ()
) -> list[list[str]]:
    """Inside its composites and between connected ones. A chain skips its switches that are `down`."""
    pairs: list[tuple[End, End]] = []
    entrances: dict[str, list[End]] = {}
    for name, placed in state.assignments.items():
        switches: list[End] = [
            (switch, None) for switch in placed.switches[:ENDS_TRACED] if switch not in down
        ]
        servers: list[End] = [
            (topology.servers[i].switch, i) for i in sorted(set(placed.servers))[:ENDS_TRACED]
        ]
        need = state.request.composites[name].implementations[placed.implementation].switches
        entrances[name] = switches or servers
        pairs += _both_ways(switches, servers)
        if need and need.shape == "chain":
            pairs += pairwise(switches)
        elif need and need.shape == "tree":
            pairs += [(child, switches[(i - 1) // 2]) for i, child in enumerate(switches) if i]
            entrances[name] = switches[len(switches) // 2 :]
    for source, target in state.request.connections:
        pairs += _both_ways(entrances.get(source, []), entrances.get(target, []))

    # Paths that the policy chose take the place of the usual routes.
    chosen = {
        frozenset((path["from"], path["to"])): dict.fromkeys([path["from"], *path["switches"], path["to"]])
        for composite in status["composites"].values()
        for path in composite["paths"]
        if path.get("followed", True)
    }
    links = {link for machines in chosen.values() for link in pairwise(machines)}
    for ends in pairs:
        names = (topology.switches[at].name if i is None else topology.servers[i].name for at, i in ends)
        (at, from_server), (target_switch, to_server) = ends
        if frozenset(names) in chosen:
            continue
        if topology.distances[at, target_switch] == UNREACHABLE or (from_server == to_server is not None):
            continue
        for server in (topology.servers[i] for i in (from_server, to_server) if i is not None):
            links.add((server.name, topology.switches[server.switch].name))
        while at != target_switch:
            hop = topology.next_hop(at, target_switch, target_switch if to_server is None else to_server)
            links.add((topology.switches[at].name, topology.switches[hop].name))
            at = hop
    return sorted({frozenset(link): list(link) for link in sorted(links, reverse=True)}.values())
