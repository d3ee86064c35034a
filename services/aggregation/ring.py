"""The ring: a server flavor in which workers pass numbers to each other, as in NCCL and Gloo.

Packet i starts at worker i mod n. It gathers the others' numbers over n - 1 hops, and takes the sum to the
rest over n - 1 more. So each worker sends 2 (n - 1) / n times the array.
"""

import struct
from collections import deque

from hire.p4src.wire import Address, Op, Packet, padded
from hire.services.aggregation.numbers import add_lanes, split
from hire.services.aggregation.rounds import Rounds
from hire.services.aggregation.worker import Window, Worker

RING_FROM_BYTES = 4096
"""Up to this length, one round trip to the reducer is quicker than the ring's 2 (n - 1) hops."""
MOST_IN_FLIGHT = 64
RECEIPTS_A_PACKET = 4
RECEIPT_DELAY_S = 0.02


class Ring:
    """One worker's place in the ring.

    A pass lies between two rounds at the reducer. The first shows that all agree on the call, and names the
    successor. The second keeps a worker listening until its predecessor has all its receipts.
    """

    def __init__(self, worker: Worker, rounds: Rounds) -> None:
        self._worker = worker
        self._rounds = rounds
        self._window = Window(worker, MOST_IN_FLIGHT)
        self._inbox: deque[tuple[Packet, Address]] = deque()
        self._done = 0
        """The opening round of the last pass that this worker completed. It numbers that pass."""
        rounds.on_other = self._between_passes

    def sum(self, lanes: bytes, call: str) -> bytes:
        if len(lanes) <= RING_FROM_BYTES or self._worker.workers == 1:
            return self._rounds.sum(lanes, call)
        [opening] = self._rounds.results([b""], call)
        assert opening.origin is not None
        sums = self._pass(opening.version, opening.origin, list(map(padded, split(lanes))))
        self._done = opening.version
        self._rounds.results([b""], call)
        return b"".join(sums)[: len(lanes)]

    def _pass(self, number: int, successor: Address, parts: list[bytes]) -> list[bytes]:
        """In a packet, `slot` is the part and `stamp` the hops that it made before."""
        window, n, rank = self._window, self._worker.workers, self._worker.rank
        unsent = deque((part, 0) for part in range(rank, len(parts), n))
        # A part comes twice, except to the worker that starts it and to the one that completes its sum.
        expected = sum(1 if (rank - part) % n in (0, n - 1) else 2 for part in range(len(parts)))
        seen, owed, predecessor = set[int](), list[int](), successor
        window.open()
        while len(seen) < expected or unsent or not window.empty:
            while unsent and window.has_room:
                part, hops = unsent.popleft()
                packet = Packet(Op.PASS_ON, slot=part, version=number, stamp=hops, payload=parts[part])
                window.send(self._name(packet), (successor, packet))
            wait = {"longest_s": RECEIPT_DELAY_S} if owed else {}
            received = self._inbox.popleft() if self._inbox else window.receive(**wait)
            if received and received[0].version == number:
                packet, source = received
                if packet.op == Op.RECEIVED:
                    for (name,) in struct.iter_unpack("!I", packet.content):
                        window.answered(name)
                elif packet.op == Op.PASS_ON:
                    predecessor = source
                    owed.append(self._name(packet))
                    if owed[-1] not in seen:
                        seen.add(owed[-1])
                        self._take(packet, parts, unsent)
            if owed and (len(owed) == RECEIPTS_A_PACKET or not received or len(seen) == expected):
                self._acknowledge(number, owed, predecessor)
                owed.clear()
        return parts

    def _take(self, packet: Packet, parts: list[bytes], unsent: deque[tuple[int, int]]) -> None:
        part, hops, n = packet.slot, packet.stamp + 1, self._worker.workers
        parts[part] = add_lanes(parts[part], packet.payload) if hops < n else packet.payload
        if hops < 2 * (n - 1):
            unsent.append((part, hops))
        if self._window.empty:
            self._window.note_progress()

    def _name(self, packet: Packet) -> int:
        """On one link a part travels at most twice: as a partial sum, and as the sum."""
        return 2 * packet.slot + (packet.stamp >= self._worker.workers - 1)

    def _acknowledge(self, number: int, names: list[int], predecessor: Address) -> None:
        value = struct.pack(f"!{len(names)}I", *names)
        self._worker.send(predecessor, Packet(Op.RECEIVED, version=number, size=len(value), value=value))

    def _between_passes(self, packet: Packet, source: Address) -> None:
        """The predecessor may lack a receipt from the last pass, or have begun the next."""
        if packet.op == Op.PASS_ON and packet.version <= self._done:
            self._acknowledge(packet.version, [self._name(packet)], source)
        elif packet.op == Op.PASS_ON:
            self._inbox.append((packet, source))
