"""A network of P4 switches as a test sees it. Importing this loads neither protobuf nor gRPC."""

import re
import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple, SupportsBytes

from hire.common.errors import HireError, HireWarning, InputError, unknown
from hire.common.files import write_private
from hire.testbed.launcher import Testbed, new_testbed
from hire.testbed.programmed.plan import (
    SWITCHES_FOLDER,
    EntriesSource,
    NetworkPlan,
    ProgramSource,
    TopologySource,
    plan_network,
    read_wiring,
)
from hire.testbed.programmed.processes import HostProcess
from hire.testbed.setups import OWN_SYSFS, PRIVATE_NAMESPACES, NetKind, Setup, SwitchKind, choose
from hire.testbed.switches.bare import BareSwitch
from hire.testbed.switches.expecting import Expected, Inbox
from hire.testbed.switches.relay import relayed
from hire.testbed.switches.worker import Remote, Worker, shared_worker

Place = str | tuple[str, int]
"""A host, or a switch's port as `"s1-p2"` or `("s1", 2)`."""
STACK_COMMANDS = ("ip", "route", "arp", "ifconfig", "ethtool", "sysctl")
"""A host with no network stack loses nothing by not running these."""


class Host(NamedTuple):
    ip: str
    mac: str
    switch: str
    port: int
    """Of its switch."""


class P4Network:
    """A test sends frames into this network, sees where they come out, and breaks its links and switches."""

    def __init__(self, remote: Remote, testbed: Testbed, plan: NetworkPlan, setup: Setup) -> None:
        self._remote = remote
        self._testbed = testbed
        self._setup = setup
        self._ports = plan.wiring.ports()
        self._inbox: Inbox[str] = Inbox(self._fetch, lambda: remote.call("recent_traces"))
        self._processes = ExitStack()
        self.switches = {name: BareSwitch(remote.at("switches", name)) for name in plan.switches}
        uplinks = {other: (name, port) for name, ends in self._ports.items() for other, port in ends.items()}
        self.hosts = {
            name: Host(str(host.ip and host.ip.ip), str(host.mac), *uplinks[name])
            for name, host in plan.wiring.hosts.items()
        }

    def switch(self, name: str) -> BareSwitch:
        if name not in self.switches:
            raise InputError(unknown("switch", name, self.switches))
        return self.switches[name]

    def port(self, switch: str, neighbour: str) -> int:
        """The port of `switch` that leads to `neighbour`."""
        ends = self._ports[self.switch(switch).name]
        if neighbour not in ends:
            raise InputError(unknown(f"neighbour of {switch}", neighbour, ends))
        return ends[neighbour]

    def send(self, place: Place, frame: bytes | SupportsBytes) -> None:
        """From a host, or into a switch's port."""
        if isinstance(frame, int | str):
            raise TypeError(f"a frame is bytes or a Scapy packet, not {frame!r}")
        if place in self.hosts:
            self._remote.call("send", place, bytes(frame))
        else:
            switch, port = self._port_at(place)
            switch.send(port, frame)

    def expect(self, place: Place, frame: Expected = None, timeout: float = 5.0) -> bytes:
        """The next frame to a host or out of a port that equals `frame`, satisfies it, or is any."""
        __tracebackhide__ = True
        if place in self.hosts:
            return self._inbox.expect(str(place), frame, timeout)
        switch, port = self._port_at(place)
        return switch.expect(port, frame, timeout)

    def collect(self) -> list[tuple[str, bytes]]:
        """Waits until the network is idle, and takes every frame that reached a host and was not expected."""
        return self._inbox.take_all()

    def expect_nothing(self) -> None:
        __tracebackhide__ = True
        self._inbox.expect_nothing()

    def set_link(self, a: str, b: str, up: bool) -> None:
        self.port(*((a, b) if a in self.switches else (b, a)))
        self._testbed.set_link(a, b, up)

    def set_switch(self, name: str, up: bool) -> None:
        """Kills a switch, or starts it as the network did: with its program and its first entries."""
        self._testbed.set_switch(self.switch(name).name, up)

    def restart(self, name: str) -> None:
        self.set_switch(name, up=False)
        self.set_switch(name, up=True)

    def start(self, host: str, command: str | Sequence[str], stdin: str = "") -> HostProcess:
        """Starts a program on a host. From the first on, all hosts' own stacks answer what reaches them."""
        if self._setup.net != "mininet":
            raise HireError("hosts run programs only under Mininet; pass net='mininet' or --hire-net mininet")
        self._remote.call("wake_hosts")
        return self._processes.enter_context(HostProcess(self._testbed, host, command, stdin))

    def run(
        self, host: str, command: str | Sequence[str], stdin: str = "", timeout: float = 30
    ) -> HostProcess:
        """As `start`, but returns when the program has ended."""
        with self.start(host, command, stdin) as process:
            process.wait(timeout)
        return process

    def print_logs(self) -> None:
        """What the switches have logged since the last time."""
        for name, log in self._remote.call("new_logs").items():
            for line in log.splitlines():
                print(f"{name}: {line}", flush=True)

    def _port_at(self, place: Place) -> tuple[BareSwitch, int]:
        if isinstance(place, tuple):
            return self.switch(place[0]), place[1]
        if match := re.fullmatch(r"(.+)-p(\d+)", str(place)):
            return self.switch(match[1]), int(match[2])
        example = f"{place if place in self.switches else next(iter(self.switches))}-p1"
        raise InputError(f"{unknown('host', place, self.hosts)}; a switch's port is written as {example!r}")

    def _fetch(self, timeout_s: float | None) -> list[tuple[str, bytes]]:
        frames = list(self._remote.call("take", timeout_s))
        self.print_logs()
        return frames

    def _finish(self) -> None:
        self._processes.close()
        for switch in self.switches.values():
            switch.finish()


