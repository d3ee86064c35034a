"""A shuffle among servers: a connection from each worker to each reducer, with a window as TCP has."""

import secrets
import struct
from collections import defaultdict
from contextlib import suppress
from threading import Event, Thread

from hire.hosts.binding import Binding, Seat
from hire.hosts.client import Site
from hire.hosts.transport import Transport
from hire.p4src.wire import LARGE_PAYLOAD_BYTES, Address, Op, Packet
from hire.services.aggregation.worker import Window, Worker

MOST_IN_FLIGHT = 64
PACKETS_A_RECEIPT = 2
IDLE_S = 0.2
"""How soon a reducer notices that it has been closed."""
_LAST = 1
"""In `flags`: the step's last packet, whose receipt must not wait for another."""
_NUMBER = struct.Struct("!Q")


def private_binding() -> Binding:
    """No switch or controller knows it. Its token keeps other shuffles' late packets out."""
    seat = Seat(host="", port=0, member=0, path=[])
    return Binding("a shuffle", "server", "", None, 0, secrets.randbits(64), 0, [], [], [seat], {})


class Connection:
    """The sending end."""

    def __init__(self, binding: Binding, site: Site, reducer: Address, **options: float) -> None:
        self._worker = Worker(binding, site, rank=0, **options)
        self._window = Window(self._worker, MOST_IN_FLIGHT)
        self._reducer = reducer
        self._next = 0

    def send(self, packets: int) -> None:
        """Returns when the reducer has acknowledged them all."""
        window, end = self._window, self._next + packets
        window.open()
        while self._next < end or not window.empty:
            while self._next < end and window.has_room:
                flags = _LAST * (self._next == end - 1)
                packet = Packet(
                    Op.PASS_ON, request=self._next, flags=flags, payload=bytes(LARGE_PAYLOAD_BYTES)
                )
                window.send(self._next, (self._reducer, packet))
                self._next += 1
            if received := window.receive():
                for (number,) in _NUMBER.iter_unpack(received[0].content):
                    window.answered(number)

    def close(self) -> None:
        self._worker.close()


class Sink:
    """The receiving end of all connections to one reducer. It acknowledges what comes until it is closed."""

    def __init__(self, binding: Binding, transport: Transport) -> None:
        self._binding = binding
        self._transport = transport
        self._closed = Event()
        Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _serve(self) -> None:
        owed: dict[Address, bytes] = defaultdict(bytes)
        # If the testbed has gone, the connections say so.
        with suppress(ConnectionError):
            while not self._closed.is_set():
                if (datagram := self._transport.receive(IDLE_S)) and (
                    packet := self._binding.verify(datagram[0])
                ):
                    source = datagram[1]
                    owed[source] += _NUMBER.pack(packet.request)
                    if packet.flags == _LAST or len(owed[source]) == PACKETS_A_RECEIPT * _NUMBER.size:
                        numbers = owed.pop(source)
                        receipt = Packet(Op.RECEIVED, size=len(numbers), value=numbers)
                        self._transport.send(source, self._binding.sign(receipt))
        self._transport.close()
