"""The processes that run on hosts: server tasks, and users' own programs."""

import asyncio
import json
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from hire.common.processes import Child, python_module, signal_group
from hire.common.types import Json
from hire.hosts.agent import CRASHED, LOADED, MAX_LINE_BYTES, PING, as_line
from hire.hosts.transport import BINDINGS_VARIABLE, HOST_VARIABLE
from hire.testbed.network.fabric import Fabric

FREEZE_WAIT_S = 2
"""After this, `freeze` says that the task is late. It is left alone, as it may hold the only copy."""
EXIT_POLL_S = 0.01


class _Task:
    """One server task's process, and what it has said on its channel."""

    def __init__(self, host: str, child: Child) -> None:
        self.host = host
        self.child = child
        self.loaded, self.ready = (asyncio.get_running_loop().create_future() for _ in range(2))
        self.ordered = False
        self.records = 0
        self.freezing = False
        self.data: object = None
        self.error: str | None = None
        """Why it ended, unless that was on our orders."""
        self.unanswered = 0
        """Censuses since the one at which it was asked what it has not yet answered, that one included."""
        self._killed = False
        self._connection = asyncio.create_task(
            asyncio.open_unix_connection(sock=child.channel.dup(), limit=MAX_LINE_BYTES)
        )
        self.ended = asyncio.create_task(self._listen())

    async def order(self, orders: Json) -> None:
        self.ordered = True
        _, writer = await self._connection
        writer.write(as_line(orders | {"count": True}))

    def ping(self) -> None:
        if self.ready.done() and not self.ended.done():
            if not self.unanswered and not self.freezing:
                self._writer.write(PING)
            self.unanswered += 1

    def freeze(self) -> None:
        if self.ready.done() and not self.ended.done() and not self.freezing:
            self.freezing = True
            self._writer.write(b"freeze\n")

    def kill(self) -> None:
        self._killed = True
        self.child.stop()

    async def _listen(self) -> None:
        reader, self._writer = await self._connection
        frozen = False
        with closing(self._writer), suppress(OSError, EOFError, ValueError):
            while not frozen:
                line = await reader.readuntil()
                self.unanswered = 0
                if line == b"ready\n" and not self.ready.done():
                    self.ready.set_result(None)
                elif line.strip().isdigit():
                    self.records = int(line)
                elif line == LOADED and not self.loaded.done():
                    self.loaded.set_result(None)
                elif line.startswith(CRASHED):
                    self.error = json.loads(line.removeprefix(CRASHED))
                elif self.freezing and line.startswith((b"{", b"null")):
                    self.data, frozen = json.loads(line), True
        while not frozen and self.child.poll() is None:
            await asyncio.sleep(EXIT_POLL_S)
        if not frozen and not self._killed and not self.error:
            status = self.child.returncode
            self.error = f"it ended with status {status}" if status >= 0 else f"it got signal {-status}"
        self.child.stop()


class Tasks:
    """The server tasks of all hosts, by id."""

    def __init__(self, fabric: Fabric, bindings: Path, log: Path) -> None:
        self.dead_hosts: set[str] = set()
        self._fabric = fabric
        self._bindings = bindings
        self._log = log
        self._tasks: dict[str, _Task] = {}

    async def prepare(self, task: str, host: str, program: str) -> None:
        """Does the slow part of `start` ahead of it: the process starts, and imports its program."""
        prepared = self._launch(task, host, program)
        await asyncio.wait([prepared.loaded, prepared.ended], return_when=asyncio.FIRST_COMPLETED)

    async def start(self, task: str, host: str, **orders: object) -> None:
        started = self._tasks.get(task)
        if not started or started.ordered or started.ended.done() or started.host != host:
            started = self._launch(task, host)
        await started.order(orders)
        await asyncio.wait([started.ready, started.ended], return_when=asyncio.FIRST_COMPLETED)
        if not started.ready.done():
            self.stop(task)
            raise OSError(f"a server task on {host} did not start: {started.error or 'it was stopped'}")

    async def freeze(self, task: str) -> Json:
        if not (found := self._tasks.get(task)):
            return {"data": None}
        found.freeze()
        await asyncio.wait([found.ended], timeout=FREEZE_WAIT_S)
        return {"data": found.data, "late": not found.ended.done()}

    def stop(self, task: str) -> None:
        if found := self._tasks.pop(task, None):
            found.kill()

    def crash(self, host: str | None = None) -> None:
        """Ends the tasks of one host, or of all, as a fault would: they stay known, and lose their data."""
        for task in self._tasks.values():
            if host in (None, task.host):
                task.kill()

    def pause(self, host: str, paused: bool) -> None:
        """Stops or continues the tasks that the host has now. They keep their data."""
        for task in self._tasks.values():
            if task.host == host:
                task.child.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)

    def census(self) -> Json:
        """It also pings each task, for the next census."""
        alive = {name: task for name, task in self._tasks.items() if not task.ended.done()}
        silent = {name: task.unanswered for name, task in alive.items() if task.unanswered}
        for task in alive.values():
            task.ping()
        return {
            "running": [name for name, task in alive.items() if not task.freezing],
            "known": list(self._tasks),
            "dead_hosts": sorted(self.dead_hosts),
            "dead": {
                n: task.error for n, task in self._tasks.items() if n not in alive and task.data is None
            },
            "silent": silent,
            "records": {name: task.records for name, task in alive.items() if task.records},
        }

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
            *self.command_on(host),
            *command,
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            cwd=cwd,
            env=self.environment(host, env),
            start_new_session=True,
        )

    def _launch(self, task: str, host: str, *program: str) -> _Task:
        self.stop(task)
        command = self.command_on(host) + python_module("hire.testbed.endhost", *program)
        environment = self.environment(host, os.environ)
        # In the testbed's own group, so that whatever kills the testbed kills its tasks.
        child = Child(command, self._log, answers=True, env=environment, start_new_session=False)
        self._tasks[task] = _Task(host, child)
        return self._tasks[task]

    def command_on(self, host: str) -> list[str]:
        if host in self.dead_hosts:
            raise OSError(f"host {host} is down")
        return self._fabric.command_on(host)

    def environment(self, host: str, base: Mapping[str, str]) -> dict[str, str]:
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
