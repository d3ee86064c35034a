"""Composites that a policy moves while their clients work, on real processes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import numpy as np
import pytest
from live import EXAMPLES, SWITCHES, eventually, one
from shuttle import urgent
from traffic import Traffic

import hire
from hire.demo.context import DemoContext
from hire.demo.elastic import elastic
from hire.p4src.wire import Packet
from hire.scheduler.requests.compstore import load_compstore


@pytest.fixture(scope="module", params=SWITCHES)
def _cluster(request):
    shuttle = EXAMPLES / "own-policy/shuttle.py"
    with hire.live_cluster("triangle", switch=request.param, net="local", policy=shuttle) as cluster:
        cluster.switch_kind = request.param
        yield cluster


@pytest.fixture
def cluster(_cluster):
    yield _cluster
    for request in _cluster.status()["requests"]:
        _cluster.cancel(request["name"])


def shift(cluster, down):
    """Moves `a` down to servers or up again, and returns the move."""
    assert cluster.submit(urgent(sram="250kB"), wait=60)["live"] if down else not cluster.cancel("urgent")
    now = cluster.status(wait=60)["requests"]
    move = next(request["moves"][-1] for request in now if request["name"] == "a")
    assert (bool(move["to"]["switches"]), move["under_way"], move["error"]) == (not down, False, None)
    return move


SERVICES = {
    "netcache": "cache",
    "distcache": "cache",
    "incbricks": "cache",
    "netchain": "coordinator",
    "harmonia": "replicator",
    "hovercraft": "replicator",
}


@pytest.mark.parametrize("service", SERVICES)
def test_a_store_is_moved_up_down_and_up_under_traffic_with_a_linearizable_history(cluster, service):
    if cluster.switch_kind == "builtin" and service != "netcache":
        pytest.skip("the other stores are moved on BMv2 alone, to keep CI short")
    cluster.submit(urgent(switches=3), wait=60)
    offered = {service: {"sram": "250kB", "switches": 1 if service in ("harmonia", "hovercraft") else 2}}
    cluster.submit(one("a", SERVICES[service], offered | {"server": {}}), wait=60)
    with Traffic(0).running(cluster, "a/x", ["h1", "h2", "h3"]) as traffic:
        traffic.burst(10**6)
        for down in (False, True, False, None):
            calls = len(traffic.history)
            eventually(lambda calls=calls: len(traffic.history) > calls + 60)
            if down is not None:
                shift(cluster, down)
    assert list(traffic.flavors.values()) == ["server", service, "server", service]
    assert (traffic.judge()[0], cluster.request("a")["composites"]["x"]["state_lost"]) == ([], False)
    if (cluster.switch_kind, SERVICES[service]) == ("bmv2", "cache"):
        assert max(call.end - call.start for call in traffic.history) < 1


def test_the_host_agent_knows_how_many_records_a_store_holds(cluster):
    cluster.submit(one("a", "cache", {"server": {"containers": 1}}), wait=60)
    with cluster.open("a/x") as client:
        client.put("large", bytes(100 << 10))
    (records,) = eventually(lambda: [n for n in cluster.testbed.ask("census")["records"].values() if n > 2])
    assert 100 < records < 120


def test_a_chain_that_is_closing_gets_reads_but_no_writes(cluster):
    cluster.submit(one("a", "coordinator", {"netchain": {"sram": "250kB"}}), wait=60)
    directory = cluster.testbed.site(None).directory
    with cluster.open("a/x") as writer, cluster.open("a/x") as reader, ThreadPoolExecutor(1) as pool:
        directory.publish(reader.binding._replace(closing=True))
        write = pool.submit(writer.put, "k", "v")
        assert ([reader.get("k") for _ in range(20)], writer.sent) == ([None] * 20, 0)
        directory.publish(reader.binding)
        assert (write.result(), reader.get("k")) == (None, b"v")


def test_the_demo_checks_its_three_moves(cluster):
    demo = DemoContext(cluster, load_compstore().topology("triangle"), 0, lambda _: None)
    demo.play(elastic)
    assert [check["ok"] for check in demo.checks] == [True] * 9, demo.checks
    assert [move["to"]["implementation"] for move in demo.results["moves"]] == [
        "netcache",
        "server",
        "netcache",
    ]


def test_calls_to_a_load_balancer_go_on(cluster):
    cluster.submit(one("a", "load-balancer", {"r2p2": {}, "server": {"containers": 1}}), wait=60)
    with cluster.open("a/x", retry_after=30, timeout=60) as client, ThreadPoolExecutor(1) as pool:
        moving, answers = pool.submit(shift, cluster, down=True), []
        while client.implementation != "server":
            answers.append(client.call(b"%d" % len(answers)).payload)
        moving.result()
    assert answers == [b"%d" % i for i in range(len(answers))]


def aggregator(cluster, stack, service, **server):
    offered = {service: {"switches": 3, "sram": "250kB"}, "server": {"containers": 1} | server}
    cluster.submit(one("a", "aggregator", offered, workers=3), wait=60)
    clients = [stack.enter_context(cluster.open("a/x", rank=rank, timeout=60)) for rank in range(3)]
    return stack.enter_context(ThreadPoolExecutor(3)), clients


@pytest.mark.parametrize("service", ["sharp", "daiet"])
def test_sums_are_exact_through_moves_in_the_middle_of_a_call(cluster, service):
    stop, ramp, met = threading.Event(), np.arange(256 * 12), [[] for _ in range(3)]

    def work(client):
        for step in count():
            before = client.binding.instance
            if service == "sharp":
                sums = client.allreduce(np.append((ramp + step) * (client.rank + 1), stop.is_set()))
                assert np.array_equal(sums[:-1], (ramp + step) * 6)
            else:
                pairs = client.reduce({"n": step * (client.rank + 1), "stop": int(stop.is_set())})
                sums = [pairs["n"], pairs["stop"]]
                assert sums[0] == step * 6
            met[client.rank] += [client.implementation] * (not step or client.binding.instance != before)
            if sums[-1]:
                break
        return step

    with ExitStack() as stack:
        pool, clients = aggregator(cluster, stack, service, algorithm="ring")
        stack.callback(stop.set)
        steps = [pool.submit(work, client) for client in clients]
        for number, down in enumerate((True, False, None), 1):
            eventually(lambda n=number: all(len(each) == n for each in met) or any(s.done() for s in steps))
            if down is not None:
                shift(cluster, down)
    assert (len({step.result() for step in steps}), met) == (1, [[service, "server", service]] * 3)


def test_workers_who_have_completed_the_interrupted_call_repeat_it_for_one_who_has_not(cluster):
    moved = threading.Event()

    def work(client):
        mine, sums = np.array([client.rank + 1]), []
        for step in range(3):
            deaf.update([client] if (step, client.rank) == (1, 0) else [])
            sums += client.allreduce(mine).tolist()
            mine *= 10
            if step == 1 and client.rank:
                ahead.append(client)
                moved.wait()
        return sums

    with ExitStack() as stack:
        pool, clients = aggregator(cluster, stack, "sharp")
        stack.callback(moved.set)
        deaf, ahead, first, transport = set(), [], clients[0].binding.instance, clients[0]._transport
        receive = transport.receive

        def lossy(timeout):
            datagram = receive(timeout)
            return None if deaf and datagram and Packet.unpack(datagram[0]).instance == first else datagram

        transport.receive = lossy
        results = [pool.submit(work, client) for client in clients]
        eventually(lambda: len(ahead) == 2)
        shift(cluster, down=True)
    assert [result.result() for result in results] == [[6, 60, 600]] * 3
