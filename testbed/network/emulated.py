"""The network in Mininet: real namespaces, veth links and UDP sockets."""

import asyncio
import json
import socket
import struct
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import psutil

from hire.controlplane.network.description import Description
from hire.hosts.transport import udp_socket
from hire.testbed.network.blueprint import far_ends
from hire.testbed.network.fabric import FRAMES_A_TURN, Caller, Stack, Tap
from hire.testbed.network.namespaces import PLUMBING_FILE, Plumbing, build, inside, publish_names
from hire.testbed.network.shaping import link_speeds, tc_commands
from hire.testbed.setups import OWN_SYSFS, SwitchKind
from hire.testbed.switches.bmv2_ports import FORCE_SEND_BUFFER, UNLIMITED_BYTES
from hire.testbed.switches.restartable import RestartableSwitch

ALL_PROTOCOLS = 0x0003
FORCE_RECEIVE_BUFFER = 33
SOL_PACKET, PACKET_STATISTICS = 263, 6
WIRE_BUFFER_BYTES = 2 << 20
"""A few thousand frames, which the built-in switches work off within a second of a flood's end."""
CUT = "egress pref 1 handle 1 bpf"
"""The place of the filter that cuts a link."""
DROP_ALL = "direct-action bytecode '1,6 0 0 2'"
"""One instruction of classic BPF: return TC_ACT_SHOT."""


class MininetFabric:
    """A `Fabric` in Mininet. It runs in a network namespace that holds only the switches' interfaces.

    It makes the network, unless a user's own script has, and has left the plumbing in `folder`.
    """

    def __init__(self, description: Description, kind: SwitchKind, tap: Tap | None, folder: Path) -> None:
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
        self._shaped = self._shape(description)
        self._wire: socket.socket | None = None
        if kind == "builtin" or tap:
            # One socket hears every interface of the namespace.
            self._wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ALL_PROTOCOLS))
            self._wire.setsockopt(socket.SOL_SOCKET, FORCE_RECEIVE_BUFFER, WIRE_BUFFER_BYTES)
            self._wire.setsockopt(socket.SOL_SOCKET, FORCE_SEND_BUFFER, UNLIMITED_BYTES)
            self._wire.setblocking(False)
            asyncio.get_running_loop().add_reader(self._wire, self._read_frames, self._wire)
        self.devices = {
            name: RestartableSwitch(kind, access, partial(self._transmit, name), self._interfaces[name])
            for name, access in description.switches.items()
        }

    def command_on(self, host: str) -> list[str]:
        return ["nsenter", f"--target={self._plumbing.pids[host]}", "--net", "--", *OWN_SYSFS]

    def stack_of(self, host: str) -> Stack:
        interface = next(iter(self._plumbing.interfaces[host].values()))
        return Stack(str(self._hosts[host].ip), interface, host)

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
            self._drops += struct.unpack("II", self._wire.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))[1]
        drops = Counter(switches=self._drops)
        for host in self._shaped:
            for qdisc in json.loads(self._tc(host, ["qdisc show"], "-statistics", "-json")):
                if qdisc.get("root") and qdisc["drops"]:
                    drops[host or self._ports[qdisc["dev"]][0]] += qdisc["drops"]
        return dict(+drops)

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

    def _read_frames(self, wire: socket.socket) -> None:
        for _ in range(FRAMES_A_TURN):
            try:
                frame, (interface, _, direction, *_) = wire.recvfrom(65535)
            except BlockingIOError:
                return
            if interface not in self._ports:
                continue
            switch, port = self._ports[interface]
            if self._tap:
                self._tap(switch, port, "out" if direction == socket.PACKET_OUTGOING else "in", frame)
            if self._kind == "builtin" and direction != socket.PACKET_OUTGOING:
                self.devices[switch].receive(port, frame)

    def _transmit(self, switch: str, port: int, frame: bytes) -> None:
        assert self._wire is not None
        if self._tap:
            self._tap(switch, port, "out", frame)
        # As on a wire: a port that is absent or down, or a full queue, loses the frame.
        with suppress(KeyError, OSError):
            self._wire.sendto(frame, (self._interfaces[switch][port], 0))