@contextmanager
def started(
    plan: NetworkPlan, setup: Setup, pcap: Path | None = None, observed: bool = True
) -> Iterator[tuple[P4Network, Testbed]]:
    """A network that is not `observed` keeps no frames, and so cannot `send` or `expect`."""
    with ExitStack() as stack:
        private = setup.net == "mininet"
        worker = (
            stack.enter_context(Worker([*PRIVATE_NAMESPACES, *OWN_SYSFS])) if private else shared_worker()
        )
        testbed = new_testbed(plan.describe)
        stack.callback(shutil.rmtree, testbed.folder, ignore_errors=True)
        write_private(testbed.lock, str(worker.pid))
        arguments = testbed.folder, plan, setup, pcap and pcap.absolute(), observed
        remote = stack.enter_context(worker.open("hire.testbed.programmed.running:running", *arguments))
        network = P4Network(remote, testbed, plan, setup)
        stack.callback(network._finish)
        for name, switch in plan.switches.items():
            if switch.options.grpc_port is not None:
                socket = testbed.folder / SWITCHES_FOLDER / f"{name}.sock"
                network.switches[name].address = stack.enter_context(
                    relayed(switch.options.grpc_port, socket)
                )
        for host, complaint in (remote.call("run_host_commands") if private else _not_run(plan)).items():
            if complaint:
                warnings.warn(f"the commands of {host}: {complaint}", HireWarning, stacklevel=1)
        yield network, testbed


def _not_run(plan: NetworkPlan) -> dict[str, str]:
    return {
        name: f"{command!r} is not run, since hosts run programs only under Mininet"
        for name, host in plan.wiring.hosts.items()
        for command in host.commands
        if Path(command.strip().partition(" ")[0]).name not in STACK_COMMANDS
    }


@contextmanager
def p4_network(
    topology: TopologySource,
    program: ProgramSource | Mapping[str, ProgramSource] | None = None,
    entries: Mapping[str, EntriesSource] | None = None,
    *,
    switch: SwitchKind | Literal["auto"] = "builtin",
    net: NetKind | Literal["auto"] = "local",
    pcap: str | Path | None = None,
    **options: Any,
) -> Iterator[P4Network]:
    """Starts a topology's switches with their programs and entries. They end with the block or this process.

    The options are those of `SwitchOptions`. docs/networks.md explains the rest.
    """
    wiring = read_wiring(topology)
    setup = choose(switch, net, wiring)
    plan = plan_network(wiring, program, entries or {}, **options)
    with started(plan, setup, Path(pcap) if pcap else None) as (network, _):
        yield network
