"""The worker's process. `worker.py` starts it and calls into it."""

import asyncio
import pickle
import pkgutil
import shutil
import sys
import traceback
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack
from itertools import count
from pathlib import Path
from types import CoroutineType
from typing import Any

import hire.common.own_process  # noqa: F401
from hire.common.errors import HireError
from hire.common.files import private_listener
from hire.common.processes import report_start, stop_event
from hire.testbed.switches.worker import LENGTH, Address, framed

_CHUNK_BYTES = 1 << 16


class _Objects:
    """The objects that are open, by number. The empty address is this one's own."""

    def __init__(self) -> None:
        self._open: dict[Any, tuple[Any, AsyncExitStack]] = {}
        self._numbers = count()

    async def open(self, factory: str, arguments: Sequence[object]) -> int:
        stack, number = AsyncExitStack(), next(self._numbers)
        self._open[number] = await stack.enter_async_context(pkgutil.resolve_name(factory)(*arguments)), stack
        return number

    async def close(self, number: int) -> None:
        await self._open.pop(number)[1].aclose()

    async def close_all(self) -> None:
        await asyncio.gather(*map(self.close, self._open), return_exceptions=True)

    def find(self, address: Address) -> Any:
        if not address:
            return self
        if address[0] not in self._open:
            raise HireError("this switch or network has been closed")
        found = self._open[address[0]][0]
        for index in range(1, len(address), 2):
            found = getattr(found, str(address[index]))[address[index + 1]]
        return found


class _Caller(asyncio.BufferedProtocol):
    """Answers one thread's requests, in order. Frames pass here, so only what must wait gets a task."""

    def __init__(self, objects: _Objects) -> None:
        self._objects = objects
        self._chunk = memoryview(bytearray(_CHUNK_BYTES))
        self._unread = bytearray()
        self._failure: Exception | None = None
        self._waiting: asyncio.Task[None] | None = None

    def connection_made(self, transport: Any) -> None:
        self._write = transport.write

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._chunk

    def buffer_updated(self, nbytes: int) -> None:
        self._unread += self._chunk[:nbytes]
        self._serve()

    def _serve(self) -> None:
        unread = self._unread
        while not self._waiting and len(unread) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(unread)[0]
            if len(unread) < end:
                return
            message, result, wait = unread[LENGTH.size : end], None, True
            del unread[:end]
            try:
                address, method, arguments, wait = pickle.loads(message)
                result = getattr(self._objects.find(address), method)(*arguments)
            except Exception as error:
                self._failure = self._failure or _portable(error)
            if isinstance(result, CoroutineType):
                self._waiting = asyncio.create_task(self._finish(result, wait))
            elif wait:
                self._reply(result)

    async def _finish(self, work: Awaitable[object], wait: bool) -> None:
        result = None
        try:
            result = await work
        except Exception as error:
            self._failure = self._failure or _portable(error)
        if wait:
            self._reply(result)
        self._waiting = None
        self._serve()

    def _reply(self, result: object) -> None:
        try:
            self._write(framed((result, self._failure)))
        except Exception as error:  # it cannot be pickled
            self._write(framed((None, _portable(error))))
        self._failure = None


def _portable(error: Exception) -> Exception:
    """An exception that the caller can unpickle without importing a library."""
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, HireError):
        return error
    if isinstance(error, OSError):
        return HireError(str(error))
    return RuntimeError("in the switches' process:\n" + "".join(traceback.format_exception(error)))


async def _run(path: Path) -> None:
    objects, stopping = _Objects(), stop_event(exit_with_parent=True)
    await asyncio.get_running_loop().create_unix_server(lambda: _Caller(objects), sock=private_listener(path))
    report_start()
    await stopping.wait()
    await objects.close_all()
    shutil.rmtree(path.parent, ignore_errors=True)


if __name__ == "__main__":
    asyncio.run(_run(Path(sys.argv[1])))
