"""Checks and measures the simulator's network. docs/network.md has the results.

    python benchmarks/network.py random [CASES]     small random cases, against SimGrid
    python benchmarks/network.py shuffles FILE N    the first N of Facebook's shuffles, against SimGrid
    python benchmarks/network.py hour FILE          all of them, alone
    python benchmarks/network.py averaging          averaged steps against steps played one by one
    python benchmarks/network.py training           10,000 training jobs in rings on 1,024 servers
    python benchmarks/network.py paths              training jobs, with and without chosen paths

FILE is FB2010-1Hr-150-0.txt of the Coflow-Benchmark. SimGrid is Debian's python3-simgrid. Its flows are
written out here from each pattern's definition, and its routes come from the control plane's `next_hop`.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Collection
from itertools import pairwise, product
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from reporting import table

from hire import SimConfig, load_result, simulate
from hire.scheduler.model import Cluster, Decisions, Job, Placement
from hire.sim.report.bands import over_seeds
from hire.topologies.graph import Topology

SIMGRID = ["/usr/bin/python3", str(Path(__file__).with_name("simgrid_peer.py"))]
PORTS = {"topology": "leaf-spine:1,1,150", "bandwidth": "1Gbit"}
Flow = tuple[int, int, float]


class Scatter:
    """Puts each task on a server drawn for its group, and remembers where."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self.servers: dict[tuple[str, bool], list[int]] = {}
        """By job, and whether they are its workers."""

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        decisions = Decisions()
        for group in (group for job in pending for group in job.waiting(now)):
            key = group.job.name, not group.name.endswith("/servers")
            drawn = Random(f"{self._seed} {key}").choices(range(cluster.servers.size), k=group.count)
            self.servers[key] = sorted(drawn)
            decisions.placements.append(Placement(group, np.array(drawn)))
        return decisions


def ours(**flags: Any) -> tuple[pl.DataFrame, dict[str, Any]]:
    """The table `traffic` with `run_s`, and the summary."""
    with TemporaryDirectory() as out:
        summary = simulate(SimConfig(network="fluid", **flags), out)
        jobs = load_result(out).scan("traffic").collect()
    return jobs.with_columns(run_s=(pl.col("end_ms") - pl.col("start_ms")) / 1000), summary


def peak_load(summary: dict[str, Any]) -> float:
    return max((tier["peak_load"] for tier in summary["network"]["tiers"].values()), default=0)


def route(topology: Topology, source: int, target: int) -> list[str]:
    switches = [topology.servers[source].switch]
    while switches[-1] != topology.servers[target].switch:
        switches.append(topology.next_hop(switches[-1], topology.servers[target].switch, target))
    names = [topology.switches[switch].name for switch in switches]
    names = [topology.servers[source].name, *names, topology.servers[target].name]
    return [f"{a}>{b}" for a, b in pairwise(names)]


