"""A simulated run's timeline: scenes at some of its times, made from the result's tables."""

import json
from pathlib import Path

import numpy as np
import polars as pl
from polars import col

from hire.common.errors import InputError
from hire.common.types import Json
from hire.common.units import CORE, counted
from hire.controlplane.view.scene import Scene, describe_cluster, marks
from hire.controlplane.view.timeline import Timeline
from hire.scheduler.live.reasons import whereabouts
from hire.scheduler.live.report import amounts
from hire.scheduler.model.jobs import SERVER
from hire.scheduler.model.ledger import Cluster
from hire.sim.results.store import DETAIL_SCHEMAS, Result, TableName, load_result
from hire.sim.results.story import seconds, stories
from hire.view.document import Run

JOBS_SHOWN = 40
MOST_MOMENTS, FEWEST_MOMENTS = 300, 25
MACHINES_OF_ALL_MOMENTS = 120_000
"""A larger cluster gets fewer moments, which keeps the file near 10 MB."""
_NEED = pl.Struct(dict.fromkeys(("cpu", "mem", "stages", "sram", "recirculation"), pl.Int64))
_SWITCH_RESOURCES = ("stages", "sram", "recirculation")
_WITHOUT_DETAIL = (
    "This run had no --detail, so it shows when jobs came and went, but no machines, faults or reasons."
    " A job counts as waiting until one of its groups is wholly placed."
)


