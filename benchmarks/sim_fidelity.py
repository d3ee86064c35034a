"""Compares `hire` with its authors' simulator on the check point: five seeds, both switch set-ups.

    python benchmarks/sim_fidelity.py CHECKPOINT.csv

benchmarks/inputs.py makes the check point.
"""

import sys
from collections.abc import Iterator
from statistics import mean

from reporting import table

from hire.sim.config import SimConfig
from hire.sim.run import simulate

SEEDS = range(5)
SETUPS = ("homogeneous", "random2")
# The means of mblo/hire-cluster-simulator (927d340) in each set-up. Latencies are in ms.
AUTHORS = {
    "satisfied_inc_jobs": (95.7, 92.4),
    "served_composites": (89.1, 82.8),
    "mean_detour": (0.32, 0.30),
    "killed_tasks": (4.5, 8.0),
    "p50": (210, 230),
    "p99": (15_300, 15_200),
}


def run(trace: str, switches: str, seed: int) -> dict[str, float]:
    config = SimConfig(
        trace=trace,
        policy="hire",
        topology="fat-tree:8",
        preset="paper",
        switches=switches,
        seed=seed,
        start=0,
        duration=600,
    )
    summary = simulate(config)
    return summary | summary["latency_ms"]


def rows(trace: str) -> Iterator[list[object]]:
    for column, switches in enumerate(SETUPS):
        runs = [run(trace, switches, seed) for seed in SEEDS]
        for figure, theirs in AUTHORS.items():
            ours = [summary[figure] for summary in runs]
            yield [switches, figure, *(f"{of(ours):.2f}" for of in (mean, min, max)), theirs[column]]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    table(
        "hire on the check point",
        ["Switches", "Figure", "Ours", "Least", "Most", "Authors'"],
        rows(sys.argv[1]),
    )
