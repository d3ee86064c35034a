"""A network as a file wires it: ports, addresses and programs, which a scheduler's topology does not have."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from ipaddress import IPv4Address, IPv4Interface
from itertools import count
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, PlainValidator

from hire.common.documents import Place, PlacedError, validate
from hire.common.errors import InputError, unknown
from hire.common.types import Floats
from hire.topologies.graph import Topology
from hire.topologies.speeds import LinkSpeed

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?")


def _mac(value: object) -> str:
    if not re.fullmatch(r"([0-9a-f]{2}[:-]){5}[0-9a-f]{2}", text := str(value).strip().lower()):
        raise InputError(f"{value!r} is not a MAC address, such as 08:00:00:00:01:11")
    return text.replace("-", ":")


def _ip(value: object) -> IPv4Interface:
    """With no prefix length it has 8, as in Mininet."""
    try:
        return IPv4Interface(text if "/" in (text := str(value).strip()) else f"{text}/8")
    except ValueError:
        raise InputError(f"{value!r} is not an IPv4 address, such as 10.0.1.1/24") from None


Mac = Annotated[str, BeforeValidator(_mac)]
Ip = Annotated[IPv4Interface, PlainValidator(_ip)]


def names_as_mapping(machines: object) -> object:
    """`[h1, h2]` means each of the default type."""
    if not isinstance(machines, list | tuple):
        return machines
    entries: dict[object, None] = {}
    for i, name in enumerate(machines):
        if not isinstance(name, str | int):
            raise PlacedError((i,), "should be a name; to give types, write a mapping: {NAME: {type: big}}")
        if name in entries:
            raise PlacedError((i,), f"the name {name!r} is used twice")
        entries[name] = None
    return entries


def link_speed(bandwidth: object, delay: object, place: Place) -> LinkSpeed:
    """A number with no unit is Mbit/s or milliseconds, as in Mininet. A bandwidth of 0 is no limit."""

    def with_unit(value: object, unit: str) -> str | None:
        text = "0" if value is None else str(value).strip()
        return (f"{Decimal(text):f}{unit}" if Decimal(text) else None) if _NUMBER.fullmatch(text) else text

    try:
        return validate(
            LinkSpeed, {"bandwidth": with_unit(bandwidth, "Mbit"), "delay": with_unit(delay, "ms")}
        )
    except PlacedError as error:
        raise PlacedError(place, str(error)) from None


def natural_key(name: str) -> str:
    """Sorts h2 before h10, as Mininet does."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)


def in_natural_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=natural_key)


@dataclass
class WiredHost:
    ip: IPv4Interface | None = None
    mac: str | None = None
    interface: str = "eth0"
    gateway: IPv4Address | None = None
    gateway_mac: str | None = None
    static_arp: bool = True
    """Whether it knows the other hosts of its subnet without asking."""
    commands: tuple[str, ...] = ()
    """For its shell, once it is up."""


@dataclass
class WiredSwitch:
    program: Path | None = None
    entries: tuple[Path, ...] = ()
    """Runtime files and command files, in the order in which they are written."""
    device_id: int | None = None
    cpu_port: int | None = None
    grpc_port: int | None = None


@dataclass
class WiredLink:
    ends: tuple[str, str]
    ports: tuple[int | None, int | None] = (None, None)
    speed: LinkSpeed = field(default_factory=LinkSpeed)

    def as_document(self) -> list[object]:
        return [*self.ends, speed] if (speed := self.speed.as_document()) else [*self.ends]


@dataclass
class Wiring:
    """Switches are in the order in which they get device ids and gRPC ports."""

    hosts: dict[str, WiredHost]
    switches: dict[str, WiredSwitch]
    links: list[WiredLink]
    folder: Path = field(default_factory=Path)
    """Where the file's paths start, and its commands run."""
    first_device_id: int = 0
    first_grpc_port: int = 50051
    unsupported: list[str] = field(default_factory=list)
    """What the file says and nothing here acts on."""

    @classmethod
    def of(cls, topology: Topology) -> Self:
        """A switch's ports go to its servers first, and then to its neighbours in order."""
        speeds = [
            LinkSpeed.model_construct(
                bandwidth=round(bandwidth) if math.isfinite(bandwidth) else None,
                delay=round(delay_s * 1e9) or None,
            )
            for bandwidth, delay_s in zip(topology.bandwidths.tolist(), topology.delays.tolist(), strict=True)
        ]
        links = [
            WiredLink(ends, speed=speed) for ends, speed in zip(topology.link_names, speeds, strict=True)
        ]
        by_ends = sorted(range(len(topology.links)), key=lambda link: sorted(topology.links[link]))
        return cls(
            {server.name: WiredHost() for server in topology.servers},
            {switch.name: WiredSwitch() for switch in topology.switches},
            links[len(by_ends) :] + [links[link] for link in by_ends],
        )

    @property
    def bandwidths(self) -> Floats:
        """[link], as a `Topology` has them."""
        return np.array([link.speed.bandwidth or np.inf for link in self.links], dtype=np.float64)

    @property
    def delays(self) -> Floats:
        return np.array([(link.speed.delay or 0) / 1e9 for link in self.links], dtype=np.float64)

    def check(self, links_at: Place) -> None:
        """That links join machines which exist, and that no port has two."""
        for name in sorted(self.hosts.keys() & self.switches):
            raise InputError(f"{name} is both a host and a switch")
        taken: set[object] = set()
        for i, link in enumerate(self.links):
            place, (a, b) = (*links_at, i), link.ends
            for name, port in zip(link.ends, link.ports, strict=True):
                if name not in self.hosts and name not in self.switches:
                    raise PlacedError(place, unknown("machine", name, [*self.hosts, *self.switches]))
                if port is not None and (name, port) in taken:
                    raise PlacedError(place, f"port {port} of {name} already has a link")
                taken.add((name, port))
            if a == b or (a in self.hosts and b in self.hosts):
                raise PlacedError(place, "a link joins a switch to another switch or to a host")
            if frozenset(link.ends) in taken:
                raise PlacedError(place, f"{a} and {b} are already linked; parallel links are not supported")
            taken.add(frozenset(link.ends))

    def ports(self) -> dict[str, dict[str, int]]:
        """For each switch, its port to each neighbour. A link that states none gets the lowest free one."""
        stated: dict[str, dict[str, int | None]] = {name: {} for name in self.switches}
        for link in self.links:
            for name, other, port in zip(link.ends, link.ends[::-1], link.ports, strict=True):
                if name in stated:
                    stated[name][other] = port
        ports = {}
        for name, ends in stated.items():
            free = (port for port in count(1) if port not in ends.values())
            ports[name] = {other: next(free) if port is None else port for other, port in ends.items()}
        return ports

    def beyond_the_graph(self) -> list[str]:
        """What it states that only a network of the user's own programs acts on."""
        stated = {
            "programs and entries": any(each != WiredSwitch() for each in self.switches.values()),
            "ports": any(link.ports != (None, None) for link in self.links),
            "addresses": any(host.ip or host.mac for host in self.hosts.values()),
            "host commands": any(host.commands for host in self.hosts.values()),
        }
        return [what for what, given in stated.items() if given]

    def as_document(self) -> dict[str, object]:
        """The graph alone, as the content of a topology file."""
        links = [link.as_document() for link in self.links]
        return {"switches": list(self.switches), "servers": list(self.hosts), "links": links}
