"""Each published cost term, on cases small enough to work out by hand."""

import numpy as np
import pytest

from hire.scheduler.policies.hire import costs


def one(*vector):
    return np.array(vector)[:, None]


@pytest.mark.parametrize(
    ("vector", "mean", "deviation"),
    [((0, 0), 0, 0), ((20, 60), 40, 20), ((0, 30, 90), 40, 37), ((50, 51), 50, 7)],
)
def test_mean_and_deviation_round_down_at_every_step(vector, mean, deviation):
    assert np.ravel(costs.mean_and_deviation(one(*vector))).tolist() == [mean, deviation]


def test_a_share_of_nothing_is_zero():
    assert costs.percent(np.array([0, 1, 2]), np.array([0, 3, 2])).tolist() == [0, 33, 100]


@pytest.mark.parametrize(("load", "cost"), [((0, 0), 50), ((40, 40), 70), ((80, 0), 50), ((100, 100), 100)])
def test_server_to_sink(load, cost):
    assert costs.to_sink(costs.load_terms(one(*load))) == cost


@pytest.mark.parametrize(
    ("load", "slots", "tier", "cost"),
    [((0, 0, 0), 0, 0, 25), ((0, 0, 0), 0, 1, 37), ((0, 0, 0), 0, 2, 50), ((0, 30, 90), 66, 0, 42)],
)
def test_switch_to_sink(load, slots, tier, cost):
    assert costs.to_sink(costs.switch_terms(one(*load), np.array([slots]), np.array([tier]))) == cost


def test_activation_favours_reuse_and_then_switches_in_use():
    active, slots = np.array([True, False, False, False]), np.array([33, 0, 33, 66])
    assert costs.activation(active, slots).tolist() == [0, 100, 75, 60]


def test_shortcuts_average_five_terms():
    to_server = costs.shortcut_terms(one(2, 6), one(10, 10), costs.priority(False), 89)
    to_switch = costs.shortcut_terms(one(0, 3, 9), one(0, 10, 10), costs.priority(True), 70)
    assert costs.shortcut(to_server) == (40 + 20 + 100 + 89 + 1) // 5
    assert costs.shortcut(to_switch | {"activation": 75}) == (40 + 37 + 70 + 75) // 5


@pytest.mark.parametrize(
    ("wait", "longest", "placed", "cost"),
    [(0, 0, 0, 800), (0, 10, 9, 800), (10, 10, 0, 836), (5, 10, 0, 818), (10, 10, 9, 890)],
)
def test_postponing_is_dearest_for_old_and_nearly_complete_groups(wait, longest, placed, cost):
    assert costs.group_to_postpone(wait, longest, placed, count=10) == cost


@pytest.mark.parametrize(("unplaced", "capacity", "scarcity"), [(3, 0, 100), (3, 2, 100), (3, 50, 6)])
def test_scarcity(unplaced, capacity, scarcity):
    assert costs.scarcity(unplaced, capacity) == scarcity


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([7], [50]), ([0, 0], [50, 50]), ([0, 9], [50, 50]), ([10, 20, 50, 0], [50, 62, 100, 100])],
)
def test_flavor_costs(scores, expected):
    assert list(costs.flavor_costs(dict(enumerate(scores))).values()) == expected


@pytest.mark.parametrize(
    ("wait", "penalty"), [(0, 300), (500, 300), (501, 298), (1250, 271), (2000, 0), (9000, 0)]
)
def test_the_server_penalty_fades(wait, penalty):
    assert costs.server_penalty(wait) == penalty
