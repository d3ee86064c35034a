"""Holds `hire sim` to its speed targets. Each run is a process of its own, measured whole.

    python benchmarks/sim_speed.py authors CHECKPOINT.csv HOUR.csv.gz   against the authors' simulator
    python benchmarks/sim_speed.py full      36 hours of the built-in workload at k = 26
    python benchmarks/sim_speed.py steady    hours 24 to 34 against hour 24 alone
    python benchmarks/sim_speed.py large     the length of a round at k = 38

The inputs are described in docs/simulator.md. Exits with 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

AUTHORS_LOOP_S = 0.41
"""`reference_loop` on the machine that timed mblo/hire-cluster-simulator (927d340)."""
REPEATS = 3


class Run(NamedTuple):
    cpu_s: float
    peak_mb: float
    summary: dict[str, Any]


def hire_sim(flags: str, *trace: str) -> Run:
    command = [
        str(Path(sys.executable).with_name("hire")),
        "sim",
        "--policy=hire",
        "--preset=paper",
        "--json",
    ]
    command += [*flags.split(), *(f"--trace={path}" for path in trace)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("hire sim failed")
    run = Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, json.loads(output))
    print(f"{flags}: {run.summary['tasks']:,} tasks, {run.summary['rounds']:,} rounds, {run.cpu_s:.1f} s")
    return run


def reference_loop() -> float:
    began, x = time.process_time(), 0
    for i in range(5_000_000):
        x += i * i % 7
    return time.process_time() - began


def at_most(what: str, figure: float, target: float) -> bool:
    print(f"  {what}: {figure:,.3f}, {'within' if figure <= target else 'NOT within'} {target:,.3f}")
    return figure <= target


def authors(check_point: str, hour: str) -> list[bool]:
    verdicts = []
    for trace, flags, their_cpu_s, their_mb, share in (
        (check_point, "--topology fat-tree:8 --start 0 --duration 600s", 49, 258, 1 / 8),
        (hour, "--topology fat-tree:26 --start 0 --duration 180s", 152, 487, 1 / 20),
    ):
        pairs = [(hire_sim(flags, trace), reference_loop() / AUTHORS_LOOP_S) for _ in range(REPEATS)]
        cpu = median(run.cpu_s / (their_cpu_s * slowness) for run, slowness in pairs)
        verdicts.append(at_most("CPU as a share of the authors', scaled to this machine", cpu, share))
        verdicts.append(at_most("peak memory, MB", max(run.peak_mb for run, _ in pairs), their_mb))
    return verdicts


def full() -> list[bool]:
    run = hire_sim("--topology fat-tree:26 --start 0 --duration 36h --warm-up 24h")
    return [at_most("CPU, minutes", run.cpu_s / 60, 30), at_most("peak memory, MB", run.peak_mb, 2000)]


def steady() -> list[bool]:
    """The single hour runs before and after, in case the machine's speed drifts."""
    runs = [hire_sim(f"--topology fat-tree:26 --start 24h --duration {hours}h") for hours in (1, 10, 1)]
    before, ten, after = (run.cpu_s / run.summary["tasks"] for run in runs)
    return [at_most("CPU per task, ten hours over one", ten / mean([before, after]), 1.2)]


def large() -> list[bool]:
    run = hire_sim("--topology fat-tree:38 --start 29h --duration 15m")
    return [at_most("99th percentile round, ms", run.summary["round_ms"]["p99"], 1000)]


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["authors", check_point, hour]:
            verdicts = authors(check_point, hour)
        case ["full" | "steady" | "large" as name]:
            verdicts = {"full": full, "steady": steady, "large": large}[name]()
        case _:
            sys.exit(__doc__)
    sys.exit(not all(verdicts))
