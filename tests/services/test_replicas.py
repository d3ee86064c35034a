"""A leader and its followers, with the test as their network."""

import random
from types import SimpleNamespace

import pytest

from hire.hosts.binding import Binding
from hire.hosts.snapshot import Snapshot
from hire.p4src.wire import Op, Packet
from hire.services.replication.server import Replica

CLIENT = ("10.0.0.9", 1)
SERVERS = [(f"10.0.0.{n}", 20000) for n in (1, 2, 3)]
BINDING = Binding("a/x", "server", "", "", 1, 2, 0, [], SERVERS, [], {})
WRITES = 200


def play(seed, lost):
    """Delivers a backlog of writes in any order. Returns the replicas, the packets and the replies."""
    draw, in_flight, replies, delivered = random.Random(seed), [], set(), 0
    replicas = {}
    for index, own in enumerate(SERVERS):
        transport = SimpleNamespace(send=lambda to, payload, own=own: in_flight.append((to, payload, own)))
        replicas[own] = Replica(BINDING, index, transport)
        replicas[own].load(Snapshot())
    for client in range(1, WRITES + 1):
        if client == lost + 1:
            del in_flight[: 2 * lost]
        replicas[SERVERS[0]].handle(Packet(Op.PUT, request=client << 32 | 1, key=client.to_bytes(16)), CLIENT)
    while in_flight and delivered < 1000 * WRITES:
        to, payload, source = in_flight.pop(draw.randrange(len(in_flight)))
        delivered += 1
        if to == CLIENT:
            replies.add(Packet.unpack(payload).request)
        else:
            replicas[to].take(payload, source)
    return replicas.values(), delivered, replies


@pytest.mark.parametrize("lost", [0, 1, 150])
@pytest.mark.parametrize("seed", range(3))
def test_followers_catch_up_under_reordering_without_a_storm_of_repairs(seed, lost):
    replicas, delivered, replies = play(seed, lost)
    assert (len(replies), [len(replica.save().records) for replica in replicas]) == (WRITES, [WRITES] * 3)
    assert delivered < 25 * WRITES, "five packets a write is the least"
