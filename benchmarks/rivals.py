"""Holds the rivals to their authors' simulator on the check point, and prints the tables of docs/rivals.md.

    python benchmarks/rivals.py CHECKPOINT.csv [POLICY ...]

The check point is described in docs/rivals.md. Exits with 1 if a figure misses its target.
"""

import os
import subprocess
import sys
import time
from functools import cache
from statistics import mean

from hire.sim.config import SimConfig
from hire.sim.run import simulate

SEEDS = range(5)
CELLS = ((0.25, "homogeneous"), (0.25, "random2"), (1, "homogeneous"), (1, "random2"))
TOLERANCE = 6
# From mblo/hire-cluster-simulator (927d340), one seed. The satisfied share in each cell; then, at mu = 1
# with homogeneous switches, the mean detour, the latency's p50 and p99 in seconds and the tasks killed.
AUTHORS = {
    "hire": ((99.6, 97.9, 97.0, 94.3), (0.31, 0.21, 15.8, 3.3)),
    "hire-simple": ((None, None, 89.1, 80.3), (0.31, 0.20, 15.7, 4.7)),
    "k8": ((68.6, 68.2, 67.8, 61.8), (0.90, 0.01, 30.0, 0.0)),
    "k8-timeout": ((99.6, 88.4, 79.4, 68.0), (0.87, 0.02, 15.9, 17.4)),
    "yarn": ((73.6, 71.9, 64.5, 56.9), (1.03, 0.28, 16.6, 1.0)),
    "yarn-timeout": ((47.9, 44.6, 36.9, 29.5), (1.22, 0.65, 16.4, 23.2)),
    "sparrow": ((73.6, 62.4, 62.1, 48.6), (0.76, 0.04, 2.8, 3.4)),
    "sparrow-timeout": ((94.6, 69.4, 53.2, 36.7), (0.69, 0.18, 21.2, 16.6)),
    "coco": ((79.3, 72.3, 58.3, 47.8), (1.29, 0.20, 34.1, 14.3)),
}
# Their whole-process CPU seconds, and the share of that which we allow ourselves.
AUTHORS_CPU = {
    "k8": (6, 1 / 2),
    "k8-timeout": (8, 1 / 2),
    "yarn": (10, 1 / 2),
    "yarn-timeout": (11, 1 / 2),
    "sparrow": (10, 1 / 2),
    "sparrow-timeout": (15, 1 / 2),
    "coco": (86, 1 / 8),
}
AUTHORS_YARDSTICK_S = 0.41
CHECK_POINT = {"topology": "fat-tree:8", "preset": "paper", "start": 0, "duration": 600}


@cache
def means(trace: str, policy: str, mu: float, switches: str, equal_terms: bool = False) -> dict[str, float]:
    runs = []
    for seed in SEEDS:
        options = {"policy": policy, "mu": mu, "switches": switches, "equal_terms": equal_terms}
        summary = simulate(SimConfig(trace=trace, seed=seed, **options, **CHECK_POINT))
        runs.append(summary | {name: ms / 1000 for name, ms in summary["latency_ms"].items()})
    return {name: mean(run[name] for run in runs) for name in runs[0] if isinstance(runs[0][name], float)}


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*titles: str) -> None:
    print()
    row("Policy", *titles)
    row(*["---"] * (1 + len(titles)))


def satisfied(trace: str, policies: list[str]) -> bool:
    faithful = True
    header(*(f"mu {mu}, {switches}" for mu, switches in CELLS))
    for policy in policies:
        cells = []
        for cell, theirs in zip(CELLS, AUTHORS[policy][0], strict=True):
            ours = means(trace, policy, *cell)["satisfied_inc_jobs"]
            close = theirs is None or abs(ours - theirs) <= TOLERANCE
            cells.append(f"{ours:.1f} ({theirs or 'not run'}){'' if close else ' MISSED'}")
            faithful &= close
        row(f"`{policy}`", *cells)
    return faithful


def other_figures(trace: str, policies: list[str]) -> None:
    digits = {"mean_detour": 2, "p50": 2, "p99": 1, "killed_tasks": 1}
    header("Detour", "Latency p50, s", "Latency p99, s", "Killed, %")
    for policy in policies:
        ours = means(trace, policy, 1, "homogeneous")
        pairs = zip(digits.items(), AUTHORS[policy][1], strict=True)
        row(f"`{policy}`", *(f"{ours[name]:.{n}f} ({theirs:.{n}f})" for (name, n), theirs in pairs))


def fairer_figures(trace: str, policies: list[str]) -> None:
    names = ("satisfied_inc_jobs", "fully_served_inc_jobs", "served_composites", "served_switch_seconds")
    header("Satisfied", "Fully served", "Composites", "Switch-seconds", "Real hops")
    for policy in policies:
        ours = means(trace, policy, 1, "homogeneous", equal_terms=True)
        row(f"`{policy}`", *(f"{ours[name]:.1f}" for name in names), f"{ours['mean_hops']:.2f}")


def yardstick() -> float:
    """CPU seconds of the loop by which the authors' times are carried to this machine."""
    began, x = time.process_time(), 0
    for i in range(5_000_000):
        x += i * i % 7
    return time.process_time() - began


def process_cpu(trace: str, policy: str) -> float:
    flags = [
        f"--{name}={value}" for name, value in (CHECK_POINT | {"trace": trace, "policy": policy}).items()
    ]
    command = [sys.executable, "-Pc", "from hire.cli.main import main; main()", "sim", "--json", *flags]
    before = os.times()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def speed(trace: str, policies: list[str]) -> bool:
    """Each time is the best of three, taken in turn with the yardstick."""
    quick = True
    header("Our CPU, s", "Authors', scaled, s", "Ratio", "Target")
    for policy in (policy for policy in policies if policy in AUTHORS_CPU):
        ours, loop = map(
            min, zip(*((process_cpu(trace, policy), yardstick()) for _ in range(3)), strict=True)
        )
        seconds, target = AUTHORS_CPU[policy]
        theirs = seconds * loop / AUTHORS_YARDSTICK_S
        met = ours <= target * theirs
        row(
            f"`{policy}`",
            f"{ours:.1f}",
            f"{theirs:.1f}",
            f"{ours / theirs:.2f}",
            f"{target}{'' if met else ' MISSED'}",
        )
        quick &= met
    return quick


def main(trace: str, policies: list[str]) -> bool:
    print("Satisfied INC jobs, per cent; the authors' in brackets")
    faithful = satisfied(trace, policies)
    print("\nAt mu 1, homogeneous; the authors' in brackets")
    other_figures(trace, policies)
    print("\nThe same on equal terms; shares in per cent")
    fairer_figures(trace, policies)
    print("\nWhole-process CPU at mu 1, homogeneous")
    return speed(trace, policies) and faithful


if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= AUTHORS.keys():
        sys.exit(f"{__doc__}\nPolicies: {', '.join(AUTHORS)}")
    sys.exit(not main(sys.argv[1], sys.argv[2:] or list(AUTHORS)))
