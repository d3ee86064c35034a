"""A min-cost flow problem, its solver, and how long a round that solves one is taken to last."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

from hire.common.types import Ints

ROUND_MS = 100
OVERLOAD = 0.95
"""Above this load, the published flow policies let only `overload_limit` groups into a round."""
LEAST_LIMIT = 10


class FlowNetwork(NamedTuple):
    """Arcs [arc] and nodes, as OR-Tools takes them."""

    tails: Ints
    heads: Ints
    capacities: Ints
    costs: Ints
    supplies: Ints
    """[node]"""


Solver = Callable[[FlowNetwork], Ints]


def think_ms(placeable: int, machines: int) -> int:
    """The simulated length of a round. It grows only when there are more tasks than machines."""
    return ROUND_MS if placeable <= machines else int(ROUND_MS * math.log(placeable, machines))


def overload_limit(machines: int) -> int:
    return max(LEAST_LIMIT, machines // 100)


def solve(network: FlowNetwork) -> Ints:
    """[arc]: a cheapest flow. The same network always gets the same one."""
    solver = SimpleMinCostFlow()
    arcs = solver.add_arcs_with_capacity_and_unit_cost(
        network.tails.astype(np.int32), network.heads.astype(np.int32), network.capacities, network.costs
    )
    solver.set_nodes_supplies(np.arange(len(network.supplies), dtype=np.int32), network.supplies)
    if (status := solver.solve()) != solver.OPTIMAL:
        raise RuntimeError(f"the flow network has no solution: {status.name}")
    return np.asarray(solver.flows(arcs))
