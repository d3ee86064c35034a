"""From what a user names (`fat-tree:4`, a ready file, their own file) to a checked topology."""

import math
import os
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

from pydantic import BeforeValidator, PlainValidator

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
from hire.common.errors import InputError, InputWarning, unknown
from hire.common.units import Count
from hire.topologies.families import MAX_RAILS, check_size, fat_tree, leaf_spine, rail_optimised
from hire.topologies.formats.graphs import is_graph_file, read_graph
from hire.topologies.formats.p4app import read_p4app
from hire.topologies.formats.tutorials import read_tutorials
from hire.topologies.formats.wiring import Wiring, names_as_mapping
from hire.topologies.graph import UNREACHABLE, Server, Switch, Topology
from hire.topologies.machines import (
    MAX_RESOURCES,
    PAPER_SERVER,
    PAPER_SWITCH,
    TIERS,
    ServerType,
    SwitchType,
    Tier,
)
from hire.topologies.node_list import read_node_list
from hire.topologies.speeds import LinkSpeed, Shaping

Preset = Literal["paper"]
MachineType = TypeVar("MachineType", ServerType, SwitchType)

READY = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}


def pair(value: object) -> object:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InputError("should be a pair of names, such as [a, b]")
    return value


def _numbers(count: int, meaning: str) -> BeforeValidator:
    def numbers(value: object) -> object:
        listed = value.split(",") if isinstance(value, str) else value
        if not isinstance(listed, list) or len(listed) != count:
            raise InputError(f"should be {meaning}")
        return listed

    return BeforeValidator(numbers)


_LeafSpine = Annotated[tuple[Count, ...], _numbers(3, "three numbers: leaves, spines, hosts on each leaf")]
_Rails = Annotated[tuple[Count, ...], _numbers(4, "four numbers: units, rails, spines, hosts in each unit")]
_FAMILIES: Mapping[str, Callable[..., Topology]] = {
    "fat-tree": fat_tree,
    "leaf-spine": leaf_spine,
    "rails": rail_optimised,
}

Pair = Annotated[tuple[Name, Name], BeforeValidator(pair)]


class _LinkEntry(NamedTuple):
    ends: tuple[str, str]
    speed: LinkSpeed | None


class _Ends(Section):
    ends: Pair


def _link_entry(value: object) -> _LinkEntry:
    """`[a, b]`, which may go on with a mapping or, in YAML's short form, `bandwidth: 1Mbit, delay: 2ms`."""
    items = list(value) if isinstance(value, list | tuple) else []
    if len(items) < 2 or not all(isinstance(item, Mapping) for item in items[2:]):
        raise InputError("should be a pair of names, such as [a, b] or [a, b, {bandwidth: 5Mbit}]")
    keys = [key for item in items[2:] for key in item]
    for key in (key for key in keys if keys.count(key) > 1):
        raise PlacedError((key,), "this key is given twice")
    speed = (
        validate(LinkSpeed, {key: amount for item in items[2:] for key, amount in item.items()})
        if keys
        else None
    )
    try:
        return _LinkEntry(validate(_Ends, {"ends": items[:2]}).ends, speed)
    except PlacedError as error:
        raise PlacedError(error.place[1:], error.cause) from None


class _SwitchEntry(Section):
    type: Keyword | None = None
    tier: Tier | None = None


class _ServerEntry(Section):
    type: Keyword | None = None


class _TopologyFile(Shaping):
    version: FormatVersion = 1
    server: ServerType | None = None
    server_types: Mapping[Keyword, ServerType] = {}
    server_type: Keyword = "default"
    switch_types: Mapping[Keyword, SwitchType] = {}
    switch_type: Keyword = "default"
    fat_tree: Count | None = None
    leaf_spine: _LeafSpine | None = None
    rails: _Rails | None = None
    switches: Annotated[Mapping[Name, _SwitchEntry], BeforeValidator(names_as_mapping)] = {}
    servers: Annotated[Mapping[Name, _ServerEntry], BeforeValidator(names_as_mapping)] = {}
    links: tuple[Annotated[_LinkEntry, PlainValidator(_link_entry)], ...] = ()


def load(
    spec: str | Path,
    services: Collection[str],
    switch_types: Mapping[str, SwitchType],
    preset: Preset | None = None,
) -> Topology:
    """`services` and `switch_types` are the CompStore's. A preset changes only the defaults."""
    found = read(spec, services, switch_types, preset)
    if isinstance(found, Topology):
        return found
    try:
        topology = build(found.as_document(), services, switch_types, preset)
    except InputError as error:
        raise InputError(f"{spec}: {error.cause if isinstance(error, PlacedError) else error}") from None
    if unused := [*found.beyond_the_graph(), *found.unsupported]:
        message = f"{spec}: only its machines, links and speeds are used here, and not: {', '.join(unused)}"
        warnings.warn(message, InputWarning, stacklevel=1)
    return topology


