"""The network that needs no root: links are function calls, and hosts are Unix connections."""

import asyncio
import random
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from hire.controlplane.network.description import Description
from hire.hosts.transport import BUFFER_BYTES, DATAGRAM, TESTBED_VARIABLE
from hire.testbed.network.blueprint import Port, far_ends
from hire.testbed.network.fabric import FRAMES_A_TURN, Caller, Tap
from hire.testbed.network.frames import Datagram, from_frame, to_frame
from hire.testbed.setups import SwitchKind
from hire.testbed.switches.restartable import RestartableSwitch

EPHEMERAL_PORTS = range(32_768, 61_000)
MAX_PAYLOAD = 1472
LONGEST_DELAY_S = 0.01


@dataclass(frozen=True)
class Impairment:
    """Chances for each IPv4 frame on each link."""

    loss: float = 0.0
    duplication: float = 0.0
    reordering: float = 0.0


class LocalFabric:
    """A `Fabric` within this process, which can also lose, duplicate and reorder frames."""

    def __init__(self, description: Description, kind: SwitchKind, tap: Tap | None) -> None:
        self._description = description
        self._tap = tap
        self._far_ends = far_ends(description)
        self._uplinks = {end: port for port, end in self._far_ends.items() if isinstance(end, str)}
        self._macs = {name: bytes.fromhex(h.mac.replace(":", "")) for name, h in description.hosts.items()}
        self._bound: dict[tuple[str, int], asyncio.StreamWriter] = {}
        self._down: set[Port] = set()
        self._in_flight: deque[tuple[Port | str, bytes]] = deque()
        self._impairment: Impairment | None = None
        self._random = random.Random()
        self.devices = {
            name: RestartableSwitch(kind, access, partial(self._from_switch, name))
            for name, access in description.switches.items()
        }

    def command_on(self, host: str) -> list[str]:
        return []

    def environment(self) -> dict[str, str]:
        return {TESTBED_VARIABLE: str(self._description.agent)}

    def lend_namespace(self, host: str | None, caller: Caller) -> None:
        raise OSError("it runs with --net local, where there is no Mininet")

    def set_link(self, switch: str, port: int, up: bool) -> None:
        ends = {end for end in ((switch, port), self._far_ends[switch, port]) if not isinstance(end, str)}
        self._down = self._down - ends if up else self._down | ends

    def impair(self, impairment: Impairment, seed: int) -> None:
        self._impairment = None if impairment == Impairment() else impairment
        self._random.seed(seed)

    async def bind(self, host: str, port: int, caller: Caller) -> None:
        port = port or next(p for p in EPHEMERAL_PORTS if (host, p) not in self._bound)
        if (host, port) in self._bound:
            raise OSError(f"port {port} of {host} is in use")
        self._bound[host, port] = caller.writer
        ip, uplink = self._description.hosts[host].ip.packed, self._uplinks[host]
        try:
            caller.answer({"port": port})
            with suppress(EOFError, ConnectionError):
                while True:
                    header = await caller.reader.readexactly(DATAGRAM.size)
                    target, target_port, length = DATAGRAM.unpack(header)
                    payload = await caller.reader.readexactly(length)
                    if uplink not in self._down and length <= MAX_PAYLOAD:
                        datagram = Datagram(ip, port, target, target_port, payload)
                        self._carry(host if target == ip else uplink, self._frame(host, datagram))
        finally:
            del self._bound[host, port]

    def _frame(self, host: str, datagram: Datagram) -> bytes:
        frame = to_frame(self._macs[host], datagram)
        return self._macs[host] + frame[6:] if datagram.target_ip == datagram.source_ip else frame

    def _from_switch(self, switch: str, port: int, frame: bytes) -> None:
        if self._tap:
            self._tap(switch, frame)
        if (switch, port) in self._far_ends and (switch, port) not in self._down:
            self._carry(self._far_ends[switch, port], frame)

    def _carry(self, end: Port | str, frame: bytes) -> None:
        if self._impairment is None or frame[12:14] != b"\x08\0":
            self._enqueue(end, frame)
        elif self._random.random() >= self._impairment.loss:
            for _ in range(1 + (self._random.random() < self._impairment.duplication)):
                if self._random.random() < self._impairment.reordering:
                    delay = self._random.uniform(0, LONGEST_DELAY_S)
                    asyncio.get_running_loop().call_later(delay, self._enqueue, end, frame)
                else:
                    self._enqueue(end, frame)

    def _enqueue(self, end: Port | str, frame: bytes) -> None:
        self._in_flight.append((end, frame))
        if len(self._in_flight) == 1:
            asyncio.get_running_loop().call_soon(self._deliver)

    def _deliver(self) -> None:
        try:
            for _ in range(FRAMES_A_TURN):
                if not self._in_flight:
                    return
                # It stays queued until it is dealt with, so that what it causes schedules no second turn.
                try:
                    self._arrive(*self._in_flight[0])
                finally:
                    self._in_flight.popleft()
        finally:
            if self._in_flight:
                asyncio.get_running_loop().call_soon(self._deliver)

    def _arrive(self, end: Port | str, frame: bytes) -> None:
        if not isinstance(end, str):
            if self._tap:
                self._tap(end[0], frame)
            self.devices[end[0]].receive(end[1], frame)
        elif datagram := from_frame(self._macs[end], frame):
            writer = self._bound.get((end, datagram.target_port))
            if writer and not writer.is_closing() and writer.transport.get_write_buffer_size() < BUFFER_BYTES:
                header = DATAGRAM.pack(datagram.source_ip, datagram.source_port, len(datagram.payload))
                writer.write(header + datagram.payload)
