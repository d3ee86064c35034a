"""The host-agent protocol, by which server tasks are run. docs/attach.md gives the messages.

One exchange a connection: a zero byte, which may carry descriptors, a line of JSON, and a line of JSON back.
"""

import json
import socket
from collections.abc import Mapping
from typing import NamedTuple

from hire.common.types import Json
from hire.hosts.container import Exit

MAX_LINE_BYTES = 1 << 28
PING = b"?"
"""On a task's standard input, between lines. It answers with an empty line, or its count of records."""
LOADED = b"loaded\n"
"""What a task prints once it has imported the program that its command line names."""
CRASHED = b"!"
"""Starts the line that a task prints when it crashes. The rest is its traceback, as a JSON string."""


class Census(NamedTuple):
    """The reply to `census`."""

    running: frozenset[str]
    known: frozenset[str]
    """Every task that has not been stopped, whether it runs, is frozen or has died."""
    dead_hosts: frozenset[str]
    dead: Mapping[str, str | None] = {}
    """The tasks that ended without handing over their data, each with its error if it crashed by itself."""
    silent: Mapping[str, int] = {}
    """For each task that owes an answer, how many censuses have passed since it was asked."""
    containers: Mapping[str, Exit | None] = {}
    """The known runs of containers, with the exit of each that has ended."""
    records: Mapping[str, int] = {}
    """How many each task last said that it holds."""


def as_line(message: Json) -> bytes:
    return json.dumps(message).encode() + b"\n"


def call_agent(
    path: str, op: str, fds: tuple[int, ...] = (), **fields: object
) -> tuple[socket.socket, Json, list[int]]:
    """One exchange. Returns the connection, the reply, and any descriptor sent with it."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(path)
        socket.send_fds(connection, [b"\0"], fds)
        connection.sendall(as_line({"op": op, **fields}))
        line = b""
        received: list[int] = []
        while not line.endswith(b"\n"):
            # Datagrams may follow the reply, so no more than the line is taken.
            byte, more, _, _ = socket.recv_fds(connection, 1, 1)
            if not byte:
                raise ConnectionError("the testbed has gone")
            line, received = line + byte, received + more
        reply = json.loads(line)
        if "error" in reply:
            raise OSError(reply["error"])
    except BaseException:
        connection.close()
        raise
    return connection, reply, received
