"""The description of a running network: what a testbed publishes, and what `--attach` reads."""

from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from hire.common.documents import FormatVersion, Name, PlacedError, Section, document, validate
from hire.common.errors import InputError, unknown
from hire.common.units import format_bandwidth, format_size
from hire.controlplane.p4runtime.access import SwitchAccess
from hire.p4src.program import SIZES
from hire.scheduler.requests.compstore import CompStore
from hire.topologies.graph import Topology
from hire.topologies.loader import build

FIRST_SWITCH_IP = IPv4Address("10.128.0.1")
LEAST_BANDWIDTH = 10_000
"""Bits a second, at which a full frame takes over a second."""
LONGEST_DELAY_S = 1.0
"""Beyond this, a link's first probes would come too late."""


class HostAccess(Section):
    """One host's addresses."""

    ip: IPv4Address
    mac: Annotated[str, Field(pattern=r"^([0-9a-fA-F]{2}:){5}[0-9a-fA-F]{2}$")]


class Description(Section):
    """A network's topology, and how to reach its switches and hosts. docs/attach.md gives the format."""

    version: FormatVersion = 1
    topology: Mapping[str, Any]
    switches: Mapping[Name, SwitchAccess]
    hosts: Mapping[Name, HostAccess]
    agent: Path | None = None
    """The socket of whatever starts server tasks."""
    bindings: Path | None = None

    def as_text(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_none=True)


@dataclass(frozen=True, eq=False)
class Network:
    """A checked description. Machines are known by their positions in the topology."""

    description: Description
    topology: Topology

    def access(self, switch: int) -> SwitchAccess:
        return self.description.switches[self.topology.switches[switch].name]

    def host(self, server: int) -> HostAccess:
        return self.description.hosts[self.topology.servers[server].name]

    def switch_ip(self, switch: int) -> IPv4Address:
        return self.access(switch).ip or FIRST_SWITCH_IP + switch

    def port_to_switch(self, switch: int, neighbour: int) -> int:
        return self.access(switch).ports[self.topology.switches[neighbour].name]

    def port_to_server(self, server: int) -> int:
        """On its own switch."""
        return self.access(self.topology.servers[server].switch).ports[self.topology.servers[server].name]


def read_network(path: Path, compstore: CompStore) -> Network:
    with document(path) as data:
        description = validate(Description, data)
        try:
            topology = build(description.topology, compstore.services, compstore.switch_types)
        except PlacedError as error:
            raise PlacedError(("topology", *error.place), error.cause) from None
        check_limits(topology)
        _check_wiring(description, topology)
        switches = {
            name: _located(name, access, path.parent) for name, access in description.switches.items()
        }
    return Network(description.model_copy(update={"switches": switches}), topology)


def _located(switch: str, access: SwitchAccess, folder: Path) -> SwitchAccess:
    """Certificates are named relative to the description."""
    if access.tls is None:
        return access
    files = {key: (folder / file).absolute() for key, file in access.tls if isinstance(file, Path)}
    for key, file in files.items():
        if not file.is_file():
            raise PlacedError(("switches", switch, "tls", key), f"{file} is not a file")
    return access.model_copy(update={"tls": access.tls.model_copy(update=files)})


def check_limits(topology: Topology) -> None:
    """Refuses a cluster whose ledger would admit more than the resident program can hold."""
    machines = len(topology.switches) + len(topology.servers)
    if machines > SIZES["MAX_ROUTES"]:
        raise InputError(f"a live cluster has at most {SIZES['MAX_ROUTES']:,} machines, not {machines:,}")
    for server in (server for server in topology.servers if server.rails):
        raise InputError(f"a live server has one link, but {server.name} has {1 + len(server.rails)}")
    _check_speeds(topology)
    for i, switch in enumerate(topology.switches):
        kind = switch.type
        if len(topology.neighbours[i]) + (topology.racks == i).sum() > SIZES["MAX_PORTS"]:
            raise InputError(f"switch {switch.name} has more than {SIZES['MAX_PORTS']} links")
        if kind.sram // kind.page_size > SIZES["MAX_PAGES"]:
            least = format_size(-(-kind.sram // SIZES["MAX_PAGES"]))
            raise InputError(
                f"switch {switch.name} has more than the {SIZES['MAX_PAGES']} pages that a live switch holds;"
                f" give its type a page-size above {least}"
            )
        if kind.max_instances > SIZES["MAX_INSTANCES"]:
            raise InputError(f"switch {switch.name}: max-instances is at most {SIZES['MAX_INSTANCES']} live")


def _check_speeds(topology: Topology) -> None:
    for (a, b), bandwidth, delay in zip(
        topology.link_names, topology.bandwidths, topology.delays, strict=True
    ):
        if bandwidth < LEAST_BANDWIDTH:
            least, given = format_bandwidth(LEAST_BANDWIDTH), format_bandwidth(bandwidth)
            raise InputError(f"a live link has at least {least}, but that between {a} and {b} has {given}")
        if delay > LONGEST_DELAY_S:
            raise InputError(
                f"a live link has a delay of at most {LONGEST_DELAY_S:g} s,"
                f" but that between {a} and {b} has {delay:g} s"
            )


def _check_wiring(description: Description, topology: Topology) -> None:
    for key, given, wanted in (
        ("switches", description.switches, [switch.name for switch in topology.switches]),
        ("hosts", description.hosts, [server.name for server in topology.servers]),
    ):
        for name in given.keys() - wanted:
            raise PlacedError((key, name), unknown("machine", name, wanted))
        for name in wanted:
            if name not in given:
                raise PlacedError((key,), f"{name} is in the topology but not here")
    for i, switch in enumerate(topology.switches):
        linked = [topology.switches[other].name for other in topology.neighbours[i]]
        linked += [server.name for server in topology.servers if server.switch == i]
        ports = description.switches[switch.name].ports
        if sorted(ports) != sorted(linked) or len(set(ports.values())) < len(ports):
            cause = f"give each of {', '.join(linked)} a port of its own"
            raise PlacedError(("switches", switch.name, "ports"), cause)
    network = Network(description, topology)
    ips = [network.switch_ip(i) for i in range(len(topology.switches))]
    ips += [host.ip for host in description.hosts.values()]
    if len(set(ips)) < len(ips):
        raise InputError(f"two machines have the address {max(ips, key=ips.count)}")
