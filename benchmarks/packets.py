"""Holds the simulator's network to packets. docs/traces-on-packets.md has the results.

    sudo python benchmarks/packets.py DIR [SCENARIO...]

Each scenario is played under three policies on BMv2 in Mininet, and then simulated. Runs on the testbed that
DIR already has are kept. `hire report DIR/SCENARIO` draws them.
"""

import json
import sys
from collections.abc import Collection
from functools import partial
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from reporting import table

from hire import SimConfig, load_result, simulate
from hire.cluster import cluster_on
from hire.p4src.program import Program
from hire.playback.pinned import Pin
from hire.playback.player import Attempt
from hire.playback.requests import rows_of
from hire.playback.run import as_played, play_on_testbed
from hire.scheduler.model import Cluster, Decisions, Job
from hire.sim.report.measures import paired_completions
from hire.sim.results.store import Result
from hire.testbed.setups import choose

POLICIES = ("hire-plus", "k8", "least-loaded")
CALIBRATION = "training"
JOBS = 20
ARRIVALS_S = 16


class Scenario(NamedTuple):
    topology: str
    kbit: int
    """A second, on each link."""
    cores: int
    """Of each task. A server has 96."""
    kinds: tuple[tuple[str, str, int, int], ...]
    """What a job draws from: its pattern, service, servers, and the most bytes of a step."""


SCENARIOS = {
    "training": Scenario(
        "leaf-spine:4,2,4",
        750,
        48,
        (("allreduce", "", 0, 120_000), ("allreduce", "sharp", 0, 120_000), ("allreduce", "", 1, 60_000)),
    ),
    "shuffles": Scenario(
        "leaf-spine:3,2,6", 750, 48, (("shuffle", "", 0, 150_000), ("shuffle", "", 2, 90_000))
    ),
    "caches": Scenario(
        "leaf-spine:4,1,4", 375, 32, (("requests", "", 2, 30_000), ("requests", "netcache", 2, 30_000))
    ),
    "mixed": Scenario(
        "leaf-spine:4,2,4",
        750,
        48,
        (
            ("allreduce", "", 0, 120_000),
            ("allreduce", "sharp", 0, 120_000),
            ("shuffle", "", 0, 120_000),
            ("shuffle", "daiet", 2, 40_000),
            ("requests", "", 2, 50_000),
            ("requests", "netcache", 2, 50_000),
        ),
    ),
}


