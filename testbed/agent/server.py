"""The testbed's socket: the host agent, transports for end-host code, and faults on demand."""

import asyncio
import json
import os
import socket
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from hire.common.descendants import usage_below
from hire.common.errors import unknown
from hire.common.types import Json
from hire.controlplane.network.description import Description
from hire.hosts.agent import MAX_LINE_BYTES
from hire.hosts.container import ContainerSpec
from hire.testbed.agent.containers import Containers
from hire.testbed.agent.tasks import Tasks, relay_signals
from hire.testbed.network.fabric import Caller, Fabric
from hire.testbed.network.local import Impairment, LocalFabric
from hire.testbed.setups import Setup


def _known(what: str, name: str, names: Collection[str]) -> str:
    if name not in names:
        raise OSError(unknown(what, name, names))
    return name


class AgentServer:
    """The testbed's end of its socket. An operation that has just one reply is the method `_op_NAME`."""

    def __init__(
        self,
        description: Description,
        fabric: Fabric,
        tasks: Tasks,
        containers: Containers,
        setup: Setup,
        stopping: asyncio.Event,
    ) -> None:
        self._stopping = stopping
        self._description = description
        self._fabric = fabric
        self._tasks = tasks
        self._containers = containers
        self._setup = setup
        self._cut_off: set[str] = set()

    async def serve(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as conversations:
            while True:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                conversations.create_task(self._converse(connection))

    async def _converse(self, connection: socket.socket) -> None:
        with connection, suppress(ConnectionError, EOFError):
            fds = await _first_byte(connection)
            reader, writer = await asyncio.open_unix_connection(sock=connection.dup(), limit=MAX_LINE_BYTES)
            caller = Caller(connection, reader, writer, fds)
            try:
                await self._answer(await reader.readuntil(), caller)
            finally:
                for fd in fds:
                    os.close(fd)
                writer.close()

    async def _answer(self, line: bytes, caller: Caller) -> None:
        try:
            fields = json.loads(line)
            simple = [name.removeprefix("_op_") for name in dir(self) if name.startswith("_op_")]
            op = _known("operation", fields.pop("op"), ["bind", "exec", "namespace", *simple])
            if fields.get("host") is not None:
                _known("host", fields["host"], self._description.hosts)
            if op == "bind":
                await self._fabric.bind(fields["host"], fields["port"], caller)
            elif op == "exec":
                await self._exec(caller, **fields)
            elif op == "namespace":
                self._fabric.lend_namespace(fields["host"], caller)
            else:
                caller.answer(await getattr(self, f"_op_{op}")(**fields) or {})
        except Exception as error:  # no request may take the network down
            caller.answer({"error": str(error) if isinstance(error, OSError) else repr(error)})

    async def _op_prepare(self, task: str, host: str, program: str) -> None:
        await self._tasks.prepare(task, host, program)

    async def _op_start(self, **orders: Any) -> None:
        await self._tasks.start(**orders)

    async def _op_stop(self, task: str) -> None:
        self._tasks.stop(task)
        await self._containers.stop(task)

    async def _op_run(self, task: str, container: Json) -> Json:
        return await self._containers.run(task, ContainerSpec(**container))

    async def _op_free_port(self) -> Json:
        return {"port": self._containers.free_port()}

    async def _op_freeze(self, task: str) -> Json:
        return await self._tasks.freeze(task)

    async def _op_census(self) -> Json:
        census, containers = self._tasks.census(), self._containers.census()
        return census | {
            "known": [*census["known"], *containers],
            "dead_hosts": sorted(self._cut_off.union(census["dead_hosts"])),
            "containers": containers,
        }

    async def _op_about(self) -> Json:
        return {"switch": self._setup.switch, "net": self._setup.net, "hosts": list(self._description.hosts)}

    async def _exec(self, caller: Caller, **fields: Any) -> None:
        """After the reply, each byte from the caller is a signal, and the byte back is the exit status."""
        process = await self._tasks.spawn(caller.fds, **fields)
        caller.answer({})
        status = await relay_signals(process, caller.reader)
        caller.writer.write(bytes([status if status >= 0 else 128 - status]))

    async def _op_switch(self, switch: str, up: bool) -> None:
        device = self._fabric.devices[_known("switch", switch, self._fabric.devices)]
        await (device.start() if up else device.stop())

    async def _op_link(self, a: str, b: str, up: bool) -> None:
        switches = self._description.switches
        switch, other = (a, b) if a in switches else (b, a)
        ports = switches[_known("switch", switch, switches)].ports
        self._fabric.set_link(switch, ports[_known(f"neighbour of {switch}", other, ports)], up)
        if other in self._description.hosts:
            (self._cut_off.discard if up else self._cut_off.add)(other)

    async def _op_host(self, host: str, up: bool) -> None:
        if up:
            self._tasks.dead_hosts.discard(host)
        else:
            self._tasks.dead_hosts.add(host)
            self._tasks.crash(host)
            self._containers.kill(host)

    async def _op_crash(self, host: str) -> None:
        self._tasks.crash(host)

    async def _op_pause_switch(self, switch: str, paused: bool) -> None:
        self._fabric.devices[_known("switch", switch, self._fabric.devices)].pause(paused)

    async def _op_pause_tasks(self, host: str, paused: bool) -> None:
        self._tasks.pause(host, paused)

    async def _op_impair(self, seed: int = 0, **chances: float) -> None:
        if not isinstance(self._fabric, LocalFabric):
            raise OSError("only --net local can lose, duplicate and reorder frames")
        self._fabric.impair(Impairment(**chances), seed)

    async def _op_links(self) -> Json:
        return {"links": list(self._fabric.carried())}

    async def _op_usage(self) -> Json:
        return {"usage": await asyncio.to_thread(usage_below, self._containers.supervisors())}

    async def _op_drops(self) -> Json:
        return {"drops": self._fabric.drops()}

    async def _op_down(self) -> None:
        asyncio.get_running_loop().call_soon(self._stopping.set)


async def _first_byte(connection: socket.socket) -> list[int]:
    """The descriptors that came with it, which a stream reader would throw away."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(connection)
    return socket.recv_fds(connection, 1, 3)[1]
