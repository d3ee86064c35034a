"""A loopback TCP port in front of a switch's Unix socket.

The switch does not listen there itself: BMv2 may be in another network namespace, and gRPC would silently
share a port that is taken.
"""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from hire.common.errors import HireError
from hire.testbed.switches.worker import shared_worker

LOOPBACK = "127.0.0.1"
_CHUNK_BYTES = 1 << 16


class TcpRelay:
    """Passes connections to `port`, or with 0 to any free one, on to `path` while it is entered."""

    def __init__(self, port: int, path: Path) -> None:
        self.port = port
        self._path = path
        self._hang_ups: set[Callable[[], None]] = set()

    def address(self) -> str:
        return f"{LOOPBACK}:{self.port}"

    async def __aenter__(self) -> Self:
        try:
            self._server = await asyncio.start_server(self._serve, LOOPBACK, self.port)
        except OSError as error:
            raise HireError(f"cannot listen at {self.address()}: {os.strerror(error.errno or 0)}") from None
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        for hang_up in self._hang_ups:
            hang_up()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._hang_ups.add(writer.close)
        with suppress(OSError):
            from_switch, to_switch = await asyncio.open_unix_connection(self._path)
            await asyncio.gather(_copy(reader, to_switch), _copy(from_switch, writer))
        self._hang_ups.remove(writer.close)
        writer.close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(_CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
    writer.close()


@contextmanager
def relayed(port: int, path: Path) -> Iterator[str]:
    """Runs a relay in the shared worker, and so in the caller's network namespace. Gives its address."""
    with shared_worker().open(f"{__name__}:TcpRelay", port, path) as relay:
        yield relay.call("address")
