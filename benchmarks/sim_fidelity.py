"""Holds `hire` to its authors' simulator on the check point: five seeds, both switch set-ups.

    python benchmarks/sim_fidelity.py CHECKPOINT.csv

The check point is described in docs/simulator.md. Exits with 1 if a figure is outside its tolerance.
"""

import sys
from statistics import mean

from hire.sim.config import SimConfig
from hire.sim.run import simulate

SEEDS = range(5)
SETUPS = ("homogeneous", "random2")
# figure: the means of mblo/hire-cluster-simulator (927d340) in each set-up, and our tolerance
AUTHORS = {
    "satisfied_inc_jobs": ((95.7, 92.4), 3),
    "served_composites": ((89.1, 82.8), 3),
    "mean_detour": ((0.32, 0.30), 0.08),
    "killed_tasks": ((4.5, 8.0), None),
    "p50": ((210, 230), None),
    "p99": ((15_300, 15_200), None),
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


def main(trace: str) -> bool:
    faithful = True
    print(f"{'':13}{'':20}{'ours':>9}{'range':>20}{'authors':>10}")
    for column, switches in enumerate(SETUPS):
        runs = [run(trace, switches, seed) for seed in SEEDS]
        for figure, (theirs, tolerance) in AUTHORS.items():
            ours = [summary[figure] for summary in runs]
            line = f"{switches:13}{figure:20}{mean(ours):9.2f}{f'{min(ours):.2f} - {max(ours):.2f}':>20}"
            line += f"{theirs[column]:10.2f}"
            if tolerance is not None:
                close = abs(mean(ours) - theirs[column]) <= tolerance
                line += f"  {'within' if close else 'NOT within'} {tolerance}"
                faithful &= close
            print(line)
    return faithful


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(not main(sys.argv[1]))
