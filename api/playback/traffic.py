"""A row's traffic as packets. Its workers are threads of this process, with sockets on their hosts.

`bytes` counts whole frames, so that a link carries as much as it does in the simulator.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import count, cycle, islice
from typing import Any

import numpy as np

from hire.common.errors import HireError
from hire.hosts.binding import Binding
from hire.p4src.wire import KEY_BYTES, LARGE_PAYLOAD_BYTES, PACKET_BYTES, SMALL_PAYLOAD_BYTES, Address, spread
from hire.playback.shuffle import Connection, Sink, private_binding
from hire.scheduler.model.traffic import Traffic
from hire.services.aggregation.pairs import deliver_to_reducer, fetch_sums
from hire.services.aggregation.rounds import Rounds
from hire.services.aggregation.worker import Worker
from hire.services.balancing.client import Balancer
from hire.services.keyvalue.client import KeyValue
from hire.testbed.launcher import Testbed

TEMPLATES = {
    "allreduce": ("aggregator",),
    "shuffle": ("server", "aggregator"),
    "requests": ("cache", "coordinator", "replicator", "load-balancer"),
}
"""Those whose clients can send each pattern."""
HEADER_BYTES = 14 + 20 + 8 + PACKET_BYTES
"""Ethernet, IPv4, UDP and ours."""
PATIENT = {"timeout": 60.0, "retry_after": 1.0}
"""A slow link's queue holds a packet for long, and must not look like loss."""
CALLERS = 8
"""For each worker, since a load balancer's client makes one call at a time."""
KEYS_A_STORE = 4

Sender = Callable[[], None]
"""Sends its part of one step, and returns when that has been answered."""


@dataclass(frozen=True)
class Placed:
    """A row with traffic whose request is live."""

    testbed: Testbed
    traffic: Traffic
    composite: str
    """`request/composite`, of its service or its servers."""
    workers: Sequence[str]
    """The host of each."""
    servers: Sequence[str]
    on_switches: bool
    absorbs: float
    """Its service's, from 0 to 1."""
    free_address: Callable[[str], Address]
    """Gives a port of a host."""
    undo: ExitStack

    def frames(self, payload_bytes: int, shared_by: int = 1) -> int:
        return max(1, round(self.traffic.bytes / shared_by / (HEADER_BYTES + payload_bytes)))

    def open(self, host: str, **options: int) -> Any:
        return self.undo.enter_context(self.testbed.open(self.composite, host, **PATIENT, **options))


def senders(row: Placed) -> list[Sender]:
    """Opens what a step needs. The senders run side by side, once for each step."""
    if row.traffic.pattern == "allreduce":
        return list(_allreduce(row))
    if row.traffic.pattern == "shuffle":
        return list(_shuffle_by_key(row) if row.on_switches else _shuffle(row))
    clients = [row.open(host) for host in row.workers]
    return list(_calls(row, clients) if isinstance(clients[0], Balancer) else _reads(row, clients))


def _check(right: object) -> None:
    if not right:
        raise HireError("a worker got a wrong answer")


