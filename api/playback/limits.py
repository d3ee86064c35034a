"""What a testbed cannot play."""

import warnings
from collections.abc import Iterator, Sequence

from hire.common.errors import HireWarning, InputError
from hire.common.units import format_size
from hire.controlplane.lifecycle.catalogue import Catalogue
from hire.controlplane.lifecycle.instances import MAX_TASKS
from hire.playback.requests import RequestWriter, Row
from hire.playback.traffic import TEMPLATES
from hire.scheduler.model import SERVER
from hire.scheduler.requests.compstore import MAX_CONTAINERS
from hire.scheduler.requests.parsing import parse_request
from hire.sim.config import SimConfig
from hire.sim.traces.trace import Trace

MOST_ROWS = 1000
LONGEST_S = 3600
LONG_S = 120
"""A run that takes longer says so before it starts, since it is silent until a job ends."""
MOST_STEP_BYTES = 16_000_000
MOST_WORKERS = 32
MOST_CONNECTIONS = 256
"""Of one shuffle. Each is a thread."""


def check_trace(config: SimConfig, trace: Trace) -> None:
    if trace.requests:
        raise InputError("--trace takes no request file here; give one with commands as an argument")
    if (rows := len(trace.groups)) > MOST_ROWS:
        raise InputError(f"a testbed plays at most {MOST_ROWS:,} rows, and the trace has {rows:,}")
    if config.network == "none" and trace.groups["traffic"].str.json_path_match("$.pattern").count():
        raise InputError("traffic needs links that are slower than this machine: try --bandwidth 1Mbit")


def check_row(row: Row, writer: RequestWriter, catalogue: Catalogue, start: int) -> None:
    """`start` is the trace time at which the run begins."""
    try:
        for obstacle in _obstacles(row, writer, start):
            raise InputError(obstacle)
        request = parse_request(writer.request(1, [row]), writer.compstore)
        if row.service:
            implementation = request.composites[row.serving].implementations[row.service]
            if cause := implementation.obstacle or catalogue.why_not_live(implementation):
                raise InputError(f"{row.service} cannot run: {cause}")
    except InputError as error:
        job = row.original.job.name[:40]
        raise InputError(f"job {job!r} cannot be played on a testbed: {error}") from None


def warn_if_long(rows: Sequence[Row], writer: RequestWriter, start: int) -> None:
    end_s, job = max((_earliest_end_s(row, writer, start), row.original.job.name) for row in rows)
    if end_s > LONG_S:
        message = f"a testbed plays in real time, in which job {job[:40]!r} cannot end before {end_s:,.0f} s"
        warnings.warn(message, HireWarning, stacklevel=3)


def _earliest_end_s(row: Row, writer: RequestWriter, start: int) -> float:
    group, traffic = row.original, row.traffic
    least_s = (group.duration or 0) / 1000
    if traffic and group.count > 1:
        least_s = max(least_s, traffic.steps * traffic.bytes * 8 / writer.cluster.topology.bandwidths.max())
    return (group.arrival - start) / 1000 + least_s


def _obstacles(row: Row, writer: RequestWriter, start: int) -> Iterator[str]:
    group, traffic = row.original, row.traffic
    if traffic and traffic.senders:
        yield "it is a recorded shuffle, between servers that it names"
    if group.duration is None:
        yield "it never ends"
    if group.count > MAX_CONTAINERS:
        yield f"a row has at most {MAX_CONTAINERS:,} tasks"
    if traffic and traffic.bytes > MOST_STEP_BYTES:
        yield f"a step has {format_size(round(traffic.bytes))}; the most is {format_size(MOST_STEP_BYTES)}"
    if (end_s := _earliest_end_s(row, writer, start)) > LONGEST_S:
        yield f"it would not end before {end_s:,.0f} s, and a run in real time lasts at most {LONGEST_S:,} s"
    if not traffic:
        return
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
