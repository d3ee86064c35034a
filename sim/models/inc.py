"""Turns a trace into jobs, and gives some of them INC alternatives as the published evaluation does."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from operator import attrgetter
from random import Random
from typing import NamedTuple

import polars as pl

from hire.common.errors import HireWarning, InputError, unknown
from hire.common.units import PERCENT
from hire.scheduler.model import SERVER, Composite, Flavor, Gang, Group, Job, ServerPool
from hire.scheduler.model.pools import STAGES
from hire.scheduler.model.shapes import Shape
from hire.scheduler.requests.compstore import CompStore, load_compstore
from hire.sim.models.requests import TimedRequest
from hire.sim.models.stated import (
    Statement,
    add_choice,
    add_exchange,
    check_statement,
    parse_statement,
    pin,
    serving,
)
from hire.sim.traces.trace import GROUPS, Trace

NEVER_REQUESTED = ("daiet",)
"""The published runs leave it out, although switches may be set up for it."""
COMPOSITE_PERCENT = 35
LARGEST_SAVING = 0.1
LARGEST_DRIFT = 0.02
_MB, _KB = 10**6, 10**3
_NOTHING = Statement()


class _Row(NamedTuple):
    """As in `GROUPS`."""

    job: str
    group: str
    high_priority: bool
    resident: bool
    arrival: int
    duration: int | None
    tasks: int
    cpu: int
    mem: int
    parents: list[str]
    tenant: str | None
    gpu: int
    gpu_models: str | None
    gang: bool
    traffic: str | None


@dataclass(slots=True)
class _Ends:
    """Where the links of a trace's group attach to its variants."""

    entries: list[Group]
    exits: list[Group]


def trace_jobs(
    trace: Trace,
    compstore: CompStore,
    mu: float = 1,
    seed: int = 0,
    services: Sequence[str] | None = None,
    tenants: int = 1,
    servers: ServerPool | None = None,
) -> Iterator[Job]:
    """The trace's jobs in order of arrival, made one at a time. A share `mu` of them has INC alternatives.

    A row that names no service draws one from `services`, in which a name may come several times. By default
    they are all of the CompStore's but DAIET, or none if the trace states any traffic or service. A job that
    has no owner goes to one of so many `tenants`. GPUs are demanded of `servers`.
    """
    statements = trace.groups.select("job", "traffic").drop_nulls().unique("traffic", maintain_order=True)
    for job, cell in statements.iter_rows():
        check_statement(job, parse_statement(cell), compstore)
    if services is None:
        services = [
            name for name in compstore.services if name not in NEVER_REQUESTED and statements.is_empty()
        ]
    for name in services:
        if name not in compstore.services:
            raise InputError(unknown("service", name, compstore.services))
    if compstore.quotas:
        _warn_of_idle_quotas(trace, compstore, tenants)
    maker = _JobMaker(compstore, services, mu, Random(seed), _draw_tenants(tenants, seed), servers)
    return (
        maker.request(trace.requests[name]) if name in trace.requests else maker.job(list(rows))
        for name, rows in groupby(_rows_by_job(trace), attrgetter("job"))
    )


def _drawn_names(tenants: int) -> list[str]:
    return [f"tenant{n + 1}" for n in range(tenants)]


def _warn_of_idle_quotas(trace: Trace, compstore: CompStore, tenants: int) -> None:
    owners = {*trace.groups["tenant"].unique(), *(timed.request.tenant for timed in trace.requests.values())}
    for name in sorted(compstore.quotas.keys() - owners - set(_drawn_names(tenants * (None in owners)))):
        warnings.warn(f"the quota of {name} has no effect, since no job is theirs", HireWarning, stacklevel=2)


def _draw_tenants(tenants: int, seed: int) -> Iterator[str]:
    """By Zipf's law: tenant n gets 1 / n as many jobs as the first."""
    random = Random(f"tenants {seed}")
    names = _drawn_names(tenants)
    weights = list(accumulate(1 / (n + 1) for n in range(tenants)))
    while True:
        yield from random.choices(names, cum_weights=weights, k=1000)


