"""What all clients of a composite share: finding it, and exchanging packets with it reliably."""

import os
import secrets
import time
from collections import deque
from collections.abc import Callable, Container, Iterable
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

from hire.common.errors import HireError, InputError, unknown
from hire.hosts.binding import Binding
from hire.hosts.container import own_composite, own_rank
from hire.hosts.directory import Directory
from hire.hosts.latencies import LatencyRecorder
from hire.hosts.names import client_class
from hire.hosts.transport import BINDINGS_VARIABLE, HOST_VARIABLE, Transport, open_transport
from hire.p4src.wire import Address, Op, Packet, Status

BUSY_PAUSE_S = 0.02
BACK_OFF = 1.5
LONGEST_PAUSE_S = 1.0
"""Retransmissions slow down to this, so that they do not deepen the congestion that delays a reply."""
FOLLOW_S = 0.02
"""A client that hears nothing looks so often for a new instance, and so does not sit out its retry timer."""
CLOSING_S = 5.0
"""The longest that a client holds back for an instance that is closing: the controller may have died."""

Outgoing = tuple[Address, Packet]


class NoAnswerError(HireError, TimeoutError):
    """A write that ends so may or may not have been applied."""


class MovedError(NoAnswerError):
    """The composite has a new instance, which knows nothing of the operation that was under way."""

    def __init__(self, composite: str) -> None:
        super().__init__(f"{composite} moved in the middle of an operation")


class Site(NamedTuple):
    """Where a client runs."""

    directory: Directory
    host: str | None
    open_transport: Callable[[int], Transport]


class Traffic(NamedTuple):
    received: int
    sent: int


