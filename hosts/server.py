"""A server task: the base class of its program, and the process that runs one."""

import json
import os
import select
import sys
import time
from collections import Counter

from hire.hosts.agent import LOADED, PING
from hire.hosts.binding import Binding
from hire.hosts.names import named_class
from hire.hosts.snapshot import Snapshot
from hire.hosts.transport import Transport, open_transport
from hire.p4src.wire import Address, Op, Packet


class TaskServer:
    """The program of a composite's server task number `index`: `hire.services.Server`. Override `handle`."""

    def __init__(self, binding: Binding, index: int, transport: Transport) -> None:
        self.binding = binding
        self.index = index
        self._transport = transport
        self._received: Counter[int] = Counter()
        self._sent: Counter[int] = Counter()

    def handle(self, packet: Packet, source: Address) -> None:
        raise NotImplementedError

    def tick(self, now: float) -> float | None:
        """Does what is due. Returns when it is next to be called, if a packet does not come first."""
        return None

    def load(self, data: Snapshot) -> None:
        """Takes over the data of the composite's last instance, if any. Called once, before any packet."""

    def save(self) -> Snapshot | None:
        """Its data, when the instance is about to move. None says that whatever it held is lost."""
        return None

    def records_held(self) -> int:
        """About how many records `save` would return. A policy does not move a composite with too many."""
        return 0

    def send(self, address: Address, packet: Packet) -> None:
        self._sent[packet.op] += 1
        self._transport.send(address, self.binding.sign(packet))

    def reply(self, packet: Packet, source: Address) -> None:
        """To the client, past any switch that steered its request."""
        self.send(packet.origin or source, packet._replace(op=Op.REPLY))

    def take(self, payload: bytes, source: Address) -> None:
        if (packet := self.binding.verify(payload)) is None:
            return
        if packet.op == Op.STATS:
            received, sent = (
                (counts[packet.member] if packet.member else counts.total()) % 2**32
                for counts in (self._received, self._sent)
            )
            self._transport.send(source, packet._replace(op=Op.REPLY, version=received, stamp=sent).pack())
        else:
            self._received[packet.op] += 1
            self.handle(packet, source)


def main() -> None:
    """Reads its orders from standard input. At the next line it prints its data and ends; at EOF it ends."""
    # What a user's program prints goes to the log, not into the protocol.
    agent, sys.stdout = sys.stdout, sys.stderr
    for program in sys.argv[1:]:
        named_class(program)
        print(LOADED.decode(), end="", file=agent, flush=True)
    if not (line := sys.stdin.readline()):
        return
    orders = json.loads(line)
    binding, index = Binding.from_json(orders["binding"]), orders["index"]
    assert binding.program is not None
    transport = open_transport(binding.servers[index][1])
    server: TaskServer = named_class(binding.program)(binding, index, transport)
    server.load(Snapshot.from_json(orders["data"]))
    print("ready", file=agent, flush=True)
    while True:
        wake = server.tick(time.monotonic())
        if datagram := transport.receive(0):
            server.take(*datagram)
        timeout = 0 if datagram else None if wake is None else max(wake - time.monotonic(), 0)
        if sys.stdin in select.select([transport, sys.stdin], [], [], timeout)[0]:
            if (order := os.read(sys.stdin.fileno(), 1)) != PING:
                break
            print(server.records_held() if orders.get("count") else "", file=agent, flush=True)
    if order:
        data = server.save()
        print(json.dumps(None if data is None else data.as_json()), file=agent, flush=True)
