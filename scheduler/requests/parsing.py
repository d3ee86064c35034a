"""Tenants' requests: checked against the CompStore, with parameters turned into demand."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator

from hire.common.documents import (
    MAX_REQUEST_BYTES,
    FormatVersion,
    Keyword,
    Name,
    Place,
    PlacedError,
    S,
    Section,
    document,
    fold,
    validate,
)
from hire.common.errors import InputError, unknown
from hire.common.units import PERCENT, Cores, Count, Duration, Percent, Rate, Size, parse_count
from hire.scheduler.model import SERVER
from hire.scheduler.model.memory import SramBounds
from hire.scheduler.model.pools import SRAM
from hire.scheduler.model.shapes import Shape
from hire.scheduler.model.traffic import MOST_STEPS, Offload, Pattern, Traffic
from hire.scheduler.profiles.named import parse_profile, with_profiles_read
from hire.scheduler.profiles.profile import Profile
from hire.scheduler.requests.commands import COMMAND_KEYS, MAX_RUNNING, Command, CommandServers, checked_text
from hire.scheduler.requests.compstore import (
    MAX_CONTAINERS,
    RESOURCES,
    CompStore,
    Quorum,
    ServerParameters,
    Service,
)
from hire.topologies.loader import Pair
from hire.topologies.machines import Locality, P4Versions

MAX_COMPOSITES = 256
MAX_CONNECTIONS = 4096
MAX_SWITCHES = 1000
MAX_WORKERS = 512
MOST_SHRINKING, MOST_GROWTH = 4, 2
"""The factors by which SRAM may be resized, if a request states neither it nor a bound."""


@dataclass(frozen=True)
class ServerNeed:
    """The containers of one implementation."""

    count: int
    demand: tuple[int, int]
    profile: Profile | None = None
    extras: Mapping[str, int] = field(default_factory=dict)
    """GPUs and named resources."""
    spread: str | None = None
    hosts: frozenset[str] | None = None
    replicas: Quorum | None = None
    command: Command | None = None


@dataclass(frozen=True)
class SwitchNeed:
    """The switches of one implementation."""

    count: int
    demand: tuple[int, ...]
    shape: Shape
    locality: str
    p4v: frozenset[int]
    offload: Offload | None = None
    sram_bounds: SramBounds | None = None
    """None if its SRAM is fixed."""
    states_bounds: bool = False


@dataclass(frozen=True)
class Implementation:
    """One way to run a composite: `server`, or a service. It becomes a flavor."""

    name: str
    servers: ServerNeed | None
    switches: SwitchNeed | None = None
    parameters: Mapping[str, int] = field(default_factory=dict)
    """Its service's own, with the CompStore's defaults filled in."""
    obstacle: str | None = None
    """Why it cannot run on any cluster."""


@dataclass(frozen=True)
class CompositeRequest:
    """One composite of a request, with the implementations that its tenant accepts."""

    template: str
    implementations: Mapping[str, Implementation]
    workers: int
    traffic: Traffic | None = None
    """What the containers of its partners exchange through it."""
    movable: bool = True
    """Whether a policy may move it once it runs."""


@dataclass(frozen=True)
class Request:
    """A tenant's checked request. Two that ask for the same thing are equal, however they were written."""

    name: str
    tenant: str
    priority: Literal["high", "low"]
    duration: int | None
    composites: Mapping[str, CompositeRequest]
    connections: tuple[tuple[str, str], ...]
    document: Mapping[str, Any] = field(compare=False, repr=False)
    """As it was written."""
    folder: str | None = None
    """Where its commands run."""

    @property
    def commands(self) -> dict[str, ServerNeed]:
        """The containers of each composite that has a command."""
        flavors = {name: each.implementations.get(SERVER) for name, each in self.composites.items()}
        return {name: f.servers for name, f in flavors.items() if f and f.servers and f.servers.command}

    def submitted_in(self, folder: Path) -> "Request":
        """With its own `folder` taken from this one, also in its document."""
        if not self.commands:
            return self
        whole = checked_text(str(folder / (self.folder or "")), ("folder",))
        document = {key: value for key, value in self.document.items() if fold(key) != "folder"}
        return replace(self, folder=whole, document=document | {"folder": whole})

    def partners(self, composite: str) -> list[str]:
        """The plain `server` composites connected to this one, whose containers are its clients."""
        return _partners(composite, self.connections, {n: c.template for n, c in self.composites.items()})


