"""Simulated performance of co-located programs: `hire-plus` against least-loaded placement.

    python benchmarks/colocation.py CHECKPOINT.csv [SEEDS]

Jobs run the built-in profiles. The slowdowns are simulated, as docs/colocation.md describes.
"""

import sys
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

from hire.scheduler.plugins.tuning import Tuning
from hire.scheduler.policies.hire_plus import HirePlus
from hire.sim import run
from hire.sim.config import SimConfig
from hire.sim.models.colocation import BUILT_IN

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


def main(trace: Path, seeds: int) -> None:
    print("| Cluster | Policy | All jobs | High priority | Others | Flow time, s | Hops | CPU, s |")
    print("|---" * 8 + "|")
    for topology in TOPOLOGIES:
        baseline: dict[str, float] = {}
        for name, tuning in TUNINGS.items():
            runs = [figures(trace, topology, tuning, seed) for seed in range(seeds)]
            keys = ("all", "high", "low", "mean_flow_time_s", "mean_hops", "cpu_s")
            means = {key: mean(each[key] for each in runs) for key in keys}
            gains = {key: f" ({100 * (means[key] / theirs - 1):+.1f} %)" for key, theirs in baseline.items()}
            cells = [f"{means[key]:.3f}{gains.get(key, '')}" for key in keys[:3]]
            cells += [f"{means[key]:.1f}" for key in keys[3:]]
            print("|", " | ".join([f"`{topology}`", name, *cells]), "|", flush=True)
            baseline = baseline or means


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) == 3 else 3)
