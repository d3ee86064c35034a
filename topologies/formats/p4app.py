"""The `p4app.json` of p4-utils, with the addresses that its assignment strategies give."""

import re
from collections.abc import Mapping
from ipaddress import IPv4Address, IPv4Interface
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, model_validator

from hire.common.documents import Name, Place, PlacedError, Section, fold, validate
from hire.common.errors import InputError
from hire.common.units import Count
from hire.topologies.formats.wiring import (
    Ip,
    Mac,
    WiredHost,
    WiredLink,
    WiredSwitch,
    Wiring,
    link_speed,
    natural_key,
)

Strategy = Literal["l2", "mixed", "l3", "manual"]
FIRST_GRPC_PORT = 9559


class _Lenient(Section):
    """p4-utils passes any key on to Mininet. Those that we do not know are listed in `others`.

    A key that asks for nothing is left out, and so is `cli`, which `hire net` has a flag for.
    """

    others: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _set_others_aside(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        known = {info.alias for info in cls.model_fields.values()} - {"others"}
        others = [
            key
            for key, value in data.items()
            if fold(key) not in known and fold(key) != "cli" and fold(value) not in ("false", None, [], {})
        ]
        return {key: value for key, value in data.items() if fold(key) in known} | {"others": others}


class _Interface(_Lenient):
    ip: Ip | None = None


class _Link(_Lenient):
    port1: Count | None = None
    port2: Count | None = None
    addr1: Mac | None = None
    addr2: Mac | None = None
    params1: _Interface = _Interface()
    params2: _Interface = _Interface()
    sw_ip1: Ip | None = None
    sw_ip2: Ip | None = None
    bw: str | None = None
    delay: str | None = None


class _Defaults(_Lenient):
    bw: str | None = None
    delay: str | None = None
    auto_arp_tables: bool = True
    auto_gw_arp: bool = True


def _gateway(route: object) -> object:
    return str(route).split()[-1] if str(route).strip() else route


class _Host(_Lenient):
    defaultroute: Annotated[IPv4Address, BeforeValidator(_gateway)] | None = None
    commands: tuple[str, ...] = ()


class _Switch(_Lenient):
    p4_src: Path | None = None
    program: Path | None = None
    cli_input: Path | None = None
    device_id: Count | None = None
    grpc_port: Count | None = None


class _Topology(_Lenient):
    assignment_strategy: Annotated[Strategy, BeforeValidator(fold)] = "manual"
    default: _Defaults = _Defaults()
    auto_arp_tables: bool = True
    auto_gw_arp: bool = True
    hosts: Mapping[Name, _Host] = {}
    switches: Mapping[Name, _Switch]
    routers: Mapping[str, Any] = {}
    links: tuple[tuple[Any, ...], ...] = ()


class _File(_Lenient):
    p4_src: Path | None = None
    program: Path | None = None
    topology: _Topology


def read_p4app(data: object, path: Path) -> Wiring:
    file, folder = validate(_File, data), path.absolute().parent
    topology = file.topology
    if topology.routers:
        raise PlacedError(("topology", "routers"), "FRR routers are not supported")
    static_arp = topology.auto_arp_tables and topology.default.auto_arp_tables
    hosts = {
        name: WiredHost(None, None, f"{name}-eth0"[-15:], host.defaultroute, None, static_arp, host.commands)
        for name, host in topology.hosts.items()
    }
    stated_ids = {switch.device_id for switch in topology.switches.values()}
    free_ids = (number for number in count(1) if number not in stated_ids)
    switches = {
        name: WiredSwitch(
            program and folder / program,
            (folder / switch.cli_input,) if switch.cli_input else (),
            next(free_ids) if switch.device_id is None else switch.device_id,
            grpc_port=switch.grpc_port,
        )
        for name, switch in sorted(topology.switches.items(), key=lambda item: natural_key(item[0]))
        for program in [switch.p4_src or switch.program or file.p4_src or file.program]
    }
    wiring = Wiring(hosts, switches, [], folder, first_device_id=1, first_grpc_port=FIRST_GRPC_PORT)
    links = [_add_link(wiring, each, topology.default, i) for i, each in enumerate(topology.links)]
    wiring.check(("topology", "links"))
    # p4-utils gives out ports in this order, and not in that of the file.
    wiring.links.sort(key=lambda link: tuple(map(natural_key, link.ends)))
    if topology.assignment_strategy != "manual":
        _assign_addresses(wiring, topology.assignment_strategy)
    if not (topology.auto_gw_arp and topology.default.auto_gw_arp):
        for host in hosts.values():
            host.gateway_mac = None
    sections = [
        file,
        topology,
        topology.default,
        *topology.hosts.values(),
        *topology.switches.values(),
        *links,
    ]
    sections += [interface for link in links for interface in (link.params1, link.params2)]
    wiring.unsupported += dict.fromkeys(key for section in sections for key in section.others)
    return wiring


def _add_link(wiring: Wiring, entry: tuple[Any, ...], default: _Defaults, i: int) -> _Link:
    place: Place = ("topology", "links", i)
    if len(entry) not in (2, 3) or not all(isinstance(end, str) for end in entry[:2]):
        raise PlacedError(place, "should be two names, which may go on with a mapping of options")
    link = validate(_Link, entry[2] if entry[2:] else {}, (*place, 2))
    speed = link_speed(link.bw or default.bw, link.delay or default.delay, place)
    wiring.links.append(WiredLink((entry[0], entry[1]), (link.port1, link.port2), speed))
    for name, ip, mac, switch_ip, switch_mac in (
        (entry[0], link.params1.ip, link.addr1, link.sw_ip2, link.addr2),
        (entry[1], link.params2.ip, link.addr2, link.sw_ip1, link.addr1),
    ):
        if host := wiring.hosts.get(name):
            host.ip, host.mac = ip, mac
            if switch_ip and switch_ip.ip == host.gateway:
                host.gateway_mac = switch_mac or _mac(1, switch_ip.ip)
    return link


def _mac(side: int, ip: IPv4Address) -> str:
    """`side` is 0 for a host and 1 for the port that faces it."""
    return (bytes([0, side]) + ip.packed).hex(":")


def _assign_addresses(wiring: Wiring, strategy: Strategy) -> None:
    """Host hN has number N. Any other takes the lowest free number of its switch, or under l2 of all."""
    switch_of = {a: b for link in wiring.links for a, b in (link.ends, link.ends[::-1]) if a in wiring.hosts}
    group = {name: "" if strategy == "l2" else switch for name, switch in switch_of.items()}
    numbers = {name: int(name[1:]) for name in switch_of if re.fullmatch(r"h\d+", name)}
    taken = {(group[name], number) for name, number in numbers.items()}
    for name, switch in switch_of.items():
        number = numbers.get(name) or next(n for n in count(1) if (group[name], n) not in taken)
        taken.add((group[name], number))
        device, host = wiring.switches[switch].device_id or 0, wiring.hosts[name]
        ip, gateway = {
            "l2": (f"10.0.{number >> 8}.{number & 255}/16", None),
            "mixed": (f"10.{device >> 8}.{device & 255}.{number}/24", f"10.{device >> 8}.{device & 255}.254"),
            "l3": (f"10.{device}.{number}.2/24", f"10.{device}.{number}.1"),
        }[strategy]
        try:
            host.ip = IPv4Interface(ip)
        except ValueError:
            raise InputError(f"the {strategy} strategy has no address for {name}: it would be {ip}") from None
        host.mac = _mac(0, host.ip.ip)
        if gateway:
            host.gateway, host.gateway_mac = IPv4Address(gateway), _mac(1, host.ip.ip)