def simgrid(topology: Topology, jobs: list[dict[str, Any]]) -> dict[str, Any]:
    for job in jobs:
        job["flows"] = [flow for flow in job["flows"] if flow[0] != flow[1]]
    rates = zip(topology.link_names, topology.bandwidths / 8, strict=True)
    case = {
        "servers": len(topology.servers),
        "links": {name: rate for (a, b), rate in rates for name in (f"{a}>{b}", f"{b}>{a}")},
        "routes": [(a, b, route(topology, a, b)) for a, b in {f[:2] for job in jobs for f in job["flows"]}],
        "jobs": jobs,
    }
    peer = subprocess.run(SIMGRID, input=json.dumps(case), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(peer.stdout)


def differences(jobs: pl.DataFrame, expected: dict[str, float]) -> np.ndarray:
    """[job]: per cent of the expected time."""
    return np.array([100 * (run_s / expected[job] - 1) for job, run_s in jobs.select("job", "run_s").rows()])


def flows_of(row: dict[str, Any], workers: list[int], servers: list[int]) -> list[Flow]:
    size, n = row["bytes"], len(workers)
    if row["pattern"] == "shuffle":
        return [(a, b, size / len(servers or workers)) for a, b in product(workers, servers or workers)]
    if not servers:
        return [(a, b, 2 * (n - 1) / n * size) for a, b in pairwise([*workers, workers[0]])]
    part, up = size / len(servers), 0.1 if row["pattern"] == "requests" else 1
    return [flow for a, b in product(workers, servers) for flow in ((a, b, up * part), (b, a, part))]


def random_case(
    seed: int, steps: tuple[int, int], folder: str
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Its rows, and its flags. A step computes for up to 1 s, and a worker has up to 1 s of bytes."""
    random, rows = Random(seed), []
    for job in range(random.randint(3, 12)):
        pattern, count = random.choice(["allreduce", "shuffle", "requests"]), random.randint(*steps)
        rows.append(
            {"job": f"j{job}", "arrival_s": random.randrange(5000) / 1000, "cores": 1, "pattern": pattern}
            | {"duration_s": count * random.randint(50, 1000) / 1000, "tasks": random.randint(2, 8)}
            | {"steps": count, "bytes": random.randint(10**5, 10**6), "overlap": random.choice([0, 0.3, 0.8])}
            | {"servers": random.randint(pattern == "requests", 2)}
        )
    pl.DataFrame(rows).write_csv(trace := Path(folder, "case.csv"))
    topology = random.choice(["fat-tree:4", "leaf-spine:4,2,4", "leaf-spine:3,1,3", "single", "triangle"])
    ratio = None if topology == "single" else random.choice([1, 2, 4])
    return rows, {"trace": trace, "topology": topology, "bandwidth": "8Mbit", "oversubscription": ratio}


def spread(errors: np.ndarray) -> list[str]:
    sizes = np.abs(errors)
    return [
        f"{len(errors):,}",
        *(f"{x:.3f} %" for x in (errors.mean(), np.percentile(sizes, 90), sizes.max())),
    ]


SPREAD = ["Jobs", "Mean difference", "90th percentile of its size", "Largest"]


def random_cases(cases: int) -> None:
    errors, peak = [], 0.0
    for seed in range(cases):
        with TemporaryDirectory() as folder:
            rows, flags = random_case(seed, (1, 5), folder)
            jobs, summary = ours(policy=(policy := Scatter(seed)), **flags)
        starts = dict(jobs.select("job", pl.col("start_ms") / 1000).rows())
        theirs = [
            {"name": row["job"], "start_s": starts[row["job"]], "steps": row["steps"], "compute_s": step_s}
            | {"lead_s": step_s * (1 - row["overlap"])}
            | {"flows": flows_of(row, *(policy.servers.get((row["job"], of), []) for of in (True, False)))}
            for row in rows
            for step_s in [row["duration_s"] / row["steps"]]
        ]
        topology = SimConfig(network="fluid", **flags).load_topology()
        errors.append(differences(jobs, simgrid(topology, theirs)["run_s"]))
        peak = max(peak, peak_load(summary))
    table(f"{cases} cases against SimGrid", [*SPREAD, "Peak load"], [[*spread(np.concatenate(errors)), peak]])


def shuffles(file: Path, count: int) -> None:
    lines = file.read_text().splitlines()[1 : 1 + count]
    with TemporaryDirectory() as folder:
        (trace := Path(folder, "first.txt")).write_text("\n".join([f"150 {len(lines)}", *lines]))
        jobs, summary = ours(trace=trace, **PORTS)
    starts, theirs = dict(jobs.select("job", pl.col("start_ms") / 1000).rows()), []
    for name, _, mappers, *rest in map(str.split, lines):
        senders, reducers = rest[: int(mappers)], [pair.split(":") for pair in rest[int(mappers) + 1 :]]
        flows = [(int(a), int(b), float(mb) * 1e6 / len(senders)) for a in senders for b, mb in reducers]
        step = {"steps": 1, "lead_s": 0.001, "compute_s": 0.001}
        theirs.append({"name": name, "start_s": starts[name], "flows": flows} | step)
    peer = simgrid(SimConfig(network="fluid", **PORTS).load_topology(), theirs)
    row = [
        *spread(differences(jobs, peer["run_s"])),
        peak_load(summary),
        summary["cpu_s"],
        f"{peer['cpu_s']:.1f}",
    ]
    table("Shuffles against SimGrid", [*SPREAD, "Peak load", "Our CPU, s", "SimGrid's, s"], [row])


def averaging() -> None:
    errors = []
    for seed in range(30):
        with TemporaryDirectory() as folder:
            _, flags = random_case(seed, (51, 100), folder)
            played, averaged = (ours(policy=Scatter(seed), exact_steps=n, **flags)[0] for n in (100, 0))
        errors.append(differences(averaged, dict(played.select("job", "run_s").rows())))
    table("Averaged against played, 30 cases of 51 to 100 steps", SPREAD, [spread(np.concatenate(errors))])


def paths() -> None:
    flags: dict[str, Any] = {"workload": "training", "topology": "fat-tree:16", "oversubscription": 4}

    def row(mu: float) -> list[object]:
        runs = [
            [ours(mu=mu, seed=seed, options={"paths": on}, **flags)[1] for on in (False, True)]
            for seed in range(1, 6)
        ]
        # [seed, (ordinary routes, chosen paths)]
        times = np.array([[run["network"]["mean_completion_s"] for run in pair] for pair in runs])
        sooner = over_seeds(pl.DataFrame({"mu": mu, "value": 100 * (1 - times[:, 1] / times[:, 0])}), ["mu"])
        return [
            mu,
            *(f"{s:,.0f}" for s in times.mean(axis=0)),
            "{:.0f} ± {:.0f}".format(*sooner.select("mean", "margin").row(0)),
        ]

    table(
        "Mean completion time", ["mu", "Ordinary routes, s", "Chosen paths, s", "Sooner, %"], map(row, (0, 1))
    )


def cost(**flags: Any) -> None:
    _, summary = ours(**flags)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    row = [summary["network"]["finished"], peak_load(summary), f"{time.process_time():.0f}", f"{peak_mb:.0f}"]
    table("The whole process", ["Finished", "Peak load", "CPU, s", "Peak memory, MB"], [row])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["random", *cases]:
            random_cases(int(*cases or [100]))
        case ["shuffles", file, count]:
            shuffles(Path(file), int(count))
        case ["hour", file]:
            cost(trace=file, **PORTS)
        case ["averaging"]:
            averaging()
        case ["paths"]:
            paths()
        case ["training"]:
            cost(workload="training", topology="fat-tree:16", duration="44h", mu=0)
        case _:
            sys.exit(__doc__)
