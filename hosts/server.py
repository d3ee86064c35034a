"""A server task: the base class of its program, and the process that runs one."""

import json
import pkgutil
import select
import sys
import time
from collections import Counter

from hire.hosts.binding import Binding
from hire.hosts.snapshot import Snapshot
from hire.hosts.transport import Transport, open_transport
from hire.p4src.wire import Address, Op, Packet

PROGRAMS = {
    "store": "hire.services.keyvalue.store:CacheStore",
    "replica": "hire.services.replication.server:Replica",
    "reducer": "hire.services.aggregation.server:Reducer",
    "worker": "hire.services.balancing.server:Worker",
}


class Server:
    """Task number `index` of a composite. A subclass overrides `handle`."""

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
        """Takes over from an earlier instance of the composite."""

    def save(self) -> Snapshot:
        return Snapshot()

    def send(self, address: Address, packet: Packet) -> None:
        self._sent[packet.op] += 1
        signed = packet._replace(instance=self.binding.instance, token=self.binding.token)
        self._transport.send(address, signed.pack())

    def reply(self, packet: Packet, source: Address) -> None:
        """To the client, past any switch that steered its request."""
        self.send(packet.origin or source, packet._replace(op=Op.REPLY))

    def take(self, payload: bytes, source: Address) -> None:
        packet = Packet.unpack(payload)
        if packet is None or (packet.instance, packet.token) != (self.binding.instance, self.binding.token):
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
    """Takes its orders on standard input. When that stirs again, it prints its data and ends."""
    orders = json.loads(sys.stdin.readline())
    binding, index = Binding.from_json(orders["binding"]), orders["index"]
    assert binding.program is not None
    transport = open_transport(binding.servers[index][1])
    server: Server = pkgutil.resolve_name(PROGRAMS.get(binding.program, binding.program))(
        binding, index, transport
    )
    server.load(Snapshot.from_json(orders["data"]))
    # What a user's program prints goes to the log, not into the protocol.
    agent, sys.stdout = sys.stdout, sys.stderr
    print("ready", file=agent, flush=True)
    while True:
        wake = server.tick(time.monotonic())
        if datagram := transport.receive(0):
            server.take(*datagram)
        timeout = 0 if datagram else None if wake is None else max(wake - time.monotonic(), 0)
        if sys.stdin in select.select([transport, sys.stdin], [], [], timeout)[0]:
            break
    if sys.stdin.readline():
        print(json.dumps(server.save().as_json()), file=agent, flush=True)
