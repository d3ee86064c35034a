"""The testbed's plan for a topology: addresses, ports, and the description that it publishes."""

from ipaddress import IPv4Address
from pathlib import Path

from hire.controlplane.network.description import Description, check_limits
from hire.topologies.graph import Topology
from hire.topologies.loader import as_document

FIRST_HOST_IP = IPv4Address("10.0.0.1")
GATEWAY_IP = "10.255.255.254"
GATEWAY_MAC = "02:00:0a:ff:ff:fe"
DESCRIPTION_FILE = "testbed.json"

Port = tuple[str, int]
"""A switch and one of its ports."""


def socket_address(folder: Path, switch: int) -> str:
    """By number, since a Unix socket's path is short and a switch's name need not be."""
    return f"unix:{folder}/s{switch + 1}.sock"


def describe(topology: Topology, folder: Path) -> Description:
    check_limits(topology)
    switches = {}
    for i, switch in enumerate(topology.switches):
        linked = [server.name for server in topology.servers if server.switch == i]
        linked += [topology.switches[other].name for other in topology.neighbours[i]]
        ports = {name: port for port, name in enumerate(linked, 1)}
        switches[switch.name] = {
            "address": socket_address(folder, i),
            "device-id": i + 1,
            "ports": ports,
        }
    hosts = {
        server.name: {"ip": FIRST_HOST_IP + i, "mac": (b"\2\0" + (FIRST_HOST_IP + i).packed).hex(":")}
        for i, server in enumerate(topology.servers)
    }
    return Description.model_validate(
        {
            "topology": as_document(topology),
            "switches": switches,
            "hosts": hosts,
            "agent": folder / "agent.sock",
            "bindings": folder / "bindings",
        }
    )


def far_ends(description: Description) -> dict[Port, Port | str]:
    """What each port is wired to: another port, or a host."""
    switches = description.switches
    return {
        (name, port): (other, switches[other].ports[name]) if other in switches else other
        for name, switch in switches.items()
        for other, port in switch.ports.items()
    }
