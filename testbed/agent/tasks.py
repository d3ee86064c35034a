"""The processes that run on hosts: server tasks, and users' own programs."""

import asyncio
import json
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from hire.common.processes import Child, python_module, signal_group
from hire.hosts.agent import MAX_LINE_BYTES
from hire.hosts.transport import BINDINGS_VARIABLE, HOST_VARIABLE
from hire.testbed.network.fabric import Fabric

FREEZE_TIMEOUT_S = 10


@dataclass
class _Task:
    host: str
    child: Child
    frozen: asyncio.Task[object] | None = None

    async def ask(self, line: str) -> bytes:
        """Sends it a line and returns the line that it prints, or b"" if it has ended."""
        with suppress(OSError, EOFError):
            reader, writer = await asyncio.open_unix_connection(
                sock=self.child.channel.dup(), limit=MAX_LINE_BYTES
            )
            with closing(writer):
                writer.write(line.encode() + b"\n")
                return await reader.readuntil()
        return b""

    async def last_data(self) -> object:
        with self.child, suppress(TimeoutError):
            return json.loads(await asyncio.wait_for(self.ask("freeze"), FREEZE_TIMEOUT_S) or "null")
        return None


class Tasks:
    """The server tasks of all hosts, by id."""

    def __init__(self, fabric: Fabric, bindings: Path, log: Path) -> None:
        self.dead_hosts: set[str] = set()
        self._fabric = fabric
        self._bindings = bindings
        self._log = log
        self._tasks: dict[str, _Task] = {}

    async def start(self, task: str, host: str, **orders: object) -> None:
        self.stop(task)
        command = self._command_on(host) + python_module("hire.testbed.endhost")
        environment = self._environment(host, os.environ)
        # In the testbed's own group, so that whatever kills the testbed kills its tasks.
        child = Child(command, self._log, answers=True, env=environment, start_new_session=False)
        started = self._tasks[task] = _Task(host, child)
        if await started.ask(json.dumps(orders)) != b"ready\n":
            self.stop(task)
            raise OSError(f"a server task on {host} did not start: {child.log_tail(1)}")

    async def freeze(self, task: str) -> object:
        if not (found := self._tasks.get(task)):
            return None
        found.frozen = found.frozen or asyncio.create_task(found.last_data())
        return await asyncio.shield(found.frozen)

    def stop(self, task: str) -> None:
        if found := self._tasks.pop(task, None):
            found.child.stop()

    def crash(self, host: str | None = None) -> None:
        """Ends the tasks of one host, or of all, as a fault would: they stay known, and lose their data."""
        for task in self._tasks.values():
            if host in (None, task.host):
                task.child.stop()

    def pause(self, host: str, paused: bool) -> None:
        """Stops or continues the tasks that the host has now. They keep their data."""
        for task in self._tasks.values():
            if task.host == host:
                task.child.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)

    def census(self) -> dict[str, list[str]]:
        running = [
            name for name, task in self._tasks.items() if task.child.poll() is None and not task.frozen
        ]
        return {"running": running, "known": list(self._tasks), "dead_hosts": sorted(self.dead_hosts)}

    async def spawn(
        self,
        stdio: Sequence[int],
        host: str,
        command: list[str],
        cwd: str,
        env: dict[str, str],
        user: list[int],
    ) -> asyncio.subprocess.Process:
        """Starts a user's own program, with the user's standard streams, user id and group id."""
        # The agent's socket is its owner's alone, so the caller is trusted to say who it is.
        if user[0] and not os.geteuid():
            command = [
                "setpriv",
                f"--reuid={user[0]}",
                f"--regid={user[1]}",
                "--clear-groups",
                "--",
                *command,
            ]
        return await asyncio.create_subprocess_exec(
            *self._command_on(host),
            *command,
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            cwd=cwd,
            env=self._environment(host, env),
            start_new_session=True,
        )

    def _command_on(self, host: str) -> list[str]:
        if host in self.dead_hosts:
            raise OSError(f"host {host} is down")
        return self._fabric.command_on(host)

    def _environment(self, host: str, base: Mapping[str, str]) -> dict[str, str]:
        ours = {HOST_VARIABLE: host, BINDINGS_VARIABLE: str(self._bindings)}
        return {**base, **ours, **self._fabric.environment()}


async def relay_signals(process: asyncio.subprocess.Process, signals: asyncio.StreamReader) -> int:
    """Passes signals on to the process's group, and ends it when their sender or the testbed goes."""

    async def relay() -> None:
        with suppress(ConnectionError):
            while number := await signals.read(1):
                signal_group(process.pid, number[0])
        signal_group(process.pid, signal.SIGKILL)

    relaying = asyncio.create_task(relay())
    try:
        return await process.wait()
    finally:
        relaying.cancel()
        signal_group(process.pid, signal.SIGKILL)
