"""A recording's timeline: the one that its controllers wrote into it or, failing that, a replay's."""

import json
from collections.abc import Iterable
from itertools import tee
from pathlib import Path

from hire.common.errors import InputError
from hire.common.types import Json
from hire.controlplane.view.scene import describe_cluster, scene_of
from hire.controlplane.view.timeline import Timeline
from hire.scheduler.live.obstacles import CLOSED
from hire.scheduler.live.reasons import note_reasons
from hire.scheduler.live.recording import VIEW, recorded_cluster, replay
from hire.scheduler.live.report import report
from hire.scheduler.live.scheduler import LiveScheduler
from hire.view.document import Run

MOMENTS_SHOWN = 5000
_REPLAYED = (
    "This recording has only the scheduler's calls, which were replayed."
    " So it shows no traffic, containers, cut links or lost data."
)


def recorded_run(path: Path) -> Run:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            lines, again = tee(file)
            return _as_written(path.name, lines) or _replayed(path.name, again)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _as_written(title: str, lines: Iterable[str]) -> Run | None:
    """None if any controller has left no moments. It runs no policy."""
    timeline, clusters, firsts = Timeline(), [], 0
    for number, line in enumerate(lines, 1):
        try:
            event = json.loads(line) if line.strip() else {"call": None}
            if event["call"] == "start":
                clusters.append(describe_cluster(recorded_cluster(event)))
            elif event["call"] == VIEW:
                timeline.moments.append(
                    {key: event[key] for key in ("at", "first", "events", "changes", "load")}
                )
                firsts += bool(event["first"])
        except (LookupError, TypeError, ValueError):
            raise InputError(f"line {number} is not a line of a recording by `hire up --record`") from None
    if not clusters or firsts < len(clusters):
        return None
    _check_alike(clusters)
    timeline.thin_out(MOMENTS_SHOWN)
    return Run(title, clusters[0], timeline.moments)


def _replayed(title: str, lines: Iterable[str]) -> Run:
    timelines: dict[LiveScheduler, Timeline] = {}

    def watch(scheduler: LiveScheduler, now: int) -> None:
        for state in scheduler.requests.values():
            # A replay that follows the recorded decisions holds no round, and so notes no reasons.
            noted = {name: reasons.assignment for name, reasons in state.reasons.items()}
            if state.phase == "placed":
                note_reasons(
                    scheduler, state, [c for c, at in state.assignments.items() if noted.get(c) != at], now
                )
        cluster, status = scheduler.cluster, report(scheduler)
        for switch in scheduler.cordoned_switches:
            status["switches"][cluster.switches.names[switch]]["state"] = CLOSED
        status["dead_servers"] = [cluster.servers.names[server] for server in sorted(cluster.cordoned)]
        scene = scene_of(scheduler, status, cluster.topology, scheduler.cordoned_switches)
        timelines.setdefault(scheduler, Timeline()).observe(now, scene)

    played = replay(lines, watch)
    if not timelines:
        watch(played.scheduler, 0)
    clusters = [describe_cluster(scheduler.cluster) for scheduler in timelines]
    _check_alike(clusters)
    note = _REPLAYED
    if played.differences:
        note += f" The replay differs from what was recorded, first at line {played.differences[0]['line']}."
    return Run(title, clusters[0], [moment for each in timelines.values() for moment in each.moments], note)


def _check_alike(clusters: list[Json]) -> None:
    if any(cluster != clusters[0] for cluster in clusters):
        raise InputError(
            "it has runs on different clusters; put each `start` line's run in a file of its own"
        )
