"""The worker's process. `worker.py` starts it and calls into it."""

import asyncio
import inspect
import pickle
import pkgutil
import shutil
import sys
import traceback
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any

from hire.common.errors import HireError
from hire.common.files import private_listener
from hire.common.processes import report_start, stop_event
from hire.testbed.switches.worker import LENGTH, Address, framed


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

    def _find(self, address: Address) -> Any:
        if not address:
            return self
        if address[0] not in self._open:
            raise HireError("this switch or network has been closed")
        found = self._open[address[0]][0]
        for attribute, key in zip(address[1::2], address[2::2], strict=True):
            found = getattr(found, str(attribute))[key]
        return found

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answers one thread's requests in order."""
        failure: Exception | None = None
        with suppress(EOFError, ConnectionError):
            while True:
                (length,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
                message, result, wait = await reader.readexactly(length), None, True
                try:
                    address, method, arguments, wait = pickle.loads(message)
                    result = getattr(self._find(address), method)(*arguments)
                    if result is not None and inspect.isawaitable(result):
                        result = await result
                except Exception as error:
                    result, failure = None, failure or _portable(error)
                if wait:
                    writer.write(framed((result, failure)))
                    failure = None
        writer.close()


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
    await asyncio.start_unix_server(objects.serve, sock=private_listener(path))
    report_start()
    await stopping.wait()
    await objects.close_all()
    shutil.rmtree(path.parent, ignore_errors=True)


if __name__ == "__main__":
    asyncio.run(_run(Path(sys.argv[1])))
