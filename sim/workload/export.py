"""Writes a drawn workload to a file, a period at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from hire.common.errors import InputError
from hire.common.output import writing
from hire.sim.traces.native import write_native
from hire.sim.traces.rows import cores
from hire.sim.traces.swf import write_swf
from hire.sim.workload.generator import WorkloadGenerator
from hire.sim.workload.model import WEEK


def write_workload(
    workload: WorkloadGenerator,
    out: Path,
    start: int | None = None,
    duration: int | None = None,
    jobs: int | None = None,
    residents: bool = False,
) -> dict[str, Any]:
    """That many `jobs`, or else those of a window. Returns what `hire workload generate --json` prints."""
    model = workload.model
    as_swf = out.name.lower().endswith((".swf", ".swf.gz"))
    if residents and not model.residents:
        raise InputError("--residents: this model has none")
    if residents and as_swf:
        raise InputError("--residents never end, which SWF cannot say; write a .csv file")
    start = model.start if start is None else start
    periods = workload.first_jobs(start, jobs) if jobs else workload.window(start, duration)
    totals: Counter[str] = Counter()
    periods = _counted(chain([workload.residents(start)] if residents else [], periods), totals, start)
    with writing(out) as file:
        if as_swf:
            write_swf(periods, file, from_a_monday=model.arrivals.period == 1000 * WEEK)
        else:
            write_native(periods, file)
        if not totals["jobs"]:
            raise InputError("no job arrives in that window; lengthen it, or raise the load")
    return {
        "out": str(out),
        "format": "swf" if as_swf else "hire",
        "synthetic": True,
        **{name: totals[name] for name in ("jobs", "task_groups", "tasks")},
        "span_s": totals["span_ms"] / 1000,
        "mean_busy_cores": round(totals["core_ms"] / totals["span_ms"], 1) if totals["span_ms"] else None,
    }


def _counted(periods: Iterable[pl.DataFrame], totals: Counter[str], start: int) -> Iterator[pl.DataFrame]:
    for groups in filter(len, periods):
        sums = groups.select(
            jobs=pl.col("job").n_unique(),
            task_groups=pl.len(),
            tasks=pl.sum("tasks"),
            core_ms=(cores() * pl.col("duration")).sum(),
        )
        totals.update(sums.row(0, named=True))
        totals["span_ms"] = groups.select(pl.col("arrival").min().over("job").max()).item() - start
        yield groups
