"""The network that needs no root: links are function calls, and hosts are Unix connections."""

import asyncio
import random
import socket
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from hire.controlplane.network.description import Description
from hire.hosts.transport import BUFFER_BYTES, DATAGRAM, TESTBED_VARIABLE
from hire.p4src.wire import ETHERTYPE_PROBE
from hire.testbed.network.blueprint import Port, far_ends
from hire.testbed.network.fabric import Caller, MakeDevice, Stack, Tap, empty_switches
from hire.testbed.network.frames import Datagram, from_frame, to_frame
from hire.testbed.network.queues import BUSY_RETRY_S, End, FrameQueues, SendQueue
from hire.testbed.network.shaping import ShapedLink, link_speeds
from hire.testbed.setups import SwitchKind

EPHEMERAL_PORTS = range(32_768, 61_000)
MAX_PAYLOAD = 1472
LONGEST_DELAY_S = 0.01
BUSY_BACKLOG = 64
"""With so many frames waiting for a switch or for their link to it, hosts hold theirs back."""
FULL_BACKLOG = 1024
"""With so many waiting, a switch loses those from other switches."""
LONGEST_HOLD_S = 1.0
TURNS_A_FRAME = 64
"""A test's `send` waits so many turns for its frame to come to rest, which one in a loop never does."""


@dataclass(frozen=True)
class Impairment:
    """Chances for each IPv4 frame on each link."""

    loss: float = 0.0
    duplication: float = 0.0
    reordering: float = 0.0


def _machine(end: End) -> str:
    return end if isinstance(end, str) else end[0]


