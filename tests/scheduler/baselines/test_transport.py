"""The small flow against the plain one, which has an arc from each bidder to each machine."""

import networkx as nx
import numpy as np
import pytest

from hire.scheduler.framework.mincost import solve
from hire.scheduler.policies.baselines.transport import Shipment, assign


def cheapest_bid(bidder, machine):
    return min((cost for reach, cost in bidder.bids if reach[machine]), default=None)


def plain_optimum(bidders, prices):
    graph = nx.DiGraph()
    graph.add_node("sink", demand=sum(bidder.tasks for bidder in bidders))
    for machine, price in enumerate(prices.tolist()):
        graph.add_edge(machine, "sink", capacity=1, weight=price)
    for row, bidder in enumerate(bidders):
        graph.add_node(f"b{row}", demand=-bidder.tasks)
        graph.add_edge(f"b{row}", "sink", weight=bidder.postpone_cost)
        for machine in range(len(prices)):
            if (cost := cheapest_bid(bidder, machine)) is not None:
                graph.add_edge(f"b{row}", machine, weight=cost)
    return nx.min_cost_flow_cost(graph)


@pytest.mark.parametrize("seed", range(40))
def test_the_optimum_is_that_of_the_plain_graph(seed):
    random = np.random.default_rng(seed)
    prices = random.integers(0, 8, random.integers(1, 25))
    reaches = random.random((4, len(prices))) < random.random((4, 1))
    reaches[:, 0] = True
    bidders = [
        Shipment(
            int(random.choice([1, 2, 5, 30])),
            int(random.integers(5, 30)),
            [(reaches[i], int(random.integers(10))) for i in random.integers(4, size=random.integers(1, 3))],
        )
        for _ in range(random.integers(1, 7))
    ]
    won = assign(bidders, prices, solve)
    taken = [machine for machines in won for machine in machines]
    assert len(taken) == len(set(taken))
    cost = prices[taken].sum()
    for bidder, machines in zip(bidders, won, strict=True):
        assert len(machines) <= bidder.tasks
        cost += sum(cheapest_bid(bidder, machine) for machine in machines)
        cost += (bidder.tasks - len(machines)) * bidder.postpone_cost
    assert cost == plain_optimum(bidders, prices)
