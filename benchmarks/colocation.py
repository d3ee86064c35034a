"""Simulated performance of co-located programs: `hire-plus` against least-loaded placement.

    python benchmarks/colocation.py CHECKPOINT.csv [SEEDS]

Jobs run the built-in profiles. The slowdowns are simulated, as docs/colocation.md describes.
"""

import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

from reporting import table

from hire.sim import run
from hire.sim.config import SimConfig
from hire.sim.models.colocation import BUILT_IN

COLUMNS = {
    "all": "Speed, all jobs",
    "high": "Speed, high priority",
    "low": "Speed, others",
    "mean_flow_time_s": "Flow time, s",
    "mean_hops": "Hops",
    "cpu_s": "CPU, s",
}
TOPOLOGIES = ("fat-tree:8", "fat-tree:10")
POLICIES = {
    "`least-loaded`": {"policy": "least-loaded"},
    "`hire-plus`, blind to profiles": {"policy": "hire-plus", "options": {"interference": False}},
    "`hire-plus`": {"policy": "hire-plus"},
}


def figures(trace: Path, topology: str, policy: dict[str, Any], seed: int) -> dict[str, Any]:
    config = SimConfig(
        trace=trace, topology=topology, preset="paper", mu=0, profile=BUILT_IN, seed=seed, **policy
    )
    summary = run.simulate(config)
    return summary | summary["performance"]


def rows(trace: Path, seeds: int) -> Iterator[list[str]]:
    for topology, (name, policy) in product(TOPOLOGIES, POLICIES.items()):
        runs = [figures(trace, topology, policy, seed) for seed in range(seeds)]
        yield [topology, name, *(f"{mean(each[key] for each in runs):.3f}" for key in COLUMNS)]


def main(trace: Path, seeds: int) -> None:
    table(f"Means of {seeds} seeds", ["Cluster", "Policy", *COLUMNS.values()], rows(trace, seeds))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) == 3 else 3)
