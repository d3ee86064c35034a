"""The solver, the routes and the flows under way, each against a plain statement of it."""

from itertools import pairwise, product

import numpy as np
import pytest

from hire.scheduler.requests.compstore import load_compstore
from hire.sim.network.sharing import fair_rates
from hire.topologies.routes import Routes

STORE = load_compstore()


def random_flows(seed):
    random = np.random.default_rng(seed)
    uses = random.random((30, 12)) < 0.2
    weights = uses * random.integers(1, 4, uses.shape)
    limits = np.where(random.random(30) < 0.3, random.random(30), 1e30)
    return random, random.integers(1, 9, 12).astype(float), weights, limits


def solve(capacity, weights, limits, duty=None):
    flow, channel = weights.nonzero()
    return fair_rates(capacity, flow, channel, weights[flow, channel].astype(float), limits, duty)


@pytest.mark.parametrize("seed", range(20))
def test_each_flow_is_at_its_limit_or_the_fastest_on_a_full_channel(seed):
    _, capacity, weights, limits = random_flows(seed)
    rates = solve(capacity, weights, limits)
    loads = rates @ weights
    assert (loads <= capacity * (1 + 1e-8)).all()
    assert (rates <= limits).all()
    fastest = (rates[:, None] * (weights > 0)).max(axis=0)
    held = (weights > 0) & np.isclose(loads, capacity) & np.isclose(rates[:, None], fastest)
    assert (held.any(axis=1) | (rates == limits)).all()


@pytest.mark.parametrize("seed", range(5))
def test_flows_that_pause_overfill_no_channel_in_the_mean(seed):
    random, capacity, weights, limits = random_flows(seed)
    duty = random.random(len(limits))
    rates = solve(capacity, weights, limits, duty)
    assert ((rates * duty) @ weights <= capacity * (1 + 1e-8)).all()
    assert (rates > 0).all()


def test_a_flow_meets_another_for_the_share_of_the_time_that_it_sends():
    rates = solve(np.array([6.0]), np.ones((2, 1)), np.full(2, 1e30), np.array([0.5, 0.5]))
    assert rates.tolist() == [4, 4]


def hops(topology, paths, path):
    ends = [topology.link_names[channel // 2][:: 1 - 2 * (channel % 2)] for channel in paths.channel]
    return {ends[hop] for hop in (paths.path == path).nonzero()[0]}


@pytest.mark.parametrize(("spec", "broken"), [("fat-tree:4", ()), ("fat-tree:4", (0, 3)), ("triangle", (0,))])
def test_routes_are_those_of_the_control_plane(spec, broken):
    topology = STORE.topology(spec)
    routes, switches = Routes(topology, broken), len(topology.switches)
    names = [machine.name for machine in (*topology.switches, *topology.servers)]
    at = [*range(switches), *topology.racks]
    pairs = [(a, b) for a, b in product(range(switches, len(names), 3), range(len(names))) if a != b]
    paths = routes.between(*np.array(pairs).T)
    for path, (source, target) in enumerate(pairs):
        nodes = [source, at[source]]
        while nodes[-1] != at[target]:
            spread = target if target < switches else target - switches
            nodes.append(routes.working.next_hop(nodes[-1], at[target], spread))
        nodes += [target] * (target >= switches)
        own = paths._replace(path=paths.path[paths.path == path], channel=paths.channel[paths.path == path])
        assert hops(topology, own, path) == set(pairwise(names[node] for node in nodes))


def test_rails_split_what_is_sent_and_take_over_for_one_another():
    topology = STORE.topology("rails:1,2,1,2")
    h1, h2 = np.array([[3], [4]])
    paths = Routes(topology).between(h1, h2)
    assert paths.share.tolist() == [0.5, 0.5]
    assert [hops(topology, paths, rail) for rail in (0, 1)] == [
        {("h1", leaf), (leaf, "h2")} for leaf in ("leaf1", "leaf2")
    ]
    first, second = (topology.link_numbers[frozenset(("h1", leaf))] for leaf in ("leaf1", "leaf2"))
    around = hops(topology, Routes(topology, [second]).between(h1, h2), 1)
    assert around == set(pairwise(["h1", "leaf1", "spine1", "leaf2", "h2"]))
    cut = Routes(topology, [first, second])
    assert cut.between(h1, h2).channel.tolist() == [cut.nowhere] * 2
