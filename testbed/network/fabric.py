"""What the testbed asks of a network, whichever kind it is."""

import asyncio
import socket
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from hire.common.types import Json
from hire.controlplane.network.description import Description
from hire.hosts.agent import as_line
from hire.testbed.network.capture import Direction
from hire.testbed.setups import SwitchKind
from hire.testbed.switches.options import SwitchOptions
from hire.testbed.switches.restartable import RestartableSwitch

FRAMES_A_TURN = 16
"""Frames that are delivered before the event loop gets a turn, so that a flood cannot starve P4Runtime."""

Tap = Callable[[str, int, Direction, bytes], None]
"""Sees each frame that enters or leaves a switch, after the switch's name and the port."""
Transmit = Callable[[int, bytes], None]


class Device(Protocol):
    """What a fabric and the testbed's agent ask of a switch. `RestartableSwitch` explains each."""

    async def start(self) -> None: ...

    async def stop(self) -> None: ...

    def pause(self, paused: bool) -> None: ...

    def receive(self, port: int, frame: bytes) -> None: ...

    @property
    def backlog(self) -> int: ...


MakeDevice = Callable[[str, Transmit, Mapping[int, str] | None], Device]
"""From a switch's name, where its frames go, and under Mininet the interface of each port."""


def empty_switches(
    description: Description, kind: SwitchKind, options: Mapping[str, Mapping[str, Any]]
) -> MakeDevice:
    """Switches that wait for a controller. `options` may have arguments of `SwitchOptions` for each."""

    def make(name: str, transmit: Transmit, interfaces: Mapping[int, str] | None) -> Device:
        chosen = SwitchOptions(tracing=False, **options.get(name, {}))
        return RestartableSwitch(kind, description.switches[name], transmit, interfaces, chosen)

    return make


@dataclass
class Caller:
    """One connection to the testbed's socket, with the descriptors that the other end has sent."""

    connection: socket.socket
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    fds: list[int]

    def answer(self, reply: Json, lend: int | None = None) -> None:
        if lend is not None:
            socket.send_fds(self.connection, [as_line(reply)], [lend])
        else:
            self.writer.write(as_line(reply))


class Stack(NamedTuple):
    """The network stack that ordinary programs on a host use."""

    address: str
    interface: str
    hostname: str | None
    """None where hosts share the machine's stack, and so its name."""


class Fabric(Protocol):
    """The links, hosts and switches of a testbed."""

    devices: dict[str, Device]

    def command_on(self, host: str) -> list[str]:
        """What to put before a command to run it on a host."""

    def stack_of(self, host: str) -> Stack: ...

    def environment(self) -> dict[str, str]:
        """What a program on a host needs to find its transport."""

    async def bind(self, host: str, port: int, caller: Caller) -> None:
        """Gives the caller a UDP port of the host."""

    def lend_namespace(self, host: str | None, caller: Caller) -> None:
        """Gives the caller a host's network namespace or, for None, that of the switches."""

    def set_link(self, switch: str, port: int, up: bool) -> None: ...

    def carried(self) -> Iterable[tuple[str, str, int]]:
        """For each direction of each link: its sender, its receiver, and the bytes so far."""

    def drops(self) -> dict[str, int]:
        """The frames that the testbed's own queues have had no room for, by where that was."""

    def listen_at_hosts(self, listener: Callable[[str, bytes], None]) -> None:
        """From now on it gets each frame that reaches a host, and hosts can `send_from`."""

    async def send_from(self, host: str, frame: bytes) -> None:
        """Puts any frame on a host's link, once that has room."""

    def send_into(self, switch: str, port: int, frame: bytes) -> None:
        """As if the frame had come over that port's link."""

    async def wait_for_links(self) -> None:
        """Until the frames that are on links now have arrived."""
