"""From a topology, programs and entries to all that a network needs to start. Nothing runs yet."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from ipaddress import IPv4Interface
from itertools import count
from pathlib import Path
from typing import Any

from hire.common.errors import InputError, InputWarning, unknown
from hire.controlplane.network.description import Description
from hire.p4src.program import SIZES
from hire.scheduler.requests.compstore import load_compstore
from hire.testbed.network.blueprint import FIRST_HOST_IP, describe_wiring, mac_for
from hire.testbed.programmed.runtime_files import RuntimeFile, read_runtime_file
from hire.testbed.switches.compiler import program_files
from hire.testbed.switches.entries import Entry
from hire.testbed.switches.options import P4Program, SwitchOptions
from hire.topologies.formats.tutorials import read_tutorials
from hire.topologies.formats.wiring import WiredSwitch, Wiring, in_natural_order
from hire.topologies.loader import read

TopologySource = str | Path | Mapping[str, Any]
ProgramSource = str | Path | tuple[str | Path, str | Path]
"""A P4 source, p4c's JSON, or that and the P4Info."""
EntriesSource = str | Path | Sequence[Entry]

MAX_SWITCHES = 256
SWITCHES_FOLDER = "switches"


@dataclass(frozen=True)
class SwitchPlan:
    options: SwitchOptions
    program: P4Program | None
    entries: list[tuple[str, list[Entry]]]
    """Each list with where it came from."""


@dataclass(frozen=True)
class NetworkPlan:
    wiring: Wiring
    """Every host has its addresses."""
    switches: dict[str, SwitchPlan]

    def describe(self, folder: Path) -> Description:
        hosts = {name: {"ip": h.ip and h.ip.ip, "mac": h.mac} for name, h in self.wiring.hosts.items()}
        access = {
            name: {
                "address": f"unix:{folder / SWITCHES_FOLDER / name}.sock",
                "device-id": each.options.device_id,
            }
            for name, each in self.switches.items()
        }
        return describe_wiring(self.wiring.as_document(), self.wiring.ports(), hosts, folder, access)


def read_wiring(topology: TopologySource) -> Wiring:
    """A mapping is the content of a `topology.json`."""
    if isinstance(topology, Mapping):
        wiring = read_tutorials({"hosts": {}, **topology}, Path("topology.json"))
    else:
        store = load_compstore()
        found = read(topology, store.services, store.switch_types)
        wiring = found if isinstance(found, Wiring) else Wiring.of(found)
    _check_limits(wiring)
    _give_addresses(wiring)
    if wiring.unsupported:
        origin = "the topology" if isinstance(topology, Mapping) else topology
        message = f"{origin}: not supported, and left out: {', '.join(wiring.unsupported)}"
        warnings.warn(message, InputWarning, stacklevel=1)
    return wiring


def _check_limits(wiring: Wiring) -> None:
    if not 0 < len(wiring.switches) <= MAX_SWITCHES:
        raise InputError(f"a network has 1 to {MAX_SWITCHES} switches, not {len(wiring.switches):,}")
    if len(wiring.switches) + len(wiring.hosts) > SIZES["MAX_ROUTES"]:
        raise InputError(f"a network has at most {SIZES['MAX_ROUTES']:,} machines")
    ports = wiring.ports()
    for switch, ends in ports.items():
        if (port := max(ends.values(), default=0)) > SIZES["MAX_PORTS"]:
            raise InputError(f"{switch} has a link at port {port}; the highest is {SIZES['MAX_PORTS']}")
    for host in wiring.hosts:
        if (links := sum(host in ends for ends in ports.values())) != 1:
            raise InputError(f"host {host} has {links} links; only hosts with one are supported")


def _give_addresses(wiring: Wiring) -> None:
    """In the order of their names, hosts with none get the free addresses from 10.0.0.1/8."""
    taken = {host.ip.ip for host in wiring.hosts.values() if host.ip}
    free = (ip for i in count() if (ip := FIRST_HOST_IP + i) not in taken)
    for host in map(wiring.hosts.__getitem__, in_natural_order(wiring.hosts)):
        host.ip = host.ip or IPv4Interface((next(free), 8))
        host.mac = host.mac or mac_for(host.ip.ip)
        host.interface = re.sub(r"[^\w-]|^-", "_", host.interface, flags=re.ASCII)


def plan_network(
    wiring: Wiring,
    program: ProgramSource | Mapping[str, ProgramSource] | None,
    entries: Mapping[str, EntriesSource],
    **options: Any,
) -> NetworkPlan:
    """Arguments replace what the files say. In a mapping of programs, `*` stands for the other switches."""
    programs = {} if program is None else dict(program) if isinstance(program, Mapping) else {"*": program}
    for name in (*programs.keys() - {"*"}, *entries):
        if name not in wiring.switches:
            raise InputError(unknown("switch", name, wiring.switches))
    load, ports, switches = cache(_load_program), wiring.ports(), {}
    for i, (name, switch) in enumerate(wiring.switches.items()):
        files = {str(path): read_runtime_file(path) for path in switch.entries}
        given = _given_entries(name, entries[name]) if name in entries else files
        batches = [(origin, file.entries) for origin, file in given.items() if file.entries]
        source = programs.get(name) or programs.get("*")
        source = source or _named_program(switch, [*given.values(), *files.values()], wiring.folder)
        if source is None and batches:
            raise InputError(f"{name} has entries but no program")
        switches[name] = SwitchPlan(
            _options(wiring, switch, i, options), load(source) if source else None, batches
        )
        if (cpu_port := switches[name].options.cpu_port) in ports[name].values():
            raise InputError(f"port {cpu_port} of {name} is its CPU port, and cannot have a link")
    return NetworkPlan(wiring, switches)


def _given_entries(switch: str, source: EntriesSource) -> dict[str, RuntimeFile]:
    if isinstance(source, str | Path):
        return {str(source): read_runtime_file(Path(source))}
    return {f"entries[{switch!r}]": RuntimeFile(list(source))}


def _options(wiring: Wiring, switch: WiredSwitch, position: int, given: Mapping[str, Any]) -> SwitchOptions:
    """A `device_id` or a `grpc_port` that is given is the first switch's, and the others count up."""
    stated = {"device_id": wiring.first_device_id + position}
    stated |= {
        key: value
        for key in ("device_id", "cpu_port", "grpc_port")
        if (value := getattr(switch, key)) is not None
    }
    options = SwitchOptions(**{**stated, **given})
    if "device_id" in given:
        options = replace(options, device_id=options.device_id + position)
    if given.get("grpc_port"):
        options = replace(options, grpc_port=given["grpc_port"] + position)
    return options


def _named_program(switch: WiredSwitch, files: Sequence[RuntimeFile], folder: Path) -> ProgramSource | None:
    """Where a file names build/NAME.json and there is a NAME.p4, that is compiled, as `make` would."""
    named = next((file for file in files if file.json), RuntimeFile([], switch.program))
    if named.json is None:
        return None
    compiled = folder / named.json
    source = compiled.parent.with_name(f"{compiled.stem}.p4") if compiled.parent.name == "build" else None
    if source and source.is_file():
        return source
    return (compiled, folder / named.p4info) if named.p4info else compiled


def _load_program(source: ProgramSource) -> P4Program:
    return P4Program.read(*(source if isinstance(source, tuple) else program_files(source)))
