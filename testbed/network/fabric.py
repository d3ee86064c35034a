"""What the testbed asks of a network, whichever kind it is."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from hire.testbed.switches.restartable import RestartableSwitch

Tap = Callable[[str, bytes], None]
"""Sees each frame that enters or leaves a switch, with the switch's name."""


class Caller(Protocol):
    """A connection to the testbed, from the point of view of whatever answers it."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def answer(self, reply: dict[str, object], lend: int | None = None) -> None: ...


class Fabric(Protocol):
    devices: dict[str, RestartableSwitch]

    def command_on(self, host: str) -> list[str]:
        """What to put before a command to run it on a host."""

    def environment(self) -> dict[str, str]:
        """What a program on a host needs to find its transport."""

    async def bind(self, host: str, port: int, caller: Caller) -> None:
        """Gives the caller a UDP port of the host."""

    def lend_namespace(self, host: str | None, caller: Caller) -> None:
        """Gives the caller a host's network namespace or, for None, that of the switches."""

    def set_link(self, switch: str, port: int, up: bool) -> None: ...
