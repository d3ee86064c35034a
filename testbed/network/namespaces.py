"""Hosts and switch ports as Mininet makes them: network namespaces joined by veth pairs."""

import ctypes
import json
import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from mininet.net import Mininet
from mininet.node import Node, Switch

from hire.common.files import hand_over, write_private
from hire.controlplane.network.description import FIRST_SWITCH_IP, Description
from hire.testbed.network.blueprint import GATEWAY_IP, GATEWAY_MAC, far_ends

PLUMBING_FILE = "plumbing.json"
SWITCH_SUBNET = f"{FIRST_SWITCH_IP - 1}/20"
"""Holds the addresses of a cluster's switches."""
HOSTS_FILE, RESOLVER_FILE = Path("/etc/hosts"), Path("/etc/resolv.conf")


class Plumbing(NamedTuple):
    """The interfaces and namespaces of a network in Mininet, by machine."""

    interfaces: Mapping[str, Mapping[str, str]]
    """For each machine, its interface towards each neighbour."""
    pids: Mapping[str, int]
    """For each host, a process in its namespace."""
    options: Mapping[str, Mapping[str, Any]] = {}
    """For the switches to which a user's script gave any, the arguments of `SwitchOptions`."""

    def save(self, folder: Path) -> None:
        write_private(folder / PLUMBING_FILE, json.dumps(self._asdict()))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / PLUMBING_FILE).read_bytes()))


@contextmanager
def inside(pid: int) -> Iterator[None]:
    """Moves this thread into that process's network namespace for a moment."""

    def enter(namespace: IO[bytes]) -> None:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
            raise OSError(ctypes.get_errno(), "cannot enter a network namespace")

    with Path("/proc/thread-self/ns/net").open("rb") as own, Path(f"/proc/{pid}/ns/net").open("rb") as its:
        enter(its)
        try:
            yield
        finally:
            enter(own)


def silence_ipv6(node: Node) -> None:
    """BMv2 would take the kernel's discovery packets for traffic. The machine's own interfaces keep IPv6."""
    own_stack = node.inNamespace or isinstance(node, Switch)
    for name in ["all"] if own_stack else node.intfNames():
        with inside(node.pid), suppress(FileNotFoundError):
            Path(f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6").write_text("1")


def publish_names(description: Description, folder: Path) -> None:
    """Lets hosts resolve each other's names: /etc/hosts gains them, in this mount namespace alone."""
    # A dual-stack socket, such as PyTorch's, looks its peer up by the address in IPv6's form.
    ours = "".join(f"{h.ip} {name}\n::ffff:{h.ip} {name}.ip6\n" for name, h in description.hosts.items())
    (names := folder / "hosts").write_bytes(ours.encode() + HOSTS_FILE.read_bytes())
    names.chmod(0o644)
    hand_over(names)
    subprocess.run(["mount", "--bind", names, HOSTS_FILE], check=True)


class Visitor(Node):  # type: ignore[misc]
    """A node whose shell enters the existing network namespace at the path `namespace`, if that is given.

    There it starts after the command `prefix`.
    """

    def _popen(self, cmd: list[str], **params: Any) -> Any:
        if namespace := self.params.get("namespace"):
            cmd = ["nsenter", f"--net={namespace}", *self.params.get("prefix", ()), *cmd]
        return super()._popen(cmd, **params)


class PassiveSwitch(Switch):  # type: ignore[misc]
    """Owns a switch's interfaces in Mininet. The switch itself runs in the testbed's process."""

    def start(self, controllers: Any) -> None:
        pass


def route_through_switch(hosts: Mapping[Node, str]) -> None:
    """Sends all that each host sends to a gateway for which it never has to ask by ARP.

    Takes each host's address. A host that shares the machine's stack gets routes only to the network's own
    addresses, which go when its link does.
    """
    commands = {}
    for node, ip in hosts.items():
        link = node.defaultIntf().name
        ours = [SWITCH_SUBNET, *(other for host, other in hosts.items() if host.inNamespace)]
        routes = ["replace default"] if node.inNamespace else [f"append {target}" for target in ours]
        commands[node] = [
            f"ip link set lo up && ip address replace {ip}/32 dev {link} && ip route flush dev {link}",
            f"ip neighbour replace {GATEWAY_IP} lladdr {GATEWAY_MAC} dev {link}",
            *(f"ip route {route} via {GATEWAY_IP} dev {link} onlink" for route in routes),
        ]
    set_up_hosts(commands)


def set_up_hosts(commands: Mapping[Node, Sequence[str]]) -> None:
    """Also turns offloading off, with which a veth leaves checksums unmade and the receiver drops the packet.

    Interface names reach a shell, as they already have inside Mininet.
    """
    for node, own in commands.items():
        node.sendCmd(" && ".join([*own, f"ethtool -K {node.defaultIntf().name} tx off > /dev/null"]))
    for node in commands:
        if complaint := node.waitOutput().strip():
            raise OSError(f"cannot set up host {node.name}: {complaint}")


def build(description: Description) -> tuple[Mininet, Plumbing]:
    """The network of a cluster, whose switches route."""
    net, plumbing = wire(description, {})
    route_through_switch(
        dict(zip(net.hosts, (str(host.ip) for host in description.hosts.values()), strict=True))
    )
    return net, plumbing


def wire(description: Description, host_interfaces: Mapping[str, str]) -> tuple[Mininet, Plumbing]:
    """In the testbed's private namespaces. All of it ends with them, far sooner than Mininet deletes it.

    Hosts have no address yet. `host_interfaces` may name their interfaces, in words safe for a shell.
    """
    # Otherwise Mininet raises limits of the whole machine.
    Mininet.inited = True
    if RESOLVER_FILE.exists():  # no name server can be reached from here, and each look-up would wait for one
        subprocess.run(["mount", "--bind", os.devnull, RESOLVER_FILE], check=True)
    net = Mininet(switch=PassiveSwitch, controller=None, build=False)
    # Mininet's names are made up here, because they end up in shell commands and interface names.
    nodes = {name: net.addSwitch(f"s{i}") for i, name in enumerate(description.switches, 1)}
    nodes |= {name: net.addHost(f"h{i}", ip=None) for i, name in enumerate(description.hosts, 1)}
    for node in [net.switches[0], *net.hosts]:
        silence_ipv6(node)
    net.switches[0].cmd("ip link set lo up")
    interfaces: dict[str, dict[str, str]] = {name: {} for name in nodes}
    for (switch, port), end in far_ends(description).items():
        other, its_port = (end, 0) if isinstance(end, str) else end
        if other not in interfaces[switch]:
            mac = description.hosts[other].mac if isinstance(end, str) else None
            far = {"addr2": mac or net.randMac(), "intfName2": host_interfaces.get(other)}
            link = net.addLink(nodes[switch], nodes[other], port, its_port, **far)
            interfaces[switch][other], interfaces[other][switch] = link.intf1.name, link.intf2.name
    return net, Plumbing(interfaces, {name: nodes[name].pid for name in description.hosts})