class LocalFabric:
    """A `Fabric` within this process, which can also lose, duplicate and reorder frames."""

    def __init__(
        self,
        description: Description,
        kind: SwitchKind,
        tap: Tap | None,
        make_device: MakeDevice | None = None,
    ) -> None:
        self._description = description
        self._tap = tap
        self._far_ends = far_ends(description)
        self._uplinks = {end: port for port, end in self._far_ends.items() if isinstance(end, str)}
        self._macs = {name: bytes.fromhex(h.mac.replace(":", "")) for name, h in description.hosts.items()}
        self._bound: dict[tuple[str, int], asyncio.StreamWriter] = {}
        self._down: set[Port] = set()
        self._queues = FrameQueues(self._from_host, self._arrive, self._is_busy)
        # A direction of a link is known by the end that it leads to.
        self._senders = {end: _machine(port) for port, end in self._far_ends.items()}
        self._senders |= {port: host for host, port in self._uplinks.items()}
        self._bytes = dict.fromkeys(self._senders, 0)
        speeds = link_speeds(description)
        self._shaped = {
            end: ShapedLink(speed, partial(self._carry, end))
            for end, sender in self._senders.items()
            if (speed := speeds.get((sender, _machine(end))))
        }
        self._drops: Counter[str] = Counter()
        self._impairment: Impairment | None = None
        self._random = random.Random()
        self._at_host: Callable[[str, bytes], None] = self._hand_to_host
        make_device = make_device or empty_switches(description, kind, {})
        self.devices = {
            name: make_device(name, partial(self._from_switch, name), None) for name in description.switches
        }

    def command_on(self, host: str) -> list[str]:
        return []

    def stack_of(self, host: str) -> Stack:
        """Loopback, which is the first interface on Linux and macOS."""
        return Stack("127.0.0.1", socket.if_indextoname(1), None)

    def environment(self) -> dict[str, str]:
        return {TESTBED_VARIABLE: str(self._description.agent)}

    def lend_namespace(self, host: str | None, caller: Caller) -> None:
        raise OSError("it runs with --net local, where there is no Mininet")

    def set_link(self, switch: str, port: int, up: bool) -> None:
        ends = {end for end in ((switch, port), self._far_ends[switch, port]) if not isinstance(end, str)}
        self._down = self._down - ends if up else self._down | ends

    def carried(self) -> Iterator[tuple[str, str, int]]:
        return ((self._senders[end], _machine(end), count) for end, count in self._bytes.items())

    def drops(self) -> dict[str, int]:
        return dict(self._drops)

    def impair(self, impairment: Impairment, seed: int) -> None:
        self._impairment = None if impairment == Impairment() else impairment
        self._random.seed(seed)

    def listen_at_hosts(self, listener: Callable[[str, bytes], None]) -> None:
        self._at_host = listener

    async def send_from(self, host: str, frame: bytes) -> None:
        uplink = self._uplinks[host]
        for _ in range(round(LONGEST_HOLD_S / BUSY_RETRY_S)):
            if not self._is_busy(uplink):
                break
            await asyncio.sleep(BUSY_RETRY_S)
        if uplink not in self._down:
            self._send(uplink, frame)
        for _ in range(TURNS_A_FRAME):
            if not self._queues.idle:
                await asyncio.sleep(0)

    def send_into(self, switch: str, port: int, frame: bytes) -> None:
        self._arrive((switch, port), frame)

    async def wait_for_links(self) -> None:
        if self._impairment:
            await asyncio.sleep(LONGEST_DELAY_S)
        while not (self._queues.idle and all(link.idle for link in self._shaped.values())):
            await asyncio.sleep(BUSY_RETRY_S)

    async def bind(self, host: str, port: int, caller: Caller) -> None:
        port = port or next(p for p in EPHEMERAL_PORTS if (host, p) not in self._bound)
        if (host, port) in self._bound:
            raise OSError(f"port {port} of {host} is in use")
        self._bound[host, port] = caller.writer
        ip, uplink = self._description.hosts[host].ip.packed, self._uplinks[host]
        queue: SendQueue = deque()
        try:
            caller.answer({"port": port})
            with suppress(EOFError, ConnectionError):
                while True:
                    header = await caller.reader.readexactly(DATAGRAM.size)
                    target, target_port, length = DATAGRAM.unpack(header)
                    payload = await caller.reader.readexactly(length)
                    if uplink not in self._down and length <= MAX_PAYLOAD:
                        datagram = Datagram(ip, port, target, target_port, payload)
                        end = host if target == ip else uplink
                        if not self._queues.send(queue, end, partial(self._frame, host, datagram)):
                            self._drops[host] += 1
        finally:
            del self._bound[host, port]

    def _frame(self, host: str, datagram: Datagram) -> bytes:
        frame = to_frame(self._macs[host], datagram)
        return self._macs[host] + frame[6:] if datagram.target_ip == datagram.source_ip else frame

    def _from_switch(self, switch: str, port: int, frame: bytes) -> None:
        if self._tap:
            self._tap(switch, port, "out", frame)
        if (switch, port) in self._far_ends and (switch, port) not in self._down:
            self._send(self._far_ends[switch, port], frame)

    def _from_host(self, end: End, frame: bytes) -> None:
        """What a host sends to itself crosses no link."""
        (self._enqueue if isinstance(end, str) else self._send)(end, frame)

    def _send(self, end: End, frame: bytes) -> None:
        """Probes pass any queue, so that a full link is not taken for a broken one."""
        if end not in self._shaped or frame[12:14] == ETHERTYPE_PROBE:
            self._carry(end, frame)
        elif not self._shaped[end].send(frame):
            self._drops[self._senders[end]] += 1

    def _carry(self, end: End, frame: bytes) -> None:
        self._bytes[end] += len(frame)
        if self._impairment is None or frame[12:14] != b"\x08\0":
            self._enqueue(end, frame)
        elif self._random.random() >= self._impairment.loss:
            for _ in range(1 + (self._random.random() < self._impairment.duplication)):
                if self._random.random() < self._impairment.reordering:
                    delay = self._random.uniform(0, LONGEST_DELAY_S)
                    asyncio.get_running_loop().call_later(delay, self._enqueue, end, frame)
                else:
                    self._enqueue(end, frame)

    def _enqueue(self, end: End, frame: bytes) -> None:
        if not self._queues.carry(end, frame):
            self._drops[_machine(end)] += 1

    def _is_busy(self, end: End) -> bool:
        if isinstance(end, str):
            return False
        link = self._shaped.get(end)
        return self.devices[end[0]].backlog + (link.backlog if link else 0) >= BUSY_BACKLOG

    def _arrive(self, end: End, frame: bytes) -> None:
        if isinstance(end, str):
            self._at_host(end, frame)
        elif self.devices[end[0]].backlog >= FULL_BACKLOG:
            self._drops[end[0]] += 1
        else:
            if self._tap:
                self._tap(*end, "in", frame)
            self.devices[end[0]].receive(end[1], frame)

    def _hand_to_host(self, host: str, frame: bytes) -> None:
        datagram = from_frame(self._macs[host], frame)
        writer = self._bound.get((host, datagram.target_port)) if datagram else None
        if datagram is None or writer is None or writer.is_closing():
            return
        if writer.transport.get_write_buffer_size() >= BUFFER_BYTES:
            self._drops[host] += 1
        else:
            header = DATAGRAM.pack(datagram.source_ip, datagram.source_port, len(datagram.payload))
            writer.write(header + datagram.payload)
