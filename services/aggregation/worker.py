"""One worker's end of an aggregation: its seat, and the window of packets that it has in flight."""

import math
import time
from dataclasses import dataclass
from itertools import islice
from typing import Any

from hire.common.errors import InputError
from hire.hosts.binding import Binding
from hire.hosts.client import (
    BACK_OFF,
    FOLLOW_S,
    LONGEST_PAUSE_S,
    Client,
    MovedError,
    NoAnswerError,
    Outgoing,
    Site,
)
from hire.p4src.wire import Address, Packet

FIRST_WINDOW = 8
LEAST_WINDOW = 4
"""Packets that may always be in flight. A timeout sends as many of the oldest again."""
OVERTAKEN = 3
"""A packet counts as lost once so many later ones to the same address have been answered."""
QUEUEING_S = 0.05
"""The window grows only while a round trip takes less than this more than the quickest."""


class Worker(Client):
    """The client that has the seat of its `rank`."""

    def __init__(self, binding: Binding, site: Site, *, rank: int, **options: Any) -> None:
        if not 0 <= rank < len(binding.seats):
            raise InputError(f"{binding.name} has {len(binding.seats)} workers, so rank {rank} is not one")
        self.rank = rank
        self.workers = len(binding.seats)
        super().__init__(binding, site, **options)
        self._bound_to = self._port()

    def ask_all(self, packets: list[Outgoing]) -> list[Packet]:
        return self.exchange_all(map(self.fixed, packets))

    def receive(self, timeout: float) -> tuple[Packet, Address] | None:
        """It follows a move only once it has read all that the old instance sent."""
        datagram = self._transport.receive(min(timeout, FOLLOW_S))
        if datagram is None and self._successor():
            self._follow()
            raise MovedError(self.binding.name)
        packet = datagram and self.binding.verify(datagram[0])
        return (packet, datagram[1]) if datagram and packet else None

    def resend(self, outgoing: Outgoing) -> None:
        self.retransmitted += 1
        self.send(*outgoing)

    def _port(self) -> int:
        """Results are multicast to the seat. Elsewhere they come only in answer to a retransmission."""
        seat = self.binding.seats[self.rank]
        return seat.port if seat.host == self._site.host else 0

    def _is_final(self, reply: Packet) -> bool:
        """Here BUSY is an answer to a poll, not a refusal."""
        return True

    def _moved(self) -> None:
        if self._port() != self._bound_to:
            self._transport.close()
            self._bound_to = self._port()
            self._transport = self._site.open_transport(self._bound_to)


@dataclass(slots=True)
class _Flight:
    """A packet that has not been answered."""

    outgoing: Outgoing
    sent_at: float
    overtaken: int = 0


class Window:
    """Numbered packets in flight, sent again until they are answered.

    Its size follows the network as TCP's does: slow start, then additive increase, and halved on a loss.
    Silence does not shrink it, since that mostly means that another worker is late.
    """

    def __init__(self, worker: Worker, limit: int) -> None:
        self._worker = worker
        self._limit = limit
        self._size = float(min(FIRST_WINDOW, limit))
        self._flights: dict[int, _Flight] = {}
        self._quickest_s = math.inf
        self._smoothed_s = 0.0
        self._halved_at = self._retry_at = self._give_up_at = self._pause_s = 0.0

    @property
    def has_room(self) -> bool:
        return len(self._flights) < self._size

    @property
    def empty(self) -> bool:
        return not self._flights

    def open(self) -> None:
        """Starts an exchange. What an abandoned one left in flight is forgotten."""
        self._flights.clear()
        self.note_progress()

    def note_progress(self) -> None:
        """On a slow link the timeout follows the round trip, or repeats would crowd out the rest."""
        now = time.monotonic()
        self._pause_s = max(self._worker.retry_after, min(self._smoothed_s, LONGEST_PAUSE_S))
        self._retry_at, self._give_up_at = now + self._pause_s, now + self._worker.timeout

    def send(self, number: int, outgoing: Outgoing) -> None:
        self._flights[number] = _Flight(outgoing, time.monotonic())
        self._worker.send(*outgoing)

    def receive(self, longest_s: float = math.inf) -> tuple[Packet, Address] | None:
        """The next packet for the worker, or None after a while. Raises if nothing moves for its timeout."""
        worker, now = self._worker, time.monotonic()
        if now >= self._give_up_at:
            raise NoAnswerError(f"{worker.binding.name} did not answer within {worker.timeout:g} s")
        if now >= self._retry_at:
            for flight in islice(self._flights.values(), LEAST_WINDOW):
                worker.resend(flight.outgoing)
            self._pause_s = max(min(self._pause_s * BACK_OFF, LONGEST_PAUSE_S), worker.retry_after)
            self._retry_at = now + self._pause_s
        return worker.receive(min(self._retry_at - now, self._give_up_at - now, longest_s))

    def answered(self, number: int) -> bool:
        """Whether that packet was in flight."""
        if (answered := self._flights.get(number)) is None:
            return False
        now, lost = time.monotonic(), []
        for earlier, flight in self._flights.items():
            if flight is answered:
                break
            flight.overtaken += flight.outgoing[0] == answered.outgoing[0]
            if flight.overtaken >= OVERTAKEN:
                lost.append(earlier)
        self._adapt(now - answered.sent_at)
        del self._flights[number]
        for earlier in lost:
            flight = self._flights.pop(earlier)
            if flight.sent_at > self._halved_at:
                self._size, self._halved_at = max(self._size / 2, min(LEAST_WINDOW, self._limit)), now
            self._flights[earlier] = _Flight(flight.outgoing, now)
            self._worker.resend(flight.outgoing)
        self.note_progress()
        return True

    def _adapt(self, round_trip_s: float) -> None:
        self._smoothed_s += (round_trip_s - self._smoothed_s) / 8
        self._quickest_s = min(self._quickest_s, round_trip_s)
        if len(self._flights) + 1 >= self._size and round_trip_s < self._quickest_s + QUEUEING_S:
            self._size = min(self._size + (1 / self._size if self._halved_at else 1), self._limit)
