"""What is submitted when, and what a testbed cannot play."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import polars as pl

from hire.common.errors import InputError
from hire.common.types import Json
from hire.common.units import format_size
from hire.controlplane.lifecycle.instances import MAX_TASKS
from hire.playback.requests import RequestWriter, Row, rows_of
from hire.playback.traffic import TEMPLATES
from hire.scheduler.model import SERVER, Cluster, Job
from hire.scheduler.requests.compstore import load_compstore
from hire.scheduler.requests.parsing import parse_request
from hire.sim.config import SimConfig
from hire.sim.run import drawn_jobs
from hire.sim.traces.sources import load_trace
from hire.sim.traces.trace import Trace

MOST_ROWS = 1000
LONGEST_S = 3600
MOST_STEP_BYTES = 16_000_000
MOST_WORKERS = 32
MOST_CONNECTIONS = 256
"""Of one shuffle. Each is a thread."""


class Submission(NamedTuple):
    """The rows of one job that arrive together, and so are one request."""

    arrival: int
    rows: list[Row]
    request: Json


class Plan(NamedTuple):
    """A trace that the testbed can play."""

    config: SimConfig
    trace: Trace
    cluster: Cluster
    """Empty."""
    jobs: list[Job]
    submissions: list[Submission]
    """In order of arrival."""


def plan(config: SimConfig) -> Plan:
    """The jobs are those that `hire sim` makes of the same configuration."""
    trace, compstore, cluster = load_trace(config), load_compstore(config.compstore), config.empty_cluster()
    if trace.requests:
        raise InputError("--trace takes no request file here; give one with commands as an argument")
    if len(trace.groups) > MOST_ROWS:
        raise InputError(
            f"a testbed plays at most {MOST_ROWS:,} rows, and the trace has {len(trace.groups):,}"
        )
    has_traffic = trace.groups.select(pl.col("traffic").str.json_path_match("$.pattern").count()).item()
    if has_traffic and config.network == "none":
        raise InputError("traffic needs links that are slower than this machine: try --bandwidth 1Mbit")
    jobs, writer = list(drawn_jobs(config, trace, cluster)), RequestWriter(compstore, cluster)
    submissions: list[Submission] = []
    for job in jobs:
        rows = sorted(rows_of(job), key=_arrival)
        try:
            for row in rows:
                for obstacle in _obstacles(row, writer, trace.start):
                    raise InputError(obstacle)
            for arrival, together in groupby(rows, _arrival):
                request = writer.request(len(submissions) + 1, part := list(together))
                parse_request(request, compstore)
                submissions.append(Submission(arrival, part, request))
        except InputError as error:
            raise InputError(f"job {job.name[:40]!r} cannot be played on a testbed: {error}") from None
    return Plan(config, trace, cluster, jobs, sorted(submissions, key=lambda each: each.arrival))


def _arrival(row: Row) -> int:
    return row.original.arrival


def _obstacles(row: Row, writer: RequestWriter, start: int) -> Iterator[str]:
    group, traffic = row.original, row.traffic
    if traffic and traffic.senders:
        yield "it is a recorded shuffle, between servers that it names"
    if group.filters:
        yield "it names GPU models, or needs GPUs that no server has"
    if group.duration is None:
        yield "it never ends"
    least_s = (group.duration or 0) / 1000
    if traffic and group.count > 1:
        least_s = max(least_s, traffic.steps * traffic.bytes * 8 / writer.cluster.topology.bandwidths.max())
    if (end_s := (group.arrival - start) / 1000 + least_s) > LONGEST_S:
        yield f"it would not end before {end_s:,.0f} s, and a run in real time lasts at most {LONGEST_S:,} s"
    if not traffic:
        return
    if traffic.bytes > MOST_STEP_BYTES:
        yield f"a step has {format_size(round(traffic.bytes))}; the most is {format_size(MOST_STEP_BYTES)}"
    servers = row.exchange(SERVER).servers
    if group.count > MOST_WORKERS or (servers and servers.count > MAX_TASKS):
        yield f"a row with traffic has at most {MOST_WORKERS} tasks and {MAX_TASKS} servers"
    if traffic.pattern == "shuffle" and group.count * (servers or group).count > MOST_CONNECTIONS:
        yield f"a shuffle has at most {MOST_CONNECTIONS} pairs of a worker and a reducer"
    if (template := writer.template(row)) not in TEMPLATES[traffic.pattern]:
        yield f"the clients of {row.service}'s template {template} send no {traffic.pattern}"
    if traffic.pattern == "shuffle" and row.service:
        reducers = row.exchange(row.service).servers
        if reducers and reducers.count > 1:
            yield f"{row.service} would keep {reducers.count} reducers, and its tree ends at only one"
