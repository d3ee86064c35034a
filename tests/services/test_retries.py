"""A write whose reply is lost, and whose client next hears of another instance, is applied once."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import permutations

import pytest
from live import SWITCHES, eventually
from scenarios import LEAVES, SERVICES, SPINES, staged

import hire
from hire.hosts.client import Site, open_at
from hire.hosts.directory import Directory
from hire.p4src.wire import Op, Packet, Status

PAIRS = [
    (template, *pair) for template, own in SERVICES.items() for pair in permutations([*own, "server"], 2)
]


@pytest.fixture(scope="module", params=SWITCHES)
def _stage(request):
    with staged(request.param) as stage:
        yield stage


@pytest.fixture
def stage(_stage):
    yield _stage
    _stage.cluster.cancel("a")


class Stalling:
    """A transport that sends its first write, stalls until `go`, and hears no more of that instance."""

    def __init__(self, transport, go):
        self._transport, self._go = transport, go
        self._written_to = None
        self.close = transport.close

    def send(self, address, payload):
        packet = Packet.unpack(payload)
        if self._written_to is None and packet.op != Op.GET:
            self._written_to = packet.instance
        self._transport.send(address, payload)

    def receive(self, timeout):
        if self._written_to is not None:
            self._go.wait()
        datagram = self._transport.receive(timeout)
        return datagram if datagram and Packet.unpack(datagram[0]).instance != self._written_to else None


@contextmanager
def unanswered(stage, *calls):
    """Makes each call from a client of its own, which stalls until the block ends. Yields their futures."""
    go, directory = threading.Event(), Directory(stage.network.description.bindings)
    site = Site(directory, "h6", lambda port: Stalling(stage.testbed.transport("h6", port), go))
    with ExitStack() as stack:
        clients = [stack.enter_context(open_at(site, "a/x", timeout=300, retry_after=0.05)) for _ in calls]
        pool = stack.enter_context(ThreadPoolExecutor(len(calls)))
        stack.callback(go.set)
        yield [pool.submit(call, client) for call, client in zip(calls, clients, strict=True)]


def move(stage, flavor, kill_leader=False):
    before = stage.placement("a/x")
    with ExitStack() as stack:
        if flavor == "server" or before.switches:
            stack.enter_context(stage.drained(LEAVES + SPINES if flavor == "server" else before.switches))
            stack.enter_context(stage.drained([] if flavor in ("server", before.flavor) else SPINES))
        elif kill_leader:
            stage.testbed.set_host(before.hosts[0], up=False)
            stack.callback(stage.testbed.set_host, before.hosts[0], up=True)
        else:
            link = stage.leaf_of(before.hosts[0]), before.hosts[0]
            stage.testbed.set_link(*link, up=False)
            stack.callback(stage.testbed.set_link, *link, up=True)
        eventually(lambda: stage.placement("a/x").flavor == flavor)
        stage.wait_until_live("a", unlike=[before.instance])


def check_applied_once(stage, moves):
    calls = (
        lambda client: client.add("n"),
        lambda client: client.put("text", "first"),
        lambda client: client.compare_and_set("lock", None, "mine"),
    )
    with stage.cluster.open("a/x", "h5", timeout=60) as other:
        wide = {"wide": b"w" * 128, "large": bytes(range(256)) * 9, "gone": b"x"}
        wide["large"] = wide["large"][: other.router.max_value_bytes]
        other.put_many(wide, ttl=900)
        other.delete("gone")
        with unanswered(stage, *calls) as results:
            eventually(lambda: all(other.get(key) for key in ("n", "text", "lock")))
            moves()
            assert other.add("n") == 2
            other.put("text", "second")
            other.put("lock", "free")
        assert [result.result() for result in results] == [1, None, True]
        assert (other.add("n", 0), other.get("text"), other.get("lock")) == (2, b"second", b"free")
        assert (other.get_many(wide), other.ttl("wide") < 900) == ([wide["wide"], wide["large"], None], True)


@pytest.mark.parametrize(("template", "first", "second"), PAIRS)
def test_a_retry_is_recognised_across_a_move_between_any_two_flavors(stage, template, first, second):
    stage.submit("a", template, first, [flavor for flavor in (first, second) if flavor != "server"])
    check_applied_once(stage, lambda: move(stage, second))


def test_a_retry_is_recognised_by_the_chain_that_replaces_a_dead_leader(stage):
    stage.submit("a", "coordinator", "server", ["netchain"])
    check_applied_once(stage, lambda: move(stage, "netchain", kill_leader=True))


def test_outcomes_outlast_a_chain_that_overwrote_their_keys_and_a_new_controller(stage):
    stage.submit("a", "coordinator", "server", ["netchain"])
    with stage.cluster.open("a/x", "h5", timeout=60) as other:
        with unanswered(stage, lambda client: client.add("n")) as (result,):
            eventually(lambda: other.get("n"))
            move(stage, "netchain", kill_leader=True)
            assert other.add("n") == 2
            stage.cluster.kill_controller()
            stage.start_controller()
            move(stage, "server")
        assert (result.result(), other.add("n", 0)) == (1, 2)


def test_a_write_whose_writer_the_chain_has_forgotten_is_in_doubt_and_not_repeated(stage):
    """The head applies it and dies; the others have it only by way of a rival's refused write."""
    stage.submit("a", "coordinator", "netchain", ["netchain"])
    head = stage.placement("a/x").switches[0]
    with stage.cluster.open("a/x", "h5", timeout=60) as other:

        def add_at_the_head_alone(client):
            send = client.send

            def astray(address, packet):
                if packet.op != Op.GET and not client.retransmitted:
                    # What the head passes on for the rival: its record, with the rival's refusal.
                    copy = packet._replace(op=Op.REPLICATE, version=1, status=Status.CONFLICT)
                    address, packet = client.binding.switches[1], copy
                send(address, packet)

            client.send = astray
            return client.add("n")

        with unanswered(stage, add_at_the_head_alone) as (result,):
            eventually(lambda: other.get("n"))
            before = other.binding.instance
            stage.testbed.set_switch(head, up=False)
            stage.testbed.set_switch(head, up=True)
            stage.wait_until_live("a", unlike=[before])
        assert isinstance(result.exception(), hire.NoAnswerError)
        assert other.add("n", 0) == 1
