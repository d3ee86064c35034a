"""The checker, and the histories of concurrent clients of every key-value flavor on real processes."""

import math
import random
from itertools import combinations, permutations

import pytest
from linearizability import UNKNOWN, Call, step, until, violations
from live import SWITCHES, eventually
from scenarios import CLIENT_HOSTS, FAULTS, FLAVORS, NEEDLESS_LOSS, Plan, Scenario, Step, staged
from traffic import KEYS, SLOTS, Traffic

from hire.p4src.wire import FIRST_SWITCH_PEER, Op, Packet, spread
from hire.services.cache.client import DistCacheRouter
from hire.services.keyvalue.client import KeyValue, wire_key


def call(method, arguments, result, start, end=math.inf, key="k"):
    return Call(0, method, key, arguments, result, start, end)


def get(result, start, end, key="k"):
    return call("get", (), result, start, end, key)


PUT = call("put", (b"new",), None, 0, 9)
HISTORIES = {
    "old and then new, during a write": (True, [PUT, get(None, 1, 2), get(b"new", 3, 4)]),
    "new and then old": (False, [PUT, get(b"new", 1, 2), get(None, 3, 4)]),
    "old after the write": (False, [PUT, get(None, 10, 11)]),
    "another key": (True, [PUT, get(None, 10, 11, key="other")]),
    "an add applied twice": (False, [call("add", (1,), 3, 0, 9), call("add", (1,), 2, 1, 2)]),
    "two holders of a lock": (False, [call("compare_and_set", (None, v), True, 0, 9) for v in (b"a", b"b")]),
    "an unanswered write, late": (True, [call("put", (b"x",), UNKNOWN, 0), get(None, 1, 2), get(b"x", 3, 4)]),
    "a value deleted twice": (False, [PUT, call("delete", (), True, 1, 9), call("delete", (), True, 1, 9)]),
    "a value past its deadline": (False, [PUT, call("lapse", (b"new",), None, 10, 10), get(b"new", 11, 12)]),
    "a write in doubt, too late": (
        False,
        [PUT._replace(result=UNKNOWN), get(None, 10, 11), get(b"new", 12, 13)],
    ),
}


@pytest.mark.parametrize("name", HISTORIES)
def test_the_checker_on_known_histories(name):
    linearizable, history = HISTORIES[name]
    assert (not violations(history)) == linearizable


def test_a_history_that_is_cut_leaves_its_running_calls_open():
    history = [PUT, get(b"new", 1, 2), get(None, 3, 6)]
    assert (violations(until(history, 5)), violations(until(history, 7))) == ([], [history[2]])


def explains(order):
    value = None
    for each in order:
        result, value = step(value, each)
        if each.result not in (result, UNKNOWN):
            return False
    return all(earlier.start <= later.end for earlier, later in combinations(order, 2))


def test_the_checker_agrees_with_trying_every_order():
    draw, verdicts = random.Random(1), []
    for _ in range(400):
        history = []
        for _ in range(4):
            kinds = [("add", (1,), draw.choice([1, 2, 3, UNKNOWN])), ("swap", (1, 0), draw.random() < 0.3)]
            history.append(call(*draw.choice(kinds), start := draw.randrange(6), start + draw.randrange(5)))
        orders = (order for length in range(5) for order in permutations(range(4), length))
        certain = {i for i, each in enumerate(history) if each.result != UNKNOWN}
        verdicts.append(any(certain <= set(o) and explains([history[i] for i in o]) for o in orders))
        assert (not violations(history)) == verdicts[-1], history
    assert 40 < sum(verdicts) < 360


@pytest.fixture(scope="module", params=SWITCHES)
def _stage(request):
    with staged(request.param) as stage:
        yield stage


@pytest.fixture
def stage(_stage):
    yield _stage
    _stage.testbed.impair()
    for request in _stage.cluster.status()["requests"]:
        _stage.cluster.cancel(request["name"])


def test_distcache_is_linearizable_under_reordering(stage):
    stage.submit("a", "cache", "distcache", ["distcache"])
    stage.testbed.impair(reordering=0.2)
    with Traffic(0, KEYS[1:2]).running(stage.cluster, "a/x", CLIENT_HOSTS * 2) as traffic:
        traffic.burst(100)
        traffic.finish_burst()
    assert (traffic.judge(), len(traffic.history) >= 800) == (([], False), True)