def _allreduce(row: Placed) -> Iterator[Sender]:
    workers = len(row.workers)
    ramp = np.arange(row.frames(LARGE_PAYLOAD_BYTES) * LARGE_PAYLOAD_BYTES // 4) % 1000

    def step(client: Any, steps: Iterator[int]) -> None:
        vector = ramp + next(steps) % 1000
        sums = client.allreduce(vector * (client.rank + 1))
        _check(np.array_equal(sums, vector * (workers * (workers + 1) // 2)))

    for rank, host in enumerate(row.workers):
        yield partial(step, row.open(host, rank=rank), count())


def _shuffle(row: Placed) -> Iterator[Sender]:
    binding, reducers = private_binding(), row.servers or row.workers
    sites = {host: row.testbed.site(host) for host in {*row.workers, *reducers}}
    for reducer in reducers:
        address = row.free_address(reducer)
        row.undo.enter_context(closing(Sink(binding, sites[reducer].open_transport(address[1]))))
        for host in (host for host in row.workers if host != reducer):
            connection = row.undo.enter_context(closing(Connection(binding, sites[host], address, **PATIENT)))
            yield partial(connection.send, row.frames(LARGE_PAYLOAD_BYTES, len(reducers)))


def _shuffle_by_key(row: Placed) -> Iterator[Sender]:
    """The workers share so many of their keys that a tree can sum away what the service `absorbs`."""
    workers, pairs = len(row.workers), row.frames(0)
    distinct = round(pairs * max(workers * (1 - row.absorbs), 1))

    def step(worker: Worker, rounds: Rounds) -> None:
        first, end = (distinct * rank // workers for rank in (worker.rank, worker.rank + 1))
        own = [((key % distinct).to_bytes(KEY_BYTES), 1) for key in range(first, first + pairs)]
        rounds.in_step(lambda: rounds.sum(b"", "pairs"))
        _check(deliver_to_reducer(worker, rounds.last, own) == distinct)
        if not row.servers:
            fetch_sums(worker, rounds.last, range(first, end))

    for rank, host in enumerate(row.workers):
        worker = row.open(host, rank=rank)
        yield partial(step, worker, Rounds(worker))


def _reads(row: Placed, clients: Sequence[KeyValue]) -> Iterator[Sender]:
    """A share `absorbs` of the reads are of hot keys, and the rest of keys that those keep out of a cache."""
    rivals = rival_keys(clients[0].binding)
    values = {key: key.ljust(SMALL_PAYLOAD_BYTES, b".") for pair in rivals for key in pair}
    clients[0].put_many(dict(values.items()))
    reads = row.frames(SMALL_PAYLOAD_BYTES)
    # [read]: whether it is of a hot key.
    hot = np.diff(np.ceil(np.arange(reads + 1) * row.absorbs)) > 0
    turns = {True: cycle(pair[0] for pair in rivals), False: cycle(pair[1] for pair in rivals)}
    keys = [next(turns[is_hot]) for is_hot in hot.tolist()]
    expected = [values[key] for key in keys]

    def step(client: KeyValue) -> None:
        _check(client.get_many(keys) == expected)

    return (partial(step, client) for client in clients)


def rival_keys(binding: Binding) -> list[tuple[bytes, bytes]]:
    """Pairs of keys that want the same slot of the same switches. They take the stores in turn."""
    stores, switches = len(binding.servers) or 1, len(binding.switches) or 1
    layer = switches // 2 or 1
    wanted = max(1, min(KEYS_A_STORE * switches, (binding.slots or KEYS_A_STORE * stores) // stores))
    seen: dict[object, bytes] = {}
    pairs: list[list[tuple[bytes, bytes]]] = [[] for _ in range(stores)]
    taken: set[int] = set()
    for key in (b"key%d" % number for number in count()):
        hashes = spread(key)
        slot, store = hashes.slot % (binding.slots or 1), hashes.store % stores
        homes = hashes.home % (switches * layer), hashes.second_home % (switches - layer or 1)
        rival = seen.pop((slot, store, homes), None)
        if rival is None:
            seen[slot, store, homes] = key
        elif len(pairs[store]) < wanted and not (slot in taken and len(taken) < binding.slots):
            taken.add(slot)
            pairs[store].append((rival, key))
            if all(len(each) == wanted for each in pairs):
                break
    return [pair for turn in zip(*pairs, strict=True) for pair in turn]


def _calls(row: Placed, clients: Sequence[Balancer]) -> Iterator[Sender]:
    def step(client: Balancer) -> None:
        for number in range(row.frames(0, CALLERS)):
            _check(client.call(payload := b"%d" % number).payload == payload)

    more = (row.open(host) for host in islice(cycle(row.workers), len(clients) * (CALLERS - 1)))
    return (partial(step, client) for client in (*clients, *more))
