"""The shapes of INC services, and the order that each gives its switches."""

from typing import Literal

from hire.topologies.graph import Topology

Shape = Literal["single", "front", "mesh", "chain", "tree"]


def arranged(shape: Shape, switches: list[int], topology: Topology) -> list[int]:
    """In the order of an `Assignment`."""
    if shape == "chain":
        return _short_chain(switches, topology)
    return _tree(switches, topology) if shape == "tree" else switches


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
