"""Random rounds, on every kind of topology: the graphs and the solvers must agree."""

from collections import Counter

import networkx as nx
import numpy as np
import pytest
from rounds import Rounds
from tiny import arc_costs, random_cluster, random_job, release_some

from hire.scheduler.framework.mincost import solve
from hire.scheduler.policies.hire import costs
from hire.scheduler.policies.hire.compact import CompactGraph
from hire.scheduler.policies.hire.plain import PlainGraph
from hire.scheduler.policies.hire.policy import Hire


def play(seed, graph, rounds=25):
    """Yields the decisions of each round, after applying them."""
    random, cluster, policy, jobs = np.random.default_rng(seed), random_cluster(seed), Hire(), []
    policy.graph = graph
    by_hand = Rounds(policy, cluster)
    for now in range(0, rounds * 300, 300):
        jobs += [random_job(random, cluster, now) for _ in range(random.integers(3))]
        yield by_hand.hold(jobs, now)
        release_some(random, cluster, jobs, 0.15)


def optimum(network):
    return int(solve(network) @ network.costs)


def networkx_optimum(network):
    graph = nx.MultiDiGraph()
    graph.add_nodes_from((node, {"demand": -supply}) for node, supply in enumerate(network.supplies.tolist()))
    for tail, head, capacity, cost in np.transpose(network[:4]).tolist():
        graph.add_edge(tail, head, capacity=capacity, weight=cost)
    return nx.network_simplex(graph)[0]


def cost_of(placements, prices):
    """What the placements cost at the round's prices, worked out with no graph."""
    placed = Counter({prices.groups.index(group): len(machines) for group, machines in placements})
    total = sum((tasks - placed[row]) * cost for row, tasks, cost in prices.supplies)
    for selector in prices.selectors:
        assert sum(placed[row] for row in selector) <= 1
        chosen = [cost for row, cost in selector.items() if placed[row]] or [costs.SELECTOR_TO_POSTPONE]
        total += costs.SUPER_SELECTOR_TO_SELECTOR + chosen[0]
    return total + sum(sum(arc_costs(prices, group, m)) for group, machines in placements for m in machines)


@pytest.mark.parametrize("seed", range(8))
def test_or_tools_and_networkx_agree(seed):
    def checked(prices):
        graph = PlainGraph(prices)
        assert optimum(graph.network) == networkx_optimum(graph.network)
        return graph

    assert sum(len(decisions.placements) for decisions in play(seed, checked, rounds=10)) > 0


@pytest.mark.parametrize("seed", range(24))
def test_both_graphs_place_tasks_at_the_same_least_cost(seed):
    def checked(prices):
        least = optimum(PlainGraph(prices).network)
        for graph in (PlainGraph(prices), CompactGraph(prices)):
            assert optimum(graph.network) == least
            assert cost_of(graph.placements(solve(graph.network)), prices) == least
        return graph

    rounds = list(play(seed, checked))
    assert any(decisions.placements for decisions in rounds)
    for decisions in rounds:
        used = [(group.service is None, m) for group, machines in decisions.placements for m in machines]
        assert len(set(used)) == len(used), "a machine takes one task a round"


@pytest.mark.parametrize("seed", [1, 2])
def test_ties_break_the_same_way_every_time(seed):
    def history():
        rounds = play(seed, CompactGraph)
        return [[(g.job.name, g.name, machines.tolist()) for g, machines in d.placements] for d in rounds]

    assert history() == history()
