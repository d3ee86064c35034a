"""Writes a `batch_task.tar.gz` as large as Alibaba's, and measures what reading a window of it takes.

    python benchmarks/traces.py DIR

DIR keeps the file, about 200 MB, for later runs. Its rows are the built-in workload's, out of order as the
real ones are, with some that never ended. Exits with 1 if a window holds the wrong jobs.
"""

import resource
import sys
import tarfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import polars as pl

from hire.sim.config import SimConfig
from hire.sim.traces.alibaba import MACHINE
from hire.sim.traces.sources import load_trace
from hire.sim.workload.generator import WorkloadGenerator
from hire.sim.workload.model import HOUR, load_model

HOURS = 192
WINDOWS = ((56, 1), (0, 36))
"""Start and duration, in hours."""
UNFINISHED = pl.col("job").str.ends_with("00")


def drawn(start, hours):
    return WorkloadGenerator(load_model()).window(1000 * HOUR * start, 1000 * HOUR * hours)


def write_archive(archive):
    table = archive.with_name("batch_task.csv")
    with table.open("w") as file:
        for groups in drawn(0, HOURS):
            start = pl.col("arrival") // 1000
            rows = groups.select(
                name=pl.concat_list(pl.format("M{}", "group"), "parents").list.join("_"),
                instances="tasks",
                job="job",
                type=1,
                status=pl.lit("Terminated"),
                start=start,
                end=pl.when(UNFINISHED).then(0).otherwise(start + pl.col("duration") // 1000),
                cpu=pl.col("cpu") * 9600 / MACHINE.cpu,
                mem=(pl.col("mem") * 100 / MACHINE.mem).round(2),
            )
            file.write(rows.sample(fraction=1, shuffle=True, seed=0).write_csv(include_header=False))
    with tarfile.open(archive.with_suffix(".part"), "w:gz", compresslevel=1) as tar:
        tar.add(table, table.name)
    table.unlink()
    archive.with_suffix(".part").rename(archive)


def read_window(archive, start, hours):
    began = time.process_time()
    trace = load_trace(SimConfig(trace=archive, start=f"{start}h", duration=f"{hours}h"))
    cpu_s, peak = time.process_time() - began, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    expected = pl.concat(drawn(start, hours)).filter(~UNFINISHED)
    right = all(
        trace.groups[name].sort().equals(expected[name].sort()) for name in ("job", "tasks", "duration")
    )
    print(
        f"{hours} h from hour {start}: {len(trace.groups):,} groups, {'as' if right else 'NOT as'} written; "
        f"{sum(trace.skipped.values()):,} rows skipped; {cpu_s:.0f} s of CPU; {peak / 10**9:.2f} GB at most",
        flush=True,
    )
    return right


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(directory):
    archive = Path(directory, "batch_task.tar.gz")
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        in_a_new_process(write_archive, archive)
    passed = [in_a_new_process(read_window, archive, *window) for window in WINDOWS]
    return all(passed)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(not main(sys.argv[1]))