def simulated_run(folder: Path, start_ms: int | None, duration_ms: int | None) -> Run:
    result = load_result(folder)
    cluster = result.config.empty_cluster()
    scenes = _Scenes(result, cluster, start_ms, duration_ms)
    changes = scenes.times()
    machines = cluster.servers.size + cluster.switches.size if result.detailed else 1
    most = min(max(MACHINES_OF_ALL_MOMENTS // machines, FEWEST_MOMENTS), MOST_MOMENTS)
    times = (
        changes if len(changes) <= most else np.linspace(changes[0], changes[-1], most).astype(int).tolist()
    )
    timeline = Timeline(tasks_stay=False)
    for time in times:
        scene = scenes.at(time)
        timeline.observe(time, scene, {"activity": scene["counts"].get("running", 0)}, keep=True)
    notes = [] if result.detailed else [_WITHOUT_DETAIL]
    if len(times) < len(changes):
        notes.append(
            f"It has a moment every {seconds(times[1] - times[0])}; --start and --duration look closer."
        )
    if (hidden := len(scenes.jobs) - len(scenes.ever_shown)) > 0:
        notes.append(f"The list and the events leave out {hidden:,} of {counted(len(scenes.jobs), 'job')}.")
    told = stories(result, sorted(scenes.ever_shown))
    return Run(
        f"{folder.resolve().name} ({result.config.policy})",
        describe_cluster(cluster),
        timeline.moments,
        " ".join(notes),
        simulated=True,
        has_machines=result.detailed,
        stories={name: {key: story[key] for key in ("summary", "events")} for name, story in told.items()},
    )


def _during(start: str, end: str, first: int, last: int) -> pl.Expr:
    """The rows that last for some time between these two."""
    return (col(start) <= last) & (col(end).is_null() | (col(end) > first))


class _Scenes:
    """Makes the scenes of one span of a run, in the order of time. A job that is shown stays so."""

    def __init__(
        self, result: Result, cluster: Cluster, start_ms: int | None, duration_ms: int | None
    ) -> None:
        self._result, self._cluster = result, cluster
        self._shown: list[str] = []
        self._last_time = -1
        self.ever_shown: set[str] = set()
        jobs = self._read("jobs").filter(col("state") != "rejected")
        samples = self._read("samples")["time_ms"]
        known = pl.concat([jobs["arrival_ms"], jobs["end_ms"].drop_nulls(), samples]).to_numpy()
        if jobs.is_empty():
            raise InputError(f"{result.directory}: the run has no job to show")
        begins, ends = int(jobs["arrival_ms"].to_numpy().min()), int(known.max())
        self._first = begins if start_ms is None else max(start_ms, begins)
        self._last = ends if duration_ms is None else min((start_ms or begins) + duration_ms, ends)
        if self._first > self._last:
            raise InputError(f"{result.directory}: the run lasts from {seconds(begins)} to {seconds(ends)}")
        placed = self._read("groups", ~col("dead") & (col("started") >= col("tasks")))
        starts = placed.group_by("job").agg(start_ms=(col("arrival_ms") + col("latency_ms")).min())
        self.jobs = jobs.filter(_during("arrival_ms", "end_ms", self._first, self._last))
        self.jobs = self.jobs.join(starts, on="job", how="left").sort("arrival_ms", "job")
        tasks = self._read("tasks", _during("start_ms", "end_ms", self._first, self._last))
        self._tasks = tasks.with_columns(col("need").str.json_decode(_NEED)).unnest("need")
        self._faults = self._read("faults", col("kind") != "slow").sort("time_ms", maintain_order=True)
        self._wanted = self._read("composites").select("job", "composite", "service")
        self._links = {"-".join(ends): list(ends) for ends in cluster.topology.link_names}

    def _read(self, name: TableName, where: pl.Expr | bool = True) -> pl.DataFrame:
        if name in DETAIL_SCHEMAS and not self._result.detailed:
            return DETAIL_SCHEMAS[name].to_frame()
        return self._result.read(name, lambda table: table.filter(where))

    def times(self) -> list[int]:
        """All at which a scene changes."""
        starts = self._tasks["start_ms"] if self._result.detailed else self.jobs["start_ms"]
        columns = [self.jobs["arrival_ms"], self.jobs["end_ms"], starts, self._tasks["end_ms"]]
        times = pl.concat([*columns, self._faults["time_ms"]]).drop_nulls().to_numpy()
        listed: list[int] = np.unique(np.clip([self._first, *times], self._first, self._last)).tolist()
        return listed

    def at(self, time: int) -> Scene:
        tasks = self._tasks.filter(_during("start_ms", "end_ms", time, time))
        runs = col("job").is_in(tasks["job"].implode()) if self._result.detailed else col("start_ms") <= time
        jobs = self.jobs.filter(_during("arrival_ms", "end_ms", time, time))
        idle = pl.when(col("arrival_ms") == time).then(pl.lit("arriving")).otherwise(pl.lit("waiting"))
        jobs = jobs.with_columns(condition=pl.when(runs).then(pl.lit("running")).otherwise(idle))
        failed = self._faults.filter(col("time_ms") <= time).unique(["kind", "machine"], keep="last")
        down = {
            kind: sorted(failed.filter("failed", kind=kind)["machine"])
            for kind in ("switch", "server", "link")
        }
        return {
            "requests": self._requests(jobs, tasks, time),
            "switches": self._switches(tasks.filter("on_switches"), down["switch"]),
            "servers": _servers(tasks.filter(~col("on_switches")), down["server"]),
            "links": {link: self._links[link] for link in down["link"]},
            "counts": dict(sorted(jobs["condition"].value_counts().rows())),
        }

    def _requests(self, jobs: pl.DataFrame, tasks: pl.DataFrame, time: int) -> Json:
        """Free places in the list go to jobs that have just arrived, first to those with composites."""
        conditions = dict(jobs.select("job", "condition").rows())
        new = jobs.filter(col("arrival_ms") > self._last_time).sort(
            col("composites") == 0, maintain_order=True
        )
        self._shown = [*(name for name in self._shown if name in conditions), *new["job"][:JOBS_SHOWN]][
            :JOBS_SHOWN
        ]
        self._last_time = time
        self.ever_shown.update(self._shown)
        shown = col("job").is_in(self._shown)
        wanted = {(job, composite): service for job, composite, service in self._wanted.filter(shown).rows()}
        requests: Json = {
            name: {"name": name, "condition": conditions[name], "composites": {}} for name in self._shown
        }
        for row in tasks.filter(shown).iter_rows(named=True):
            flavor, service = row["flavor"] or SERVER, wanted.get((row["job"], row["composite"]))
            fresh: Json = {"implementation": flavor, "switches": [], "servers": [], "costs": []}
            fresh["fell_back_from"] = [service] if service and flavor == SERVER else []
            composite = requests[row["job"]]["composites"].setdefault(row["composite"] or row["group"], fresh)
            if row["machine"] not in (machines := composite["switches" if row["on_switches"] else "servers"]):
                machines.append(row["machine"])
            if row["terms"] and not composite["costs"]:
                composite["costs"].append({"machine": row["machine"], "terms": json.loads(row["terms"])})
        for request in requests.values():
            for composite in request["composites"].values():
                composite["where"] = whereabouts(composite)
            request |= {"marks": marks(request), "links": []}
        return requests

    def _switches(self, tasks: pl.DataFrame, down: list[str]) -> Json:
        """A service's shared demand counts once on a switch."""
        shared = dict(zip(self._cluster.services, self._cluster.switches.shared, strict=True))
        rows: dict[str, list[Json]] = {name: [] for name in down}
        for row in tasks.iter_rows(named=True):
            rows.setdefault(row["machine"], []).append(row)
        switches = {}
        for name, held in rows.items():
            services = sorted({row["flavor"] or row["group"] for row in held})
            needs = [np.array([row[key] for key in _SWITCH_RESOURCES]) for row in held]
            contexts = sum((shared.get(service, 0) for service in services), np.zeros(3, np.int64))
            switches[name] = {
                "state": "down" if name in down else "up",
                "services": services,
                "shared": amounts(*contexts),
                "used": amounts(*sum(needs, contexts)),
                "parts": [
                    {"request": row["job"], "service": row["flavor"] or row["group"]} | amounts(*need)
                    for row, need in zip(held, needs, strict=True)
                ],
            }
        return switches


def _servers(tasks: pl.DataFrame, down: list[str]) -> Json:
    sums = tasks.group_by("machine", maintain_order=True).agg((col("cpu", "mem") * col("tasks")).sum())
    servers = {name: {"state": "up", "cpu": cpu / CORE, "mem": mem} for name, cpu, mem in sums.rows()}
    return servers | {name: {"state": "down", "cpu": 0, "mem": 0} for name in down}
