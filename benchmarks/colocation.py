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
from unittest.mock import patch

from reporting import table

from hire.scheduler.plugins.tuning import Tuning
from hire.scheduler.policies.hire_plus import HirePlus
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
TUNINGS = {
    "`least-loaded`": None,
    "`hire-plus`, blind to profiles": Tuning(interference=0),
    "`hire-plus`": Tuning(),
}


def figures(trace: Path, topology: str, tuning: Tuning | None, seed: int) -> dict[str, Any]:
    policy = HirePlus(tuning) if tuning else run.load_policy("least-loaded")
    config = SimConfig(trace=trace, topology=topology, preset="paper", mu=0, profile=BUILT_IN, seed=seed)
    with patch.object(run, "load_policy", return_value=policy):
        summary = run.simulate(config)
    return summary | summary["performance"]


def rows(trace: Path, seeds: int) -> Iterator[list[str]]:
    for topology, (name, tuning) in product(TOPOLOGIES, TUNINGS.items()):
        runs = [figures(trace, topology, tuning, seed) for seed in range(seeds)]
        yield [topology, name, *(f"{mean(each[key] for each in runs):.3f}" for key in COLUMNS)]


def main(trace: Path, seeds: int) -> None:
    table(f"Means of {seeds} seeds", ["Cluster", "Policy", *COLUMNS.values()], rows(trace, seeds))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) == 3 else 3)