def read(
    spec: str | Path,
    services: Collection[str],
    switch_types: Mapping[str, SwitchType],
    preset: Preset | None = None,
) -> Topology | Wiring:
    """As `load`, but a file in another project's format keeps all that it says."""
    path = Path(spec)
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on a name that is too long)
        family, colon, numbers = str(spec).partition(":")
        if colon and fold(family) in _FAMILIES:
            try:
                return build({family: numbers}, services, switch_types, preset)
            except InputError as error:
                cause = error.cause if isinstance(error, PlacedError) else error
                raise InputError(f"topology {spec}: {cause}") from None
        if not path.suffix and len(path.parts) <= 1:
            if fold(str(spec)) not in READY:
                raise InputError(
                    unknown("topology", spec, ["fat-tree:K", "leaf-spine:L,S,H", "rails:U,R,S,H", *READY])
                )
            path = READY[str(fold(str(spec)))]
    if is_graph_file(path):
        return read_graph(path)
    if path.suffix.lower() in (".csv", ".tsv"):
        try:
            return build(read_node_list(path), services, switch_types, preset)
        except PlacedError as error:
            raise InputError(f"{path}: {error}") from None
    with document(path) as data:
        keys = set(map(fold, data)) if isinstance(data, Mapping) else set()
        if "topology" in keys:
            return read_p4app(data, path)
        if "hosts" in keys:
            return read_tutorials(data, path)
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
    server, switch = (PAPER_SERVER, PAPER_SWITCH) if preset else (ServerType(), SwitchType())
    server = server.overridden_by(file.server or server)
    server_types = {"default": server} | {n: server.overridden_by(t) for n, t in file.server_types.items()}
    if len(set().union(*(kind.resources for kind in server_types.values()))) > MAX_RESOURCES:
        raise PlacedError(("server-types",), f"more than {MAX_RESOURCES} resources")
    types = {"default": switch, **switch_types, **file.switch_types}
    server_type = _type_named("server", file.server_type, server_types, ("server-type",))
    switch_type = _type_named("switch", file.switch_type, types, ("switch-type",))
    type_of = {
        name: _type_named("server", entry.type or file.server_type, server_types, ("servers", name, "type"))
        for name, entry in file.servers.items()
    }
    sizes = (None if file.fat_tree is None else (file.fat_tree,), file.leaf_spine, file.rails)
    families = {name: numbers for name, numbers in zip(_FAMILIES, sizes, strict=True) if numbers}
    by_link = bool(file.switches or (file.links and not families))
    if len(families) + by_link != 1:
        raise InputError("give one of: fat-tree; leaf-spine; rails; or switches, servers and links")
    _warn_if_unused("server", file.server_types, [file.server_type, *(s.type for s in file.servers.values())])
    _warn_if_unused(
        "switch", file.switch_types, [file.switch_type, *(s.type for s in file.switches.values())]
    )
    if by_link:
        return _with_speeds(_link_by_link(file, types, type_of), file)
    name, numbers = families.popitem()
    try:
        family = _FAMILIES[name](*numbers, switch_type, server_type)
    except InputError as error:
        raise PlacedError((name,), str(error)) from None
    return _with_speeds(_retyped(family, type_of) if type_of else family, file)


def _with_speeds(topology: Topology, file: _TopologyFile) -> Topology:
    """In a family, `links` only gives speeds to links that it has."""
    own: dict[frozenset[str], LinkSpeed] = {}
    for i, ((a, b), speed) in enumerate(file.links):
        ends = frozenset((a, b))
        if not file.switches and (speed is None or ends not in topology.link_numbers):
            cause = f"this family has no link between {a} and {b}" if speed else "give a bandwidth or a delay"
            raise PlacedError(("links", i), f"{cause}; in a family, links only sets speeds")
        if ends in own:
            raise PlacedError(("links", i), f"the link between {a} and {b} is given twice")
        if speed is not None:
            own[ends] = speed
    shaping = Shaping().model_copy(update={key: getattr(file, key) for key in Shaping.model_fields})
    if not own and not shaping.as_document():
        return topology
    topology = replace(topology, shaping=shaping, own_speeds=own)
    if shaping.oversubscription:
        try:
            topology.check_oversubscription()
        except InputError as error:
            raise PlacedError(("oversubscription",), str(error)) from None
    return topology


def _warn_if_unused(machine: str, defined: Collection[str], named: Collection[str | None]) -> None:
    if defined and set(defined).isdisjoint(named):
        example = f"`{machine}-type: {next(iter(defined))}`"
        message = f"the topology's {machine}-types have no effect, since no {machine} has one; add {example}"
        warnings.warn(message, InputWarning, stacklevel=1)


