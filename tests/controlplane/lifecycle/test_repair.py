"""Failures, with real data in the services, on both switches."""

from contextlib import suppress

import pytest
from live import SWITCHES, eventually, one

import hire

DATA = {f"key{i}": b"value%d" % i for i in range(25)}
SMALL = {"sram": "250kB"}


@pytest.fixture(scope="module", params=SWITCHES)
def _cluster(request):
    with hire.live_cluster("leaf-spine:2,4,2", switch=request.param, net="local") as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster):
    yield _cluster
    status = _cluster.status()
    for request in status["requests"]:
        _cluster.cancel(request["name"])
    for name in status["switches"]:
        _cluster.testbed.set_switch(name, up=True)
        _cluster.drain(name, drained=False)
    for name in status["dead_servers"]:
        _cluster.testbed.set_host(name, up=True)

    def whole():
        now = _cluster.status()
        return {s["state"] for s in now["switches"].values()} == {"up"} and not now["dead_servers"]

    eventually(whole)


def filled(cluster, template, implementations, **more):
    placed = cluster.submit(one("a", template, implementations, **more))["composites"]["x"]
    assert placed["live"]
    client = cluster.open("a/x", "h1", timeout=60)
    for key, value in DATA.items():
        client.put(key, value)
    return client, placed


def healed(cluster, client):
    """Waits until a new instance has taken over, and returns it with what the old client now reads."""
    old = client.binding.instance

    def replaced():
        with cluster.open("a/x") as fresh:
            return fresh.binding.instance != old and cluster.request("a")["live"]

    eventually(replaced)
    return cluster.request("a")["composites"]["x"], {key: client.get(key) for key in DATA}


@pytest.mark.parametrize("victims", [(0, 1), (1, 2)])
def test_a_chain_keeps_every_acknowledged_write_through_ft_failures(cluster, victims):
    client, before = filled(cluster, "coordinator", {"netchain": SMALL | {"ft": 2, "locality": "core"}})
    dead = {before["switches"][i] for i in victims}
    for switch in dead:
        cluster.testbed.set_switch(switch, up=False)
    after, data = healed(cluster, client)
    assert (data, after["state_lost"], after["implementation"]) == (DATA, False, "netchain")
    client.put("key0", "later")
    for switch in dead:
        cluster.testbed.set_switch(switch, up=True)

    def replicas():
        with suppress(hire.InputError):  # the short chain may be stopped between the two calls
            return cluster.request("a")["live"] and len(held := cluster.dump("a/x")["switches"]) == 3 and held

    head, *others = [held["records"] for held in eventually(replicas).values()]
    assert (others, len(head), client.get("key0")) == ([head, head], len(DATA), b"later")


def test_a_switch_that_restarts_empty_is_resynchronised_before_it_answers(cluster):
    client, before = filled(cluster, "coordinator", {"netchain": SMALL | {"locality": "core"}})
    cluster.testbed.set_switch(before["switches"][-1], up=False)
    cluster.testbed.set_switch(before["switches"][-1], up=True)
    assert {key: client.get(key) for key in DATA} == DATA
    assert not cluster.request("a")["composites"]["x"]["state_lost"]


def test_state_that_cannot_be_recovered_is_shown_as_lost(cluster):
    client, before = filled(cluster, "coordinator", {"netchain": SMALL | {"ft": 0, "locality": "core"}})
    cluster.testbed.set_switch(before["switches"][0], up=False)
    cluster.testbed.set_switch(before["switches"][0], up=True)
    after, data = healed(cluster, client)
    assert (after["state_lost"], set(data.values())) == (True, {None})


def test_a_drained_switch_hands_its_chain_to_servers_with_the_data(cluster):
    client, before = filled(
        cluster, "coordinator", {"netchain": SMALL | {"switches": 4, "locality": "core"}, "server": {}}
    )
    cluster.drain(before["switches"][0])
    after, data = healed(cluster, client)
    assert (after["implementation"], client.implementation, data) == ("server", "server", DATA)
    assert cluster.status()["switches"][before["switches"][0]]["state"] == "drained"


def test_a_cache_leaves_a_dead_switch_with_its_stores_data(cluster):
    client, before = filled(cluster, "cache", {"netcache": {"locality": "core"}, "server": {"containers": 4}})
    cluster.testbed.set_switch(before["switches"][0], up=False)
    after, data = healed(cluster, client)
    assert (data, after["state_lost"]) == (DATA, False)
    assert after["switches"] not in ([], before["switches"])


@pytest.mark.parametrize("service", ["harmonia", "hovercraft"])
def test_a_dead_leader_is_replaced_from_the_other_replicas(cluster, service):
    client, before = filled(cluster, "replicator", {service: {}, "server": {"containers": 3, "cpu": 60}})
    cluster.testbed.set_host(before["servers"][0], up=False)
    after, data = healed(cluster, client)
    assert (data, after["state_lost"]) == (DATA, False)
    assert before["servers"][0] not in after["servers"]


def test_a_crashed_store_is_started_again_and_its_loss_is_shown(cluster):
    client, before = filled(cluster, "cache", {"netcache": {}})
    cluster.testbed.crash_tasks(before["servers"][0])
    after, data = healed(cluster, client)
    assert (after["state_lost"], after["servers"], set(data.values())) == (True, before["servers"], {None})


def test_a_full_chain_moves_whole_and_never_to_a_flavor_that_is_too_small(cluster):
    flavors = {"netchain": SMALL | {"ft": 0, "locality": "core"}, "server": {"containers": 3, "cpu": 60}}
    client, before = filled(cluster, "coordinator", flavors, movable=False)
    more = {f"more{i}": b"%d" % i for i in range(100)}
    for key in list(more)[: 63 - len(DATA)]:
        client.put(key, more[key])
    cluster.drain(before["switches"][0])
    after, data = healed(cluster, client)
    assert (data, after["implementation"], client.get("more37")) == (DATA, "netchain", b"37")

    spines = [name for name, switch in cluster.status()["switches"].items() if switch["tier"] == "core"]
    for spine in spines:
        cluster.drain(spine)
    eventually(
        lambda: cluster.status(wait=30)["requests"][0]["composites"]["x"]["implementation"] == "server"
    )
    for key, value in more.items():
        client.put(key, value)
    for spine in spines:
        cluster.drain(spine, drained=False)
    cluster.testbed.set_host(cluster.request("a")["composites"]["x"]["servers"][1], up=False)
    after, data = healed(cluster, client)
    assert (data | {key: client.get(key) for key in more}, after["state_lost"]) == (DATA | more, False)
    assert "63 slots cannot hold the composite's 125 keys" in after["reason"]


def test_workers_seats_follow_their_containers(cluster):
    workers = hire.composite("server", {"server": {"containers": 2, "cpu": 60}})
    sums = hire.composite("aggregator", {"sharp": {}})
    placed = cluster.submit(hire.request("a", {"workers": workers, "x": sums}, [("workers", "x")]))
    cluster.testbed.set_host(dead := placed["composites"]["workers"]["servers"][0], up=False)

    def seats():
        with cluster.open("a/x", "h1", rank=0) as client:
            hosts = [seat.host for seat in client.binding.seats]
        return dead not in hosts and hosts

    assert eventually(seats) == cluster.request("a")["composites"]["workers"]["servers"]
