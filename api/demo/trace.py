"""The scenario that plays a trace's first jobs on the testbed.

Each job becomes a request, with the INC alternatives and demands that the simulator would draw for it.
It is cut down to what a testbed can run, and the time between arrivals is skipped.
"""

import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hire.common.documents import validate
from hire.common.errors import InputError
from hire.common.types import Json
from hire.common.units import PERCENT
from hire.demo.context import DemoContext
from hire.demo.workloads import WORKLOADS, composite_for, exercise
from hire.scheduler.model.jobs import Group, Job
from hire.scheduler.requests.compstore import load_compstore
from hire.sim.config import SimConfig
from hire.sim.models.inc import trace_jobs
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


def trace_scenario(path: Path, jobs: int, seed: int) -> Callable[[DemoContext], None]:
    """Reads the trace now, so that a bad one is refused before a testbed is started."""
    trace = load_trace(validate(SimConfig, {"trace": path, "topology": "fat-tree:4", "seed": seed}))
    first = islice(trace_jobs(trace, load_compstore(), seed=seed, services=list(WORKLOADS)), jobs)
    if not (arrivals := [_arrival(job, number) for number, job in enumerate(first, 1)]):
        raise InputError(f"{path} holds no job that can be played")
    return partial(_play, arrivals)


def _containers(group: Group) -> Json:
    cpu, mem = group.demand
    return {
        "containers": min(group.count, CONTAINERS_A_GROUP),
        "cpu": f"{max(cpu, 1)}m",
        "mem": f"{max(mem, 1)}B",
    }


def _arrival(job: Job, number: int) -> _Arrival:
    originals = [group for group in job.groups if not (group.flavor and group.flavor.inc)][:GROUPS_A_JOB]
    names = {group: f"g{i}" for i, group in enumerate(originals, 1)}
    composites, services = {}, {}
    for group, name in names.items():
        composite: Json = {"template": "server", "implementations": {}}
        for flavor in group.flavor.composite.flavors if group.flavor else ():
            if on_switches := [each for each in flavor.groups if each.service is not None]:
                stages, sram, recirculation = on_switches[0].demand
                demand = {
                    "rmt-stages": stages,
                    "sram": f"{sram}B",
                    "recirculation": f"{recirculation / PERCENT}%",
                }
                switches = min(sum(each.count for each in on_switches), SWITCHES_AN_INSTANCE)
                composite, services[name] = (
                    composite_for(flavor.name, switches=switches, **demand),
                    flavor.name,
                )
        composite["implementations"]["server"] = _containers(group)
        composites[name] = composite
    request = {
        "name": f"{number}-{re.sub(r'[^A-Za-z0-9_.-]', '_', job.name)[:40]}",
        "priority": "high" if job.high_priority else "low",
        "composites": composites,
        "connections": [
            [name, names[other]] for group, name in names.items() for other in group.links if other in names
        ],
    }
    end = max(group.arrival + (group.duration or float("inf")) for group in originals)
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
        placed = stage.cluster.submit(request, wait=60)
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
