"""The CompStore: the operator's catalogue of templates, INC services, switch types and quotas."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from hire.common.documents import FormatVersion, Keyword, Name, PlacedError, Section, document, fold, validate
from hire.common.errors import unknown
from hire.common.units import (
    PERCENT,
    Amount,
    Cores,
    Count,
    Gpus,
    Percent,
    Rate,
    Size,
    parse_count,
    parse_percent,
    parse_size,
)
from hire.scheduler.model import SERVER, Cluster
from hire.scheduler.model.quotas import Quota, Quotas
from hire.scheduler.model.shapes import Shape
from hire.scheduler.model.traffic import Offload, Pattern
from hire.topologies.graph import Topology
from hire.topologies.loader import Preset, check_services, load
from hire.topologies.machines import P4Versions, ServerResources, SwitchType, as_list, further_names

MAX_CONTAINERS = 10_000

Quorum = Literal["majority", "one"]
RESOURCES = ("rmt_stages", "sram", "recirculation")
"""As fields are named, in the ledger's order."""


class Demand(NamedTuple):
    """Of one resource: once for all tasks of a service on a switch, and for each of them."""

    shared: int = 0
    per_task: int = 0


def _demand_in(parse: Callable[[object], int]) -> PlainValidator:
    def demand(text: object) -> Demand:
        """`8(shareable) + 1` has both parts."""
        shared = per_task = 0
        for part in str(text).split("+"):
            amount, marked = re.subn(r"\(\s*(shareable|sharable|shared)\s*\)", "", part, flags=re.IGNORECASE)
            if marked:
                shared += parse(amount.strip())
            else:
                per_task += parse(amount.strip())
        return Demand(shared, per_task)

    return PlainValidator(demand)


class Range(Section):
    """The least and the most that one task takes, for resources that vary."""

    rmt_stages: tuple[Count, Count] | None = None
    sram: tuple[Size, Size] | None = None
    recirculation: tuple[Percent, Percent] | None = None

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        for resource in RESOURCES:
            if (bounds := getattr(self, resource)) and bounds[0] > bounds[1]:
                raise PlacedError((str(fold(resource)),), "give the least first, then the most")
        return self


class Effect(Section):
    """What a service does to traffic."""

    pattern: Annotated[Pattern, BeforeValidator(fold)]
    """The one that it serves."""
    absorbs: Percent = 0
    """Of a shuffle's bytes or of requests: the share that goes no further than its switches."""
    recirculates: Percent = 0
    """Of the bytes that a switch takes in."""
    window: Annotated[Percent, Field(gt=0)] | None = None
    """The share of its SRAM that holds data in flight, if that bounds its rate."""

    @model_validator(mode="after")
    def _sums_everything(self) -> Self:
        if self.absorbs and self.pattern == "allreduce":
            raise PlacedError(("absorbs",), "a switch sums all of an allreduce, so leave this out")
        return self