class Client:
    """A tenant's connection to one composite, which it follows when that moves or changes flavor.

    Use one for each thread.
    """

    def __init__(
        self, binding: Binding, site: Site, *, timeout: float = 15.0, retry_after: float = 0.25
    ) -> None:
        self.binding = binding
        self.timeout = timeout
        self.retry_after = retry_after
        self.sent = 0
        self.retransmitted = 0
        self._site = site
        self._edition: object = None
        self._published: Binding | None = None
        self._recalled: deque[Packet] = deque()
        self._latencies: LatencyRecorder | None = None
        self._requests = count((secrets.randbelow(2**32 - 1) + 1 << 32) + 1)
        self._transport = site.open_transport(self._port())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()
        self._latencies = None

    @property
    def implementation(self) -> str:
        """The flavor that the scheduler picked."""
        return self.binding.implementation

    def server_traffic(self, op: int = 0) -> list[Traffic]:
        """Packets so far at each server task: all of them, or those of one operation."""
        self._follow()
        before = self.sent, self.retransmitted
        asks = [(server, Packet(Op.STATS, member=op)) for server in self.binding.servers]
        replies = self.exchange_all(map(self.fixed, asks))
        self.sent, self.retransmitted = before
        return [Traffic(reply.version, reply.stamp) for reply in replies]

    def send(self, address: Address, packet: Packet) -> None:
        self.sent += 1
        self._transport.send(address, self.binding.sign(packet))

    def exchange(self, build: Callable[[], Outgoing], extra_wait: float = 0.0) -> Packet:
        """Sends until a reply comes. `build` is called for each try, as the binding may change."""
        began = time.perf_counter()
        self._follow()
        reply = self.exchange_all([build], extra_wait=extra_wait)[0]
        self._observe(time.perf_counter() - began)
        return reply

    def fixed(self, outgoing: Outgoing) -> Callable[[], Outgoing]:
        """For a packet that makes sense only to the instance that runs now."""
        instance = self.binding.instance

        def build() -> Outgoing:
            if self.binding.instance != instance:
                raise MovedError(self.binding.name)
            return outgoing

        return build

    def exchange_all(
        self,
        builds: Iterable[Callable[[], Outgoing]],
        window: int = 16,
        extra_wait: float = 0.0,
        sparing: bool = False,
    ) -> list[Packet]:
        """The replies, in order, with `window` requests open at once.

        Silence may be a long queue, which repeating the whole window would lengthen until nothing gets
        through. If `sparing`, only the newest request is repeated, and the others once that is answered.
        No reply may then depend on another request.
        """
        unsent = deque(builds)
        replies: dict[int, Packet | None] = {}
        unanswered: dict[int, Callable[[], Outgoing]] = {}
        retry_at, give_up_at, pause = 0.0, 0.0, self.retry_after
        progress, refused = True, False
        overdue: list[int] = []
        while unsent or unanswered:
            while unsent and len(unanswered) < window:
                address, packet = unsent[0]()
                request = packet.request or next(self._requests)
                replies[request], unanswered[request] = None, unsent.popleft()
                self.send(address, packet if packet.request else packet._replace(request=request))
            now = time.monotonic()
            if progress:
                pause = pause if overdue else self.retry_after  # slow until the silence proves to be a loss
                retry_at, give_up_at = now + pause + extra_wait, now + self.timeout + extra_wait
            elif now >= give_up_at:
                raise NoAnswerError(f"{self.binding.name} did not answer within {self.timeout:g} s")
            elif now >= retry_at:
                overdue = list(unanswered) if sparing and not refused else []
                self._retransmit(unanswered, overdue[-1:] or unanswered)
                refused = False
                pause = max(min(pause * BACK_OFF, LONGEST_PAUSE_S), self.retry_after)
                retry_at = now + pause + extra_wait
            reply = self._receive(min(retry_at - now, give_up_at - now, FOLLOW_S))
            progress = False
            if reply is None and self._successor():
                retry_at = now
            if reply and reply.request in unanswered:
                if self._is_final(reply):
                    replies[reply.request], progress = reply, True
                    del unanswered[reply.request]
                    if overdue and reply.request == overdue[-1] and unanswered.keys() & overdue:
                        self._retransmit(unanswered, overdue)
                        overdue = []
                else:
                    retry_at, refused = min(retry_at, now + BUSY_PAUSE_S), True
        return [reply for reply in replies.values() if reply]

    def _observe(self, seconds: float) -> None:
        """Counts one completed operation, for the rate and latency in `hire status` and `/metrics`."""
        if self._latencies is None:
            self._latencies = LatencyRecorder(self._site.directory.latencies(self.binding.name))
        self._latencies.observe(seconds)

    def _is_final(self, reply: Packet) -> bool:
        return reply.status != Status.BUSY

    def _port(self) -> int:
        return 0

    def _moved(self) -> None:
        """Forgets what held only for the last instance."""

    def _successor(self) -> Binding | None:
        """The published binding, if it is of another instance."""
        if (edition := self._site.directory.edition(self.binding.name)) != self._edition:
            self._edition, self._published = edition, self._site.directory.find(self.binding.name)
        current = self._published
        return current if current and current.instance != self.binding.instance else None

    def _follow(self) -> None:
        """Before each call too: a switch that the controller has lost may still answer as it did."""
        if current := self._successor():
            self.binding, self._latencies = current, None
            self._moved()

    def _hold_while_closing(self) -> None:
        """For a write of which no later instance could say whether it was applied."""
        deadline = time.monotonic() + min(CLOSING_S, self.timeout)
        while self._published and self._published.closing:
            time.sleep(FOLLOW_S)
            self._follow()
            if time.monotonic() > deadline:
                self._published = None

    def _receive(self, timeout: float) -> Packet | None:
        if self._recalled:
            return self._recalled.popleft()
        datagram = self._transport.receive(timeout)
        return self.binding.verify(datagram[0]) if datagram else None

    def _retransmit(self, unanswered: dict[int, Callable[[], Outgoing]], due: Container[int]) -> None:
        """After a move all are due, but for those that the binding shows an earlier instance carried out."""
        instance = self.binding.instance
        self._follow()
        moved = self.binding.instance != instance
        earlier = self.binding.earlier_replies() if moved else {}
        for request, build in unanswered.items():
            if request in earlier:
                self._recalled.append(earlier[request])
            elif moved or request in due:
                address, packet = build()
                self.retransmitted += 1
                self.send(address, packet._replace(request=request))


def open_at(site: Site, name: str, **options: Any) -> Any:
    binding = site.directory.find(name)
    if binding is None:
        raise InputError(unknown("live composite", name, site.directory.names()))
    return client_class(binding)(binding, site, **options)


def open_composite(name: str, **options: Any) -> Any:
    """The client of `request/composite`, whichever flavor it runs in, for a program on a testbed host.

    In a container, `composite` alone is that of its own request, and a worker's `rank` is found.
    """
    if BINDINGS_VARIABLE not in os.environ:
        raise HireError(f"run this program with `hire exec HOST -- ...`, or set {BINDINGS_VARIABLE}")
    site = Site(Directory(Path(os.environ[BINDINGS_VARIABLE])), os.environ.get(HOST_VARIABLE), open_transport)
    name = own_composite(name)
    if (rank := own_rank(name)) is not None and (binding := site.directory.find(name)) and binding.seats:
        options.setdefault("rank", rank)
    return open_at(site, name, **options)