def write_trace(name: str, path: Path) -> None:
    scenario, random = SCENARIOS[name], Random(name)
    lines = ["job,arrival_s,duration_s,tasks,cores,pattern,service,servers,steps,bytes,overlap"]
    for job, arrival in enumerate(sorted(random.uniform(0, ARRIVALS_S) for _ in range(JOBS))):
        pattern, service, servers, most = scenario.kinds[job % len(scenario.kinds)]
        work = f"{arrival:.2f}", f"{random.uniform(0.7, 2.7):.2f}", random.randint(2, 4), scenario.cores
        traffic = random.randint(1, 3), random.randint(most // 2, most), random.choice((0, 0.5))
        lines.append(",".join(map(str, (f"j{job}", *work, pattern, service, servers or "", *traffic))))
    path.write_text("\n".join(lines) + "\n")


class AsOnTheTestbed:
    """Places each job where it ran on the testbed, as soon as there is room there."""

    def __init__(self, pins: dict[str, Any]) -> None:
        self._pins = pins

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        draft = cluster.draft()
        for job in pending:
            (row,) = rows_of(job)
            working, serving = (Pin(*self._pins[job.name][name]) for name in (row.composite, row.serving))
            workers, *others = row.flavors[serving.flavor]
            places = {workers: working.servers}
            places |= {group: serving.switches if group.on_switches else serving.servers for group in others}
            on_servers = [machine for group in places if not group.on_switches for machine in places[group]]
            room = draft.room(workers)
            if (np.bincount(on_servers, minlength=len(room)) <= room).all():
                for group, machines in places.items():
                    draft.assume(group, machines)
        return draft.decisions()


def config_of(name: str, folder: Path, policy: object, **flags: Any) -> SimConfig:
    scenario = SCENARIOS[name]
    links: dict[str, Any] = {
        "topology": scenario.topology,
        "bandwidth": f"{scenario.kbit}kbit",
        "network": "fluid",
    }
    return as_played(SimConfig(trace=folder / f"{name}.csv", policy=policy, **links | flags))


def measure(name: str, policy: str, folder: Path) -> tuple[Result, dict[str, Any]]:
    """As `hire run --trace` does. Also returns where each job ran."""
    out, pins = folder / name / f"{policy}-testbed", dict[str, Any]()

    def note(attempt: Attempt) -> None:
        pins[attempt.row.original.job.name] = attempt.pins

    if not (kept := out.with_suffix(".json")).exists():
        config = config_of(name, folder, policy)
        topology = config.load_topology()
        start = partial(cluster_on, topology, choose("bmv2", "mininet", topology))
        play_on_testbed(config, start, Program(), out, note)
        kept.write_text(json.dumps(pins))
    return load_result(out), json.loads(kept.read_bytes())


def start_up_s(results: list[Result]) -> float:
    """The mean time from a job's last placement until its request was live."""
    placed = pl.concat(
        [
            each.scan("groups")
            .group_by("job")
            .agg(at=(pl.col("arrival_ms") + pl.col("latency_ms")).max())
            .join(each.scan("traffic"), on="job")
            for each in results
        ]
    )
    return round(float(placed.select((pl.col("start_ms") - pl.col("at")).mean()).collect().item()) / 1000, 2)


def compare(name: str, policy: str, folder: Path, start_up: float) -> dict[str, Any]:
    measured, pins = measure(name, policy, folder)

    def simulated(out: Path, placing: object = policy, **flags: Any) -> Result:
        simulate(config_of(name, folder, placing, **{"start_up": start_up} | flags), out)
        return load_result(out)

    def error(ours: Result, truth: Result = measured) -> float:
        pairs = paired_completions(ours, truth)
        assert len(pairs) == JOBS
        return float(pairs["error"].to_numpy().mean())

    own, other = simulated(folder / name / policy), folder / "other" / f"{name}-{policy}"
    return {
        "scenario": name,
        "policy": policy,
        "testbed": measured.summary["mean_flow_time_s"],
        "simulated": own.summary["mean_flow_time_s"],
        "error": error(own),
        "uncalibrated": error(simulated(other, start_up=0)),
        "itself": error(own, simulated(other, bandwidth=f"{0.95 * SCENARIOS[name].kbit}kbit")),
        "same_places": error(simulated(other, AsOnTheTestbed(pins))),
    }


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in SCENARIOS:
        write_trace(name, folder / f"{name}.csv")
    start_up = start_up_s([measure(CALIBRATION, policy, folder)[0] for policy in POLICIES])
    runs = pl.DataFrame([compare(name, policy, folder, start_up) for name in names for policy in POLICIES])
    table(
        f"Mean flow time, with --start-up {start_up} as measured in {CALIBRATION}",
        ["Scenario", "Policy", "Testbed, s", "Simulated, s", "Error of the mean", "Mean error of a job"],
        (
            (name, policy, f"{real:.2f}", f"{ours:.2f}", f"{ours / real - 1:+.0%}", f"{error:.0%}")
            for name, policy, real, ours, error, *_ in runs.rows()
        ),
    )
    errors = pl.col("error", "uncalibrated", "same_places", "itself").mean()
    orders = (pl.col("policy").sort_by(body).str.join(", ").alias(body) for body in ("testbed", "simulated"))
    headings = [
        "Scenario",
        "Error",
        "With no start-up",
        "With the testbed's placements",
        "Itself, 5 % slower",
    ]
    table(
        "Mean error of a job over all policies, and the policies from the fastest to the slowest",
        [*headings, "Testbed's order", "Simulator's order"],
        (
            [f"{cell:.1%}" if isinstance(cell, float) else cell for cell in row]
            for row in runs.group_by("scenario", maintain_order=True).agg(errors, *orders).rows()
        ),
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:] or list(SCENARIOS))
