"""The network on the worker's side: a fabric, its programmed switches, and the frames that reach hosts."""

import asyncio
import fcntl
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hire.common.errors import HireError, InputError
from hire.common.files import private_folder
from hire.testbed.agent.serving import serving
from hire.testbed.launcher import Testbed
from hire.testbed.network.blueprint import read_description
from hire.testbed.network.capture import Capture, Direction
from hire.testbed.network.fabric import Fabric, Tap, Transmit
from hire.testbed.network.local import LocalFabric
from hire.testbed.network.shaping import ShapedLink, link_speeds
from hire.testbed.programmed.plan import SWITCHES_FOLDER, NetworkPlan, SwitchPlan
from hire.testbed.setups import Setup, SwitchKind
from hire.testbed.switches.expecting import Arrivals
from hire.testbed.switches.managed import ManagedSwitch

SETTLE_TIMEOUT_S = 10
KEPT_FRAMES = 65_536


class NetworkSwitch(ManagedSwitch):
    """A fabric's `Device` that starts, each time, with its program and its files' entries."""

    def __init__(
        self,
        name: str,
        kind: SwitchKind,
        folder: Path,
        plan: SwitchPlan,
        transmit: Transmit,
        interfaces: Mapping[int, str] | None,
        settle_network: Callable[[], Awaitable[None]],
    ) -> None:
        # The caller relays TCP, since under Mininet this process has a loopback interface of its own.
        options = replace(plan.options, grpc_port=None)
        super().__init__(name, kind, folder, options, plan.program, self._transmit, interfaces)
        self._first_entries = plan.entries
        self._to_link = transmit
        self._settle_network = settle_network
        self._queues: dict[int, ShapedLink] = {}
        self.pause, self.receive = self.device.pause, self.device.receive
        self.is_up = False

    def model_queues(self, queues: dict[int, ShapedLink]) -> None:
        """The built-in switch has no queues, so programs see the depth of a copy of each slow link's.

        BMv2 shows its own, which fill only behind an interface.
        """
        self._queues = queues
        self.device.queue_depth = lambda port: queues[port].backlog if port in queues else 0

    def _transmit(self, port: int, frame: bytes) -> None:
        if port in self._queues:
            self._queues[port].send(frame)
        self._to_link(port, frame)

    @property
    def backlog(self) -> int:
        return self.device.backlog

    async def start(self) -> None:
        if self.is_up:
            return
        await super().start()
        self.is_up = True
        for origin, entries in self._first_entries:
            try:
                await self.write_entries("insert", entries)
            except HireError as error:
                raise InputError(f"{origin}: {error}") from None

    async def stop(self) -> None:
        self.is_up = False
        await super().stop()

    async def settle(self) -> None:
        """A frame may still be on its way here, so the whole network is waited for."""
        await self._settle_network()


