from itertools import permutations, product
from statistics import mean

import networkx as nx
import numpy as np
import pytest
from tiny import STORE, random_cluster

from hire.sim.results.paths import Footprints, Paths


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
    placements = [
        np.array([i for i, machine in enumerate(machines) if machine.name in names.split()])
        for names, machines in ((switches, topology.switches), (servers, topology.servers))
    ]
    footprints = Footprints(topology, np.array([True, False]), placements, [0, 1])
    groups, detours = Paths(topology).detours(footprints, np.array([1, 0]), np.array([0, 1]))
    assert (groups.tolist(), detours.tolist()) == ([0, 1], [detour] * 2)


@pytest.mark.parametrize("most_pairs", [0, 1000])
@pytest.mark.parametrize("seed", range(8))
def test_hops_are_the_mean_shortest_path_between_tasks(seed, most_pairs, monkeypatch):
    monkeypatch.setattr("hire.sim.results.paths.MOST_PAIRS", most_pairs)
    monkeypatch.setattr("hire.sim.results.paths.LINKS_AT_ONCE", 3)
    random, topology = np.random.default_rng(seed), random_cluster(seed).topology
    graph = nx.Graph([((True, a), (True, b)) for a, b in topology.links])
    graph.add_edges_from(((False, i), (True, server.switch)) for i, server in enumerate(topology.servers))
    kinds = [False, True, False, True]
    tasks = [random.integers(len(topology.switches if kind else topology.servers), size=5) for kind in kinds]
    links = list(permutations(range(4), 2))
    expected = [
        mean(
            nx.shortest_path_length(graph, (kinds[a], i), (kinds[b], j))
            for i, j in product(tasks[a], tasks[b])
        )
        for a, b in links
    ]
    footprints = Footprints(topology, np.array(kinds), tasks, range(4))
    assert Paths(topology).hops(footprints, *np.array(links).T) == pytest.approx(expected)
