"""Rows of a trace that state their traffic or name a service, and the groups that each flavor of them has."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hire.common.errors import InputError, unknown
from hire.scheduler.model import SERVER, Composite, Exchange, Flavor, Group, SpreadLimits
from hire.scheduler.model.traffic import Offload, Traffic
from hire.scheduler.requests.compstore import CompStore


class Statement(NamedTuple):
    """What the column `traffic` holds."""

    traffic: Traffic | None = None
    service: str | None = None
    """`server` for none at all."""
    servers: int = 0
    """Parameter servers, reducers or stores, in the server flavor."""


def parse_statement(cell: str) -> Statement:
    fields = {key: value for key, value in json.loads(cell).items() if value is not None}
    service, servers = fields.pop("service", None), fields.pop("servers", 0)
    if "pattern" not in fields:
        return Statement(None, service)
    fields |= {key: tuple(each) for key, each in fields.items() if isinstance(each, list)}
    traffic = Traffic(**fields)
    return Statement(traffic, service, servers or int(traffic.pattern == "requests"))


def serving(traffic: Traffic, services: Sequence[str], compstore: CompStore) -> list[str]:
    """Those of the services that serve its pattern."""
    effects = ((name, compstore.services[name].traffic) for name in services)
    return [name for name, effect in effects if effect and effect.pattern == traffic.pattern]


def check_statement(job: str, statement: Statement, compstore: CompStore) -> None:
    traffic, service, _ = statement
    if service is None or service == SERVER:
        return
    if service not in compstore.services:
        raise InputError(f"job {job[:40]!r}: {unknown('service', service, [*compstore.services, SERVER])}")
    if traffic and service not in (able := serving(traffic, list(compstore.services), compstore)):
        raise InputError(
            f"job {job[:40]!r}: {service} does not serve the pattern {traffic.pattern}; choose from"
            f" {', '.join([*able, SERVER])}, or state its `traffic` in the CompStore"
        )


def pin(workers: Group, traffic: Traffic, servers: int) -> None:
    """A recorded shuffle has one task on each server that it names."""
    named = np.isin(np.arange(servers), [*traffic.senders, *traffic.receivers])
    workers.restrict("not in its shuffle", named)
    workers.spread = SpreadLimits(per_server=1, per_rack=workers.count)


def add_exchange(
    workers: Group,
    traffic: Traffic,
    servers: int,
    switches: Group | None = None,
    name: str | None = None,
    offload: Offload | None = None,
) -> list[Group]:
    """Returns its groups. Those on servers, but for the workers, are made here, with the workers' demand."""
    serving = None
    if servers:
        serving = Group(
            f"{workers.name}/servers", workers.job, servers, workers.demand, workers.arrival, workers.duration
        )
    exchange = Exchange(name or workers.name, traffic, [workers], serving, switches, offload=offload)
    for other in exchange.groups[1:]:
        workers.links.append(other)
        other.links.append(workers)
    workers.job.groups += [group for group in exchange.groups if group not in workers.job.groups]
    return exchange.groups


def add_choice(
    original: Group, statement: Statement, name: str, demand: tuple[int, ...], compstore: CompStore
) -> list[Group]:
    """Make a composite of the server flavor and the service's, by the CompStore's rule for requests.

    Returns the workers of each.
    """
    job, service, traffic = original.job, compstore.services[name], statement.traffic
    assert traffic
    kept = service.kept(statement.servers)
    count = max(service.switches, service.fewest_switches(original.count, kept))
    position = list(compstore.services).index(name)
    workers = replace(original, name=f"{original.name}/{name}", links=[], running={})
    switches = Group(
        f"{workers.name}/switches", job, count, demand, original.arrival, original.duration, position
    )
    composite = Composite(original.name)
    composite.flavors = [
        Flavor(SERVER, composite, add_exchange(original, traffic, statement.servers)),
        Flavor(
            name, composite, add_exchange(workers, traffic, kept, switches, original.name, service.offload)
        ),
    ]
    for flavor in composite.flavors:
        for group in flavor.groups:
            group.flavor = flavor
    job.composites.append(composite)
    return [original, workers]