class _ServiceParameters(Section):
    p4v: P4Versions | None = None
    locality: Locality = "any"
    switches: Annotated[Count, Field(ge=1, le=MAX_SWITCHES)] | None = None
    servers: Annotated[Count, Field(le=MAX_CONTAINERS)] | None = None
    rmt_stages: Count | None = None
    sram: Size | None = None
    min_sram: Annotated[Size, Field(gt=0)] | None = None
    max_sram: Annotated[Size, Field(gt=0)] | None = None
    recirculation: Percent | None = None
    tp: Rate | None = None
    ft: Annotated[Count, Field(lt=MAX_SWITCHES)] | None = None


class _AggregatorServers(ServerParameters):
    cpu: Cores = ServerParameters().cpu
    mem: Size = ServerParameters().mem
    """Both may be 0, since a ring's reducer has next to nothing to do."""
    algorithm: Annotated[Literal["parameter-servers", "ring"], BeforeValidator(fold)] | None = None


def _names_as_mapping(value: object) -> object:
    """`[netcache, server]` means each with its defaults."""
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        return dict.fromkeys(value)
    return value


class _TrafficEntry(Section):
    pattern: Annotated[Pattern, BeforeValidator(fold)]
    bytes: Size
    steps: Annotated[Count, Field(ge=1, le=MOST_STEPS)] = 1
    overlap: Percent = 0


class _CompositeEntry(Section):
    template: Keyword
    implementations: Annotated[
        Mapping[str, Mapping[str, Any] | None] | None, BeforeValidator(_names_as_mapping)
    ] = None
    workers: Annotated[Count, Field(ge=1, le=MAX_WORKERS)] | None = None
    profile: Annotated[Profile | None, PlainValidator(parse_profile)] = None
    traffic: _TrafficEntry | None = None
    movable: bool | None = None


class _RequestFile(Section):
    version: FormatVersion = 1
    name: Name
    tenant: Name = "default"
    priority: Annotated[Literal["high", "low"], BeforeValidator(fold)] = "low"
    duration: Annotated[Duration, Field(gt=0)] | None = None
    folder: Annotated[str | None, PlainValidator(checked_text)] = None
    movable: bool = True
    composites: Mapping[Name, _CompositeEntry]
    connections: tuple[Pair, ...] = ()


def read_request(path: str | Path, compstore: CompStore) -> Request:
    with document(Path(path), MAX_REQUEST_BYTES) as data:
        return parse_request(with_profiles_read(data, Path(path).parent), compstore)


def parse_request(data: Any, compstore: CompStore) -> Request:
    file = validate(_RequestFile, data)
    if not 1 <= len(file.composites) <= MAX_COMPOSITES:
        raise PlacedError(("composites",), f"a request has from 1 to {MAX_COMPOSITES} composites")
    if len(file.connections) > MAX_CONNECTIONS:
        raise PlacedError(("connections",), f"a request has at most {MAX_CONNECTIONS} connections")
    for i, connection in enumerate(file.connections):
        for end in connection:
            if end not in file.composites:
                raise PlacedError(("connections", i), unknown("composite", end, file.composites))
        if connection[0] == connection[1]:
            raise PlacedError(("connections", i), "a connection joins two different composites")
    connections = tuple(dict.fromkeys(file.connections))
    templates = {name: entry.template for name, entry in file.composites.items()}
    offered = {name: _offered(name, entry, compstore) for name, entry in file.composites.items()}
    on_servers = {
        name: _on_servers(name, offered[name], entry, compstore) for name, entry in file.composites.items()
    }
    servers = {name: each.servers for name, each in on_servers.items() if each.servers}

    def resolved(name: str) -> CompositeRequest:
        clients = sum(servers[partner].count for partner in _partners(name, connections, templates))
        workers = file.composites[name].workers or clients or 2
        implementations = {
            choice: on_servers[name]
            if choice == SERVER
            else _on_switches(_place(name, choice), compstore.services[choice], given, servers[name], workers)
            for choice, given in sorted(offered[name].items())
        }
        stated, own = file.composites[name].traffic, file.composites[name].movable
        movable = file.movable if own is None else own
        for choice, each in implementations.items():
            if not movable and each.switches and each.switches.states_bounds:
                raise PlacedError(
                    _place(name, choice),
                    "resizing is a move, so with `movable: false` it takes no min-sram or max-sram",
                )
        if stated is None:
            return CompositeRequest(templates[name], implementations, workers, movable=movable)
        if not clients:
            cause = "connect this composite to one of the template server"
            raise PlacedError(("composites", name, "traffic"), cause)
        traffic = Traffic(stated.pattern, stated.steps, stated.bytes, stated.overlap / (100 * PERCENT))
        serving = {choice: _serving(traffic, each, compstore) for choice, each in implementations.items()}
        return CompositeRequest(templates[name], serving, workers, traffic, movable)

    composites = {name: resolved(name) for name in file.composites}
    running = sum(need.count for need in servers.values() if need.command)
    if running > MAX_RUNNING:
        raise PlacedError(
            ("composites",), f"at most {MAX_RUNNING} containers of a request can have a command"
        )
    if file.folder is not None and not running:
        raise PlacedError(("folder",), "this key needs a composite with a command")
    return Request(
        file.name, file.tenant, file.priority, file.duration, composites, connections, data, file.folder
    )


