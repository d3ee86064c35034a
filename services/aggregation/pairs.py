"""Sums by key: up a DAIET tree or at the reducer, and as vectors where the switches are SHArP's."""

import struct
import time
from collections import Counter

import numpy as np

from hire.common.errors import InputError
from hire.hosts.client import NoAnswerError
from hire.p4src.wire import KEY_BYTES, Op, Packet, Status, spread
from hire.services.aggregation.arrays import Collective
from hire.services.aggregation.numbers import CHECKSUM, PAIR_VALUE, pair_check
from hire.services.aggregation.worker import Worker

PAIRS_IN_FLIGHT = 8
POLL_S = 0.01
PATIENCE = 4
"""Retry intervals of silence after which a DAIET tree is taken to have lost a pair."""
_PAIR = struct.Struct(f"!{KEY_BYTES}si")

Pairs = list[tuple[bytes, int]]


def wire_key(key: str) -> bytes:
    raw = key.encode()
    if len(raw) > KEY_BYTES or raw.endswith(b"\0"):
        raise InputError(f"the key {key!r} is not text of at most {KEY_BYTES} bytes")
    return raw.ljust(KEY_BYTES, b"\0")


def sum_by_gathering(collective: Collective, own: Pairs) -> Pairs:
    """SHArP cannot match keys, so every worker gets all pairs and adds them up."""
    packed = b"".join(_PAIR.pack(*pair) for pair in own)
    lengths = collective.allgather(len(packed).to_bytes(4), [4] * collective.workers, "lengths of pairs")
    totals: Counter[bytes] = Counter()
    every = collective.allgather(packed, np.frombuffer(lengths, ">u4").tolist(), "pairs")
    for key, number in _PAIR.iter_unpack(every):
        totals[key] += number
    return sorted(totals.items())


def sum_at_reducer(worker: Worker, job: int, own: Pairs) -> Pairs:
    """`job` is a round that all workers have just shared, so nothing of an earlier reduction counts."""
    return fetch_sums(worker, job, range(deliver_to_reducer(worker, job, own)))


def deliver_to_reducer(worker: Worker, job: int, own: Pairs) -> int:
    """Returns how many keys the reducer has, once it has summed all workers' pairs."""
    reducer = worker.binding.servers[0]
    pairs = [Packet(Op.PAIR, version=job, key=key, value=PAIR_VALUE.pack(number)) for key, number in own]
    state = None
    if worker.binding.switches:
        _send_up_the_tree(worker, job, pairs)
        state = _await(worker, job, flushing=True)
    if state is None or state.status != Status.OK:
        direct = pairs or [Packet(Op.SUBMIT, version=job)]
        worker.ask_all(
            [(reducer, p._replace(op=Op.SUBMIT, slot=worker.rank, stamp=len(pairs))) for p in direct]
        )
        state = _await(worker, job, flushing=False)
    return state.stamp


def fetch_sums(worker: Worker, job: int, positions: range) -> Pairs:
    """Those at these positions in the order of their keys."""
    reducer = worker.binding.servers[0]
    results = worker.ask_all([(reducer, Packet(Op.COLLECT, version=job, slot=i)) for i in positions])
    return [(result.key, PAIR_VALUE.unpack(result.value)[0]) for result in results]


def _send_up_the_tree(worker: Worker, job: int, pairs: list[Packet]) -> None:
    """Pairs are never sent twice. If one is lost, the reducer has all workers submit theirs directly."""
    seat = worker.binding.seats[worker.rank]
    leaf, member = worker.binding.switches[seat.path[0]], seat.member
    for sent, pair in enumerate(pairs, 1):
        worker.send(leaf, pair._replace(member=member, slot=spread(pair.key).slot % worker.binding.slots))
        if sent % PAIRS_IN_FLIGHT == 0:
            worker.ask_all([(leaf, Packet(Op.FLUSH, version=job))])
    check = CHECKSUM.pack(sum(map(pair_check, pairs)) % 2**32)
    worker.send(leaf, Packet(Op.END, member=member, version=job, stamp=len(pairs), value=check))


def _await(worker: Worker, job: int, flushing: bool) -> Packet:
    """Polls until the result is there or, while `flushing`, until the tree is given up."""
    poll = Packet(Op.POLL, version=job, slot=worker.rank, stamp=int(PATIENCE * worker.retry_after * 1000))
    path = [worker.binding.switches[i] for i in worker.binding.seats[worker.rank].path if flushing]
    give_up_at, pause = time.monotonic() + worker.timeout, POLL_S
    while time.monotonic() < give_up_at:
        time.sleep(pause)
        pause = min(2 * pause, worker.retry_after / 2)
        worker.ask_all([(switch, Packet(Op.FLUSH, version=job)) for switch in path])
        state = worker.ask_all([(worker.binding.servers[0], poll)])[0]
        if state.status == Status.OK or (flushing and state.status == Status.CONFLICT):
            return state
    raise NoAnswerError(f"{worker.binding.name}: not all workers took part within {worker.timeout:g} s")