def _retyped(family: Topology, type_of: Mapping[str, ServerType]) -> Topology:
    names = [server.name for server in family.servers]
    for name in sorted(type_of.keys() - names):
        raise PlacedError(("servers", name), f"this family has the servers {names[0]} to {names[-1]}")
    return replace(
        family, servers=tuple(replace(s, type=type_of.get(s.name, s.type)) for s in family.servers)
    )


def as_document(topology: Topology) -> dict[str, object]:
    """The content of a file that gives this topology, link by link."""
    kinds = {kind: f"type{i}" for i, kind in enumerate(dict.fromkeys(s.type for s in topology.switches), 1)}
    server_kinds = {kind: f"type{i}" for i, kind in enumerate(topology.server_types, 1)}
    servers: dict[str, object]
    if len(server_kinds) == 1:
        servers = {
            "server": topology.servers[0].type.as_document(),
            "servers": [s.name for s in topology.servers],
        }
    else:
        servers = {
            "server-types": {name: kind.as_document() for kind, name in server_kinds.items()},
            "servers": {s.name: {"type": server_kinds[s.type]} for s in topology.servers},
        }
    speeds = zip(topology.link_names, topology.bandwidths.tolist(), topology.delays.tolist(), strict=True)
    return servers | {
        "switch-types": {name: kind.as_document() for kind, name in kinds.items()},
        "switches": {s.name: {"type": kinds[s.type], "tier": s.tier} for s in topology.switches},
        "links": [_link_document(*link) for link in speeds],
    }


def _link_document(ends: tuple[str, str], bandwidth: float, delay_s: float) -> list[object]:
    speed = {"bandwidth": f"{bandwidth:.0f}bit"} if math.isfinite(bandwidth) else {}
    speed |= {"delay": f"{delay_s * 1e9:.0f}ns"} if delay_s else {}
    return [*ends, speed] if speed else [*ends]


def _type_named(machine: str, name: str, types: Mapping[str, MachineType], place: Place) -> MachineType:
    if name not in types:
        raise PlacedError(place, unknown(f"{machine} type", name, types))
    return types[name]


def _link_by_link(
    file: _TopologyFile, types: Mapping[str, SwitchType], type_of: Mapping[str, ServerType]
) -> Topology:
    switches_of, trunks = _sort_links(file)
    check_size(len(file.switches), len(file.servers), len(trunks))
    racks = {switch for linked in switches_of.values() for switch in linked}
    switches = [
        Switch(
            name,
            entry.tier or ("tor" if name in racks else "core"),
            _type_named("switch", entry.type or file.switch_type, types, ("switches", name, "type")),
        )
        for name, entry in file.switches.items()
    ]
    switches.sort(key=lambda switch: TIERS.index(switch.tier))
    index = {switch.name: i for i, switch in enumerate(switches)}
    linked = {name: [index[switch] for switch in switches_of[name]] for name in file.servers}
    topology = Topology(
        tuple(switches),
        tuple(Server(name, rack, type_of[name], tuple(rails)) for name, (rack, *rails) in linked.items()),
        tuple((index[a], index[b]) for a, b in trunks),
    )
    for switch, distance in zip(switches, topology.distances[0], strict=True):
        if distance == UNREACHABLE:
            cause = f"the topology is disconnected: no path joins {switch.name} and {switches[0].name}"
            raise PlacedError(("switches", switch.name), cause)
    return topology


def _sort_links(file: _TopologyFile) -> tuple[dict[str, list[str]], list[tuple[str, str]]]:
    """Each server's switches, and the links between switches."""
    if not file.switches or not file.servers:
        raise InputError("a topology needs at least one switch and one server")
    for name in sorted(file.servers.keys() & file.switches):
        raise PlacedError(("servers", name), f"the name {name!r} is used twice")
    machines = file.servers.keys() | file.switches
    switches_of: dict[str, list[str]] = {}
    trunks: dict[frozenset[str], tuple[str, str]] = {}
    for i, (link, _) in enumerate(file.links):
        for end in link:
            if end not in machines:
                raise PlacedError(("links", i), unknown("machine", end, sorted(machines)))
        a, b = sorted(link, key=lambda end: end in file.switches)
        if a == b or b not in file.switches:
            raise PlacedError(("links", i), "a link joins a switch to another switch or to a server")
        if len(switches_of.get(a, ())) == MAX_RAILS:
            raise PlacedError(("links", i), f"server {a} has more than {MAX_RAILS} links")
        if frozenset(link) in trunks or b in switches_of.get(a, ()):
            raise PlacedError(("links", i), f"{a} and {b} are already linked")
        if a in file.switches:
            trunks[frozenset(link)] = link
        else:
            switches_of.setdefault(a, []).append(b)
    for server in file.servers:
        if server not in switches_of:
            raise PlacedError(
                ("servers", server), f"the topology is disconnected: server {server} has no link"
            )
    return switches_of, list(trunks.values())
