"""The `topology.json` of p4lang/tutorials."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator

from hire.common.documents import Name, PlacedError, Section, validate
from hire.common.units import Count
from hire.topologies.formats.wiring import (
    Ip,
    Mac,
    WiredHost,
    WiredLink,
    WiredSwitch,
    Wiring,
    in_natural_order,
    link_speed,
    names_as_mapping,
)


class _Host(Section):
    ip: Ip | None = None
    mac: Mac | None = None
    commands: tuple[str, ...] = ()


class _Switch(Section):
    program: Path | None = None
    cli_input: Path | None = None
    runtime_json: Path | None = None
    cpu_port: Count | None = None
    device_id: Count | None = None
    grpc_port: Count | None = None
    priority_queues: Count | None = None

    @property
    def entries(self) -> list[Path]:
        return [path for path in (self.cli_input, self.runtime_json) if path]


class _File(Section):
    hosts: Annotated[Mapping[Name, _Host], BeforeValidator(names_as_mapping)] = {}
    switches: Annotated[Mapping[Name, _Switch], BeforeValidator(names_as_mapping)]
    links: tuple[tuple[str | None, ...], ...] = ()


def read_tutorials(data: object, path: Path) -> Wiring:
    file = validate(_File, data)
    folder = _exercise_folder(path, [each for switch in file.switches.values() for each in switch.entries])
    hosts = {
        name: WiredHost(host.ip, host.mac, static_arp=host.ip is None, commands=host.commands)
        for name, host in file.hosts.items()
    }
    switches = {name: _switch(file.switches[name], folder) for name in in_natural_order(file.switches)}
    wiring = Wiring(hosts, switches, [_link(i, link, file) for i, link in enumerate(file.links)], folder)
    if any(switch.priority_queues for switch in file.switches.values()):
        wiring.unsupported.append("priority_queues")
    wiring.check(("links",))
    return wiring


def _exercise_folder(path: Path, named: list[Path]) -> Path:
    """Paths start where `make` runs, which is above a folder such as pod-topo."""
    own = path.absolute().parent
    return own.parent if named and not (own / named[0]).exists() and (own.parent / named[0]).exists() else own


def _switch(switch: _Switch, folder: Path) -> WiredSwitch:
    """A command file names no program, so it gets the exercise's only one, as from the Makefile."""
    program = switch.program and folder / switch.program
    if not program and switch.cli_input and not switch.runtime_json:
        sources = list(folder.glob("*.p4"))
        program = sources[0] if len(sources) == 1 else None
    entries = tuple(folder / each for each in switch.entries)
    return WiredSwitch(program, entries, switch.device_id, switch.cpu_port, switch.grpc_port)


def _link(i: int, link: tuple[str | None, ...], file: _File) -> WiredLink:
    if not 2 <= len(link) <= 4 or None in link[:2]:
        raise PlacedError(("links", i), "should be two ends, such as h1 and s1-p1, then a delay and Mbit/s")

    def end(text: str | None) -> tuple[str, int | None]:
        named = text in file.hosts or text in file.switches
        match = None if named else re.fullmatch(r"(.+)-[pP](\d{1,9})", str(text))
        return (match[1], int(match[2])) if match else (str(text), None)

    (a, port_a), (b, port_b) = map(end, link[:2])
    delay, bandwidth = (*link[2:], None, None)[:2]
    return WiredLink((a, b), (port_a, port_b), link_speed(bandwidth, delay, ("links", i)))
