"""The network in Mininet: real namespaces, veth links and UDP sockets."""

import asyncio
import errno
import json
import socket
import subprocess
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import psutil

from hire.controlplane.network.description import Description
from hire.hosts.transport import udp_socket
from hire.testbed.network.blueprint import far_ends
from hire.testbed.network.fabric import Caller, MakeDevice, Stack, Tap, empty_switches
from hire.testbed.network.namespaces import PLUMBING_FILE, Plumbing, build, inside, publish_names
from hire.testbed.network.packet_sockets import dropped_by, packet_socket, send_unseen
from hire.testbed.network.shaping import FULL_FRAME_BYTES, link_speeds, tc_commands
from hire.testbed.setups import OWN_SYSFS, SwitchKind

CUT = "egress pref 1 handle 1 bpf"
"""The place of the filter that cuts a link."""
DROP_ALL = "direct-action bytecode '1,6 0 0 2'"
"""One instruction of classic BPF: return TC_ACT_SHOT."""
MUTE = "ingress pref 1 handle 1 bpf"
"""The place of the filter that keeps frames from a host's stack. Packet sockets come before it."""
QUIET_S = {"builtin": 0.02, "bmv2": 0.1}
"""No one can ask the kernel or BMv2 whether a frame is still inside. After so long, none is taken to be."""