def _rows_by_job(trace: Trace) -> Iterator[_Row]:
    of_job = pl.col("arrival", "row").min().over("job").name.prefix("job_")
    order = trace.groups.select("job", "arrival").with_row_index("row").with_columns(of_job)
    rows = order.sort("job_arrival", "job_row", "arrival", "row")["row"]
    del order
    groups = trace.groups.select(GROUPS.names())
    for first in range(0, len(rows), 10_000):
        yield from map(_Row._make, groups[rows.slice(first, 10_000)].iter_rows())


def switch_tasks(shape: Shape, tasks: int) -> int:
    """How many switches accelerate a group of `tasks`. For a tree, how many its root has."""
    if shape == "single":
        return max(1, tasks // 9000)
    if shape == "chain":
        return max(3, 3 * tasks // 1000)
    return max(1 if shape == "tree" else 3, math.ceil(math.log(tasks)))


class _JobMaker:
    def __init__(
        self,
        compstore: CompStore,
        services: Sequence[str],
        mu: float,
        random: Random,
        tenants: Iterator[str],
        servers: ServerPool | None,
    ) -> None:
        self._compstore = compstore
        self._services = services
        self._position = {name: position for position, name in enumerate(compstore.services)}
        self._demands = {name: _possible_demands(each.bounds) for name, each in compstore.services.items()}
        built_in = load_compstore().services
        self._own_keys = {
            name: each.model_fields_set
            for name, each in compstore.services.items()
            if each != built_in.get(name)
        }
        """What a user's entries state. For the others, the published rules give the numbers of tasks."""
        self._mu = mu
        self._random = random
        self._tenants = tenants
        self._servers = servers
        self._least_used: list[str] = []
        self._jobs = self._jobs_with_inc = 0

    def job(self, rows: list[_Row]) -> Job:
        first = rows[0]
        job = Job(first.job, first.arrival, first.high_priority, tenant=first.tenant or next(self._tenants))
        statements = [_NOTHING if row.traffic is None else parse_statement(row.traffic) for row in rows]
        choices = self._choices(statements) if not first.resident else []
        keeps_inc = any(choices) and self._gets_inc()
        ends = []
        for position, row in enumerate(rows):
            group = Group(row.group, job, row.tasks, (row.cpu, row.mem), row.arrival, row.duration)
            first_variant = len(job.groups)
            job.groups.append(group)
            services = choices[position] if keeps_inc else ()
            if (statement := statements[position]).traffic:
                ends.append(self._add_traffic(group, statement, services))
            elif services:
                ends.append(self._add_alternative(group, statement.service or self._next_service()))
            else:
                ends.append(_Ends([group], [group]))
            for variant in job.groups[first_variant:] if row.gpu else ():
                works = variant in ends[-1].entries if variant.exchanges else not variant.on_switches
                if self._servers and works:
                    self._servers.demand_extras(variant, {"gpu": row.gpu})
                    if row.gpu_models:
                        self._servers.demand_gpu_models(variant, row.gpu_models.split("|"))
            if row.gang or statement.traffic:
                Gang(job.groups[first_variant:])
        named = {row.group: its_ends for row, its_ends in zip(rows, ends, strict=True)}
        for row, child in zip(rows, ends, strict=True):
            for name in dict.fromkeys(row.parents):
                if (parent := named.get(name, child)) is not child:
                    for group in parent.exits:
                        group.links += child.entries
        return job

    def request(self, timed: TimedRequest) -> Job:
        return timed.job(timed.has_choice and self._gets_inc())

    def _choices(self, statements: list[Statement]) -> list[Sequence[str]]:
        """For each row of a job: the services that it may get."""
        if statements.count(_NOTHING) == len(statements):
            drawing = -(-len(statements) * COMPOSITE_PERCENT // 100)
            return [self._services] * drawing + [()] * (len(statements) - drawing)
        choices: list[Sequence[str]] = []
        for traffic, service, _ in statements:
            if service:
                choices.append([service] if service != SERVER else [])
            else:
                choices.append(serving(traffic, self._services, self._compstore) if traffic else [])
        return choices

    def _add_traffic(self, group: Group, statement: Statement, services: Sequence[str]) -> _Ends:
        assert statement.traffic
        workers = [group]
        if services:
            service = self._random.choice(services)
            demand = self._demand(service, group.count)
            workers = add_choice(group, statement, service, demand, self._compstore)
        else:
            add_exchange(group, statement.traffic, statement.servers)
        for variant in workers if statement.traffic.senders and self._servers else ():
            assert self._servers
            pin(variant, statement.traffic, self._servers.size)
        return _Ends(workers, workers)

    def _gets_inc(self) -> bool:
        """At random, unless the share so far has drifted too far from mu."""
        drift = self._jobs_with_inc / self._jobs - self._mu if self._jobs else 0
        gets = drift < 0 if abs(drift) > LARGEST_DRIFT else self._random.random() < self._mu
        self._jobs += 1
        self._jobs_with_inc += gets
        return gets

    def _next_service(self) -> str:
        if not self._least_used:
            self._least_used = self._random.sample(self._services, len(self._services))
        return self._least_used.pop()

    def _demand(self, service: str, tasks: int) -> tuple[int, ...]:
        options = list(self._demands[service])
        if service == "r2p2":
            options[STAGES] = options[STAGES][: max(1, tasks - 1)]
        return tuple(map(self._random.choice, options))

    def _reduced(self, amount: int) -> int:
        return math.ceil(amount * (1 - LARGEST_SAVING + LARGEST_SAVING * self._random.random()))

    def _add_alternative(self, original: Group, service: str) -> _Ends:
        """Make a composite of the group and of an INC flavor: fewer, shorter server tasks, and switches."""
        job, entry, stated = (
            original.job,
            self._compstore.services[service],
            self._own_keys.get(service, set()),
        )
        name, arrival = f"{original.name}/{service}", original.arrival
        shape = entry.shape
        duration = original.duration and self._reduced(original.duration)
        demand = self._demand(service, original.count)
        kept = self._reduced(original.count)
        if "servers_kept" in stated:
            kept = entry.kept(original.count)
        servers = Group(f"{name}/servers", job, kept, original.demand, arrival, duration)
        groups = [servers]

        def on_switches(count: int) -> Group:
            groups.append(
                Group(f"{name}/{len(groups)}", job, count, demand, arrival, duration, self._position[service])
            )
            return groups[-1]

        by_rule = not stated.isdisjoint(("switches", "fan_in"))
        count = max(entry.switches, entry.fewest_switches(original.count, kept))
        root = on_switches(count if by_rule else switch_tasks(shape, original.count))
        leaves = [root]
        if shape == "tree" and not by_rule:
            while len(groups) - 2 < root.count - 1:
                for parent in leaves:
                    parent.links += [on_switches(1), on_switches(1)]
                leaves = [child for parent in leaves for child in parent.links]
        elif kept and shape != "tree":
            root.links.append(servers)
        servers.links += leaves
        if not kept:
            groups.remove(servers)

        composite = Composite(original.name)
        composite.flavors = [Flavor(SERVER, composite, [original]), Flavor(service, composite, groups)]
        for flavor in composite.flavors:
            for group in flavor.groups:
                group.flavor = flavor
        job.groups += groups
        job.composites.append(composite)
        in_front = shape in ("front", "mesh") or not kept
        return _Ends(
            [original, root if in_front else servers],
            [original, root if in_front or shape == "tree" else servers],
        )


def _possible_demands(bounds: tuple[tuple[int, int], ...]) -> list[range]:
    """For each resource. SRAM comes in whole MB if both its bounds do, and otherwise in kB."""
    _, sram, _ = bounds
    steps = (1, _KB if any(bound % _MB for bound in sram) else _MB, PERCENT)
    return [range(least, most + 1, step) for (least, most), step in zip(bounds, steps, strict=True)]
