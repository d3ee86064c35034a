"""A min-cost flow problem, and its solver."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

from hire.common.types import Ints


class Network(NamedTuple):
    tails: Ints
    heads: Ints
    capacities: Ints
    costs: Ints
    supplies: Ints
    """[node]. The others are [arc]."""


Solver = Callable[[Network], Ints]


def solve(network: Network) -> Ints:
    """[arc]: a cheapest flow. The same network always gets the same one."""
    solver = SimpleMinCostFlow()
    arcs = solver.add_arcs_with_capacity_and_unit_cost(
        network.tails.astype(np.int32), network.heads.astype(np.int32), network.capacities, network.costs
    )
    solver.set_nodes_supplies(np.arange(len(network.supplies), dtype=np.int32), network.supplies)
    if (status := solver.solve()) != solver.OPTIMAL:
        raise RuntimeError(f"the flow network has no solution: {status.name}")
    return np.asarray(solver.flows(arcs))
