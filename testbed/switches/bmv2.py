"""Real BMv2: one `simple_switch_grpc` process."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Self

import grpc
from finsy.proto import p4r, p4r_grpc

from hire.common.processes import Child
from hire.testbed.setups import BMV2
from hire.testbed.switches.bmv2_dataplane import Dataplane
from hire.testbed.switches.bmv2_ports import lift_send_buffers, turn_off_offloads
from hire.testbed.switches.builtin.sockets import claim_socket

_START_TIMEOUT_S = 60
_POLL_S = 0.01
_ENDS_WITH_PARENT = ("setpriv", "--pdeathsig", "KILL")


class Bmv2Error(OSError):
    """BMv2 could not be started."""


@cache
def _has_thrift(binary: str) -> bool:
    usage = subprocess.run([binary, "--help"], capture_output=True, timeout=_START_TIMEOUT_S, check=False)
    return b"--thrift-port" in usage.stdout + usage.stderr


@cache
def _isolation() -> list[str]:
    """A command prefix that gives a process a network namespace of its own."""
    prefix = ["unshare", "--net"] if os.geteuid() == 0 else ["unshare", "--user", "--map-root-user", "--net"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        raise Bmv2Error(
            f"this {BMV2} was built with Thrift, which listens on all addresses without authentication, "
            f"and `{' '.join(prefix)}` cannot isolate it here; use a build without it, or the built-in switch"
        )
    return prefix


class Bmv2Target:
    """One BMv2 process, which answers P4Runtime at `address` while this async context manager is open.

    Packets come either from `interfaces` or, when `transmit` is given, from `receive`. With `interfaces` the
    process stays in the caller's network namespace, which must be a private one if BMv2 has Thrift built in.
    """

    pid: int

    def __init__(
        self,
        address: str,
        *,
        device_id: int,
        cpu_port: int | None,
        log: Path,
        log_level: str = "warn",
        interfaces: Mapping[int, str] | None = None,
        transmit: Callable[[int, bytes], None] | None = None,
        own_queues: bool = False,
    ) -> None:
        """With `own_queues`, frames for a slow link back up inside BMv2, where its program sees them."""
        if interfaces and transmit:
            raise ValueError("BMv2 takes its packets from interfaces or over gRPC, not both")
        self.address = address
        self._dataplane_address = f"{address}.dp"
        self._device_id = device_id
        self._cpu_port = cpu_port
        self._log = log
        self._log_level = log_level
        self._interfaces = interfaces or {}
        self._transmit = transmit
        self._own_queues = own_queues
        self._dataplane: Dataplane | None = None

    def _command(self) -> list[str]:
        binary = shutil.which(BMV2)
        if binary is None:
            raise Bmv2Error(f"{BMV2} is not on PATH; install BMv2, or use the built-in switch")
        command = [binary, "--no-p4", "--device-id", str(self._device_id)]
        command += ["--log-console", "-L", self._log_level]
        present = {name for _, name in socket.if_nameindex()}
        for port, name in self._interfaces.items():
            if name not in present:  # BMv2 would run on without the port
                raise Bmv2Error(f"there is no interface {name!r} for port {port}")
            command += ["-i", f"{port}@{name}"]
        if _has_thrift(binary):
            # The kernel picks the port as BMv2 binds it, so no two switches can get the same.
            command += ["--thrift-port", "0"]
            if not self._interfaces:
                command = _isolation() + command
        command += ["--", "--grpc-server-addr", self.address]
        if self._cpu_port is not None:
            command += ["--cpu-port", str(self._cpu_port)]
        if self._transmit:
            command += ["--dp-grpc-server-addr", self._dataplane_address]
        return [*_ENDS_WITH_PARENT, *command]

    async def __aenter__(self) -> Self:
        command = self._command()
        for interface in self._interfaces.values():
            turn_off_offloads(interface)
        async with AsyncExitStack() as cleanup:
            addresses = [self.address, self._dataplane_address] if self._transmit else [self.address]
            sockets = [claim_socket(address) for address in addresses]
            process = self._process = Child(command, self._log, start_new_session=False)
            self.pid = process.pid
            cleanup.callback(_stop, process, sockets)
            await self._wait_until_serving(process, sockets[0])
            if self._interfaces and not self._own_queues:
                lift_send_buffers(process.pid)
            if self._transmit:
                self._dataplane = Dataplane(self._dataplane_address, self._device_id, self._transmit)
                cleanup.push_async_callback(self._dataplane.close)
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    async def _wait_until_serving(self, process: Child, path: Path) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_TIMEOUT_S):
                while process.poll() is None:
                    if path.is_socket() and await self._answers():
                        return
                    await asyncio.sleep(_POLL_S)
        what = "did not answer in time" if process.poll() is None else f"ended with status {process.poll()}"
        raise Bmv2Error(f"{BMV2} for {self.address} {what}; the end of {self._log}:\n{process.log_tail()}")

    async def _answers(self) -> bool:
        # With a shared pool, a refused connection would make later channels wait out gRPC's back-off.
        options = [("grpc.use_local_subchannel_pool", 1)]
        async with grpc.aio.insecure_channel(self.address, options) as channel:
            try:
                await p4r_grpc.P4RuntimeStub(channel).Capabilities(p4r.CapabilitiesRequest())
            except grpc.aio.AioRpcError as error:
                return error.code() == grpc.StatusCode.UNIMPLEMENTED
        return True

    @property
    def backlog(self) -> int:
        return self._dataplane.backlog if self._dataplane else 0

    def pause(self, paused: bool) -> None:
        self._process.send_signal(signal.SIGSTOP if paused else signal.SIGCONT)

    def receive(self, port: int, frame: bytes) -> None:
        """Queue a frame for the switch. Until the first pipeline is pushed, frames wait."""
        self._connected().send(port, frame)

    async def drain(self) -> None:
        """Wait until every frame received so far has been dealt with, and `transmit` has had the results."""
        await self._connected().drain()

    def _connected(self) -> Dataplane:
        if self._dataplane is None:
            raise RuntimeError("frames can be handed only to an entered switch that has a transmit function")
        return self._dataplane


def _stop(process: Child, sockets: list[Path]) -> None:
    """BMv2 has nothing to save. This does not await, so that no cancellation can leave it running."""
    process.stop()
    for path in sockets:
        if path.is_socket():
            path.unlink()
