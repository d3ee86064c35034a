"""Wide and large values, deletion and expiry at the stores, with the test as their network and clock."""

import math
import random

import pytest
from stores import CACHE, REPLICAS, Stores

import hire
from hire.hosts.latencies import TOTAL, read_latencies
from hire.hosts.snapshot import merge
from hire.p4src.wire import Op, Packet, newer
from hire.services.keyvalue.client import FullError, wire_key
from hire.services.keyvalue.items import MAX_VALUE_BYTES, Item
from hire.services.keyvalue.store import LOOSE_BLOB_MS, KeyValueStore

LENGTHS = [0, 1, 16, 17, 128, 129, 1024, 1025, 1152, 5000]
KINDS = pytest.mark.parametrize(("kind", "servers"), [(CACHE, 2), (REPLICAS, 3)], ids=["cache", "replicas"])
UNTIL_SWEPT_S = LOOSE_BLOB_MS // 1000 + 2


@pytest.fixture
def stores(tmp_path, monkeypatch):
    return Stores(tmp_path, monkeypatch)


def once(stores, condition, action):
    """Does `action` just before the first packet that meets `condition`, and loses that if it says so."""

    def lose(packet):
        if not condition(packet):
            return False
        stores.lose = lambda _: False
        return action()

    stores.lose = lose


@KINDS
def test_a_store_equals_a_dict_through_loss_duplication_sweeps_and_moves(stores, kind, servers):
    stores.move(kind, servers)
    stores.loss, stores.duplication = 0.05, 0.1
    draw, clients, model = random.Random(1), [stores.open(), stores.open()], {}
    for _ in range(700):
        model = {key: held for key, held in model.items() if held[1] > stores.now_ms}
        client, key, ttl = draw.choice(clients), f"k{draw.randrange(5)}", draw.choice([None, 1, 3])
        value, deadline_ms = draw.randbytes(draw.choice(LENGTHS)), stores.now_ms + 1000 * (ttl or math.inf)
        held, held_until_ms = model.get(key, (None, 0))
        match draw.choice(["get", "many", "put", "put", "cas", "delete", "expire", "ttl", "wait", "move"]):
            case "get":
                assert client.get(key) == held
            case "many":
                client.put_many({"m": value, "n": value[::-1]})
                assert client.get_many(["m", key, "n", key]) == [value, held, value[::-1], held]
            case "put":
                client.put(key, value, ttl)
                model[key] = value, deadline_ms
            case "cas":
                assert not client.compare_and_set(key, b"never written", value)
                assert client.compare_and_set(key, held, value, ttl)
                model[key] = value, deadline_ms
            case "delete":
                assert client.delete(key) == (model.pop(key, None) is not None)
            case "expire":
                assert client.expire(key, ttl) == (key in model)
                model |= {key: (held, deadline_ms)} if key in model else {}
            case "ttl":
                assert client.ttl(key) == ((held_until_ms - stores.now_ms) / 1000 if key in model else None)
            case "wait":
                stores.wait(1)
            case "move" if draw.random() < 0.3:
                stores.move(kind, draw.randint(1, 4))
    assert clients[0].retransmitted > 20


def test_a_megabyte_comes_back_whole_after_a_move_and_one_byte_more_is_refused(stores):
    stores.loss, stores.duplication = 0.02, 0.05
    client, value = stores.open(), random.Random(2).randbytes(MAX_VALUE_BYTES)
    client.put("k", value)
    sent = client.sent
    with pytest.raises(hire.InputError, match="at most 1,048,576 bytes, not 1,048,577"):
        client.put_many({"other": "x", "k": value + b"x"})
    assert client.sent == sent
    stores.move(CACHE, 3)
    assert client.get_many(["k", "other"]) == [value, None]


@pytest.mark.parametrize("ttl", [0, -1, math.nan, math.inf, "5"])
def test_a_bad_ttl_is_refused(stores, ttl):
    with pytest.raises(hire.InputError, match="ttl is a number of seconds"):
        stores.open().put("k", "v", ttl)


def test_a_counter_keeps_its_deadline_and_starts_again_after_it(stores):
    client = stores.open()
    assert (client.add("n", 5), client.expire("n", 2), client.add("n"), client.ttl("n")) == (5, True, 6, 2)
    stores.now_ms += 2000
    assert (client.add("n"), client.ttl("n")) == (1, math.inf)


def test_a_value_that_was_seen_to_have_expired_does_not_come_back(stores):
    late, reader = stores.open(), stores.open()
    late.put("k", "v", ttl=1)

    def read_after_the_deadline():
        stores.now_ms += 1000
        assert reader.get("k") is None

    once(stores, lambda packet: packet.op == Op.PUT_IF, read_after_the_deadline)
    assert (late.expire("k", None), reader.get("k")) == (False, None)


@KINDS
def test_a_condition_fails_if_the_key_has_come_and_been_swept_since(stores, kind, servers):
    stores.move(kind, servers)
    slow, other, looks = stores.open(), stores.open(), []
    once(
        stores,
        lambda packet: packet.op == Op.PUT_IF,
        lambda: other.put("k", "v") or (other.delete("k") and stores.wait(1)),
    )
    slow.update("k", lambda item: (Item(b"mine"), looks.append(item)))
    assert looks == [None, None]


