"""From what a user names (`fat-tree:4`, a ready file, their own file) to a checked topology."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator

from hire.common.documents import (
    FormatVersion,
    Keyword,
    Name,
    Place,
    PlacedError,
    Section,
    document,
    fold,
    validate,
)
from hire.common.errors import InputError, unknown
from hire.common.units import Count
from hire.topologies.families import check_size, fat_tree, leaf_spine
from hire.topologies.graph import UNREACHABLE, Server, Switch, Topology
from hire.topologies.machines import PAPER_SERVER, PAPER_SWITCH, TIERS, ServerType, SwitchType, Tier

Preset = Literal["paper"]

READY = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def pair(value: object) -> object:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InputError("should be a pair of names, such as [a, b]")
    return value


def _three_numbers(value: object) -> object:
    numbers = value.split(",") if isinstance(value, str) else value
    if not isinstance(numbers, list) or len(numbers) != 3:
        raise InputError("should be three numbers: leaves, spines, hosts on each leaf")
    return numbers


Pair = Annotated[tuple[Name, Name], BeforeValidator(pair)]


class _SwitchEntry(Section):
    type: Keyword | None = None
    tier: Tier | None = None


class _TopologyFile(Section):
    version: FormatVersion = 1
    server: ServerType | None = None
    switch_types: Mapping[Keyword, SwitchType] = {}
    switch_type: Keyword = "default"
    fat_tree: Count | None = None
    leaf_spine: Annotated[tuple[Count, Count, Count], BeforeValidator(_three_numbers)] | None = None
    switches: Mapping[Name, _SwitchEntry] = {}
    servers: tuple[Name, ...] = ()
    links: tuple[Pair, ...] = ()


def load(
    spec: str | Path,
    services: Collection[str],
    switch_types: Mapping[str, SwitchType],
    preset: Preset | None = None,
) -> Topology:
    """`services` and `switch_types` are the CompStore's. A preset changes only the defaults."""
    path = Path(spec)
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a name that is too long)
        family, colon, numbers = str(spec).partition(":")
        if colon and fold(family) in ("fat-tree", "leaf-spine"):
            try:
                return build({family: numbers}, services, switch_types, preset)
            except InputError as error:
                cause = error.cause if isinstance(error, PlacedError) else error
                raise InputError(f"topology {spec}: {cause}") from None
        if not path.suffix and len(path.parts) <= 1:
            if fold(str(spec)) not in READY:
                raise InputError(unknown("topology", spec, ["fat-tree:K", "leaf-spine:L,S,H", *READY]))
            path = READY[str(fold(str(spec)))]
    with document(path) as data:
        return build(data, services, switch_types, preset)


def check_services(switch_types: Mapping[str, SwitchType], services: Collection[str]) -> None:
    for name, switch_type in switch_types.items():
        for service in sorted(switch_type.services or ()):
            if service not in services:
                raise PlacedError(("switch-types", name, "services"), unknown("service", service, services))


def build(
    data: object,
    services: Collection[str],
    switch_types: Mapping[str, SwitchType],
    preset: Preset | None = None,
) -> Topology:
    """From the content of a topology file."""
    file = validate(_TopologyFile, data)
    check_services(file.switch_types, services)
    server_type, default = (PAPER_SERVER, PAPER_SWITCH) if preset else (ServerType(), SwitchType())
    types = {"default": default, **switch_types, **file.switch_types}
    if file.server:
        server_type = server_type.model_copy(update=file.server.model_dump(exclude_unset=True))
    switch_type = _type_named(file.switch_type, types, ("switch-type",))
    by_link = bool(file.switches or file.servers or file.links)
    if (file.fat_tree is not None) + (file.leaf_spine is not None) + by_link != 1:
        raise InputError("give one of: fat-tree; leaf-spine; or switches, servers and links")
    try:
        if file.fat_tree is not None:
            return fat_tree(file.fat_tree, switch_type, server_type)
        if file.leaf_spine is not None:
            return leaf_spine(*file.leaf_spine, switch_type, server_type)
    except InputError as error:
        raise PlacedError(("leaf-spine" if file.leaf_spine else "fat-tree",), str(error)) from None
    return _link_by_link(file, types, server_type)


