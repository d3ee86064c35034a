"""Sums in numbered rounds, in a tree of switches or at reducers, and how workers get in step.

A round adds one packet from each worker. With a span of W, round r uses slot r mod 2W, and a worker opens it
only once it has every result up to r - W. So all workers have read a slot before any of them reuses it.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from hire.common.errors import InputError
from hire.hosts.client import MovedError, Outgoing
from hire.p4src.wire import Address, Op, Packet
from hire.services.aggregation.calls import CallCount
from hire.services.aggregation.numbers import JOINING, MARKS, split
from hire.services.aggregation.worker import Window, Worker

MOST_SPAN = 256
"""Rounds in flight, however much SRAM there is: as many as SwitchML keeps."""
REDUCER_BACKLOG = 64
"""Packets that all workers together may have on their way to one reducer. BMv2's queues hold no more."""
_ABSENT = MARKS.pack(0, 0, 1)

Result = TypeVar("Result")


class _OutOfStepError(Exception):
    """Some worker has started afresh, or has given its call up."""


class _DisagreementError(_OutOfStepError):
    """All workers took part in a round, but not with the same call."""


class Rounds:
    """One worker's rounds with one instance."""

    def __init__(self, worker: Worker, calls: CallCount | None = None) -> None:
        binding = worker.binding
        self._calls = calls or CallCount()
        self._worker = worker
        self._member = binding.seats[worker.rank].member
        if binding.implementation == "sharp":
            self._summers = [binding.switches[binding.seats[worker.rank].path[0]]]
            span = binding.slots // 2
        else:
            self._summers = binding.servers
            span = -(-REDUCER_BACKLOG * len(binding.servers) // worker.workers)
        self._span = min(span, MOST_SPAN)
        self._window = Window(worker, self._span)
        self._in_step = False
        self.last = 0
        """The newest round that this worker has opened."""
        self.on_other: Callable[[Packet, Address], None] = lambda packet, source: None
        """Takes what arrives during a round and is not a result."""

    def in_step(self, call: Callable[[], Result]) -> Result:
        """Runs a call of any number of rounds, and from its start again if a worker joins meanwhile.

        After a `MovedError`, the call is to be given to the next instance's rounds.
        """
        joined, self._in_step = self._in_step, False
        while True:
            try:
                if not joined:
                    self._calls.catch_up(self._join(), self._worker.workers)
                result = call()
            except _DisagreementError:
                self._calls.forget()
                raise InputError(
                    f"the workers of {self._worker.binding.name} gave vectors of different lengths or kinds"
                ) from None
            except _OutOfStepError:
                joined = False
            except BaseException as error:
                if not isinstance(error, MovedError):
                    self._calls.forget()
                raise
            else:
                self._in_step = True
                self._calls.completed(call)
                return result

    def sum(self, lanes: bytes, call: str) -> bytes:
        """The sums of all workers' lanes. `call` describes them, and must be the same for all."""
        return b"".join(result.payload for result in self.results(split(lanes), call))[: len(lanes)]

    def results(self, payloads: Sequence[bytes], call: str) -> list[Packet]:
        """One round for each payload. Results are checked in order, so all workers fail at the same one."""
        workers = self._worker.workers
        tag = zlib.crc32(call.encode()) % (2**32 // workers)
        agreed, results = MARKS.pack(tag * workers, 0, 0), []
        for result in self._run(self.last + 1, MARKS.pack(tag, 0, 0), payloads):
            if result.value != agreed:
                raise _OutOfStepError if any(MARKS.unpack(result.value)[1:]) else _DisagreementError
            results.append(result)
        return results

    def _join(self) -> int:
        """Closes the rounds that may still be open as absent, then sends rounds until all in one are joining.

        The others see either mark in their sums, join too, and start their call again. What a dead worker
        left in a slot is used up that way, and never counted in a later call. Returns the sum of the votes.
        """
        peeks = self._worker.ask_all([(summer, Packet(Op.PEEK)) for summer in self._summers])
        newest = max(self.last, *(peek.version for peek in peeks))
        unsure = min(newest, self._span)
        list(self._run(newest - unsure + 1, _ABSENT, [b""] * unsure))
        while True:
            marks = next(self._run(self.last + 1, JOINING.pack(1, self._calls.vote), [b""])).value
            if MARKS.unpack(marks) == (0, self._worker.workers, 0):
                return int(JOINING.unpack(marks)[1])

    def _run(self, first: int, marks: bytes, payloads: Sequence[bytes]) -> Iterator[Packet]:
        """The results of the rounds from `first` on, in order."""
        window, early = self._window, dict[int, Packet]()
        window.open()
        unsent, end = first, first + len(payloads)
        for awaited in range(first, end):
            while awaited not in early:
                while unsent < min(end, awaited + self._span) and window.has_room:
                    self.last = max(self.last, unsent)
                    window.send(unsent, self._contribution(unsent, marks, payloads[unsent - first]))
                    unsent += 1
                if received := window.receive():
                    packet = received[0]
                    if packet.op not in (Op.RESULT, Op.REPLY):
                        self.on_other(*received)
                    elif window.answered(packet.request):
                        early[packet.request] = packet
            yield early.pop(awaited)

    def _contribution(self, number: int, marks: bytes, payload: bytes) -> Outgoing:
        """One multicast answers everyone, so all workers give a round the same request id."""
        slot = number % (2 * self._span)
        return self._summers[slot % len(self._summers)], Packet(
            Op.CONTRIBUTE,
            member=self._member,
            request=number,
            slot=slot,
            version=number,
            stamp=self._worker.rank,
            value=marks,
            payload=payload,
        )
