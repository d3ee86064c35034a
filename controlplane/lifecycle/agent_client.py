"""The host-agent protocol, by which the controller runs server tasks. docs/attach.md gives the messages.

One exchange a connection: a zero byte, a line of JSON, and a line of JSON in reply.
"""

import asyncio
import json
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from hire.common.errors import HireError
from hire.hosts.binding import Binding
from hire.hosts.snapshot import Snapshot

MAX_LINE_BYTES = 1 << 28
TIMEOUT_S = 30.0


class AgentError(HireError):
    pass


class Census(NamedTuple):
    running: frozenset[str]
    known: frozenset[str]
    """Every task that has not been stopped, whether it runs, is frozen or has died."""
    dead_hosts: frozenset[str]


class Agent(Protocol):
    async def start(self, task: str, host: str, binding: Binding, index: int, data: Snapshot) -> None:
        """Returns when the task takes packets."""

    async def freeze(self, task: str) -> Snapshot | None:
        """Ends the task and returns its data, or None if it had died. Safe to repeat."""

    async def stop(self, task: str) -> None:
        """Ends and forgets the task. Safe to repeat."""

    async def census(self) -> Census: ...


class SocketAgent:
    def __init__(self, path: Path) -> None:
        self._path = path

    async def start(self, task: str, host: str, binding: Binding, index: int, data: Snapshot) -> None:
        await self.ask(
            "start", task=task, host=host, binding=binding.as_json(), index=index, data=data.as_json()
        )

    async def freeze(self, task: str) -> Snapshot | None:
        data = (await self.ask("freeze", task=task))["data"]
        return None if data is None else Snapshot.from_json(data)

    async def stop(self, task: str) -> None:
        await self.ask("stop", task=task)

    async def census(self) -> Census:
        reply = await self.ask("census")
        return Census(*(frozenset(reply[field]) for field in Census._fields))

    async def ask(self, op: str, **fields: object) -> dict[str, Any]:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                reader, writer = await asyncio.open_unix_connection(self._path, limit=MAX_LINE_BYTES)
                try:
                    writer.write(b"\0" + json.dumps({"op": op, **fields}).encode() + b"\n")
                    reply: dict[str, Any] = json.loads(await reader.readuntil())
                finally:
                    writer.close()
        except (OSError, EOFError) as error:
            raise AgentError(f"the host agent at {self._path} does not answer") from error
        if "error" in reply:
            raise AgentError(reply["error"])
        return reply
