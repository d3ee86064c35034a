"""The process that runs a test's switches, and calls of objects that live in it.

Protobuf allows one definition of a message in a process, and every P4Runtime client brings its own. So the
switches run elsewhere, and this module, like all that a test imports, loads neither protobuf nor gRPC.
"""

import atexit
import os
import pickle
import shutil
import socket
import struct
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from hire.common.errors import HireError
from hire.common.processes import Child, python_module

LENGTH = struct.Struct("!I")
"""Precedes each pickle. The socket is in a folder that only its owner can enter."""
_STOP_GRACE_S = 5

Address = tuple[int | str, ...]
"""An opened object's number, then any pairs of an attribute and a key that lead on from it."""


def framed(message: object) -> bytes:
    content = pickle.dumps(message)
    return LENGTH.pack(len(content)) + content


class _Connection:
    """One thread's connection to a worker."""

    def __init__(self, path: Path) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._replies = self._socket.makefile("rb")
        self._socket.connect(str(path))
        self.send = self._socket.sendall

    def receive(self) -> Any:
        (length,) = LENGTH.unpack(self._replies.read(LENGTH.size))
        return pickle.loads(self._replies.read(length))

    def __del__(self) -> None:
        self._replies.close()
        self._socket.close()


class Worker:
    """A process, started after the command `prefix`, that ends with this one or with its `with` block."""

    def __init__(self, prefix: Sequence[str] = ()) -> None:
        self._owner = os.getpid()
        self._folder = Path(tempfile.mkdtemp(prefix="hire-"))
        self._socket = self._folder / "worker.sock"
        self._threads = threading.local()
        command = [*prefix, *python_module("hire.testbed.switches.worker_main", self._socket)]
        self._process = Child(command, self._folder / "worker.log")
        try:
            self._process.wait_until_ready("the switches' process")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        """It leads its process group."""
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        if os.getpid() == self._owner:  # a forked child leaves it to its parent
            self._process.channel.close()
            self._process.stop(_STOP_GRACE_S)
            shutil.rmtree(self._folder, ignore_errors=True)

    @contextmanager
    def open(self, factory: str, *arguments: object) -> Iterator["Remote"]:
        """Enters the async context manager that `module:name` makes of the arguments."""
        number = self.request((), "open", (factory, arguments))
        try:
            yield Remote(self, (number,))
        finally:
            if self.is_running:
                self.request((), "close", (number,))

    def request(self, address: Address, method: str, arguments: Sequence[object], wait: bool = True) -> Any:
        __tracebackhide__ = True
        message = framed((address, method, arguments, wait))
        try:
            # Put back only after the reply, so that a call which is interrupted leaves none for the next.
            connection = vars(self._threads).pop("connection", None) or _Connection(self._socket)
            connection.send(message)
            result, error = connection.receive() if wait else (None, None)
        except (ConnectionError, FileNotFoundError, struct.error) as lost:
            cause = self._process.log_tail() if self._folder.exists() else ""
            raise HireError(f"the switches' process has ended\n{cause}".strip()) from lost
        self._threads.connection = connection
        if error:
            raise error
        return result


@dataclass(frozen=True)
class Remote:
    """An object in a worker. Arguments, results and exceptions travel as pickles."""

    worker: Worker
    address: Address

    def call(self, method: str, *arguments: object) -> Any:
        __tracebackhide__ = True
        return self.worker.request(self.address, method, arguments)

    def cast(self, method: str, *arguments: object) -> None:
        """Calls without waiting. If that fails, this thread's next `call` raises the error."""
        self.worker.request(self.address, method, arguments, wait=False)

    def at(self, attribute: str, key: str) -> "Remote":
        """The object `self.attribute[key]`."""
        return Remote(self.worker, (*self.address, attribute, key))


def shared_worker() -> Worker:
    """The worker that all of this process's switches share, so that only the first waits for its start."""
    if not _worker_for(os.getpid(), os.environ.get("PATH")).is_running:
        _worker_for.cache_clear()
    return _worker_for(os.getpid(), os.environ.get("PATH"))


@cache
def _worker_for(pid: int, search_path: str | None) -> Worker:
    """A forked process gets its own. So does another PATH, on which there may be another BMv2."""
    worker = Worker()
    atexit.register(worker.close)
    return worker
