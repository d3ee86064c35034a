"""The containers that run on hosts, each under a supervisor and, where that can be, in a control group."""

import asyncio
import json
import secrets
import signal
import socket
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from hire.common.cgroups import OF_CONTAINERS, CgroupControls, ControlGroup, controls
from hire.common.errors import HireError
from hire.common.files import private_folder
from hire.common.limits import LEAST, Limited, show
from hire.common.processes import Child, python_module, signal_group
from hire.common.types import Json
from hire.hosts.agent import as_line
from hire.hosts.container import LOST, ContainerSpec, Exit
from hire.testbed.agent.environment import container_environment, owner
from hire.testbed.agent.tasks import Tasks
from hire.testbed.network.fabric import Fabric

GRACE_S = 3.0
"""Between SIGTERM and SIGKILL, for a container that is being stopped."""
KILL_S = 5.0
"""The most that a supervisor may take to kill what it has."""
MEETING_PORTS = range(21_000, 32_768)
"""Below those that the kernel gives to outgoing connections."""


class _Container:
    """One run of a container, through its supervisor."""

    def __init__(
        self, spec: ContainerSpec, child: Child, orders: Json, group: ControlGroup, undo: ExitStack
    ) -> None:
        self.spec = spec
        self.started = asyncio.Future[int]()
        """The process id of its command, which leads a process group."""
        self.supervisor = child.pid
        self._child = child
        self._group = group
        self._undo = undo
        self._killed = False
        self.ended = asyncio.create_task(self._listen(orders))

    @property
    def exit(self) -> Exit | None:
        """One that was killed counts as lost at once, before any peer can fail for want of it."""
        return LOST if self._killed else self.ended.result() if self.ended.done() else None

    async def launched(self, timeout_s: float | None = None) -> None:
        """Returns when its command has started, or has failed to."""
        either: list[asyncio.Future[Any]] = [self.started, self.ended]
        await asyncio.wait(either, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)

    def kill(self) -> None:
        if not self.ended.done():
            self._killed = True
            with suppress(OSError):
                self._child.channel.shutdown(socket.SHUT_WR)

    async def stop(self) -> None:
        await self.launched(KILL_S)
        with suppress(OSError):
            self._child.channel.send(b"\n")
        await asyncio.wait([self.ended], timeout=GRACE_S + KILL_S)
        self._child.kill()
        await asyncio.wait([self.ended])

    async def _listen(self, orders: Json) -> Exit:
        ending = None
        reader, writer = await asyncio.open_unix_connection(sock=self._child.channel.dup())
        with closing(writer), suppress(OSError, EOFError):
            writer.write(as_line(orders))
            if (line := await reader.readuntil()).strip().isdigit():
                self.started.set_result(int(line))
                line = await reader.readuntil()
            ending = Exit(*json.loads(line))
        return await asyncio.to_thread(self._clean_up, ending)

    def _clean_up(self, ending: Exit | None) -> Exit:
        self._child.stop()
        if ending is None:
            ending = Exit(128 + signal.SIGKILL, "lost its supervisor", self.started.done())
            if self.started.done():
                signal_group(self.started.result(), signal.SIGKILL)
        if ending.status and self._group.ran_out_of_memory():
            ending = ending._replace(
                cause=f"ran out of its {show('memory', self.spec.memory_bytes)} of memory"
            )
        with suppress(HireError):
            self._undo.close()
        return ending


class Containers:
    """The containers of all hosts, by the id of their run. One that has ended is known until `stop`."""

    def __init__(self, fabric: Fabric, tasks: Tasks, log: Path, links: Path) -> None:
        self._fabric = fabric
        self._tasks = tasks
        self._log = log
        self._links = links
        """A folder with a link to each control group, for `Testbed.stop` if this process is killed."""
        self._containers: dict[str, _Container] = {}
        self._undo = ExitStack()

    @cached_property
    def _controls(self) -> CgroupControls:
        return self._undo.enter_context(controls(resources=OF_CONTAINERS))

    def free_port(self) -> int:
        """Drawn at random, since testbeds with --net local share the machine's ports."""
        taken = {container.spec.port for container in self._containers.values()}
        for _ in MEETING_PORTS:
            if (port := secrets.choice(MEETING_PORTS)) not in taken:
                with socket.socket() as trial, suppress(OSError):
                    trial.bind(("127.0.0.1", port))
                    return port
        raise OSError("no TCP port is free")

    async def run(self, task: str, spec: ContainerSpec) -> Json:
        """Returns when its program runs, or has failed to. An id is run only once."""
        if task not in self._containers:
            self._containers[task] = self._spawn(spec)
        container = self._containers[task]
        await container.launched()
        unenforced = {resource: str(lack) for resource, lack in self._controls.missing.items()}
        return {"exit": container.exit, "unenforced": unenforced}

    async def stop(self, task: str) -> None:
        """Returns when nothing of it runs any more."""
        if container := self._containers.get(task):
            await container.stop()
            self._containers.pop(task, None)

    def kill(self, host: str) -> None:
        for container in self._containers.values():
            if container.spec.host == host:
                container.kill()

    def census(self) -> dict[str, Exit | None]:
        return {task: container.exit for task, container in self._containers.items()}

    def supervisors(self) -> dict[str, int]:
        """The process id of each running container's supervisor."""
        return {task: each.supervisor for task, each in self._containers.items() if not each.exit}

    async def close(self) -> None:
        await asyncio.gather(*map(self.stop, list(self._containers)))
        self._undo.close()

    def _spawn(self, spec: ContainerSpec) -> _Container:
        command = self._tasks.command_on(spec.host) + python_module("hire.testbed.supervisor")
        limits: dict[Limited, float] = {"cpu": spec.cores, "memory": spec.memory_bytes}
        with ExitStack() as undo:
            try:
                group = undo.enter_context(
                    self._controls.group({name: max(amount, LEAST[name]) for name, amount in limits.items()})
                )
            except HireError as error:
                raise OSError(str(error)) from None
            folders = set(group.folders.values())
            for folder in folders:
                (link := private_folder(self._links) / folder.name).symlink_to(folder)
                undo.callback(link.unlink, missing_ok=True)
            orders = {
                "command": spec.command,
                "folder": spec.folder,
                "env": self._tasks.environment(spec.host, container_environment(spec, self._fabric)),
                "owner": owner(),
                "hostname": self._fabric.stack_of(spec.host).hostname,
                "groups": list(map(str, folders)),
                "log": spec.log,
                "segment_bytes": spec.segment_bytes,
                "grace_s": GRACE_S,
            }
            return _Container(spec, Child(command, self._log), orders, group, undo.pop_all())
