"""Measures the speed of `hire sim`. Each run is a process of its own, measured whole.

    python benchmarks/sim_speed.py authors DATA   against the authors' simulator
    python benchmarks/sim_speed.py full           36 hours of the built-in workload at k = 26
    python benchmarks/sim_speed.py steady         hours 24 to 34 against hour 24 alone
    python benchmarks/sim_speed.py large          the length of a round at k = 38
    python benchmarks/sim_speed.py overload       2,000 s of an overloaded cluster against 200 s
    python benchmarks/sim_speed.py against HIRE   hour 27 at k = 26, beside another version

DATA is the folder that benchmarks/inputs.py wrote, and HIRE the path of the other version's command.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

from reporting import machine_slowness

REPEATS = 3
HIRE = Path(sys.executable).with_name("hire")
PUBLISHED = "--policy=hire --preset=paper"


class ProcessRun(NamedTuple):
    cpu_s: float
    peak_mb: float
    summary: dict[str, Any]


def hire_sim(flags: str, *trace: Path, model: str = PUBLISHED, hire: Path = HIRE) -> ProcessRun:
    command = [
        str(hire),
        "sim",
        "--json",
        *model.split(),
        *flags.split(),
        *(f"--trace={path}" for path in trace),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("hire sim failed")
    run = ProcessRun(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, json.loads(output))
    print(f"{flags}: {run.summary['tasks']:,} tasks, {run.summary['rounds']:,} rounds, {run.cpu_s:.1f} s")
    return run


def authors(data: Path) -> None:
    for trace, flags, their_cpu_s, their_mb in (
        (data / "checkpoint.csv", "--topology fat-tree:8 --start 0 --duration 600s", 49, 258),
        (data / "hour.csv.gz", "--topology fat-tree:26 --start 0 --duration 180s", 152, 487),
    ):
        pairs = [(hire_sim(flags, trace), machine_slowness()) for _ in range(REPEATS)]
        factor = median(their_cpu_s * slowness / run.cpu_s for run, slowness in pairs)
        print(f"  CPU: 1/{factor:.0f} of the authors', scaled to this machine")
        print(f"  Peak memory: {max(run.peak_mb for run, _ in pairs):.0f} MB; the authors' {their_mb} MB")


def full() -> None:
    run = hire_sim("--topology fat-tree:26 --start 0 --duration 36h --warm-up 24h")
    print(f"  CPU: {run.cpu_s / 60:.1f} minutes\n  Peak memory: {run.peak_mb:.0f} MB")


def steady() -> None:
    """The single hour runs before and after, in case the machine's speed drifts."""
    runs = [hire_sim(f"--topology fat-tree:26 --start 24h --duration {hours}h") for hours in (1, 10, 1)]
    before, ten, after = (run.cpu_s / run.summary["tasks"] for run in runs)
    print(f"  CPU a task, ten hours over one: {ten / mean([before, after]):.2f}")


def large() -> None:
    run = hire_sim("--topology fat-tree:38 --start 29h --duration 15m")
    print(f"  99th percentile of a round: {run.summary['round_ms']['p99']:.0f} ms")


def overload() -> None:
    """The default policy, with a workload that asks for 1.4 times the cluster's cores."""
    short, long = (hire_sim(f"--load 1 --duration {seconds}s", model="").summary for seconds in (200, 2000))
    print(f"  CPU after start-up, the long run over the short: {long['cpu_s'] / short['cpu_s']:.1f}")


def against(other: Path) -> None:
    """The two versions run at the same time, so that the machine is equally busy for both."""
    flags = "--topology fat-tree:26 --start 27h --duration 1h"
    for policy in ("hire", "hire-plus"):
        with ThreadPoolExecutor() as pool:
            model = f"--policy={policy} --preset=paper"
            runs = [pool.submit(hire_sim, flags, model=model, hire=hire) for hire in (HIRE, other)]
        ours, theirs = (run.result() for run in runs)
        print(f"  {policy}: CPU over the other's: {ours.cpu_s / theirs.cpu_s:.2f}")
        differing = [key for key, value in theirs.summary.items() if ours.summary[key] != value]
        print(f"  Figures that differ: {', '.join(differing)}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["authors", data]:
            authors(Path(data))
        case ["against", other]:
            against(Path(other))
        case ["full" | "steady" | "large" | "overload" as name]:
            {"full": full, "steady": steady, "large": large, "overload": overload}[name]()
        case _:
            sys.exit(__doc__)
