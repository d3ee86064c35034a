"""Redis's wire protocol, RESP 2 and 3, on one connection."""

import re
import select
import socket
from contextlib import suppress

from hire.services.keyvalue.items import MAX_VALUE_BYTES

MAX_LINE_BYTES = 64 << 10
MAX_BULK_BYTES = 512 << 20
"""As in Redis, a longer argument is a protocol error. A shorter one that is too long is read and refused."""
MAX_COMMAND_BYTES = 64 << 20
MAX_ARGUMENTS = 1 << 20
MAX_UNREAD_BYTES = 128 << 20
"""Of replies. A pipelining client may read none until it has sent all its commands."""
PATIENCE_S = 15
"""For a client that is to take replies before anything else can happen."""
_BLOCK_BYTES = 64 << 10

_INTEGER = re.compile(rb"0|-?[1-9][0-9]{0,18}")
_WORD = re.compile(rb"""\s*+([^\s"']*+)(?:"((?:\\.|[^"\\])*+)"|'((?:\\'|[^'])*+)')?(?:\s+|\Z)""", re.DOTALL)
_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|.)", re.DOTALL)
_ESCAPED = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"a": b"\a"}


class CommandError(Exception):
    """An error reply. Its text starts with Redis's code, such as ERR."""


class ProtocolError(Exception):
    """The rest of the connection's input cannot be understood."""


Reply = str | bytes | int | None | CommandError | list["Reply"] | dict[bytes, "Reply"]
"""A `str` is a simple string, such as OK."""


def as_integer(text: bytes) -> int | None:
    """None unless Redis would take it: decimal, with no sign or zero to spare, and within 64 bits."""
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


def encode(reply: Reply, protocol: int) -> bytes:
    match reply:
        case bytes():
            return b"$%d\r\n%b\r\n" % (len(reply), reply)
        case str():
            return b"+%b\r\n" % reply.encode()
        case int():
            return b":%d\r\n" % reply
        case None:
            return b"_\r\n" if protocol == 3 else b"$-1\r\n"
        case list():
            return b"*%d\r\n" % len(reply) + b"".join(encode(part, protocol) for part in reply)
        case dict():
            head = b"%%%d\r\n" % len(reply) if protocol == 3 else b"*%d\r\n" % (2 * len(reply))
            return head + b"".join(encode(part, protocol) for pair in reply.items() for part in pair)
    return b"-%b\r\n" % re.sub(rb"[\r\n]", b" ", str(reply).encode())


def _unescape(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    return bytes([int(code[1:], 16)]) if len(code) == 3 else _ESCAPED.get(code, code)


def split_inline(line: bytes) -> list[bytes]:
    """The words of a command as a person types it, with Redis's quotes and escapes."""
    words, position, line = [], 0, line.strip()
    while position < len(line):
        if not (word := _WORD.match(line, position)):
            raise ProtocolError("unbalanced quotes in request")
        bare, double, single = word.groups(b"")
        words.append(bare + _ESCAPE.sub(_unescape, double) + single.replace(b"\\'", b"'"))
        position = word.end()
    return words


class Connection:
    """Reads commands and writes replies. Replies go out whenever it has to wait for input."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._input = bytearray()
        self._output = bytearray()

    def read(self) -> list[bytes]:
        """The next command. Raises EOFError at the end, and CommandError after one that is too long."""
        while True:
            line = self._line()
            if words := self._arguments(line) if line.startswith(b"*") else split_inline(line):
                return words

    def write(self, reply: bytes) -> None:
        self._output += reply
        if len(self._output) > MAX_UNREAD_BYTES:
            self.flush()
        elif len(self._output) > _BLOCK_BYTES:
            self._send_some()

    def flush(self) -> None:
        while self._output:
            if not self._wait(select.POLLOUT, PATIENCE_S * 1000):
                raise TimeoutError("the client takes no replies")
            self._send_some()

    def _arguments(self, header: bytes) -> list[bytes]:
        count = as_integer(header[1:])
        if count is None or count > MAX_ARGUMENTS:
            raise ProtocolError("invalid multibulk length")
        words, total, refusal = [], 0, None
        for _ in range(count):
            line = self._line()
            if not line.startswith(b"$"):
                raise ProtocolError(f"expected '$', got '{line[:1].decode('latin-1')}'")
            length = as_integer(line[1:])
            if length is None or not 0 <= length <= MAX_BULK_BYTES:
                raise ProtocolError("invalid bulk length")
            total += length
            if length > MAX_VALUE_BYTES:
                refusal = f"ERR a key or value holds at most {MAX_VALUE_BYTES:,} bytes, not {length:,}"
            elif total > MAX_COMMAND_BYTES:
                refusal = f"ERR a command holds at most {MAX_COMMAND_BYTES >> 20} MiB"
            if refusal:
                for start in range(0, length, _BLOCK_BYTES):
                    self._take(min(_BLOCK_BYTES, length - start))
            else:
                words.append(self._take(length))
            if self._take(2) != b"\r\n":
                raise ProtocolError("an argument is longer than its stated length")
        if refusal:
            raise CommandError(refusal)
        return words

    def _line(self) -> bytes:
        while (end := self._input.find(b"\n", 0, MAX_LINE_BYTES)) < 0:
            if len(self._input) >= MAX_LINE_BYTES:
                raise ProtocolError("too big inline request")
            self._receive()
        return self._take(end + 1).rstrip(b"\r\n")

    def _take(self, length: int) -> bytes:
        while len(self._input) < length:
            self._receive()
        taken = bytes(self._input[:length])
        del self._input[:length]
        return taken

    def _receive(self) -> None:
        self._send_some()
        while self._wait(select.POLLIN | (select.POLLOUT if self._output else 0), None) == select.POLLOUT:
            self._send_some()
        if not (received := self._socket.recv(_BLOCK_BYTES)):
            raise EOFError
        self._input += received

    def _send_some(self) -> None:
        if self._output:
            with suppress(BlockingIOError):
                del self._output[: self._socket.send(self._output)]

    def _wait(self, events: int, timeout_ms: int | None) -> int:
        poller = select.poll()
        poller.register(self._socket, events)
        return sum(happened for _, happened in poller.poll(timeout_ms))