@pytest.mark.parametrize("op", [Op.SUBMIT, Op.PUT, Op.COLLECT])
@pytest.mark.parametrize("event", ["a move", "a sweep"])
def test_a_large_value_is_whole_if_its_chunks_go_in_the_middle(stores, op, event):
    client, other, old, new = stores.open(), stores.open(), b"o" * 3000, b"n" * 3000
    client.put("k", old)

    def take_the_chunks():
        if op == Op.COLLECT:
            other.put("k", new)
        stores.move(CACHE, 3) if event == "a move" else stores.wait(UNTIL_SWEPT_S)

    once(stores, lambda packet: packet.op == op and packet.value[7] + (op == Op.PUT), take_the_chunks)
    if op != Op.COLLECT:
        client.put("k", new)
    assert (client.get("k"), other.get("k")) == (new, new)


def test_a_slow_reader_keeps_the_value_that_it_is_fetching(stores):
    reader, writer, old = stores.open(), stores.open(), b"o" * 50_000
    writer.put("k", old)

    def replace_it_and_slow_down():
        writer.put("k", "new")
        stores.lose = lambda packet: packet.op == Op.COLLECT and stores.wait(1)

    once(stores, lambda packet: packet.op == Op.COLLECT, replace_it_and_slow_down)
    assert reader.get("k") == old


def test_a_full_store_refuses_loses_nothing_and_has_room_after_a_delete_or_an_expiry(stores, monkeypatch):
    monkeypatch.setattr("hire.services.cache.server.CAPACITY_BYTES", 11_000)
    stores.move(CACHE, 1)
    client, value = stores.open(), b"x" * 5000
    client.put("a", value)
    client.put("b", value, ttl=1)
    with pytest.raises(FullError, match="a/x is full"):
        client.put("c", value)
    assert client.get_many(["a", "b", "c"]) == [value, value, None]
    stores.wait(1)
    client.put("c", value)
    client.delete("a")
    client.put("d", value)


@KINDS
def test_what_is_dead_is_swept_and_then_the_stores_sleep(stores, kind, servers):
    stores.move(kind, servers)
    client = stores.open()
    client.put_many({"brief": b"x" * 3000, "short": "x"}, ttl=1)
    client.put_many({"replaced": b"x" * 3000, "deleted": b"x" * 3000})
    client.put("replaced", b"y" * 2000)
    client.delete("deleted")
    stores.wait(UNTIL_SWEPT_S + 1)
    left = merge(server.save() for server in stores.servers.values())
    assert (len(left.records), len(left.chunks)) == (1, 2)
    assert [server.tick(math.inf) for server in stores.servers.values()] == [None] * servers


def test_a_replica_that_missed_a_delete_does_not_bring_the_key_back(stores):
    stores.move(REPLICAS, 3)
    client = stores.open()
    client.put("k", "v")
    once(stores, lambda packet: packet.op == Op.APPEND, lambda: True)
    client.delete("k")
    assert sorted(len(server.save().records) for server in stores.servers.values()) == [0, 0, 1]
    stores.move(REPLICAS, 3)
    assert client.get("k") is None


def test_after_a_move_a_deleted_key_goes_on_above_the_versions_that_repeats_may_show(stores):
    """A cache's switch keeps the reply with the highest version."""
    first, second = stores.open(), stores.open()
    for _ in range(3):
        first.put("k", "old")
    second.delete("k")
    data = merge(server.save() for server in stores.servers.values())
    store = KeyValueStore(data.records, data.outcomes)
    written, _ = store.write(Packet(Op.PUT, request=1, key=wire_key("k")))
    assert [newer(written.version, outcome.version) for outcome in data.outcomes] == [True, True]


def test_without_deletion_a_key_never_written_has_version_0_as_clients_of_the_first_release_expect(stores):
    for key in "abcdef":
        stores.open().put(key, "v")
    stores.move(CACHE, 3)
    client, versions = stores.open(), set()
    stores.lose = lambda packet: versions.add(packet.version)
    assert (client.get_many(list("uvwxyz")), versions) == ([None] * 6, {0})


def test_while_replies_wait_in_a_queue_one_request_is_repeated_and_not_the_window(stores):
    stores.move(CACHE, 1)
    client, (server,), queue = stores.open(), stores.servers.values(), []
    client.put("k", b"x" * 16_384)
    take = server.take

    def delay(payload, source):
        queue.append((payload, source))
        if client.retransmitted >= 3 or Packet.unpack(payload).op == Op.GET:
            while queue:
                take(*queue.pop(0))

    server.take, stores.reordering = delay, False
    assert (client.get("k"), client.retransmitted) == (b"x" * 16_384, 3)


def test_each_call_counts_once_for_the_status(stores, tmp_path):
    client = stores.open()
    client.put("k", b"x" * 3000)
    client.add("n")
    client.get_many(["k", "n"])
    assert [sum(counts[:TOTAL]) for counts in read_latencies(tmp_path / "a@x.latencies")] == [4]
