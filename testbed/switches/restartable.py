"""The testbed's switches, of either kind, each of which can be stopped and started again."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path

from hire.common.files import make_private
from hire.controlplane.network.description import SwitchAccess
from hire.p4src.program import SIZES
from hire.testbed.setups import SwitchKind
from hire.testbed.switches.bmv2 import Bmv2Target
from hire.testbed.switches.builtin import BuiltinTarget


class RestartableSwitch:
    def __init__(
        self,
        kind: SwitchKind,
        access: SwitchAccess,
        transmit: Callable[[int, bytes], None],
        interfaces: Mapping[int, str] | None = None,
    ) -> None:
        """BMv2 takes its packets from `interfaces`, if there are any. Otherwise they come by `receive`."""
        self._kind = kind
        self._access = access
        self._transmit = transmit
        self._interfaces = interfaces
        self._socket = Path(access.address.removeprefix("unix:"))
        self._running: BuiltinTarget | Bmv2Target | None = None
        self._lock = asyncio.Lock()

    async def start(self) -> None:
        """It starts empty, with no pipeline."""
        address, device_id, cpu_port = self._access.address, self._access.device_id, SIZES["CPU_PORT"]
        async with self._lock:
            if self._running:
                return
            switch: BuiltinTarget | Bmv2Target
            if self._kind == "builtin":
                switch = BuiltinTarget(
                    address, device_id=device_id, cpu_port=cpu_port, transmit=self._transmit
                )
            else:
                switch = Bmv2Target(
                    address,
                    device_id=device_id,
                    cpu_port=cpu_port,
                    log=self._socket.with_suffix(".log"),
                    interfaces=self._interfaces,
                    transmit=None if self._interfaces else self._transmit,
                )
            self._running = await switch.__aenter__()
            for path in self._socket.parent.glob(f"{self._socket.stem}.*"):
                make_private(path)

    async def stop(self) -> None:
        async with self._lock:
            running, self._running = self._running, None
            if running:
                await running.__aexit__()

    async def drain(self) -> None:
        """Waits until every frame received has been dealt with. The built-in switch does that at once."""
        if isinstance(self._running, Bmv2Target):
            await self._running.drain()

    def receive(self, port: int, frame: bytes) -> None:
        if self._running:
            self._running.receive(port, frame)
