"""`hire-plus` under the live layer."""

import pytest
from tiny import STORE, TOPOLOGIES

from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.model.pools import STAGES
from hire.scheduler.policies.hire_plus import HirePlus
from hire.scheduler.requests.parsing import parse_request


def live_on(spec):
    return LiveScheduler(STORE.topology(spec), STORE, HirePlus())


def cache(name, duration=None, **parameters):
    implementations = {"netcache": {"switches": 1, "sram": "6MB", **parameters}, "server": {"containers": 2}}
    composites = {"c": {"template": "cache", "implementations": implementations}}
    return parse_request(
        {"name": name, "tenant": name, "duration": duration, "composites": composites}, STORE
    )


def settle(live, request, now=0):
    state = live.submit(request, now)
    while state.phase == "pending":
        live.round(live.next_round)
    return state.assignments["c"]


@pytest.mark.parametrize("spec", [*TOPOLOGIES, "fat-tree:12"])
def test_a_second_tenant_shares_the_context(spec):
    live = live_on(spec)
    first, second = (settle(live, cache(name)) for name in "ab")
    assert (first.implementation, first.switches) == ("netcache", second.switches)
    assert (live.cluster.switch_capacity - live.cluster.switch_free)[:, STAGES].sum() == 8


def test_every_request_gets_switches_until_they_are_full():
    live = live_on("fat-tree:4")
    flavors = [settle(live, cache(f"r{n}", duration="1h")).implementation for n in range(62)]
    assert flavors == ["netcache"] * 60 + ["server"] * 2


def test_locality_is_a_hard_constraint():
    live = live_on("fat-tree:4")
    (switch,) = settle(live, cache("a", locality="core")).switches
    assert live.cluster.topology.switches[switch].tier == "core"


def test_restored_and_cancelled_requests_are_seen_in_the_ledger():
    big = cache("big", sram="20MB")
    live = live_on("single")
    live.restore(big, {"c": settle(live_on("single"), big)}, 0)
    assert settle(live, cache("a")).implementation == "server"
    live.cancel("big", 5000)
    assert settle(live, cache("b"), 5000).implementation == "netcache"
