"""How end-host code sends: UDP on a real host, and a Unix socket to the testbed where there are no hosts."""

import os
import select
import socket
import struct
from abc import ABC, abstractmethod
from collections import deque

from hire.hosts.agent import call_agent
from hire.p4src.wire import Address

HOST_VARIABLE = "HIRE_HOST"
BINDINGS_VARIABLE = "HIRE_BINDINGS"
TESTBED_VARIABLE = "HIRE_TESTBED"
"""Set only where hosts have no network stack of their own."""

TTL = 255
BUFFER_BYTES = 4 << 20
DATAGRAM = struct.Struct("!4sHH")
"""What precedes a payload on the Unix socket: the other end's address and port, and the length."""


class Transport(ABC):
    """One UDP port of a host."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock

    @abstractmethod
    def send(self, address: Address, payload: bytes) -> None: ...

    @abstractmethod
    def receive(self, timeout: float | None) -> tuple[bytes, Address] | None:
        """None if nothing came in time."""

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()


def _readable(sock: socket.socket, timeout: float | None) -> bool:
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    return bool(poller.poll(None if timeout is None else max(timeout, 0) * 1000))


def udp_socket(port: int) -> socket.socket:
    sock = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sock.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, TTL)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
    try:
        sock.bind(("", port))
    except OSError:
        sock.close()
        raise
    return sock


class UdpTransport(Transport):
    """A port of a host that has a network stack."""

    def send(self, address: Address, payload: bytes) -> None:
        self._socket.sendto(payload, address)

    def receive(self, timeout: float | None) -> tuple[bytes, Address] | None:
        return self._socket.recvfrom(65535) if _readable(self._socket, timeout) else None


class UnixTransport(Transport):
    """A port of a host of the local network: datagrams over a connection to the testbed."""

    def __init__(self, sock: socket.socket) -> None:
        super().__init__(sock)
        self._bytes = b""
        self._datagrams: deque[tuple[bytes, Address]] = deque()

    def send(self, address: Address, payload: bytes) -> None:
        self._socket.sendall(DATAGRAM.pack(socket.inet_aton(address[0]), address[1], len(payload)) + payload)

    def receive(self, timeout: float | None) -> tuple[bytes, Address] | None:
        while not self._datagrams and _readable(self._socket, timeout):
            if not (received := self._socket.recv(1 << 16)):
                raise ConnectionError("the testbed has gone")
            self._split(self._bytes + received)
        return self._datagrams.popleft() if self._datagrams else None

    def _split(self, data: bytes) -> None:
        start = 0
        while len(data) - start >= DATAGRAM.size:
            ip, port, length = DATAGRAM.unpack_from(data, start)
            if (end := start + DATAGRAM.size + length) > len(data):
                break
            self._datagrams.append((data[end - length : end], (socket.inet_ntoa(ip), port)))
            start = end
        self._bytes = data[start:]


def borrow_transport(testbed: str, host: str, port: int = 0) -> Transport:
    """A transport of one of a testbed's hosts, for a process that is not running on it."""
    connection, _, fds = call_agent(testbed, "bind", host=host, port=port)
    if not fds:
        return UnixTransport(connection)
    connection.close()
    return UdpTransport(socket.socket(fileno=fds[0]))


def open_transport(port: int = 0) -> Transport:
    """A transport of the host that this process runs on."""
    if testbed := os.environ.get(TESTBED_VARIABLE):
        return borrow_transport(testbed, os.environ[HOST_VARIABLE], port)
    return UdpTransport(udp_socket(port))
