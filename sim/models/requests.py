"""Request files as a workload: what `hire submit` takes, with the key `arrival` added."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import polars as pl
from pydantic import BeforeValidator, Field

from hire.common.documents import MAX_REQUEST_BYTES, PlacedError, Section, document, fold, validate
from hire.common.units import Duration
from hire.scheduler.model import SERVER, Cluster, Gang, Job
from hire.scheduler.profiles.named import with_profiles_read
from hire.scheduler.requests.compstore import CompStore
from hire.scheduler.requests.expansion import expand
from hire.scheduler.requests.parsing import Implementation, Request, parse_request
from hire.sim.traces.rows import shaped
from hire.sim.traces.trace import GROUPS

_REQUEST_KEY = re.compile(r"""(^|[{,\r])\s*["']?composites["']?\s*:""", re.I | re.M)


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
    cluster: Cluster

    @property
    def has_choice(self) -> bool:
        return any(each.name != SERVER for options in self.options.values() for each in options)

    @property
    def has_traffic(self) -> bool:
        return any(composite.traffic for composite in self.request.composites.values())

    def job(self, keeps_inc: bool) -> Job:
        """Without `keeps_inc`, each composite that can run on servers does. All its tasks begin together."""
        options = {
            name: [each for each in options if each.name == SERVER and not keeps_inc] or options
            for name, options in self.options.items()
        }
        job = expand(self.request, options, self.cluster, self.arrival)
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
    request = parse_request(data, compstore)
    options = {name: _options(request, name) for name in request.composites}
    return [TimedRequest(request, t, options, cluster) for t in validate(_Arrivals, arrival).arrival]


def _options(request: Request, name: str) -> list[Implementation]:
    """Those that can run."""
    place, composite = ("composites", name), request.composites[name]
    if composite.traffic and request.duration is None:
        raise PlacedError((*place, "traffic"), "the request needs a duration, which is its computing time")
    offered = composite.implementations.values()
    if options := [each for each in offered if not each.obstacle]:
        return options
    raise PlacedError(place, "; ".join(f"{each.name} cannot run: {each.obstacle}" for each in offered))
