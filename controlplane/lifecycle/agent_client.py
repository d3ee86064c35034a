"""The controller's side of the host-agent protocol."""

import asyncio
import json
from pathlib import Path
from typing import Any

from hire.common.errors import HireError
from hire.hosts.agent import MAX_LINE_BYTES, Census, as_line
from hire.hosts.binding import Binding
from hire.hosts.container import ContainerSpec, Exit
from hire.hosts.snapshot import Snapshot

TIMEOUT_S = 30.0


class AgentError(HireError):
    """The host agent did not answer, or refused."""


class LateError(AgentError):
    """The task still exists, but has not yet handed over its data."""


class AgentClient:
    """Runs server tasks and containers through the host agent that listens at `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    async def prepare(self, task: str, host: str, program: str) -> None:
        """Makes a later `start` quick. An agent need not know this operation."""
        await self.ask("prepare", task=task, host=host, program=program)

    async def start(self, task: str, host: str, binding: Binding, index: int, data: Snapshot) -> None:
        """Returns when the task takes packets."""
        await self.ask(
            "start", task=task, host=host, binding=binding.as_json(), index=index, data=data.as_json()
        )

    async def run(self, task: str, container: ContainerSpec) -> tuple[Exit | None, dict[str, str]]:
        """Starts a container, once. Returns its exit if it has one yet, and why any limit is not enforced."""
        reply = await self.ask("run", task=task, container=container._asdict())
        return Exit(*reply["exit"]) if reply["exit"] else None, reply["unenforced"]

    async def free_port(self) -> int:
        return int((await self.ask("free_port"))["port"])

    async def freeze(self, task: str) -> Snapshot | None:
        """Ends the task and returns its data, or None if it had died. Safe to repeat."""
        reply = await self.ask("freeze", task=task)
        if reply.get("late"):
            raise LateError(f"server task {task} has not yet handed over its data")
        return None if reply["data"] is None else Snapshot.from_json(reply["data"])

    async def stop(self, task: str) -> None:
        """Ends and forgets a task or a container. Safe to repeat."""
        await self.ask("stop", task=task)

    async def census(self) -> Census:
        reply = await self.ask("census")
        running, known, dead_hosts = (frozenset(reply[field]) for field in ("running", "known", "dead_hosts"))
        exits = {task: ending and Exit(*ending) for task, ending in reply.get("containers", {}).items()}
        dead, silent, records = (reply.get(field, {}) for field in ("dead", "silent", "records"))
        return Census(running, known, dead_hosts, dead, silent, exits, records)

    async def ask(self, op: str, **fields: object) -> dict[str, Any]:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                reader, writer = await asyncio.open_unix_connection(self._path, limit=MAX_LINE_BYTES)
                try:
                    writer.write(b"\0" + as_line({"op": op, **fields}))
                    reply: dict[str, Any] = json.loads(await reader.readuntil())
                finally:
                    writer.close()
        except (OSError, EOFError) as error:
            raise AgentError(f"the host agent at {self._path} does not answer") from error
        if "error" in reply:
            raise AgentError(reply["error"])
        return reply