class RunningNetwork:
    """What a `P4Network` asks beyond the testbed's agent. Only one that is `observed` keeps frames."""

    def __init__(
        self, folder: Path, plan: NetworkPlan, setup: Setup, capture: Tap | None, observed: bool
    ) -> None:
        self.description = read_description(folder)
        self.switches: dict[str, NetworkSwitch] = {}
        self._folder, self._plan, self._setup = folder, plan, setup
        self._observed = observed
        self._arrivals: Arrivals[str] = Arrivals(KEPT_FRAMES)
        self._frames = 0
        """How many have entered or left a switch, or reached a host."""
        self._unmute: Callable[[], None] | None = None
        self._capture = capture
        self.fabric = self._make_fabric(self._tap if observed else self._capture)
        for name, switch in self.switches.items():
            switch.inject = partial(self.fabric.send_into, name)
        if observed:
            self.fabric.listen_at_hosts(self._at_host)

    def _make_fabric(self, tap: Tap | None) -> Fabric:
        if self._setup.net == "local":
            return LocalFabric(self.description, self._setup.switch, tap, self._make_switch)
        from hire.testbed.network.emulated import MininetFabric
        from hire.testbed.network.namespaces import wire
        from hire.testbed.programmed.hosts import configure_hosts

        wiring = self._plan.wiring
        self._mininet, plumbing = wire(
            self.description, {n: host.interface for n, host in wiring.hosts.items()}
        )
        configure_hosts(wiring, plumbing)
        plumbing.save(self._folder)
        fabric = MininetFabric(self.description, self._setup.switch, tap, self._folder, self._make_switch)
        if self._observed:
            fabric.mute_hosts(True)
            self._unmute = partial(fabric.mute_hosts, False)
        return fabric

    def _make_switch(
        self, name: str, transmit: Transmit, interfaces: Mapping[int, str] | None
    ) -> NetworkSwitch:
        folder, plan = private_folder(self._folder / SWITCHES_FOLDER), self._plan.switches[name]
        switch = NetworkSwitch(name, self._setup.switch, folder, plan, transmit, interfaces, self.settle)
        speeds, ports = link_speeds(self.description), self.description.switches[name].ports
        slow = {port: s for other, port in ports.items() if (s := speeds.get((name, other))) and s.bandwidth}
        if slow:
            switch.model_queues({port: ShapedLink(speed, lambda _: None) for port, speed in slow.items()})
        self.switches[name] = switch
        return switch

    def _tap(self, switch: str, port: int, direction: Direction, frame: bytes) -> None:
        self._frames += 1
        if direction == "out":
            self.switches[switch].keep(port, frame)
        if self._capture:
            self._capture(switch, port, direction, frame)

    def _at_host(self, host: str, frame: bytes) -> None:
        self._frames += 1
        self._arrivals.put(host, frame)

    async def run_host_commands(self) -> dict[str, str]:
        """Returns each host's complaints."""
        from hire.testbed.programmed.hosts import run_commands

        wiring = self._plan.wiring
        hosts = [name for name, host in wiring.hosts.items() if host.commands]
        runs = (run_commands(name, wiring, self.fabric.command_on(name)) for name in hosts)
        return dict(zip(hosts, await asyncio.gather(*runs), strict=True))

    def wake_hosts(self) -> None:
        """From now on, hosts' own stacks see the frames that reach them."""
        unmute, self._unmute = self._unmute, None
        if unmute:
            unmute()

    async def send(self, host: str, frame: bytes) -> None:
        await self.fabric.send_from(host, frame)

    async def settle(self) -> None:
        """Waits until no frame is inside a switch or on a link."""
        try:
            async with asyncio.timeout(SETTLE_TIMEOUT_S):
                seen = None
                while seen != self._frames:
                    seen = self._frames
                    await asyncio.gather(*(ManagedSwitch.settle(each) for each in self.switches.values()))
                    await self.fabric.wait_for_links()
        except TimeoutError:
            raise HireError(
                f"frames still move after {SETTLE_TIMEOUT_S} s: they are in a loop, or a host keeps sending"
            ) from None

    async def take(self, timeout_s: float | None) -> list[tuple[str, bytes]]:
        """The frames at hosts, after waiting for one or, with None, until the network is idle."""
        if timeout_s is None:
            await self.settle()
        return await self._arrivals.take(timeout_s)

    def new_logs(self) -> dict[str, str]:
        return {name: switch.new_log() for name, switch in self.switches.items()}

    async def recent_traces(self) -> list[Any]:
        return [trace for switch in self.switches.values() for trace in await switch.recent_traces()]


@asynccontextmanager
async def running(
    folder: Path, plan: NetworkPlan, setup: Setup, pcap: Path | None, observed: bool
) -> AsyncIterator[RunningNetwork]:
    """It ends with the block, or sooner if its agent is told to."""
    stack, stopping = AsyncExitStack(), asyncio.Event()

    async def stop_when_asked() -> None:
        await stopping.wait()
        await stack.aclose()

    stopper = asyncio.create_task(stop_when_asked())
    try:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        fcntl.flock(stack.enter_context(Testbed(folder).lock.open()), fcntl.LOCK_EX)
        capture = stack.enter_context(closing(Capture(pcap))) if pcap else None
        network = RunningNetwork(folder, plan, setup, capture, observed)
        await stack.enter_async_context(serving(folder, network.description, network.fabric, setup, stopping))
        yield network
    finally:
        stopping.set()
        await stopper
