"""The scenario that plays a trace's first jobs on the testbed.

Each job becomes a request, with the INC alternatives and demands that the simulator would draw for it.
It is cut down to what a testbed can run, and the time between arrivals is skipped.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hire.common.documents import validate
from hire.common.errors import InputError
from hire.common.types import Json
from hire.demo.context import DemoContext
from hire.demo.workloads import WORKERS, exercise
from hire.playback.requests import RequestWriter, rows_of
from hire.scheduler.model.jobs import Job
from hire.scheduler.requests.compstore import load_compstore
from hire.sim.config import SimConfig
from hire.sim.run import drawn_jobs
from hire.sim.traces.sources import load_trace

GROUPS_A_JOB = 8
CONTAINERS_A_GROUP = 4
SWITCHES_AN_INSTANCE = 7
JOBS_AT_ONCE = 16


class _Arrival(NamedTuple):
    """One job of the trace as a request, and when it starts and ends in ms of trace time."""

    request: Json
    services: dict[str, str]
    """The service that each composite with an INC flavor asks for."""
    start: int
    end: float


def trace_scenario(path: Path, topology: str, jobs: int, seed: int) -> Callable[[DemoContext], None]:
    """Reads the trace now, so that a bad one is refused before a testbed is started."""
    config = validate(SimConfig, {"trace": path, "topology": topology, "seed": seed})
    trace, cluster = load_trace(config), config.empty_cluster()
    if trace.requests:
        raise InputError(f"{path} is a request; give it to `hire run` or `hire submit`")
    writer = RequestWriter(load_compstore(), cluster, CONTAINERS_A_GROUP, SWITCHES_AN_INSTANCE)
    first = islice(drawn_jobs(config, trace, cluster), jobs)
    if not (arrivals := [_arrival(job, number, writer) for number, job in enumerate(first, 1)]):
        raise InputError(f"{path} holds no job that can be played")
    return partial(_play, arrivals)


def _arrival(job: Job, number: int, writer: RequestWriter) -> _Arrival:
    rows = rows_of(job)[:GROUPS_A_JOB]
    request = writer.request(number, rows)
    services = {row.serving: row.service for row in rows if row.service}
    for name in services:
        request["composites"][name]["workers"] = WORKERS
    end = max(row.original.arrival + (row.original.duration or float("inf")) for row in rows)
    return _Arrival(request, services, job.arrival, end)


def _play(arrivals: list[_Arrival], stage: DemoContext) -> None:
    ends: dict[str, float] = {}
    jobs_placed = 0
    for request, services, start, end in arrivals:
        stage.scene(f"Job {request['name']} arrives at {start / 1000:g} s")
        for name in sorted(ends, key=ends.__getitem__):
            if ends[name] <= start or len(ends) >= JOBS_AT_ONCE:
                stage.cancel(name)
                del ends[name]
        placed = stage.cluster.submit(request | {"movable": False}, wait=60)
        stage.collect_rounds()
        ends[request["name"]] = end
        if placed["state"] != "placed":
            stage.say(f"       it is {placed['state']}: {placed['reason']}")
            continue
        jobs_placed += 1
        for name, service in services.items():
            exercise(
                stage, f"{request['name']}/{name}", service, placed["composites"][name]["implementation"]
            )
    stage.check("a job was placed", None, jobs_placed > 0, f"{jobs_placed} of {len(arrivals)} jobs")
    stage.show()
    stage.scene("The remaining jobs end")
    for name in reversed(ends):
        stage.cancel(name)
    stage.check_clean()
