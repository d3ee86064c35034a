"""One switch whose ports a packet tester outside drives: through interfaces, or through PTF's socket."""

import asyncio
import socket
import struct
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from hire.common.errors import HireError
from hire.common.files import private_listener
from hire.testbed.network.packet_sockets import packet_socket
from hire.testbed.setups import SwitchKind
from hire.testbed.switches.builtin.sockets import claim_socket
from hire.testbed.switches.managed import ManagedSwitch
from hire.testbed.switches.options import P4Program, SwitchOptions

_GREETING = b"\0SP\0\0\x10\0\0"
"""Of nanomsg's PAIR protocol, version 0."""
_ENVELOPE = struct.Struct("!BQ")
"""Of its IPC transport: 1, and the length of the message."""
_MESSAGE = struct.Struct("<iii")
"""PTF's: the type, the port, and a frame's length or the kind of information."""
_TO_SWITCH, _FROM_SWITCH, _INFO_REQUEST, _INFO_REPLY = 3, 4, 5, 6
_NOT_SUPPORTED = struct.pack("<i", 1)
_MAX_MESSAGE_BYTES = 1 << 20


class _PtfSocket:
    """Stands in for PTF's `ptf_nn_agent`, which `ptf --platform nn` connects to."""

    def __init__(self, receive: Callable[[int, bytes], None]) -> None:
        self._receive = receive
        self._tester: asyncio.StreamWriter | None = None

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(EOFError, ConnectionError, struct.error):
            writer.write(_GREETING)
            greeted = await reader.readexactly(len(_GREETING)) == _GREETING
            self._tester = writer if greeted else self._tester
            while greeted:
                _, length = _ENVELOPE.unpack(await reader.readexactly(_ENVELOPE.size))
                if length > _MAX_MESSAGE_BYTES:
                    break
                message = await reader.readexactly(length)
                kind, port, more = _MESSAGE.unpack_from(message)
                if kind == _TO_SWITCH:
                    self._receive(port, message[_MESSAGE.size :])
                elif kind == _INFO_REQUEST:
                    self._tell(_MESSAGE.pack(_INFO_REPLY, port, more) + _NOT_SUPPORTED)
        writer.close()

    def transmit(self, port: int, frame: bytes) -> None:
        self._tell(_MESSAGE.pack(_FROM_SWITCH, port, len(frame)) + frame)

    def _tell(self, message: bytes) -> None:
        if self._tester and not self._tester.is_closing():
            self._tester.write(_ENVELOPE.pack(1, len(message)) + message)


def _attach(interface: str, port: int, switch: ManagedSwitch) -> socket.socket:
    def heard(_: str, outgoing: bool, frame: bytes) -> None:
        if not outgoing:
            switch.send(port, frame)

    try:
        return packet_socket(heard, interface)
    except OSError as error:
        advice = (
            "; interfaces need root, and --ptf-socket does not" if isinstance(error, PermissionError) else ""
        )
        raise HireError(f"cannot open {interface}: {error.strerror}{advice}") from None


@asynccontextmanager
async def exposed(
    kind: SwitchKind,
    options: SwitchOptions,
    program: P4Program | None,
    interfaces: Mapping[int, str],
    ptf_socket: Path | None,
) -> AsyncIterator[ManagedSwitch]:
    """A port that has no interface leads to `ptf_socket`."""
    wires: dict[int, socket.socket] = {}

    def transmit(port: int, frame: bytes) -> None:
        if port in wires:
            with suppress(OSError):  # as on a wire that is down or full
                wires[port].send(frame)
        else:
            ptf.transmit(port, frame)

    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="hire-"))
        switch = ManagedSwitch("switch", kind, Path(folder), options, program, transmit)
        ptf = _PtfSocket(switch.send)
        for port, interface in interfaces.items():
            wires[port] = stack.enter_context(_attach(interface, port, switch))
            stack.callback(asyncio.get_running_loop().remove_reader, wires[port])
        if ptf_socket:
            if claim_socket(f"unix:{ptf_socket}").exists():
                raise HireError(f"{ptf_socket} exists, and is not a socket")
            server = await asyncio.start_unix_server(ptf.serve, sock=private_listener(ptf_socket))
            stack.callback(ptf_socket.unlink, missing_ok=True)
            stack.callback(server.close)
        await switch.start()
        stack.push_async_callback(switch.stop)
        yield switch
