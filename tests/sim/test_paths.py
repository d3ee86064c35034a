from itertools import product
from statistics import mean

import networkx as nx
import numpy as np
import pytest
from tiny import STORE, random_cluster

from hire.sim.results.paths import Paths


@pytest.mark.parametrize(
    ("spec", "switches", "servers", "detour"),
    [
        ("fat-tree:4", "tor1", "h1 h2", 0),
        ("fat-tree:4", "tor1 tor8", "h1 h16", 0),
        ("fat-tree:4", "core3 tor1", "h5 h16", 0),
        ("fat-tree:4", "tor1", "h1 h3", 1),
        ("fat-tree:4", "agg1", "h16", 1),
        ("fat-tree:4", "agg1 tor8", "h14", 1),
        ("fat-tree:4", "tor1", "h16", 2),
        ("leaf-spine:2,1,1", "leaf1", "h2", 1),
        ("triangle", "s1", "h6", 2),
    ],
)
def test_detour(spec, switches, servers, detour):
    topology = STORE.topology(spec)
    paths = Paths(topology)

    def footprint(names, machines):
        found = [i for i, machine in enumerate(machines) if machine.name in names.split()]
        return paths.footprint(np.array(found), machines is topology.servers)

    assert (
        paths.detour([footprint(switches, topology.switches), footprint(servers, topology.servers)]) == detour
    )


@pytest.mark.parametrize("seed", range(8))
def test_hops_are_the_mean_shortest_path_between_tasks(seed):
    random, topology = np.random.default_rng(seed), random_cluster(seed).topology
    paths = Paths(topology)
    graph = nx.Graph([((False, a), (False, b)) for a, b in topology.links])
    graph.add_edges_from(((True, i), (False, server.switch)) for i, server in enumerate(topology.servers))
    for kinds in product([True, False], repeat=2):
        a, b = (
            random.integers(len(topology.servers if kind else topology.switches), size=5) for kind in kinds
        )
        expected = mean(
            nx.shortest_path_length(graph, (kinds[0], i), (kinds[1], j)) for i, j in product(a, b)
        )
        assert paths.hops(*map(paths.footprint, (a, b), kinds)) == pytest.approx(expected)
