"""The processes that run on hosts: the testbed's side of the host-agent protocol."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hire.common.files import write_private
from hire.controlplane.lifecycle.agent_client import MAX_LINE_BYTES
from hire.hosts.transport import BINDINGS_VARIABLE, HOST_VARIABLE
from hire.testbed.network.fabric import Fabric

FREEZE_TIMEOUT_S = 10


@dataclass
class _Task:
    host: str
    process: asyncio.subprocess.Process
    frozen: "asyncio.Task[Any] | None" = None


class Tasks:
    def __init__(self, fabric: Fabric, bindings: Path, log: Path) -> None:
        self.dead_hosts: set[str] = set()
        self._fabric = fabric
        self._bindings = bindings
        self._log = log
        write_private(log, "")
        self._tasks: dict[str, _Task] = {}

    def environment(self, host: str, base: Mapping[str, str]) -> dict[str, str]:
        return {
            **base,
            HOST_VARIABLE: host,
            BINDINGS_VARIABLE: str(self._bindings),
            **self._fabric.environment(),
        }

    async def start(self, task: str, host: str, **orders: object) -> None:
        await self.stop(task)
        self._check_alive(host)
        with self._log.open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *self._fabric.command_on(host),
                *(sys.executable, "-P", "-m", "hire.testbed.endhost"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                env=self.environment(host, os.environ),
                limit=MAX_LINE_BYTES,
            )
        self._tasks[task] = _Task(host, process)
        if await _converse(process, json.dumps(orders)) != b"ready\n":
            await self.stop(task)
            last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise OSError(f"a server task on {host} did not start: {last_words}")

    async def freeze(self, task: str) -> object:
        if not (found := self._tasks.get(task)):
            return None
        found.frozen = found.frozen or asyncio.create_task(_last_data(found.process))
        return await asyncio.shield(found.frozen)

    async def stop(self, task: str) -> None:
        if found := self._tasks.pop(task, None):
            await _end(found.process)

    async def stop_all(self) -> None:
        await asyncio.gather(*map(self.stop, list(self._tasks)))

    async def crash(self, host: str) -> None:
        """Ends the host's tasks as a fault would: they stay known, and their data is gone."""
        await asyncio.gather(*(_end(task.process) for task in self._tasks.values() if task.host == host))

    def census(self) -> dict[str, list[str]]:
        running = [name for name, t in self._tasks.items() if t.process.returncode is None and not t.frozen]
        return {"running": running, "known": list(self._tasks), "dead_hosts": sorted(self.dead_hosts)}

    async def spawn(
        self,
        host: str,
        command: Sequence[str],
        cwd: str,
        environment: Mapping[str, str],
        user: tuple[int, int] | None,
        stdio: Sequence[int],
    ) -> asyncio.subprocess.Process:
        """A user's own program."""
        self._check_alive(host)
        return await asyncio.create_subprocess_exec(
            *self._fabric.command_on(host),
            *(
                ["setpriv", f"--reuid={user[0]}", f"--regid={user[1]}", "--clear-groups", "--"]
                if user
                else []
            ),
            *command,
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            cwd=cwd,
            env=self.environment(host, environment),
            start_new_session=True,
        )

    def _check_alive(self, host: str) -> None:
        if host in self.dead_hosts:
            raise OSError(f"host {host} is down")


async def supervise(process: asyncio.subprocess.Process, signals: asyncio.StreamReader) -> int:
    """Passes signals on to the process's group, and ends it when their sender or the testbed goes."""

    def send(number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)

    async def relay() -> None:
        with suppress(ConnectionError):
            while number := await signals.read(1):
                send(number[0])
        send(signal.SIGKILL)

    relaying = asyncio.create_task(relay())
    try:
        return await process.wait()
    finally:
        relaying.cancel()
        send(signal.SIGKILL)


async def _converse(process: asyncio.subprocess.Process, line: str) -> bytes:
    assert process.stdin and process.stdout
    if process.returncode is None:
        process.stdin.write(line.encode() + b"\n")
    return await process.stdout.readline()


async def _last_data(process: asyncio.subprocess.Process) -> object:
    line = b""
    with suppress(TimeoutError):
        async with asyncio.timeout(FREEZE_TIMEOUT_S):
            line = await _converse(process, "freeze")
    await _end(process)
    return json.loads(line) if line.endswith(b"\n") else None


async def _end(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        # Popen's own kill would reap the process behind asyncio's back.
        with suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
    await process.wait()