def _place(composite: str, *inner: str) -> Place:
    return ("composites", composite, "implementations", *inner)


def _partners(
    composite: str, connections: Sequence[tuple[str, str]], templates: Mapping[str, str]
) -> list[str]:
    linked = {end for connection in connections if composite in connection for end in connection}
    return [name for name in templates if name in linked - {composite} and templates[name] == SERVER]


def _offered(name: str, entry: _CompositeEntry, compstore: CompStore) -> dict[str, Mapping[str, Any]]:
    """The parameters of each implementation that the tenant accepts."""
    if entry.template not in compstore.templates:
        cause = unknown("template", entry.template, compstore.templates)
        raise PlacedError(("composites", name, "template"), cause)
    choices = (*compstore.templates[entry.template].implementations, SERVER)
    if entry.implementations is None:
        return {choice: {} for choice in choices}
    if not entry.implementations:
        raise PlacedError(_place(name), f"name at least one of {', '.join(choices)}")
    offered: dict[str, Mapping[str, Any]] = {}
    for written, parameters in entry.implementations.items():
        choice = str(fold(written))
        if choice in offered:
            raise PlacedError(_place(name, written), "this key is given twice")
        if choice in compstore.services and choice not in choices:
            cause = (
                f"{choice} does not implement the template {entry.template}; choose from {', '.join(choices)}"
            )
            raise PlacedError(_place(name, written), cause)
        if choice not in choices:
            raise PlacedError(_place(name, written), unknown("service", written, choices))
        offered[choice] = parameters or {}
    return offered


def _on_servers(
    name: str, offered: Mapping[str, Mapping[str, Any]], entry: _CompositeEntry, compstore: CompStore
) -> Implementation:
    """It takes the own parameters of the template's services too, for the program that it runs."""
    template, place = compstore.templates[entry.template], _place(name, SERVER)
    services = [compstore.services[each] for each in template.implementations if each != SERVER]
    defaults = {key: value for service in reversed(services) for key, value in service.parameters.items()}
    aggregates = any(service.shape == "tree" for service in services)
    section = _AggregatorServers if aggregates else ServerParameters if services else CommandServers
    for key in offered.get(SERVER, {}):
        if services and fold(key) in COMMAND_KEYS and fold(key) not in defaults:
            cause = f"a {entry.template}'s servers run its own program; use the template server for a command"
            raise PlacedError((*place, key), cause)
    own, given = _split_parameters(place, section, defaults, offered.get(SERVER, {}))
    if isinstance(given, _AggregatorServers) and given.algorithm:
        own["ring"] = int(given.algorithm == "ring")
    asked = template.server.overridden_by(given)
    command = given.as_command(place) if isinstance(given, CommandServers) else None
    replicas: Quorum | None = "majority" if any(service.replicas for service in services) else None
    demand = asked.cpu, asked.mem
    need = ServerNeed(
        asked.containers, demand, entry.profile, asked.extras, asked.spread, asked.hosts, replicas, command
    )
    return Implementation(SERVER, need, parameters=own)


