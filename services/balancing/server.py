"""The servers of a load balancer, and the router that stands in for the switch in the server flavor."""

import time
from collections import deque

from hire.hosts.binding import Binding
from hire.hosts.server import TaskServer
from hire.hosts.transport import Transport
from hire.p4src.wire import Address, Op, Packet, Status, newer

HEARTBEAT_S = 0.5
LONGEST_WORK_MS = 60_000
DEFAULT_BOUND = 2
"""Calls that may wait at one worker, if the binding has no `bound`."""
ROUTER_BACKLOG = 64
ASKING = 1
"""A credit with this flag asks what has been sent."""
LANE = 1 << 16


class Router:
    """What R2p2 does in steering.p4, but with a queue where the switch must recirculate."""

    def __init__(self, host: TaskServer) -> None:
        self._host = host
        self._sent = [0] * len(host.binding.servers)
        self._finished = self._sent.copy()
        self._waiting: deque[Packet] = deque()

    def call(self, packet: Packet, source: Address) -> None:
        if len(self._waiting) < ROUTER_BACKLOG:
            self._waiting.append(packet._replace(origin=source))
            self._dispatch()
        else:
            self._host.reply(packet._replace(status=Status.BUSY), source)

    def credit(self, packet: Packet, source: Address) -> None:
        if packet.member >= len(self._sent):
            return
        finished = (packet.version - packet.stamp) % LANE
        if newer(finished, self._finished[packet.member], bits=16):
            self._finished[packet.member] = finished
        if packet.flags == ASKING:
            self._host.reply(packet._replace(version=self._sent[packet.member]), source)
        self._dispatch()

    def _dispatch(self) -> None:
        while self._waiting:
            queues = [(sent - done) % LANE for sent, done in zip(self._sent, self._finished, strict=True)]
            if min(queues) >= self._host.binding.parameters.get("bound", DEFAULT_BOUND):
                return
            best = queues.index(min(queues))
            self._sent[best] = (self._sent[best] + 1) % LANE
            work = self._waiting.popleft()._replace(op=Op.WORK, version=self._sent[best])
            self._host.send(self._host.binding.servers[best], work)


class Worker(TaskServer):
    """Spends on each request the milliseconds that its `stamp` asks for, and echoes its value."""

    def __init__(self, binding: Binding, index: int, transport: Transport) -> None:
        super().__init__(binding, index, transport)
        routers = binding.switches or binding.servers[:1]
        self._member, home = divmod(index, len(routers))
        self._home = routers[home]
        self._router = Router(self) if self._home == binding.servers[index] else None
        self._queue: deque[Packet] = deque()
        self._seen = 0
        self._due = time.monotonic() + HEARTBEAT_S
        """When the first request is done or, with none, when to ask after lost ones."""

    def handle(self, packet: Packet, source: Address) -> None:
        if packet.op == Op.WORK:
            # One that was overtaken has been counted as lost; taking it now could exceed the bound.
            if newer(packet.version, self._seen, bits=16):
                self._seen = packet.version
                self._queue.append(packet)
                if len(self._queue) == 1:
                    self._begin(time.monotonic())
        elif packet.op == Op.REPLY:
            if newer(packet.version, self._seen, bits=16):
                self._seen = packet.version
                self._credit()
        elif self._router and packet.op == Op.CALL:
            self._router.call(packet, source)
        elif self._router and packet.op == Op.CREDIT:
            self._router.credit(packet, source)

    def tick(self, now: float) -> float:
        if now >= self._due:
            if self._queue:
                done = self._queue.popleft()
                self._credit()
                self.reply(done._replace(member=self.index), self._home)
            else:
                self._credit(ASKING)
            self._begin(now)
        return self._due

    def _begin(self, now: float) -> None:
        self._due = now + (min(self._queue[0].stamp, LONGEST_WORK_MS) / 1000 if self._queue else HEARTBEAT_S)

    def _credit(self, flags: int = 0) -> None:
        credit = Packet(
            Op.CREDIT, member=self._member, flags=flags, version=self._seen, stamp=len(self._queue)
        )
        self.send(self._home, credit)