def as_document(topology: Topology) -> dict[str, object]:
    """The content of a file that gives this topology, link by link."""
    kinds = {kind: f"type{i}" for i, kind in enumerate(dict.fromkeys(s.type for s in topology.switches), 1)}
    names = [switch.name for switch in topology.switches]
    return {
        "server": {"cpu": f"{topology.server_type.cpu}m", "mem": f"{topology.server_type.mem}B"},
        "switch-types": {name: kind.as_document() for kind, name in kinds.items()},
        "switches": {s.name: {"type": kinds[s.type], "tier": s.tier} for s in topology.switches},
        "servers": [server.name for server in topology.servers],
        "links": [[names[a], names[b]] for a, b in topology.links]
        + [[server.name, names[server.switch]] for server in topology.servers],
    }


def _type_named(name: str, types: Mapping[str, SwitchType], place: Place) -> SwitchType:
    if name not in types:
        raise PlacedError(place, unknown("switch type", name, types))
    return types[name]


def _link_by_link(file: _TopologyFile, types: Mapping[str, SwitchType], server_type: ServerType) -> Topology:
    check_size(len(file.switches), len(file.servers), len(file.links) - len(file.servers))
    rack_of, trunks = _sort_links(file)
    racks = set(rack_of.values())
    switches = [
        Switch(
            name,
            entry.tier or ("tor" if name in racks else "core"),
            _type_named(entry.type or file.switch_type, types, ("switches", name, "type")),
        )
        for name, entry in file.switches.items()
    ]
    switches.sort(key=lambda switch: TIERS.index(switch.tier))
    index = {switch.name: i for i, switch in enumerate(switches)}
    topology = Topology(
        tuple(switches),
        tuple(Server(name, index[rack_of[name]]) for name in file.servers),
        tuple((index[a], index[b]) for a, b in trunks),
        server_type,
    )
    for switch, distance in zip(switches, topology.distances[0], strict=True):
        if distance == UNREACHABLE:
            cause = f"the topology is disconnected: no path joins {switch.name} and {switches[0].name}"
            raise PlacedError(("switches", switch.name), cause)
    return topology


def _sort_links(file: _TopologyFile) -> tuple[dict[str, str], list[tuple[str, str]]]:
    """Each server's switch, and the links between switches."""
    if not file.switches or not file.servers:
        raise InputError("a topology needs at least one switch and one server")
    machines = set(file.switches)
    for i, server in enumerate(file.servers):
        if server in machines:
            raise PlacedError(("servers", i), f"the name {server!r} is used twice")
        machines.add(server)
    rack_of: dict[str, str] = {}
    trunks: dict[frozenset[str], tuple[str, str]] = {}
    for i, link in enumerate(file.links):
        for end in link:
            if end not in machines:
                raise PlacedError(("links", i), unknown("machine", end, sorted(machines)))
        a, b = sorted(link, key=lambda end: end in file.switches)
        if a == b or b not in file.switches:
            raise PlacedError(("links", i), "a link joins a switch to another switch or to a server")
        if a in rack_of:
            raise PlacedError(("links", i), f"server {a} already has a link, and a server has only one")
        if frozenset(link) in trunks:
            raise PlacedError(("links", i), f"{a} and {b} are already linked")
        if a in file.switches:
            trunks[frozenset(link)] = link
        else:
            rack_of[a] = b
    for i, server in enumerate(file.servers):
        if server not in rack_of:
            raise PlacedError(("servers", i), f"the topology is disconnected: server {server} has no link")
    return rack_of, list(trunks.values())