def test_a_chain_is_linearizable_while_keys_take_over_each_others_slots(stage, monkeypatch):
    monkeypatch.setattr("hire.services.chain.client.MAX_PROBES", 2)
    stage.submit("a", "coordinator", "netchain", ["netchain"])
    stage.testbed.impair(reordering=0.1)
    keys = [key for key in map(str, range(999)) if spread(wire_key(key)).slot % SLOTS == 1][:3]
    with Traffic(0, keys, crowded=True).running(stage.cluster, "a/x", CLIENT_HOSTS) as traffic:
        traffic.burst(60)
        traffic.finish_burst()
    head, *_ = stage.cluster.dump("a/x")["switches"].values()
    assert (traffic.judge(), head["summary"]["version"] > 3) == (([], False), True)


@pytest.mark.parametrize("planted", [False, True])
def test_a_write_that_has_reached_one_copy_of_distcache_is_never_seen_and_then_unseen(
    stage, monkeypatch, planted
):
    if planted:
        monkeypatch.setattr(DistCacheRouter, "write_back", lambda *_: None)
    stage.submit("a", "cache", "distcache", ["distcache"])
    history = [call("put", (b"new",), UNKNOWN, 0)]

    def read(client):
        history.append(get(client.get("k"), len(history), len(history) + 0.5))
        return history[-1].result

    with stage.cluster.open("a/x") as first, stage.cluster.open("a/x") as second:
        assert [read(first), read(first)] == [None, None], "from each copy in turn"
        # The write as it is between the two layers, once the first has cached the old value again.
        _, put = DistCacheRouter(first.binding).route(
            Packet(Op.PUT, key=wire_key("k"), size=3, value=b"new"), 0
        )
        first.exchange(
            first.fixed((first.binding.switches[put.via - FIRST_SWITCH_PEER], put._replace(via=0)))
        )
        eventually(lambda: read(first) == b"new")
        read(second)
    assert violations(history) == (history[-1:] if planted else [])


def test_a_scenario_catches_a_client_that_repeats_a_write(stage, monkeypatch):
    add = KeyValue.add
    monkeypatch.setattr(KeyValue, "add", lambda *arguments: add(*arguments) and add(*arguments))
    outcome = Scenario(stage, Plan(0, "replicator", "harmonia", [Step((), 0)] * 2, {})).play()
    assert (outcome["linearizable"], len(outcome["problems"])) == (False, 1)


def test_a_scenario_catches_a_loss_that_its_faults_do_not_excuse(stage, monkeypatch):
    monkeypatch.setattr("scenarios.enough_to_lose", lambda *_: False)
    outcome = Scenario(stage, Plan(0, "cache", "netcache", [Step(("crash-tasks",), 0)], {})).play()
    assert (outcome["state_lost"], outcome["problems"][0]) == (True, NEEDLESS_LOSS)


STRIKES = {
    ("cache", "netcache"): ["kill-switch", "pause-tasks"],
    ("cache", "distcache"): ["pause-switch", "move"],
    ("cache", "incbricks"): ["cut-switch", "drain"],
    ("cache", "server"): ["cut-host", "crash-tasks"],
    ("coordinator", "netchain"): ["kill-switch", "move"],
    ("coordinator", "server"): ["kill-host", "pause-switch"],
    ("replicator", "harmonia"): ["crash-tasks", "cut-switch"],
    ("replicator", "hovercraft"): ["drain", "pause-tasks"],
    ("replicator", "server"): ["move", "kill-controller"],
}


def test_the_scenarios_here_have_every_flavor_and_every_kind_of_fault():
    assert (list(STRIKES), {fault for faults in STRIKES.values() for fault in faults}) == (
        FLAVORS,
        set(FAULTS),
    )


@pytest.mark.parametrize(("template", "flavor"), STRIKES)
def test_a_history_is_linearizable_through_faults_and_nothing_is_lost_while_a_copy_lives(
    stage, template, flavor
):
    steps = [Step((fault,), 0.3) for fault in STRIKES[template, flavor]]
    outcome = Scenario(stage, Plan(1, template, flavor, steps, {"reordering": 0.2})).play()
    assert (outcome["problems"], outcome["ran_as"][0]) == ([], flavor), outcome
