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
from hire.playback.run import play_on_testbed
from hire.scheduler.model import Cluster, Decisions, Job
from hire.sim.report.measures import paired_completions
from hire.testbed.setups import choose

POLICIES = ("hire-plus", "k8", "least-loaded")
JOBS = 20
ARRIVALS_S = 12


class Scenario(NamedTuple):
    topology: str
    bandwidth: str
    cores: int
    """Of each task. A server has 96."""
    kinds: tuple[tuple[str, str, int, int], ...]
    """What a job draws from: its pattern, service, servers, and the most bytes of a step."""


SCENARIOS = {
    "training": Scenario(
        "leaf-spine:4,2,4",
        "1Mbit",
        48,
        (("allreduce", "", 0, 120_000), ("allreduce", "sharp", 0, 120_000), ("allreduce", "", 1, 60_000)),
    ),
    "shuffles": Scenario(
        "leaf-spine:3,2,6", "1Mbit", 48, (("shuffle", "", 0, 150_000), ("shuffle", "", 2, 90_000))
    ),
    "caches": Scenario(
        "leaf-spine:4,1,4", "500kbit", 32, (("requests", "", 2, 30_000), ("requests", "netcache", 2, 30_000))
    ),
    "mixed": Scenario(
        "leaf-spine:4,2,4",
        "1Mbit",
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
        work = f"{arrival:.2f}", f"{random.uniform(0.5, 2):.2f}", random.randint(2, 4), scenario.cores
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


def measure(config: SimConfig, out: Path) -> dict[str, Any]:
    """As `hire run --trace` does. Returns where each job ran."""
    pins: dict[str, Any] = {}

    def note(attempt: Attempt) -> None:
        pins[attempt.row.original.job.name] = attempt.pins

    if not (kept := out.with_suffix(".json")).exists():
        topology = config.load_topology()
        start = partial(cluster_on, topology, choose("bmv2", "mininet", topology))
        play_on_testbed(config, start, Program(), out, note)
        kept.write_text(json.dumps(pins))
    return dict(json.loads(kept.read_bytes()))


def compare(name: str, policy: str, folder: Path) -> dict[str, Any]:
    """Each job's flow time on the testbed, and in the simulator with its own and the testbed's placements."""
    scenario, trace = SCENARIOS[name], folder / f"{name}.csv"
    links: dict[str, Any] = {
        "topology": scenario.topology,
        "bandwidth": scenario.bandwidth,
        "network": "fluid",
    }
    measured = folder / name / f"{policy}-testbed"
    pins = measure(SimConfig(trace=trace, policy=policy, **links), measured)
    pairs = []
    for out, placing in (
        (folder / name / policy, policy),
        (folder / f"{name}-{policy}-as-recorded", AsOnTheTestbed(pins)),
    ):
        simulate(SimConfig(trace=trace, policy=placing, **links), out)
        pairs.append(paired_completions(load_result(out), load_result(measured)))
        assert len(pairs[-1]) == JOBS
    own, recorded = pairs
    return {
        "scenario": name,
        "policy": policy,
        "testbed": own["testbed_s"].mean(),
        "simulated": own["simulated_s"].mean(),
        "error": own["error"].mean(),
        "as_recorded": recorded["error"].mean(),
    }


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        write_trace(name, folder / f"{name}.csv")
    runs = pl.DataFrame([compare(name, policy, folder) for name in names for policy in POLICIES])
    headings = [
        "Scenario",
        "Policy",
        "Testbed, s",
        "Simulated, s",
        "Error of the mean",
        "Mean error of a job",
    ]
    table(
        "Mean flow time, and the simulator's error",
        [*headings, "With the testbed's placements"],
        (
            (
                name,
                policy,
                f"{real:.2f}",
                f"{ours:.2f}",
                f"{ours / real - 1:+.0%}",
                f"{own:.0%}",
                f"{same:.0%}",
            )
            for name, policy, real, ours, own, same in runs.rows()
        ),
    )
    ranked = (pl.col("policy").sort_by(body).str.join(", ").alias(body) for body in ("testbed", "simulated"))
    errors = pl.format("{}%", (100 * pl.col("error").mean()).round(1))
    table(
        "Policies from the fastest to the slowest",
        ["Scenario", "Testbed", "Simulated", "Mean error of a job"],
        runs.group_by("scenario", maintain_order=True).agg(*ranked, errors).rows(),
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:] or list(SCENARIOS))
