"""The server side of aggregation: the root of a DAIET tree, and the whole of the server flavor."""

import time
from collections import Counter
from dataclasses import dataclass, field

from hire.hosts.binding import Binding
from hire.hosts.server import TaskServer
from hire.hosts.transport import Transport
from hire.p4src.wire import Address, Op, Packet, Status
from hire.services.aggregation.numbers import CHECKSUM, PAIR_VALUE, add_lanes, pair_check, wrapped


@dataclass
class _Round:
    """The sums so far of one round of an allreduce."""

    number: int
    marks: bytes
    lanes: bytes
    heard: dict[int, Address]


@dataclass
class _Job:
    """One reduction by key. The tree's pairs count only if exactly those that it announced arrive."""

    from_tree: Counter[bytes] = field(default_factory=Counter)
    pairs_owed: int = 0
    check_owed: int = 0
    ended: bool = False
    waiting: set[int] = field(default_factory=set)
    progress_at: float = 0.0
    tree_failed: bool = False
    submitted: dict[int, dict[bytes, int]] = field(default_factory=dict)
    complete: set[int] = field(default_factory=set)
    result: list[tuple[bytes, int]] | None = None


class Reducer(TaskServer):
    """A server task that sums the workers' vectors and pairs."""

    def __init__(self, binding: Binding, index: int, transport: Transport) -> None:
        super().__init__(binding, index, transport)
        self._workers = len(binding.seats)
        self._rounds: dict[int, _Round] = {}
        self._jobs: dict[int, _Job] = {}
        self._newest_round = self._last_done = 0

    def handle(self, packet: Packet, source: Address) -> None:
        if packet.op == Op.PEEK:
            self.reply(packet._replace(version=self._newest_round), source)
        elif packet.op == Op.CONTRIBUTE and packet.stamp < self._workers:
            self._contribute(packet, source)
        elif packet.version in self._jobs or packet.version > self._last_done:
            self._reduce(self._jobs.setdefault(packet.version, _Job()), packet, source)

    def _contribute(self, packet: Packet, source: Address) -> None:
        """As a SHArP switch does, except that `stamp` is the worker."""
        rank, held = packet.stamp, self._rounds.get(packet.slot)
        repeat = False
        if held is None or held.number < packet.version:
            held = self._rounds[packet.slot] = _Round(packet.version, packet.value, packet.payload, {})
            self._newest_round = max(self._newest_round, packet.version)
        elif held.number != packet.version:
            return
        elif not (repeat := rank in held.heard):
            held.marks = add_lanes(held.marks, packet.value)
            held.lanes = add_lanes(held.lanes, packet.payload)
        held.heard[rank] = source
        if len(held.heard) == self._workers:
            lanes = b"" if repeat and not packet.payload else held.lanes
            result = packet._replace(op=Op.RESULT, value=held.marks, payload=lanes)
            for worker in [rank] if repeat else held.heard:
                # `origin` tells each worker its successor in a ring.
                successor = held.heard[(worker + 1) % self._workers]
                self.send(held.heard[worker], result._replace(origin=successor))

    def _reduce(self, job: _Job, packet: Packet, source: Address) -> None:
        if packet.op in (Op.PAIR, Op.END):
            self._from_tree(job, packet)
        elif packet.op == Op.SUBMIT and packet.slot < self._workers:
            self._from_worker(job, packet)
            self.reply(packet, source)
        elif packet.op == Op.POLL:
            self.reply(self._state_of(job, packet), source)
        elif packet.op == Op.COLLECT and job.result and packet.slot < len(job.result):
            key, total = job.result[packet.slot]
            self.reply(packet._replace(key=key, value=PAIR_VALUE.pack(wrapped(total, 64))), source)

    def _from_tree(self, job: _Job, packet: Packet) -> None:
        job.progress_at = time.monotonic()
        if packet.op == Op.PAIR:
            job.from_tree[packet.key] += PAIR_VALUE.unpack(packet.value)[0]
            job.pairs_owed -= 1
            job.check_owed -= pair_check(packet)
        elif not job.ended:
            job.ended = True
            job.pairs_owed += packet.stamp
            job.check_owed += CHECKSUM.unpack(packet.value)[0]
        if job.ended and not job.pairs_owed and not job.check_owed % 2**32:
            self._finish(job, packet.version, job.from_tree)

    def _from_worker(self, job: _Job, packet: Packet) -> None:
        """`slot` is the worker, and `stamp` how many pairs it has."""
        own = job.submitted.setdefault(packet.slot, {})
        if packet.stamp:
            own[packet.key] = PAIR_VALUE.unpack(packet.value)[0]
        if len(own) == packet.stamp:
            job.complete.add(packet.slot)
        if len(job.complete) == self._workers and job.result is None:
            totals: Counter[bytes] = Counter()
            for pairs in job.submitted.values():
                totals.update(pairs)
            self._finish(job, packet.version, totals)

    def _finish(self, job: _Job, number: int, totals: Counter[bytes]) -> None:
        if job.result is None:
            job.result = sorted(totals.items())
            self._last_done = max(self._last_done, number)
            # Every worker took part in this job, so none still needs an earlier one.
            self._jobs = {n: kept for n, kept in self._jobs.items() if n >= number}

    def _state_of(self, job: _Job, poll: Packet) -> Packet:
        """`slot` is the worker, and `stamp` the milliseconds of silence after which it gives the tree up."""
        if job.result is not None:
            return poll._replace(stamp=len(job.result))
        now = time.monotonic()
        if poll.slot not in job.waiting:
            job.waiting.add(poll.slot)
            job.progress_at = now
        if len(job.waiting) >= self._workers and now - job.progress_at > poll.stamp / 1000:
            job.tree_failed = True
        return poll._replace(status=Status.CONFLICT if job.tree_failed else Status.BUSY)
