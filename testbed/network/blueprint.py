"""The testbed's plan for a topology: addresses, ports, and the description that it publishes."""

from ipaddress import IPv4Address
from pathlib import Path

from hire.common.types import Json
from hire.controlplane.network.description import Description, check_limits
from hire.topologies.graph import Topology
from hire.topologies.loader import as_document

FIRST_HOST_IP = IPv4Address("10.0.0.1")
GATEWAY_IP = "10.255.255.254"
GATEWAY_MAC = "02:00:0a:ff:ff:fe"
DESCRIPTION_FILE = "testbed.json"
AGENT_SOCKET = "agent.sock"
BINDINGS_FOLDER = "bindings"
CGROUPS_FOLDER = "cgroups"

Port = tuple[str, int]
"""A switch and one of its ports."""


def mac_for(ip: IPv4Address) -> str:
    return (b"\2\0" + ip.packed).hex(":")


def describe(topology: Topology, folder: Path) -> Description:
    check_limits(topology)
    ports = {}
    for i, switch in enumerate(topology.switches):
        linked = [server.name for server in topology.servers if server.switch == i]
        linked += [topology.switches[other].name for other in topology.neighbours[i]]
        ports[switch.name] = {name: port for port, name in enumerate(linked, 1)}
    hosts = {
        server.name: {"ip": FIRST_HOST_IP + i, "mac": mac_for(FIRST_HOST_IP + i)}
        for i, server in enumerate(topology.servers)
    }
    return describe_wiring(as_document(topology), ports, hosts, folder)


def describe_wiring(
    topology: Json, ports: Json, hosts: Json, folder: Path, access: Json | None = None
) -> Description:
    """From a topology's document, each switch's port to each neighbour, and each host's addresses.

    `access` may give switches an `address` or a `device-id` of their own.
    """
    # Sockets go by number, since a Unix socket's path is short and a switch's name need not be.
    switches = {
        name: {"address": f"unix:{folder}/s{number}.sock", "device-id": number, "ports": ports[name]}
        | (access or {}).get(name, {})
        for number, name in enumerate(ports, 1)
    }
    paths = {"agent": folder / AGENT_SOCKET, "bindings": folder / BINDINGS_FOLDER}
    return Description.model_validate({"topology": topology, "switches": switches, "hosts": hosts} | paths)


def read_description(folder: Path) -> Description:
    return Description.model_validate_json((folder / DESCRIPTION_FILE).read_bytes())


def far_ends(description: Description) -> dict[Port, Port | str]:
    """What each port is wired to: another port, or a host."""
    switches = description.switches
    return {
        (name, port): (other, switches[other].ports[name]) if other in switches else other
        for name, switch in switches.items()
        for other, port in switch.ports.items()
    }