class Service(Section):
    """An INC service: its shape, and its demand on each switch."""

    shape: Annotated[Shape, BeforeValidator(fold)] = "single"
    switches: Annotated[Count, Field(ge=1)] = 1
    fan_in: Annotated[Count, Field(ge=2)] | None = None
    p4v: P4Versions = frozenset({14, 16})
    rmt_stages: Annotated[Demand, _demand_in(parse_count)] = Demand()
    sram: Annotated[Demand, _demand_in(parse_size)] = Demand()
    recirculation: Annotated[Demand, _demand_in(parse_percent)] = Demand()
    range: Range = Range()
    full_load: Annotated[Rate, Field(gt=0)] | None = None
    """The `tp` at which a task takes the top of its ranges."""
    servers_kept: Percent = 100 * PERCENT
    parameters: Mapping[Keyword, Count] = {}
    """Its own request keys, with their defaults. Its driver reads them."""
    replicas: Annotated[Quorum, BeforeValidator(fold)] | None = None
    """If its servers hold replicas, as do those of its server flavor: how many of them must live."""
    traffic: Effect | None = None

    def kept(self, servers: int) -> int:
        """Of the server flavor's."""
        return -(-servers * self.servers_kept // (100 * PERCENT))

    def fewest_switches(self, workers: int, servers: int) -> int:
        """That `fan-in` allows. A binary tree of 2n - 1 switches has n leaves."""
        if self.fan_in is None:
            return 1
        if self.shape == "tree":
            return 2 * -(-workers // self.fan_in) - 1
        return max(1, -(-servers // self.fan_in))

    @property
    def offload(self) -> Offload:
        """What it does to traffic, in the model's units."""
        effect, whole = self.traffic, 100 * PERCENT
        if effect is None:
            return Offload(self.shape, self.fan_in)
        shares = (effect.absorbs / whole, effect.recirculates / whole, (effect.window or 0) / whole)
        return Offload(self.shape, self.fan_in, *shares)

    @property
    def shared(self) -> tuple[int, ...]:
        return tuple(getattr(self, resource).shared for resource in RESOURCES)

    @property
    def per_task(self) -> tuple[int, ...]:
        return tuple(getattr(self, resource).per_task for resource in RESOURCES)

    @property
    def bounds(self) -> tuple[tuple[int, int], ...]:
        """For each resource, the least and the most that one task takes."""
        return tuple(
            getattr(self.range, resource) or (fixed, fixed)
            for resource, fixed in zip(RESOURCES, self.per_task, strict=True)
        )


class ServerParameters(ServerResources):
    """A composite's containers: how many, what each takes, and where they may go."""

    containers: Annotated[Count, Field(ge=1, le=MAX_CONTAINERS)] = 1
    spread: Annotated[Literal["server", "rack", "none"], BeforeValidator(fold)] | None = None
    """What no two of them may share. By default replicas are kept as far apart as there is room for."""
    hosts: Annotated[frozenset[Name], BeforeValidator(as_list), Field(min_length=1)] | None = None


class Template(Section):
    """A kind of composite, and the services that can stand in for its servers."""

    server: ServerParameters = ServerParameters()
    """What a request that leaves them out gets."""
    implementations: tuple[Keyword, ...] = ()
    """Its INC services. Every template can also run on servers."""


class TenantQuota(Section):
    """The most that one tenant's tasks may take together. What is left out is not limited."""

    cpu: Cores | None = None
    mem: Size | None = None
    gpu: Gpus | None = None
    resources: Annotated[Mapping[Keyword, Amount], AfterValidator(further_names)] = {}
    rmt_stages: Count | None = None
    sram: Size | None = None
    recirculation: Annotated[int, BeforeValidator(lambda share: parse_percent(share, summed=True))] | None = (
        None
    )

    @property
    def limits(self) -> Quota:
        servers = {"cpu": self.cpu, "mem": self.mem, "gpu": self.gpu, **self.resources}
        switches = {"stages": self.rmt_stages, "sram": self.sram, "recirculation": self.recirculation}
        return Quota(*({k: v for k, v in each.items() if v is not None} for each in (servers, switches)))


class CompStore(Section):
    """The operator's catalogue."""

    version: FormatVersion = 1
    templates: Mapping[Keyword, Template] = {}
    services: Mapping[Keyword, Service] = {}
    switch_types: Mapping[Keyword, SwitchType] = {}
    quotas: Mapping[Name, TenantQuota] = {}
    """By tenant."""
    default_quota: TenantQuota | None = None
    """Of each tenant that `quotas` does not name."""
    _documents: tuple[object, ...] = ()

    @property
    def documents(self) -> tuple[object, ...]:
        """The content of the files that it was made from."""
        return self._documents

    def topology(self, spec: str | Path, preset: Preset | None = None) -> Topology:
        return load(spec, self.services, self.switch_types, preset)

    def cluster(self, topology: Topology) -> Cluster:
        """An empty ledger."""
        named = {tenant: quota.limits for tenant, quota in self.quotas.items()}
        default = self.default_quota.limits if self.default_quota else None
        shared = {name: service.shared for name, service in self.services.items()}
        return Cluster(topology, shared, Quotas(named, default) if named or default else None)


def load_compstore(path: str | Path | None = None) -> CompStore:
    """The built-in CompStore, with a user's file added. An entry of the same name replaces ours."""
    if path is None:
        return _builtin()
    with document(Path(path)) as data:
        return extend(_builtin(), data)


@cache
def _builtin() -> CompStore:
    with document(Path(__file__).with_name("compstore.yaml")) as data:
        return extend(CompStore(), data)


def extend(base: CompStore, data: object) -> CompStore:
    """`base`, with the content of a CompStore file added."""
    added = validate(CompStore, data)
    if SERVER in added.services:
        raise PlacedError(("services", SERVER), "this name is kept for the server flavor")
    services = dict(base.services)
    for name, entry in added.services.items():
        # What it does is not changed by giving it another demand.
        old = base.services.get(name, entry)
        inherited = {"replicas": entry.replicas or old.replicas, "traffic": entry.traffic or old.traffic}
        services[name] = entry.model_copy(update=inherited)
    check_services(added.switch_types, services)
    for name, template in added.templates.items():
        for service in template.implementations:
            if service not in (SERVER, *services):
                place = ("templates", name, "implementations")
                raise PlacedError(place, unknown("service", service, services))
    extended = base.model_copy(
        update={
            "templates": {**base.templates, **added.templates},
            "services": services,
            "switch_types": {**base.switch_types, **added.switch_types},
            "quotas": {**base.quotas, **added.quotas},
            "default_quota": added.default_quota or base.default_quota,
        }
    )
    extended._documents = (*base.documents, data)
    return extended
