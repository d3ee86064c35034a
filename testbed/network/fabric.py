"""What the testbed asks of a network, whichever kind it is."""

import asyncio
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from hire.common.types import Json
from hire.hosts.agent import as_line
from hire.testbed.network.capture import Direction
from hire.testbed.switches.restartable import RestartableSwitch

FRAMES_A_TURN = 16
"""Frames that are delivered before the event loop gets a turn, so that a flood cannot starve P4Runtime."""

Tap = Callable[[str, int, Direction, bytes], None]
"""Sees each frame that enters or leaves a switch, after the switch's name and the port."""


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

    devices: dict[str, RestartableSwitch]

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
