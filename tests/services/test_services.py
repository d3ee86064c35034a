"""Every service and server flavor through the client library, against plain Python, on both switches."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from live import SWITCHES, eventually, one

import hire
from hire.p4src.wire import Op, Packet, spread
from hire.services.keyvalue.client import FullError, wire_key

SMALL = {"sram": "250kB"}
STORES = {
    "netcache": ("cache", {"netcache": SMALL | {"switches": 2}, "server": {"containers": 4}}),
    "distcache": ("cache", {"distcache": SMALL}),
    "incbricks": ("cache", {"incbricks": SMALL}),
    "cache on servers": ("cache", {"server": {"containers": 2}}),
    "netchain": ("coordinator", {"netchain": SMALL}),
    "harmonia": ("replicator", {"harmonia": SMALL}),
    "hovercraft": ("replicator", {"hovercraft": SMALL, "server": {"containers": 5}}),
    "replicas on servers": ("replicator", {"server": {}}),
}
AGGREGATORS = {
    "sharp": {"sharp": {"switches": 3}},
    "daiet": {"daiet": SMALL | {"switches": 3}},
    "server": {"server": {"containers": 2}},
    "ring": {"server": {"algorithm": "ring"}},
}
HASTY = {"retry_after": 0.03, "timeout": 60}
PATIENT = {"retry_after": 5}


@pytest.fixture(scope="module", params=SWITCHES)
def _cluster(request):
    with hire.live_cluster("leaf-spine:2,2,2", switch=request.param, net="local") as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster):
    yield _cluster
    _cluster.testbed.impair()
    for request in _cluster.status()["requests"]:
        _cluster.cancel(request["name"])


def start(cluster, name, template, implementations, **more):
    placed = cluster.submit(one(name, template, implementations, **more))
    assert placed["live"], placed
    assert placed["composites"]["x"]["implementation"] == next(iter(implementations))
    return placed["composites"]["x"]


def usage(cluster, name):
    return next(r for r in cluster.status()["requests"] if r["name"] == name)["composites"]["x"]["usage"]


def together(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def rough(cluster, seed):
    cluster.testbed.impair(loss=0.015, duplication=0.04, reordering=0.08, seed=seed)


@pytest.mark.parametrize("flavor", STORES)
def test_a_store_equals_a_dict_under_loss_duplication_and_reordering(cluster, flavor):
    start(cluster, "a", *STORES[flavor])
    rough(cluster, 1)
    draw, model, counts = random.Random(flavor), {}, Counter()
    with cluster.open("a/x", "h1", **HASTY) as near, cluster.open("a/x", "h4", **HASTY) as far:
        for step in range(250):
            client, key, value = draw.choice([near, far]), f"key{draw.randrange(30)}", b"%d" % step
            value = value.ljust(min(draw.choice([0, 0, 0, 17, 128, 1100]), near.router.max_value_bytes))
            match draw.choice(["get", "get", "get", "put", "cas", "add", "swap", "delete"]):
                case "delete":
                    assert client.delete(key) == (model.pop(key, None) is not None)
                case "get":
                    assert client.get(key) == model.get(key)
                case "put":
                    client.put(key, value)
                    model[key] = value
                case "cas":
                    expected = draw.choice([model.get(key), b"wrong"])
                    assert client.compare_and_set(key, expected, value) == (expected != b"wrong")
                    model[key] = model.get(key) if expected == b"wrong" else value
                case "add":
                    counts[step % 5] += step - 100
                    assert client.add(f"n{step % 5}", step - 100) == counts[step % 5]
                case "swap":
                    off = draw.randrange(2)
                    assert client.swap(f"n{step % 5}", counts[step % 5] + off, step) == (not off)
                    counts[step % 5] = counts[step % 5] if off else step
        keys = [f"key{number}" for number in range(30)]
        assert far.get_many(keys) == list(map(model.get, keys))
        assert near.retransmitted + far.retransmitted > 0


@pytest.mark.parametrize(
    "flavor", ["netcache", "distcache", "incbricks", "netchain", "harmonia", "hovercraft"]
)
def test_no_read_is_older_than_an_acknowledged_write_while_others_read(cluster, flavor):
    start(cluster, "a", *STORES[flavor])
    rough(cluster, 2)
    rivals = [key for key in map(str, range(999)) if spread(wire_key(key)).slot % 63 == 0][:3]
    acknowledged, done = dict.fromkeys(rivals, 0), threading.Event()

    def work(role):
        draw, stale, reads = random.Random(role), 0, 0
        with cluster.open("a/x", f"h{role + 1}", **HASTY) as client:
            for number in range(1, 61) if role == 0 else ():
                client.put(key := draw.choice(rivals), str(number))
                acknowledged[key] = number
            if role == 0:
                done.set()
            while not done.is_set():
                floor = acknowledged[key := draw.choice(rivals)]
                stale, reads = stale + (int(client.get(key) or 0) < floor), reads + 1
        return stale, reads

    stale, reads = map(sum, zip(*together(3, work), strict=True))
    assert (stale, reads > 20) == (0, True)


@pytest.mark.parametrize("flavor", ["incbricks", "replicas on servers"])
def test_concurrent_increments_add_up_exactly(cluster, flavor):
    start(cluster, "a", *STORES[flavor])
    rough(cluster, 3)

    def work(rank):
        with cluster.open("a/x", **HASTY) as client:
            return [client.add("n") for _ in range(20)]

    assert sorted(n for own in together(3, work) for n in own) == list(range(1, 61))


@pytest.mark.parametrize("flavor", [flavor for flavor in STORES if " " not in flavor])
def test_tenants_with_the_same_keys_stay_apart_and_leave_nothing_behind(cluster, flavor):
    template = STORES[flavor][0]
    everywhere = {flavor: {"switches": 4, "sram": "250kB", "recirculation": 0}}
    for name in "ab":
        start(cluster, name, template, everywhere)
    with cluster.open("a/x") as a, cluster.open("b/x") as b:
        for i in range(10):
            a.put(f"k{i}", f"a{i}")
            assert (a.get(f"k{i}"), b.get(f"k{i}")) == (b"a%d" % i, None)
            b.put(f"k{i}", f"b{i}")
            assert (a.get(f"k{i}"), b.get(f"k{i}")) == (b"a%d" % i, b"b%d" % i)
    pages = [e["arguments"] for e in cluster.entries("leaf1")["actual"] if e["table"] == "pages"]
    cluster.cancel("a")
    start(cluster, "c", template, everywhere)
    assert sorted(
        e["arguments"] for e in cluster.entries("leaf1")["actual"] if e["table"] == "pages"
    ) == sorted(pages)
    assert all(not held["records"] for held in cluster.dump("c/x")["switches"].values())
    with cluster.open("c/x") as c:
        assert [c.get(f"k{i}") for i in range(10)] == [None] * 10


@contextmanager
def workers(cluster, count, **options):
    """Yields a function that has all workers call it at once."""
    clients = [cluster.open("a/x", rank=rank, **options) for rank in range(count)]
    yield lambda work: together(count, lambda rank: work(clients[rank], rank))
    for client in clients:
        client.close()


@pytest.mark.parametrize("flavor", AGGREGATORS)
@pytest.mark.parametrize("impaired", [False, True], ids=["clean", "rough"])
def test_aggregation_is_exact(cluster, flavor, impaired):
    start(cluster, "a", "aggregator", AGGREGATORS[flavor], workers=5)
    if impaired:
        rough(cluster, 4)
    draw = random.Random(flavor)
    # A second program with the same ranks must not be given the first one's results.
    for length in (41, 3):
        vectors = [[draw.randint(-(10**8), 10**8) for _ in range(length)] for _ in range(5)]
        texts = [Counter(f"wörd{draw.randrange(90)}" for _ in range(length * rank // 2)) for rank in range(5)]
        with workers(cluster, 5, **HASTY if impaired else PATIENT) as everyone:
            sums = [sum(column) for column in zip(*vectors, strict=True)]
            assert (
                everyone(lambda client, rank, vectors=vectors: client.allreduce(vectors[rank])) == [sums] * 5
            )
            assert (
                everyone(lambda client, rank, texts=texts: client.reduce(texts[rank]))
                == [sum(texts, Counter())] * 5
            )


@pytest.mark.parametrize("flavor", ["sharp", "server", "ring"])
def test_long_arrays_are_summed_under_loss_duplication_and_reordering(cluster, flavor):
    start(cluster, "a", "aggregator", AGGREGATORS[flavor], workers=3)
    rough(cluster, 7)
    draw = np.random.default_rng(7)
    integers = draw.integers(-(2**31 // 3), 2**31 // 3, (3, 70, 251))
    floats = draw.normal(size=(3, 5, 3, 200)).astype(np.float32)
    floats[0, 0, 0, :3], floats[2, 0, 0, :3] = (np.nan, np.inf, np.inf), (1, 1, -np.inf)
    with workers(cluster, 3, **HASTY) as everyone:
        results = everyone(lambda c, rank: (c.allreduce(integers[rank]), c.allreduce(floats[rank])))
        assert sum(everyone(lambda client, _: client.retransmitted)) > 0
    for whole, real in results:
        np.testing.assert_array_equal(whole, integers.sum(axis=0), strict=True)
        np.testing.assert_array_equal(real, results[0][1], strict=True)
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(real, floats.sum(axis=0), atol=1e-6, strict=True)


@pytest.mark.parametrize("flavor", ["sharp", "ring"])
def test_workers_that_disagree_are_all_told_and_can_go_on(cluster, flavor):
    start(cluster, "a", "aggregator", AGGREGATORS[flavor], workers=3)

    def work(client, rank):
        for unlike in (np.ones(2000 * (rank + 1)), np.ones(5, int if rank else float)):
            with pytest.raises(hire.InputError, match="different lengths or kinds"):
                client.allreduce(unlike)
        with pytest.raises(hire.InputError, match="single number in a list"):
            client.allreduce(np.float32(0.5))
        return client.allreduce([rank, 0.5])

    with workers(cluster, 3, **PATIENT) as everyone:
        assert everyone(work) == [[3, 1.5]] * 3


@pytest.mark.parametrize("flavor", ["sharp", "ring"])
def test_a_worker_that_starts_afresh_joins_the_call_that_the_others_are_in(cluster, flavor):
    start(cluster, "a", "aggregator", AGGREGATORS[flavor], workers=2)

    def work(rank):
        sums = []
        for steps in ([1, 2, 3],) if rank else ([1], [2, 3]):
            with cluster.open("a/x", rank=rank) as client:
                sums += [set(client.allreduce([step] * 9000)) for step in steps]
        return sums

    assert together(2, work) == [[{2}, {4}, {6}]] * 2


@pytest.mark.parametrize(("sram", "span"), [("250kB", 7), ("1MB", 31), ("7MB", 223)])
def test_sram_buys_the_rounds_that_a_worker_may_have_open(cluster, sram, span):
    start(cluster, "a", "aggregator", {"sharp": {"sram": sram}}, workers=1)
    with cluster.open("a/x", rank=0) as client:
        client.allreduce(np.zeros(256 * 2 * span, int))
    ((_, held),) = cluster.dump("a/x")["switches"].items()
    assert len(held["records"]) == 2 * span


def test_a_ring_sends_each_part_over_all_but_two_of_its_links_twice(cluster):
    start(cluster, "a", "aggregator", AGGREGATORS["ring"], workers=4)
    passed = Counter()

    def work(client, rank):
        send = client.send
        client.send = lambda to, packet: (passed.update([(rank, packet.op)]), send(to, packet))
        return client.allreduce([1] * 256 * 20)

    with workers(cluster, 4, **PATIENT) as everyone:
        assert everyone(work) == [[4] * 256 * 20] * 4
    assert [passed[rank, Op.PASS_ON] for rank in range(4)] == [2 * 3 * 20 // 4] * 4
    assert max(passed[rank, Op.CONTRIBUTE] for rank in range(4)) <= 5, "to join, to open and to close"


@pytest.mark.parametrize("flavor", AGGREGATORS)
def test_what_a_worker_left_when_it_gave_up_is_never_counted(cluster, flavor):
    start(cluster, "a", "aggregator", AGGREGATORS[flavor], workers=2)
    for joined_first in (False, True):
        with cluster.open("a/x", rank=0) as first, cluster.open("a/x", rank=1) as second:
            if joined_first:
                together(2, lambda rank, both=(first, second): both[rank].allreduce([0]))
            first.timeout = 0.3
            with pytest.raises(hire.NoAnswerError):
                first.allreduce([1000] * 20)
        with workers(cluster, 2) as everyone:
            assert (
                everyone(lambda client, _: [client.allreduce([n]) for n in (1, 2, 3)])
                == [[[2], [4], [6]]] * 2
            )


def test_each_uplink_of_a_tree_carries_one_packet_a_round(cluster):
    root, *leaves = start(cluster, "a", "aggregator", AGGREGATORS["sharp"], workers=4)["switches"]
    with workers(cluster, 4, **PATIENT) as everyone:

        def counts():
            packets = {switch: each["packets"] for switch, each in usage(cluster, "a").items()}
            return np.array([max(packets[leaf]["forwarded"] for leaf in leaves), packets[root]["multicast"]])

        everyone(lambda client, _: client.allreduce([]))
        joined = counts()
        everyone(lambda client, rank: client.allreduce([rank] * 256 * 9))
    assert list(counts() - joined) == [9, 9]


def test_daiet_with_forced_collisions_still_sends_fewer_pairs(cluster):
    start(cluster, "a", "aggregator", {"daiet": SMALL}, workers=3)
    text = {f"word{i}": i for i in range(100)}
    with workers(cluster, 3, **PATIENT) as everyone:
        assert everyone(lambda client, _: client.reduce(text)) == [{k: 3 * v for k, v in text.items()}] * 3
        pairs, direct = everyone(
            lambda c, _: [c.server_traffic(op)[0].received for op in (Op.PAIR, Op.SUBMIT)]
        )[0]
    assert (100 < pairs < 300, direct) == (True, 0)
    (used,) = usage(cluster, "a").values()
    assert used["recirculated"] > used["records_used"] > 0


@pytest.mark.parametrize("flavor", ["r2p2", "server"])
def test_calls_complete_elsewhere_while_a_server_is_stalled(cluster, flavor):
    start(cluster, "a", "load-balancer", {flavor: {}})
    with cluster.open("a/x", **HASTY) as client:
        client.send((client.binding.switches or client.binding.servers)[0], Packet(Op.CALL, stamp=60_000))
        eventually(lambda: client.server_traffic(Op.WORK)[0].received)
        rough(cluster, 5)
        answers = [client.call(f"call{i}") for i in range(60)]
        assert client.server_traffic(Op.WORK)[0].received <= 4, "the bound of two, and duplicates of them"
    assert [answer.payload for answer in answers] == [b"call%d" % i for i in range(60)]
    assert 0 not in {answer.server for answer in answers}


def test_the_controller_pins_a_hot_key_and_evicts_it_for_a_hotter(cluster):
    (switch,) = start(cluster, "a", "cache", {"netcache": SMALL})["switches"]
    hot, hotter, *cold = [key for key in map(str, range(9999)) if spread(wire_key(key)).slot % 63 == 0]

    def pinned():
        pins = [entry for entry in cluster.entries(switch)["actual"] if entry["table"] == "pins"]
        return [entry["arguments"][0].to_bytes(16) for entry in pins]

    with cluster.open("a/x", **PATIENT) as cache:

        def misses(keys):
            before = cache.server_traffic(Op.GET)[0].received
            for key in keys:
                cache.get(key)
            return cache.server_traffic(Op.GET)[0].received - before

        assert misses([hot, cold[0], hot, cold[1]]) == 4
        eventually(lambda: misses([hot, cold.pop()]) and pinned() == [wire_key(hot)])
        misses([hot])
        assert misses([hot, cold[0], hot, cold[1]]) == 2
        eventually(lambda: misses([hotter] * 4) and pinned() == [wire_key(hotter)])


def test_distcache_spreads_keys_that_collide_in_one_layer(cluster):
    keys = [key for key in map(str, range(99)) if spread(wire_key(key)).home % 2 == 0][:8]
    busiest = {}
    for flavor, switches in (("netcache", 2), ("distcache", 4)):
        start(cluster, flavor, "cache", {flavor: {"switches": switches}})
        with cluster.open(f"{flavor}/x", **PATIENT) as cache:
            assert [cache.get(key) for key in keys * 15] == [None] * 120
        busiest[flavor] = max(
            u["packets"]["answered"] + u["packets"]["relayed"] for u in usage(cluster, flavor).values()
        )
    assert busiest["netcache"] == 120
    assert busiest["distcache"] < 60


@pytest.mark.parametrize("replicas", [1, 3, 7])
def test_a_hovercraft_leader_handles_one_message_each_way_at_any_size(cluster, replicas):
    start(cluster, "a", "replicator", {"hovercraft": {}, "server": {"containers": replicas}})
    with cluster.open("a/x", **PATIENT) as store:
        for i in range(10):
            store.put("key", str(i))
        each_way = 10 + 10 * (replicas > 1)
        assert store.server_traffic()[0] == (each_way, each_way)


def test_the_operator_dumps_and_resets_a_chain(cluster):
    start(cluster, "a", *STORES["netchain"])
    start(cluster, "b", *STORES["netchain"])
    with cluster.open("a/x") as a, cluster.open("b/x") as b:
        for client in (a, b):
            client.put("door", "shut")
        head, *others = [held["records"] for held in cluster.dump("a/x")["switches"].values()]
        assert [bytes.fromhex(record["value"])[:4] for record in head] == [b"shut"]
        assert others == [head, head]
        cluster.reset("a/x")
        assert (a.get("door"), b.get("door")) == (None, b"shut")
        a.put("door", "open")
        assert a.get("door") == b"open"


def test_limits_are_refused_and_lose_nothing(cluster):
    start(cluster, "a", *STORES["netchain"])
    with cluster.open("a/x", **PATIENT) as chain:
        with pytest.raises(hire.InputError, match="at most 128 bytes, not 129; a cache holds"):
            chain.put("key", "x" * 129)
        for i in range(63):
            chain.put(f"a key that is far longer than sixteen bytes {i}", str(i))
        with pytest.raises(FullError):
            chain.put("one more", "x")
        with pytest.raises(hire.InputError, match="not an 8-byte integer"):
            chain.add("a key that is far longer than sixteen bytes 5")
        assert chain.get("a key that is far longer than sixteen bytes 62") == b"62"
        assert chain.get("one more") is None
        chain.delete("a key that is far longer than sixteen bytes 5")
        chain.put("one more", "x" * 128, ttl=0.001)
        eventually(lambda: chain.ttl("one more") is None)
        assert (chain.add("and another"), chain.get("one more")) == (1, None)
    with pytest.raises(hire.InputError, match="did you mean 'a/x'"):
        cluster.open("a/xx")


def test_a_standing_tenant_is_undisturbed_while_200_instances_come_and_go(cluster):
    start(cluster, "standing", "coordinator", {"netchain": {"switches": 4, "sram": "1MB"}})
    switches = list(cluster.status()["switches"])
    before = {switch: cluster.entries(switch)["actual"] for switch in switches}
    draw, stop = random.Random(6), threading.Event()
    kinds = [("coordinator", "netchain")] * 5 + [("aggregator", "sharp")] * 5 + [("cache", "netcache")]

    def traffic():
        with cluster.open("standing/x", retry_after=20, timeout=60) as chain:
            total = 0
            while not stop.wait(0.005):
                total += 1
                assert chain.add("count") == total
            return total, chain.retransmitted

    with ThreadPoolExecutor() as pool:
        standing = pool.submit(traffic)
        try:
            for i in range(200):
                template, service = draw.choice(kinds)
                start(
                    cluster,
                    f"t{i}",
                    template,
                    {service: {"switches": 3, "sram": f"{draw.randint(1, 3000)}kB"}},
                )
                if i >= 4:
                    cluster.cancel(f"t{i - 4}")
            for i in range(196, 200):
                cluster.cancel(f"t{i}")
        finally:
            stop.set()
        total, retransmitted = standing.result()
    assert (total > 20, retransmitted) == (True, 0)
    assert {switch: cluster.entries(switch)["actual"] for switch in switches} == before
    assert "hire_pipeline_pushes_total 4.0" in cluster.metrics()


def test_whatever_the_ledger_admits_installs(cluster):
    """64 instances, each with the most members that one can have, on pages that have been fragmented."""

    def request(name, sram):
        tree = {
            "template": "aggregator",
            "implementations": {"sharp": {"switches": 1, "sram": sram, "locality": "core"}},
            "workers": 32,
        }
        return {"name": name, "composites": {f"c{i}": tree for i in range(8)}}

    for i in range(16):
        assert cluster.submit(request(f"r{i}", "250kB"))["live"]
    assert {s["instances"] for s in cluster.status()["switches"].values() if s["tier"] == "core"} == {64}
    assert cluster.submit(request("more", "250kB"))["state"] == "pending"
    cluster.cancel("more")
    for i in range(0, 16, 2):
        cluster.cancel(f"r{i}")
    free = 44_000_000 - 64 * 250_000
    assert cluster.submit(request("wide", f"{free // 10 // 250_000 * 250}kB"))["live"]
    for switch in ("spine1", "spine2"):
        entries = cluster.entries(switch)
        assert entries["actual"] == entries["desired"]