class MininetFabric:
    """A `Fabric` in Mininet. It runs in a network namespace that holds only the switches' interfaces.

    It makes the network, unless a user's own script has, and has left the plumbing in `folder`.
    """

    def __init__(
        self,
        description: Description,
        kind: SwitchKind,
        tap: Tap | None,
        folder: Path,
        make_device: MakeDevice | None = None,
    ) -> None:
        self._hosts = description.hosts
        publish_names(description, folder)
        if not (folder / PLUMBING_FILE).exists():
            self._net, made = build(description)
            made.save(folder)
        self._plumbing = Plumbing.load(folder)
        self._far_ends = far_ends(description)
        self._kind = kind
        self._tap = tap
        self._interfaces = {
            name: {port: self._plumbing.interfaces[name][other] for other, port in access.ports.items()}
            for name, access in description.switches.items()
        }
        self._ports = {self._interfaces[switch][port]: (switch, port) for switch, port in self._far_ends}
        self._cut: set[tuple[str, str]] = set()
        self._drops = 0
        self._crossing_s = max(
            (
                (speed.delay or 0) / 1e9 + 8 * FULL_FRAME_BYTES / (speed.bandwidth or float("inf"))
                for speed in link_speeds(description).values()
            ),
            default=0,
        )
        self._shaped = self._shape(description)
        self._wire: socket.socket | None = None
        if kind == "builtin" or tap:
            # One socket hears every interface of the namespace.
            self._wire = packet_socket(self._heard)
        self._host_sockets: dict[str, socket.socket] = {}
        make_device = make_device or empty_switches(description, kind, self._plumbing.options)
        self.devices = {
            name: make_device(name, partial(self._transmit, name), interfaces)
            for name, interfaces in self._interfaces.items()
        }

    def command_on(self, host: str) -> list[str]:
        return ["nsenter", f"--target={self._plumbing.pids[host]}", "--net", "--", *OWN_SYSFS]

    def stack_of(self, host: str) -> Stack:
        return Stack(str(self._hosts[host].ip), self._interface_of(host), host)

    def environment(self) -> dict[str, str]:
        return {}

    async def bind(self, host: str, port: int, caller: Caller) -> None:
        with inside(self._plumbing.pids[host]):
            sock = udp_socket(port)
        with sock:
            caller.answer({"port": sock.getsockname()[1]}, lend=sock.fileno())

    def lend_namespace(self, host: str | None, caller: Caller) -> None:
        with Path(f"/proc/{self._plumbing.pids[host] if host else 'self'}/ns/net").open("rb") as namespace:
            caller.answer({}, lend=namespace.fileno())

    def set_link(self, switch: str, port: int, up: bool) -> None:
        """Filters out all that both ends send, which leaves their queues, and so any shaping, as they are.

        An interface that is down would stall all of BMv2's ports.
        """
        end = self._far_ends[switch, port]
        other = end if isinstance(end, str) else end[0]
        for machine, towards in ((switch, other), (other, switch)):
            device = f"dev {self._plumbing.interfaces[machine][towards]}"
            if not up:
                self._tc(
                    machine, [f"qdisc replace {device} clsact", f"filter replace {device} {CUT} {DROP_ALL}"]
                )
                self._cut.add((machine, towards))
            elif (machine, towards) in self._cut:
                self._tc(machine, [f"filter delete {device} {CUT}"])
                self._cut.remove((machine, towards))

    def carried(self) -> Iterator[tuple[str, str, int]]:
        counters = psutil.net_io_counters(pernic=True, nowrap=False)
        for interface, port in self._ports.items():
            # A user's script may have deleted a link.
            if counted := counters.get(interface):
                end = self._far_ends[port]
                yield port[0], end if isinstance(end, str) else end[0], counted.bytes_sent
                if isinstance(end, str):
                    yield end, port[0], counted.bytes_recv

    def drops(self) -> dict[str, int]:
        """At each machine's shaped links, and in the one queue that the built-in switches share."""
        if self._wire:
            self._drops += dropped_by(self._wire)
        drops = Counter(switches=self._drops)
        for host in self._shaped:
            for qdisc in json.loads(self._tc(host, ["qdisc show"], "-statistics", "-json")):
                if qdisc.get("root") and qdisc["drops"]:
                    drops[host or self._ports[qdisc["dev"]][0]] += qdisc["drops"]
        return dict(+drops)

    def listen_at_hosts(self, listener: Callable[[str, bytes], None]) -> None:
        def heard(host: str, interface: str, outgoing: bool, frame: bytes) -> None:
            if not outgoing:
                listener(host, frame)

        for host, pid in self._plumbing.pids.items():
            with inside(pid):
                self._host_sockets[host] = packet_socket(partial(heard, host), self._interface_of(host))

    def mute_hosts(self, muted: bool) -> None:
        """A muted host's own stack sees no frame, and so answers none."""
        for host in self._hosts:
            device = f"dev {self._interface_of(host)}"
            mute = [f"qdisc replace {device} clsact", f"filter replace {device} {MUTE} {DROP_ALL}"]
            self._tc(host, mute if muted else [f"filter delete {device} {MUTE}"])

    async def send_from(self, host: str, frame: bytes) -> None:
        try:
            await asyncio.get_running_loop().sock_sendall(self._host_sockets[host], frame)
        except OSError as error:
            if error.errno != errno.ENOBUFS:  # the link is cut, or its queue is full
                raise OSError(f"{host} cannot send a frame of {len(frame)} bytes: {error.strerror}") from None

    def send_into(self, switch: str, port: int, frame: bytes) -> None:
        if self._kind == "builtin":
            if self._tap:
                self._tap(switch, port, "in", frame)
            self.devices[switch].receive(port, frame)
        elif end := self._far_ends.get((switch, port)):
            other = end if isinstance(end, str) else end[0]
            with inside(self._plumbing.pids[end]) if isinstance(end, str) else nullcontext():
                send_unseen(self._plumbing.interfaces[other][switch], frame)
        else:
            raise OSError(f"port {port} of {switch} has no link, which BMv2 needs under Mininet")

    async def wait_for_links(self) -> None:
        await asyncio.sleep(QUIET_S[self._kind] + self._crossing_s)

    def _interface_of(self, host: str) -> str:
        return next(iter(self._plumbing.interfaces[host].values()))

    def _shape(self, description: Description) -> list[str | None]:
        """Returns the hosts whose namespaces have a shaped link, with None for that of the switches."""
        commands: dict[str | None, list[str]] = {}
        for (sender, receiver), speed in link_speeds(description).items():
            batch = commands.setdefault(sender if sender in description.hosts else None, [])
            batch += tc_commands(self._plumbing.interfaces[sender][receiver], speed)
        for host, batch in commands.items():
            self._tc(host, batch)
        return list(commands)

    def _tc(self, machine: str | None, commands: Iterable[str], *flags: str) -> str:
        """In a host's namespace, or else in that of the switches."""
        pid = self._plumbing.pids.get(machine or "")
        with inside(pid) if pid else nullcontext():
            done = subprocess.run(
                ["tc", *flags, "-batch", "-"],
                input="\n".join([*commands, ""]),
                capture_output=True,
                text=True,
                check=False,
            )
        if done.returncode:
            raise OSError(f"tc failed on {machine or 'the switches'}: {done.stderr.strip()}")
        return done.stdout

    def _heard(self, interface: str, outgoing: bool, frame: bytes) -> None:
        if interface in self._ports:
            switch, port = self._ports[interface]
            if self._tap:
                self._tap(switch, port, "out" if outgoing else "in", frame)
            if self._kind == "builtin" and not outgoing:
                self.devices[switch].receive(port, frame)

    def _transmit(self, switch: str, port: int, frame: bytes) -> None:
        assert self._wire is not None
        if self._tap:
            self._tap(switch, port, "out", frame)
        # As on a wire: a port that is absent or down, or a full queue, loses the frame.
        with suppress(KeyError, OSError):
            self._wire.sendto(frame, (self._interfaces[switch][port], 0))