def _split_parameters(
    place: Place, section: type[S], defaults: Mapping[str, int], given: Mapping[str, Any]
) -> tuple[dict[str, int], S]:
    """The service's own parameters, with `defaults` filled in, and the others as a `section`."""
    common = [str(fold(name)) for name in section.model_fields]
    own = {
        key: value for key, value in defaults.items() if section is _ServiceParameters or key not in common
    }
    for key, value in given.items():
        if fold(key) in own:
            try:
                own[str(fold(key))] = parse_count(value)
            except InputError as error:
                raise PlacedError((*place, key), str(error)) from None
        elif fold(key) not in common:
            raise PlacedError((*place, key), unknown("key", key, [*common, *own]))
    return own, validate(section, {k: v for k, v in given.items() if fold(k) not in own}, place)


def _on_switches(
    place: Place, service: Service, given: Mapping[str, Any], full: ServerNeed, workers: int
) -> Implementation:
    """The rule that docs/compstore.md states."""
    name = str(place[-1])
    own, asked = _split_parameters(place, _ServiceParameters, service.parameters, given)
    if asked.ft is not None and service.shape != "chain":
        raise PlacedError((*place, "ft"), f"{name} is not a chain, so it takes no ft")
    if asked.tp is not None and service.full_load is None:
        raise PlacedError((*place, "tp"), f"{name} states no full-load in the CompStore, so it takes no tp")

    kept = _first_given(asked.servers, service.kept(full.count))
    load = asked.tp / service.full_load if asked.tp and service.full_load else 0.0
    shares_load = service.shape in ("front", "mesh")
    least, why = _fewest_switches(service, asked, kept, workers)
    count = asked.switches or max(least, service.switches if asked.ft is None else 1)
    if shares_load:
        count = asked.switches or min(max(count, math.ceil(load)), MAX_SWITCHES)
        load /= count
    if count < least:
        raise PlacedError((*place, "switches"), f"{why} at least {least} switches")

    demand = tuple(
        _first_given(
            getattr(asked, resource), low + math.ceil((high - low) * min(load, 1)) if load else usual
        )
        for resource, usual, (low, high) in zip(RESOURCES, service.per_task, service.bounds, strict=True)
    )
    bounds = _sram_bounds(place, asked, demand[SRAM])
    demand = (*demand[:SRAM], bounds.asked, *demand[SRAM + 1 :])
    p4v = frozenset(service.p4v & (asked.p4v or service.p4v))
    obstacle = None
    if not p4v:
        obstacle = f"it is written only for P4 version {min(service.p4v)}"
    elif load > 1:
        obstacle = f"tp is {load:.1f} times what one of its switches can carry"
    switches = SwitchNeed(
        count,
        demand,
        service.shape,
        asked.locality,
        p4v,
        service.offload,
        bounds if 0 < bounds.least < bounds.most else None,
        bool(asked.min_sram or asked.max_sram),
    )
    return Implementation(
        name, replace(full, count=kept, replicas=service.replicas) if kept else None, switches, own, obstacle
    )


def _sram_bounds(place: Place, asked: _ServiceParameters, sram: int) -> SramBounds:
    """A stated `sram` stands in for each bound that is left out. One by the rule gives way to the bounds."""
    least, most = asked.min_sram, asked.max_sram
    if least and most and least > most:
        raise PlacedError((*place, "min-sram"), "it is more than max-sram")
    if asked.sram is None:
        sram = min(max(sram, least or 0), most or max(sram, least or 0))
        return SramBounds(least or -(-sram // MOST_SHRINKING), sram, most or sram * MOST_GROWTH)
    if not (least or sram) <= sram <= (most or sram):
        raise PlacedError((*place, "sram"), "it must lie between min-sram and max-sram")
    return SramBounds(least or sram, sram, most or sram)


def _serving(traffic: Traffic, implementation: Implementation, compstore: CompStore) -> Implementation:
    """With an obstacle, if it is a service for another pattern."""
    if implementation.obstacle or not implementation.switches:
        return implementation
    effect = compstore.services[implementation.name].traffic
    if effect and effect.pattern == traffic.pattern:
        return implementation
    return replace(implementation, obstacle=f"it does not serve the pattern {traffic.pattern}")


def _fewest_switches(service: Service, asked: _ServiceParameters, kept: int, workers: int) -> tuple[int, str]:
    if asked.ft is not None:
        return asked.ft + 1, f"ft {asked.ft} needs"
    why = f"{workers} workers need" if service.shape == "tree" else f"{kept} servers need"
    return service.fewest_switches(workers, kept), why


def _first_given(override: int | None, by_rule: int) -> int:
    return by_rule if override is None else override
