"""A gateway's socket, and a thread for each of its connections."""

import os
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from hire.common.errors import InputError
from hire.common.files import private_listener
from hire.services.redis.backend import Backend
from hire.services.redis.resp import Connection
from hire.services.redis.session import Session

LOOPBACK = "127.0.0.1"
MAX_CONNECTIONS = 512
CHECK_INTERVAL_S = 0.05


def _is_abandoned(path: Path) -> bool:
    """Whether it is a socket that a killed process left."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except OSError as error:
            return path.is_socket() and isinstance(error, ConnectionRefusedError)
    return False


@contextmanager
def unix_listener(path: Path) -> Iterator[socket.socket]:
    """Only its owner can connect. It replaces no file but an abandoned socket."""
    if os.path.lexists(path) and not _is_abandoned(path):
        raise InputError(f"{path} is in use; choose another --socket")
    try:
        listener = private_listener(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    with listener:
        try:
            listener.listen(MAX_CONNECTIONS)
            yield listener
        finally:
            path.unlink(missing_ok=True)


def loopback_listener(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port), backlog=MAX_CONNECTIONS)
    except OSError as error:
        raise InputError(f"port {port}: {os.strerror(error.errno or 0)}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def serve(listener: socket.socket, backend: Backend, go_on: Callable[[], bool]) -> None:
    """Accepts connections for as long as `go_on` says. Their threads end with the process."""
    places, numbers = threading.Semaphore(MAX_CONNECTIONS), count(1)

    def converse(sock: socket.socket, number: int) -> None:
        with sock:
            try:
                Session(Connection(sock), backend, number).run()
            finally:
                places.release()

    while go_on():
        if not select.select([listener], [], [], CHECK_INTERVAL_S)[0]:
            continue
        with suppress(ConnectionError):
            sock, _ = listener.accept()
            if places.acquire(blocking=False):
                threading.Thread(target=converse, args=(sock, next(numbers)), daemon=True).start()
            else:
                with sock:
                    sock.send(b"-ERR max number of clients reached\r\n")
