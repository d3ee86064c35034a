"""Request files as a workload: what `hire submit` takes, with the keys `arrival` and `traffic` added."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import polars as pl
from pydantic import BeforeValidator, Field

from hire.common.documents import MAX_REQUEST_BYTES, PlacedError, Section, document, fold, validate
from hire.common.units import PERCENT, Count, Duration, Percent, Size
from hire.scheduler.model import SERVER, Cluster, Exchange, Gang, Job
from hire.scheduler.model.traffic import Pattern, Traffic
from hire.scheduler.profiles.named import with_profiles_read
from hire.scheduler.requests.compstore import CompStore
from hire.scheduler.requests.expansion import expand
from hire.scheduler.requests.parsing import Implementation, Request, parse_request
from hire.sim.traces.native import MOST_STEPS
from hire.sim.traces.rows import shaped
from hire.sim.traces.trace import GROUPS

_REQUEST_KEY = re.compile(r"""(^|[{,\r])\s*["']?composites["']?\s*:""", re.I | re.M)


class _TrafficEntry(Section):
    pattern: Annotated[Pattern, BeforeValidator(fold)]
    bytes: Size
    steps: Annotated[Count, Field(ge=1, le=MOST_STEPS)] = 1
    overlap: Percent = 0


class _Arrivals(Section):
    arrival: Annotated[
        tuple[Duration, ...],
        BeforeValidator(lambda t: t if isinstance(t, list) else [t]),
        Field(min_length=1),
    ] = (0,)


@dataclass(frozen=True)
class TimedRequest:
    """One arrival of a request."""

    request: Request
    arrival: int
    options: Mapping[str, Sequence[Implementation]]
    traffic: Mapping[str, Traffic]
    """By the composite that its connected `server` composites exchange it through."""
    cluster: Cluster

    @property
    def has_choice(self) -> bool:
        return any(each.name != SERVER for options in self.options.values() for each in options)

    def job(self, keeps_inc: bool) -> Job:
        """Without `keeps_inc`, each composite that can run on servers does. All its tasks begin together."""
        options = {
            name: [each for each in options if each.name == SERVER and not keeps_inc] or options
            for name, options in self.options.items()
        }
        job = expand(self.request, options, self.cluster, self.arrival)
        composites = {composite.name: composite for composite in job.composites}
        for name, traffic in self.traffic.items():
            workers = [composites[partner].flavors[0].groups[0] for partner in self.request.partners(name)]
            for flavor, implementation in zip(composites[name].flavors, options[name], strict=True):
                kinds = {group.on_switches: group for group in flavor.groups}
                in_ring = traffic.pattern == "allreduce" and bool(implementation.parameters.get("ring"))
                Exchange(
                    name,
                    traffic,
                    workers,
                    kinds.get(False),
                    kinds.get(True),
                    in_ring,
                    implementation.switches.offload if implementation.switches else None,
                )
        Gang(list(job.groups))
        return job


def is_request(path: Path) -> bool:
    if path.suffix.lower() not in (".yaml", ".yml", ".json") or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(MAX_REQUEST_BYTES).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    return bool(_REQUEST_KEY.search(head.decode(errors="replace")))


def read_requests(paths: Sequence[Path], compstore: CompStore, cluster: Cluster) -> dict[str, TimedRequest]:
    """By job. A name that comes again becomes `NAME#2` and so on."""
    requests: dict[str, TimedRequest] = {}
    arrivals: dict[str, int] = {}
    for path in paths:
        with document(path, MAX_REQUEST_BYTES) as data:
            timed = _parse(with_profiles_read(data, path.parent), compstore, cluster)
        for each in timed:
            name = each.request.name
            arrivals[name] = arrivals.get(name, 0) + 1
            name += f"#{arrivals[name]}" * (arrivals[name] > 1)
            requests[name] = replace(each, request=replace(each.request, name=name))
    return requests


def request_rows(requests: Mapping[str, TimedRequest]) -> pl.DataFrame:
    """In the schema `GROUPS`, to count and order them: a row for each composite, with its containers."""
    rows = [
        (job, name, timed.arrival, timed.request.duration, most.count if most else 0)
        for job, timed in requests.items()
        for name, options in timed.options.items()
        for most in [max((each.servers for each in options), key=lambda need: need.count if need else 0)]
    ]
    table = pl.DataFrame(rows, ["job", "group", "arrival", "duration", "tasks"], orient="row")
    return shaped(table, GROUPS, cpu=pl.lit(1), mem=pl.lit(1))


def _without(section: Any, key: str) -> tuple[Any, dict[str, Any]]:
    """The section without the key, and the key on its own."""
    if not isinstance(section, Mapping):
        return section, {}
    own = {written: value for written, value in section.items() if fold(written) == key}
    return {written: value for written, value in section.items() if written not in own}, own


def _parse(data: Any, compstore: CompStore, cluster: Cluster) -> list[TimedRequest]:
    data, arrival = _without(data, "arrival")
    traffic: dict[str, Traffic] = {}
    for key, composites in _without(data, "composites")[1].items():
        for name, entry in composites.items() if isinstance(composites, Mapping) else ():
            data[key] = {**data[key], name: _without(entry, "traffic")[0]}
            for stated in _without(entry, "traffic")[1].values():
                own = validate(_TrafficEntry, stated, ("composites", name, "traffic"))
                traffic[str(name)] = Traffic(own.pattern, own.steps, own.bytes, own.overlap / (100 * PERCENT))
    request = parse_request(data, compstore)
    options = {name: _options(request, name, traffic.get(name), compstore) for name in request.composites}
    return [TimedRequest(request, t, options, traffic, cluster) for t in validate(_Arrivals, arrival).arrival]


def _options(
    request: Request, name: str, traffic: Traffic | None, compstore: CompStore
) -> list[Implementation]:
    """Those that can run, and that serve its traffic."""
    place = ("composites", name)
    if traffic and not request.partners(name):
        raise PlacedError((*place, "traffic"), "connect this composite to one of the template server")
    if traffic and request.duration is None:
        raise PlacedError((*place, "traffic"), "the request needs a duration, which is its computing time")
    options, cause = [], ""
    for each in request.composites[name].implementations.values():
        effect = compstore.services[each.name].traffic if each.switches else None
        if each.obstacle:
            cause = f"{each.name} cannot run: {each.obstacle}"
        elif traffic and each.switches and (effect and effect.pattern) != traffic.pattern:
            cause = f"{each.name} does not serve the pattern {traffic.pattern}"
        else:
            options.append(each)
    if not options:
        raise PlacedError(place, cause)
    return options
