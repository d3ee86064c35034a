"""The testbed's socket: the host agent, transports for end-host code, and faults on demand."""

import asyncio
import json
import os
import socket
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hire.common.errors import unknown
from hire.controlplane.lifecycle.agent_client import MAX_LINE_BYTES
from hire.controlplane.network.description import Description
from hire.testbed.agent.tasks import Tasks, supervise
from hire.testbed.network.fabric import Fabric
from hire.testbed.network.local import Impairment, LocalFabric
from hire.testbed.setups import Setup

Reply = dict[str, Any]


@dataclass
class _Caller:
    connection: socket.socket
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    fds: list[int]

    def answer(self, reply: Reply, lend: int | None = None) -> None:
        line = json.dumps(reply).encode() + b"\n"
        if lend is not None:
            socket.send_fds(self.connection, [line], [lend])
        else:
            self.writer.write(line)


def _known(what: str, name: str, names: Collection[str]) -> str:
    if name not in names:
        raise OSError(unknown(what, name, names))
    return name


class AgentServer:
    def __init__(self, description: Description, fabric: Fabric, tasks: Tasks, setup: Setup) -> None:
        self.stopping = asyncio.Event()
        self._description = description
        self._fabric = fabric
        self._tasks = tasks
        self._setup = setup
        self._cut_off: set[str] = set()
        self._operations: dict[str, Callable[..., Awaitable[Reply | None]]] = {
            "start": self._start,
            "freeze": self._freeze,
            "stop": tasks.stop,
            "census": self._census,
            "about": self._about,
            "switch": self._set_switch,
            "link": self._set_link,
            "host": self._set_host,
            "crash": self._crash,
            "impair": self._impair,
            "down": self._down,
        }

    async def serve(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as conversations:
            while True:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                conversations.create_task(self._converse(connection))

    async def _converse(self, connection: socket.socket) -> None:
        with connection, suppress(ConnectionError, EOFError):
            fds = await _first_byte(connection)
            reader, writer = await asyncio.open_unix_connection(sock=connection.dup(), limit=MAX_LINE_BYTES)
            caller = _Caller(connection, reader, writer, fds)
            try:
                await self._answer(await reader.readuntil(), caller)
            finally:
                for fd in fds:
                    os.close(fd)
                writer.close()

    async def _answer(self, line: bytes, caller: _Caller) -> None:
        try:
            fields = json.loads(line)
            op = _known("operation", fields.pop("op"), ["bind", "exec", "namespace", *self._operations])
            if op == "bind":
                await self._fabric.bind(self._host(fields["host"]), fields["port"], caller)
            elif op == "exec":
                await self._exec(caller, **fields)
            elif op == "namespace":
                self._fabric.lend_namespace(fields["host"] and self._host(fields["host"]), caller)
            else:
                caller.answer(await self._operations[op](**fields) or {})
        except Exception as error:  # no request may take the network down
            caller.answer({"error": str(error) if isinstance(error, OSError) else repr(error)})

    def _host(self, name: str) -> str:
        return _known("host", name, self._description.hosts)

    async def _start(self, task: str, host: str, **orders: object) -> None:
        await self._tasks.start(task, self._host(host), **orders)

    async def _freeze(self, task: str) -> Reply:
        return {"data": await self._tasks.freeze(task)}

    async def _census(self) -> Reply:
        census = self._tasks.census()
        return census | {"dead_hosts": sorted(self._cut_off.union(census["dead_hosts"]))}

    async def _about(self) -> Reply:
        return {"switch": self._setup.switch, "net": self._setup.net, "hosts": list(self._description.hosts)}

    async def _exec(
        self, caller: _Caller, host: str, command: list[str], cwd: str, env: dict[str, str], user: list[int]
    ) -> None:
        """After the reply, each byte from the caller is a signal, and the byte back is the exit status."""
        # The socket is its owner's alone, so the caller is trusted to say who it is.
        identity = None if user[0] == os.geteuid() or os.geteuid() else (user[0], user[1])
        process = await self._tasks.spawn(self._host(host), command, cwd, env, identity, caller.fds)
        caller.answer({})
        status = await supervise(process, caller.reader)
        caller.writer.write(bytes([status if status >= 0 else 128 - status]))

    async def _set_switch(self, switch: str, up: bool) -> None:
        device = self._fabric.devices[_known("switch", switch, self._fabric.devices)]
        await (device.start() if up else device.stop())

    async def _set_link(self, a: str, b: str, up: bool) -> None:
        switches = self._description.switches
        switch, other = (a, b) if a in switches else (b, a)
        ports = switches[_known("switch", switch, switches)].ports
        self._fabric.set_link(switch, ports[_known(f"neighbour of {switch}", other, ports)], up)
        if other in self._description.hosts:
            (self._cut_off.discard if up else self._cut_off.add)(other)

    async def _set_host(self, host: str, up: bool) -> None:
        if up:
            self._tasks.dead_hosts.discard(self._host(host))
        else:
            self._tasks.dead_hosts.add(self._host(host))
            await self._tasks.crash(host)

    async def _crash(self, host: str) -> None:
        await self._tasks.crash(self._host(host))

    async def _impair(self, seed: int = 0, **chances: float) -> None:
        if not isinstance(self._fabric, LocalFabric):
            raise OSError("only --net local can lose, duplicate and reorder frames")
        self._fabric.impair(Impairment(**chances), seed)

    async def _down(self) -> None:
        asyncio.get_running_loop().call_soon(self.stopping.set)


async def _first_byte(connection: socket.socket) -> list[int]:
    """The descriptors that came with it, which a stream reader would throw away."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(connection)
    return socket.recv_fds(connection, 1, 3)[1]
