"""The client of an aggregator: one worker. All workers must make the same calls in the same order."""

import struct
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from hire.common.errors import InputError
from hire.hosts.binding import Binding
from hire.hosts.client import Client, NoAnswerError, Site
from hire.p4src.wire import KEY_BYTES, Address, Op, Packet, Status, spread
from hire.services.aggregation.numbers import CHECKSUM, LANE_COUNT, LANES, PAIR_VALUE, RING, pair_check

PAIRS_IN_FLIGHT = 8
POLL_S = 0.01
NUMBERS_A_PACKET = LANE_COUNT - 1
JOINING = 0
MISMATCHES = 3
PATIENCE = 4
"""Retry intervals of silence after which a DAIET tree is taken to have lost a pair."""
_PAIR_AS_LANES = struct.Struct("!12h")


class Aggregator(Client):
    """The client of one worker, which has the seat of its `rank`."""

    def __init__(self, binding: Binding, site: Site, *, rank: int, **options: Any) -> None:
        if not 0 <= rank < len(binding.seats):
            raise InputError(f"{binding.name} has {len(binding.seats)} workers, so rank {rank} is not one")
        self.rank = rank
        self.workers = len(binding.seats)
        self._round: int | None = None
        self._in_step = False
        super().__init__(binding, site, **options)

    def allreduce(self, vector: Iterable[int]) -> list[int]:
        """The sums, element by element, of all workers' vectors."""
        numbers = self._checked(vector)
        self._follow()
        if self.implementation != "daiet":
            return self._sum_lanes(numbers)
        totals = self.reduce({str(i): number for i, number in enumerate(numbers)})
        return [totals[str(i)] for i in range(len(numbers))]

    def reduce(self, pairs: Mapping[str, int]) -> dict[str, int]:
        """The sums, key by key, of all workers' pairs."""
        own = list(zip(map(_wire_key, pairs), self._checked(pairs.values()), strict=True))
        self._follow()
        totals = self._gather_all(own) if self.implementation == "sharp" else self._at_reducer(own)
        return {key.rstrip(b"\0").decode(): total for key, total in totals}

    def _checked(self, numbers: Iterable[int]) -> list[int]:
        """A switch adds in 32 bits, and a sum that wrapped around would be a wrong answer."""
        limit = (2**31 - 1) // self.workers
        given = list(numbers)
        if not all(isinstance(number, Integral) and -limit <= number <= limit for number in given):
            raise InputError(f"with {self.workers} workers, each must be an integer within ±{limit:,}")
        return list(map(int, given))

    def _port(self) -> int:
        """Results are multicast to the seat. Elsewhere they come only in answer to a retransmission."""
        seat = self.binding.seats[self.rank]
        return seat.port if seat.host == self._site.host else 0

    def _is_final(self, reply: Packet) -> bool:
        """Here BUSY is an answer to a poll, not a refusal."""
        return True

    def _moved(self) -> None:
        self._round, self._in_step = None, False
        self._transport.close()
        self._transport = self._site.open_transport(self._port())

    def _summer(self, slot: int) -> Address:
        """Who takes our contributions for this slot."""
        binding = self.binding
        if self.implementation == "sharp":
            return binding.switches[binding.seats[self.rank].path[0]]
        return binding.servers[slot % len(binding.servers)]

    def _ask_all(self, packets: Iterable[tuple[Address, Packet]]) -> list[Packet]:
        return self.exchange_all(map(self.fixed, packets))

    def _sum_lanes(self, numbers: Sequence[int]) -> list[int]:
        """A worker that is new, or has given up a call, first joins: it sends rounds that carry no numbers.

        The last lane of every packet says which kind it is, so the others see it in their sums, join too, and
        start their call again. What a dead worker left in a slot is used up that way, and never counted.
        """
        in_step, self._in_step = self._in_step, False
        for _ in range(MISMATCHES):
            while not in_step:
                in_step = self._rounds([0], JOINING) is not None
            if (sums := self._rounds(numbers, 1 + len(numbers) % 2**16)) is not None:
                self._in_step = True
                return sums
            in_step = False
        raise InputError(f"the workers of {self.binding.name} gave vectors of different lengths")

    def _rounds(self, numbers: Sequence[int], tag: int) -> list[int] | None:
        """None if some worker sent another tag."""
        own = Packet(Op.PEEK, member=self.binding.seats[self.rank].member, stamp=self.rank)
        if self._round is None:
            peeks = self._ask_all((self._summer(slot), own._replace(slot=slot)) for slot in range(RING))
            self._round = max(peek.version for peek in peeks)
        padded = [*numbers, *[0] * (-len(numbers) % NUMBERS_A_PACKET)]
        values = [
            LANES.pack(*padded[i : i + NUMBERS_A_PACKET], tag)
            for i in range(0, len(padded), NUMBERS_A_PACKET)
        ]
        sums: list[int] = []
        for start in range(0, len(values), RING // 2):
            batch = []
            for value in values[start : start + RING // 2]:
                number = self._round = self._round + 1
                # One multicast answers everyone, so all workers give a round the same request id.
                packet = own._replace(
                    op=Op.CONTRIBUTE, request=number, version=number, slot=number % RING, value=value
                )
                batch.append((self._summer(packet.slot), packet))
            for result in self._ask_all(batch):
                *lanes, tags = LANES.unpack(result.value)
                if tags != tag * self.workers:
                    return None
                sums += lanes
        return sums[: len(numbers)]

    def _gather_all(self, own: list[tuple[bytes, int]]) -> list[tuple[bytes, int]]:
        """SHArP cannot match keys. Each worker fills its stretch of a vector, and all add up the whole."""
        counts = self._sum_lanes([len(own) * (rank == self.rank) for rank in range(self.workers)])
        width = _PAIR_AS_LANES.size // 2
        vector = [0] * (width * sum(counts))
        for row, (key, number) in enumerate(own, sum(counts[: self.rank])):
            vector[row * width : (row + 1) * width] = _PAIR_AS_LANES.unpack(
                key + number.to_bytes(8, signed=True)
            )
        vector = self._sum_lanes(vector)
        totals: Counter[bytes] = Counter()
        for start in range(0, len(vector), width):
            pair = _PAIR_AS_LANES.pack(*vector[start : start + width])
            totals[pair[:KEY_BYTES]] += int.from_bytes(pair[KEY_BYTES:], signed=True)
        return sorted(totals.items())

    def _at_reducer(self, own: list[tuple[bytes, int]]) -> list[tuple[bytes, int]]:
        reducer = self.binding.servers[0]
        # A round that all workers have just shared numbers the job, so nothing of an earlier one counts.
        self._sum_lanes([0])
        job = self._round or 0
        pairs = [Packet(Op.PAIR, version=job, key=key, value=PAIR_VALUE.pack(number)) for key, number in own]
        state = None
        if self.binding.switches:
            self._send_up_the_tree(job, pairs)
            state = self._await(job, flushing=True)
        if state is None or state.status != Status.OK:
            direct = pairs or [Packet(Op.SUBMIT, version=job)]
            self._ask_all(
                (reducer, p._replace(op=Op.SUBMIT, slot=self.rank, stamp=len(pairs))) for p in direct
            )
            state = self._await(job, flushing=False)
        results = self._ask_all(
            (reducer, Packet(Op.COLLECT, version=job, slot=i)) for i in range(state.stamp)
        )
        return [(result.key, PAIR_VALUE.unpack(result.value)[0]) for result in results]

    def _send_up_the_tree(self, job: int, pairs: list[Packet]) -> None:
        """Pairs are never sent twice. If one is lost, the reducer has all workers submit theirs directly."""
        seat = self.binding.seats[self.rank]
        leaf, member = self.binding.switches[seat.path[0]], seat.member
        for sent, pair in enumerate(pairs, 1):
            self.send(leaf, pair._replace(member=member, slot=spread(pair.key).slot % self.binding.slots))
            if sent % PAIRS_IN_FLIGHT == 0:
                self._ask_all([(leaf, Packet(Op.FLUSH, version=job))])
        check = CHECKSUM.pack(sum(map(pair_check, pairs)) % 2**32)
        self.send(leaf, Packet(Op.END, member=member, version=job, stamp=len(pairs), value=check))

    def _await(self, job: int, flushing: bool) -> Packet:
        """Polls until the result is there or, while `flushing`, until the tree is given up."""
        poll = Packet(Op.POLL, version=job, slot=self.rank, stamp=int(PATIENCE * self.retry_after * 1000))
        path = [self.binding.switches[i] for i in self.binding.seats[self.rank].path if flushing]
        give_up_at, pause = time.monotonic() + self.timeout, POLL_S
        while time.monotonic() < give_up_at:
            time.sleep(pause)
            pause = min(2 * pause, self.retry_after / 2)
            self._ask_all((switch, Packet(Op.FLUSH, version=job)) for switch in path)
            state = self._ask_all([(self.binding.servers[0], poll)])[0]
            if state.status == Status.OK or (flushing and state.status == Status.CONFLICT):
                return state
        raise NoAnswerError(f"{self.binding.name}: not all workers took part within {self.timeout:g} s")


def _wire_key(key: str) -> bytes:
    raw = key.encode()
    if len(raw) > KEY_BYTES or raw.endswith(b"\0"):
        raise InputError(f"the key {key!r} is not text of at most {KEY_BYTES} bytes")
    return raw.ljust(KEY_BYTES, b"\0")
