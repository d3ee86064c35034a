"""How soon training jobs finish under `hire-plus`, `pack` and `hire`, and with no contention.

    python benchmarks/training.py [SEED...]

Each run has an hour of arrivals on 1,024 servers, oversubscribed 4 to 1, and lasts until all have finished.
Seed 0 was used in tuning, so the default is 1 to 5.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from network_gain import LEAF_A_RACK
from reporting import table

from hire import SimConfig
from hire.scheduler.model import Job
from hire.sim.network.steps import Network
from hire.sim.report.bands import paired_over_seeds
from hire.sim.results.store import scratch_tables
from hire.sim.run import Run

LOAD = 0.85
"""At which about 70 % of the servers are busy under `hire-plus`."""
SETUPS = {"random2, fan-in 32": ("random2", "{}"), "homogeneous, fan-in 8": ("homogeneous", LEAF_A_RACK)}
"""Each with its switches and its CompStore. Under `random2`, two switches in nine can aggregate."""
ALONE = "no contention"
VARIANTS = {
    "hire": {"policy": "hire"},
    "pack": {"policy": "pack"},
    "hire-plus": {},
    "without paths": {"options": {"paths": False}},
    "without INC": {"mu": 0},
    ALONE: {"switches": "homogeneous"},
}
APART_MS = 6 * 3_600_000


def one_at_a_time(jobs: Iterator[Job]) -> Iterator[Job]:
    for number, job in enumerate(jobs):
        for each in (job, *job.groups):
            each.arrival = number * APART_MS
        yield job


def measure(setup: str, variant: str, seed: int) -> dict[str, object]:
    switches, compstore = SETUPS[setup]
    with TemporaryDirectory() as folder, scratch_tables(None) as tables:
        (store := Path(folder, "compstore.yaml")).write_text(compstore)
        flags = {"workload": "training", "topology": "fat-tree:16", "network": "fluid", "oversubscription": 4}
        flags |= {"load": LOAD, "switches": switches, "compstore": store, "seed": seed}
        run = Run(config := SimConfig(**flags | VARIANTS[variant]))
        if variant == ALONE:
            run.jobs = one_at_a_time(run.jobs)
        end = run.play(tables, Network(run.cluster, tables, run.trace.start, config.exact_steps))
        summary = run.summary(tables, end, 0)
        second_half = pl.col("time_ms").is_between(1_800_000, 3_600_000)
        busy = tables.scan("samples").select(pl.col("server_cpu").filter(second_half).mean()).collect().item()
    assert summary["job_states"]["finished"] == summary["jobs"]
    figures = {"value": summary["mean_flow_time_s"], "computing": summary["network"]["mean_compute_s"]}
    figures |= {"busy": busy, "served": summary["served_composites"] or 0.0, "moves": summary["moves"]}
    return {"policy": variant, "seed": seed, **figures}


def main(seeds: list[int]) -> None:
    for setup in SETUPS:
        runs = pl.DataFrame([measure(setup, variant, seed) for variant in VARIANTS for seed in seeds])
        rows = runs.group_by("policy", maintain_order=True).agg(pl.exclude("seed").mean().round())
        for baseline in ("hire", "pack"):
            ratios = paired_over_seeds(runs.select("policy", "seed", "value"), [], baseline, geometric=True)
            text = pl.format("{} [{}, {}]", *(pl.col(name).round(2) for name in ("mean", "low", "high")))
            rows = rows.join(
                ratios.select("policy", text.alias(baseline)), "policy", "left", maintain_order="left"
            )
        headings = [
            "Completion, s",
            "Computing, s",
            "Busy, %",
            "Served, %",
            "Moves",
            "Over hire",
            "Over pack",
        ]
        table(setup, ["Policy", *headings], rows.rows())


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or [1, 2, 3, 4, 5])
