"""The testbed's switches, of either kind, each of which can be stopped and started again."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from hire.common.files import make_private
from hire.common.types import Json
from hire.controlplane.p4runtime.access import SwitchAccess
from hire.testbed.setups import SwitchKind
from hire.testbed.switches.bmv2 import Bmv2Target
from hire.testbed.switches.builtin import BuiltinTarget
from hire.testbed.switches.builtin.externs import Register
from hire.testbed.switches.builtin.hooks import Hooks
from hire.testbed.switches.builtin.recording import RECENT_FRAMES, Recorder
from hire.testbed.switches.log import SwitchLog
from hire.testbed.switches.options import SwitchOptions

_UNOBSERVED = SwitchOptions(tracing=False)


class RestartableSwitch:
    """One switch of a testbed: BMv2 or the built-in target, which a fault can stop and start again."""

    def __init__(
        self,
        kind: SwitchKind,
        access: SwitchAccess,
        transmit: Callable[[int, bytes], None],
        interfaces: Mapping[int, str] | None = None,
        options: SwitchOptions = _UNOBSERVED,
    ) -> None:
        """BMv2 takes its packets from `interfaces`, if there are any. Otherwise they come by `receive`.

        The address and the device id are those of `access`, and not of `options`.
        """
        self._kind = kind
        self._access = access
        self._transmit = transmit
        self._interfaces = interfaces
        self._socket = Path(access.address.removeprefix("unix:"))
        self._options = options
        self.log = SwitchLog(self._socket.with_suffix(".log"), options.log_level, kind == "bmv2")
        self.recorder = Recorder() if options.tracing and kind == "builtin" else None
        self.received: deque[tuple[int, int, bytes]] | None = None
        """On BMv2, in place of a recorder: the last frames, each after its time in ns and its port."""
        if options.tracing and kind == "bmv2":
            self.received = deque(maxlen=RECENT_FRAMES)
        self.queue_depth: Callable[[int], int] | None = None
        """For the built-in switch, from its next start: the frames that wait at an egress port's link."""
        self._running: BuiltinTarget | Bmv2Target | None = None
        self._lock = asyncio.Lock()

    async def start(self) -> None:
        """It starts empty, with no pipeline."""
        address = self._access.address
        flags: Json = {"device_id": self._access.device_id, "cpu_port": self._options.cpu_port}
        async with self._lock:
            if self._running:
                return
            if self._kind == "builtin":
                flags["hooks"] = Hooks(self.log.write, self.recorder, self.queue_depth)
                self._running = await BuiltinTarget(address, transmit=self._transmit, **flags).__aenter__()
            else:
                flags |= (
                    {"interfaces": self._interfaces} if self._interfaces else {"transmit": self._transmit}
                )
                flags["own_queues"] = self.queue_depth is not None
                target = Bmv2Target(address, log=self.log.path, log_level=self.log.level, **flags)
                self._running = await target.__aenter__()
            for path in self._socket.parent.glob(f"{self._socket.stem}.*"):
                make_private(path)

    async def stop(self) -> None:
        async with self._lock:
            running, self._running = self._running, None
            if running:
                await running.__aexit__()

    @property
    def backlog(self) -> int:
        """Frames from `receive` that it has yet to take. The built-in switch takes them all."""
        return self._running.backlog if isinstance(self._running, Bmv2Target) else 0

    @property
    def registers(self) -> dict[str, Register] | None:
        """None unless a built-in switch is running."""
        return self._running.registers if isinstance(self._running, BuiltinTarget) else None

    def pause(self, paused: bool) -> None:
        """It keeps its memory, and answers nothing meanwhile. One that is stopped stays so."""
        if self._running:
            self._running.pause(paused)

    async def drain(self) -> None:
        """Waits until every frame received has been dealt with. The built-in switch does that at once."""
        if isinstance(self._running, Bmv2Target) and not self._interfaces:
            await self._running.drain()

    def receive(self, port: int, frame: bytes) -> None:
        if self._running:
            if self.received is not None:
                self.received.append((time.monotonic_ns(), port, frame))
            self._running.receive(port, frame)
