"""One P4Runtime switch for any v1model program, with no network and no root, for tests."""

import asyncio
import logging
import queue
import tempfile
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, SupportsBytes, TypeVar

import finsy
from finsy.proto import p4r

from hire.controlplane.p4runtime.access import SwitchAccess
from hire.p4src.program import SIZES
from hire.testbed.setups import SwitchKind, choose
from hire.testbed.switches.restartable import RestartableSwitch

T = TypeVar("T")
Expected = bytes | SupportsBytes | Callable[[bytes], bool] | None

logging.getLogger("finsy").addFilter(lambda record: "gNMI is not implemented" not in record.getMessage())


class BareSwitch:
    """A switch with no network around it: a test writes its entries, sends it frames and sees what leaves.

    Any P4Runtime client can connect to `address`. `write` and `read` connect only for the call.
    """

    device_id = 1
    cpu_port = SIZES["CPU_PORT"]

    def __init__(
        self, address: str, json: Path, p4info: Path, kind: SwitchKind, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.address = address
        self._options = finsy.SwitchOptions(p4info=p4info, p4blob=json, device_id=self.device_id)
        self._loop = loop
        self._arrivals: queue.Queue[tuple[int, bytes]] = queue.Queue()
        self._unclaimed: list[tuple[int, bytes]] = []
        access = SwitchAccess.model_validate({"address": address, "device-id": self.device_id, "ports": {}})
        self._device = RestartableSwitch(kind, access, lambda port, frame: self._arrivals.put((port, frame)))

    def write(self, *updates: Any) -> None:
        """finsy's updates, such as `+finsy.P4TableEntry(...)`."""

        async def write() -> None:
            async with finsy.Switch("switch", self.address, self._options) as switch:
                await switch.write(updates)

        self._call(write())

    def read(self, *entities: Any) -> list[Any]:
        async def read() -> list[Any]:
            async with finsy.Switch("switch", self.address, self._options) as switch:
                return [entity async for entity in switch.read(entities)]  # type: ignore[attr-defined]

        return self._call(read())

    def send(self, port: int, frame: bytes | SupportsBytes) -> None:
        self._loop.call_soon_threadsafe(self._device.receive, port, bytes(frame))

    def expect(self, port: int, frame: Expected = None, timeout: float = 5.0) -> bytes:
        """The next frame out of `port` that equals `frame`, satisfies it, or is any at all."""
        exact = bytes(frame) if isinstance(frame, bytes | SupportsBytes) else None
        fits = frame if exact is None and callable(frame) else lambda seen: exact in (None, seen)
        deadline = time.monotonic() + timeout
        while True:
            for arrival in self._unclaimed:
                if arrival[0] == port and fits(arrival[1]):
                    self._unclaimed.remove(arrival)
                    return arrival[1]
            try:
                self._unclaimed.append(self._arrivals.get(timeout=max(deadline - time.monotonic(), 0)))
            except queue.Empty:
                wanted, seen = exact.hex() if exact else "such frame", _shown(self._unclaimed)
                raise AssertionError(f"no {wanted} left port {port}; there was {seen}") from None

    def collect(self) -> list[tuple[int, bytes]]:
        """Waits until the switch has dealt with all that was sent, and takes every frame not yet expected."""
        self._call(self._device.drain())
        while not self._arrivals.empty():
            self._unclaimed.append(self._arrivals.get())
        frames, self._unclaimed = self._unclaimed, []
        return frames

    def expect_nothing(self) -> None:
        if frames := self.collect():
            raise AssertionError(f"expected nothing, but there was {_shown(frames)}")

    def _call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self) -> None:
        """Pushes by hand: finsy's own push hangs when the switch refuses the program."""
        await self._device.start()
        schema = finsy.P4Schema(self._options.p4info, self._options.p4blob)
        request = p4r.SetForwardingPipelineConfigRequest(
            device_id=self.device_id,
            action=p4r.SetForwardingPipelineConfigRequest.VERIFY_AND_COMMIT,
            config=schema.get_pipeline_config(),
        )
        async with finsy.P4Client(self.address) as client:
            await client.request(request)


def _shown(frames: list[tuple[int, bytes]]) -> str:
    return "; ".join(f"{frame.hex()} on port {port}" for port, frame in frames) or "nothing"


@contextmanager
def bare_switch(json: str | Path, p4info: str | Path, kind: SwitchKind = "builtin") -> Iterator[BareSwitch]:
    """A switch that runs the program that p4c compiled to these two files."""
    kind = choose(kind, "local").switch
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    with tempfile.TemporaryDirectory(prefix="hire-") as folder:
        switch = BareSwitch(f"unix:{folder}/switch.sock", Path(json), Path(p4info), kind, loop)
        try:
            switch._call(switch._start())
            yield switch
        finally:
            switch._call(switch._device.stop())
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()
