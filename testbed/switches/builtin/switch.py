"""The switch as a testbed sees it: frames in, frames out, and P4Runtime at an address."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Self

import grpc
from finsy.proto import p4r, p4r_grpc

from hire.testbed.switches.builtin.externs import Register
from hire.testbed.switches.builtin.hooks import NO_HOOKS, Hooks
from hire.testbed.switches.builtin.service import P4RuntimeService
from hire.testbed.switches.builtin.sockets import claim_socket

_STOP_GRACE_S = 1
_SERVER_OPTIONS = [("grpc.max_receive_message_length", 256 << 20)]
_FRAMES_HELD = 256
"""Frames that wait for a paused switch, as they would in an interface's buffer. Older ones are lost."""


class _CallGate(grpc.aio.ServerInterceptor):
    """Holds each new call until `open` is set."""

    def __init__(self) -> None:
        self.open = asyncio.Event()
        self.open.set()

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], details: Any) -> Any:
        await self.open.wait()
        return await continuation(details)


class BuiltinTarget:
    """The built-in switch, which serves P4Runtime at `address` while this async context manager is open.

    Everything, `transmit` included, runs on the event loop that entered it. It answers as BMv2 does, or if
    `strict`, as the P4Runtime specification says.
    """

    def __init__(
        self,
        address: str,
        *,
        device_id: int,
        cpu_port: int | None,
        transmit: Callable[[int, bytes], None],
        strict: bool = False,
        hooks: Hooks = NO_HOOKS,
    ) -> None:
        self.address = address
        self._cpu_port = cpu_port
        self._transmit = transmit
        self._service = P4RuntimeService(device_id, self._packet_out, strict, hooks)
        self._gate = _CallGate()
        self._held: deque[tuple[int, bytes]] = deque(maxlen=_FRAMES_HELD)

    async def __aenter__(self) -> Self:
        claim_socket(self.address)
        self._server = grpc.aio.server(interceptors=[self._gate], options=_SERVER_OPTIONS)
        p4r_grpc.add_P4RuntimeServicer_to_server(self._service, self._server)  # type: ignore[arg-type]
        try:
            self._server.add_insecure_port(self.address)
        except RuntimeError as error:
            raise OSError(f"the built-in switch cannot listen at {self.address}") from error
        await self._server.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._gate.open.set()
        try:
            await self._service.close(_STOP_GRACE_S)
        finally:
            await self._server.stop(_STOP_GRACE_S)

    @property
    def registers(self) -> dict[str, Register]:
        """Those of the running program, which P4Runtime cannot reach."""
        return self._service.forwarding.registers if self._service.forwarding else {}

    def pause(self, paused: bool) -> None:
        """Stalls as a stopped process does: it keeps its memory, and calls and frames wait for it."""
        (self._gate.open.clear if paused else self._gate.open.set)()
        while self._held and not paused:
            self.receive(*self._held.popleft())

    def receive(self, port: int, frame: bytes) -> None:
        """Run a frame through the pipeline now, and only then transmit what comes out."""
        if not self._gate.open.is_set():
            self._held.append((port, frame))
            return
        device = self._service.forwarding
        if device is None:
            return
        for egress_port, sent in device.process(port, frame):
            if egress_port != self._cpu_port:
                self._transmit(egress_port, sent)
            elif (packet := device.packet_in.to_packet_in(sent)) is not None:
                self._service.notify(p4r.StreamMessageResponse(packet=packet))

    def _packet_out(self, frame: bytes) -> None:
        if self._cpu_port is not None:
            self.receive(self._cpu_port, frame)
