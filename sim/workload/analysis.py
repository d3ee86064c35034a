"""Describes a trace, job by job: when jobs come, how large and long they are, and what goes with what."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from hire.common.errors import InputError
from hire.common.output import map_leaves
from hire.common.types import Ints
from hire.sim.traces.base import Log
from hire.sim.traces.rows import cores
from hire.sim.workload.arrivals import burst_leaders
from hire.sim.workload.model import DAY, HOUR, WEEK
from hire.sim.workload.outliers import Dbscan

PERCENTILES = (10, 25, 50, 75, 90, 99)
SCALES_S = (1, 10, 60, 600, HOUR, 6 * HOUR, DAY, WEEK)
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
MOST_LISTED = 10
QUANTITIES = {"cores": "Cores", "run_time_s": "Run time", "inter_arrival_s": "Inter-arrival time"}
CATEGORIES = {"application": "Application", "hour": "Hour of the day", "weekday": "Weekday"}


@dataclass(frozen=True)
class Analysis:
    """The description of one trace, with the jobs behind it for the plots."""

    report: dict[str, Any]
    """What `hire workload analyze --json` prints."""
    jobs: pl.DataFrame
    """The jobs that are not outliers, in order of arrival."""
    outliers: pl.DataFrame


def jobs_of(groups: pl.DataFrame) -> pl.DataFrame:
    """A row a job, by arrival. A job has the cores of all its tasks, and runs until its last group ends."""
    arrival, duration = pl.col("arrival"), pl.col("duration")
    return (
        groups.lazy()
        .group_by("job")
        .agg(
            pl.col("application").max(),
            arrival_s=arrival.min() / 1000,
            cores=cores().sum(),
            run_time_s=pl.when(duration.null_count() == 0).then(
                ((arrival + duration).max() - arrival.min()) / 1000
            ),
            core_s=(cores() * duration / 1000).sum(),
            groups=pl.len(),
            tasks=pl.col("tasks").sum(),
        )
        .sort("arrival_s", "job")
        .collect()
    )


def without_outliers(groups: pl.DataFrame, eps: float | None, min_points: int | None) -> pl.DataFrame:
    jobs = jobs_of(groups)
    outliers = jobs.filter(Dbscan.suited_to(len(jobs), eps, min_points).outliers(jobs))
    return groups.join(outliers, on="job", how="anti", maintain_order="left")


def analyze(
    log: Log,
    eps: float | None = None,
    min_points: int | None = None,
    keep_outliers: bool = False,
    windowed: bool = False,
) -> Analysis:
    """`windowed` says that the log is only a stretch of its files."""
    every = jobs_of(log.groups)
    dbscan = Dbscan.suited_to(len(every), eps, min_points)
    removed = pl.repeat(False, len(every), eager=True) if keep_outliers else dbscan.outliers(every)
    if removed.all():
        raise InputError("DBSCAN takes every job for an outlier; raise --eps or lower --min-points")
    jobs, outliers = every.filter(~removed), every.filter(removed).sort("core_s", "job", descending=True)
    clock = log.on_the_clock(jobs["arrival_s"].cast(pl.Int64))
    jobs = jobs.with_columns(
        inter_arrival_s=pl.col("arrival_s").diff(), hour=clock // HOUR % 24, weekday=clock // DAY % 7
    )
    report = {
        "format": "+".join(dict.fromkeys(log.formats)),
        "synthetic": log.synthetic,
        "rows": log.rows,
        "jobs": len(every),
        "task_groups": len(log.groups),
        "tasks": every["tasks"].sum(),
        "skipped": dict(log.skipped),
        "endless_jobs": every["run_time_s"].null_count(),
        "window_from_s": log.start / 1000 if windowed else None,
        **_load(every, log),
        "outliers": None if keep_outliers else _outliers(outliers, every, dbscan),
        "arrivals": {
            "calendar": log.calendar is not None,
            "by_hour": np.bincount(jobs["hour"], minlength=24).tolist(),
            "by_weekday": np.bincount(jobs["weekday"], minlength=7).tolist(),
        },
        "bursts": _bursts(jobs["arrival_s"].cast(pl.Int64).to_numpy()),
        **{name: _distribution(jobs[name]) for name in QUANTITIES},
        "with_outliers": {name: _distribution(every[name]) for name in ("cores", "run_time_s")},
        "common_cores": _commonest(jobs, "cores"),
        "applications": _commonest(jobs.filter(pl.col("application") >= 0), "application", len(jobs)),
        "correlations": _correlations(jobs),
    }
    return Analysis(map_leaves(_three_decimals, report), jobs, outliers)


def _three_decimals(value: object) -> object:
    return round(value, 3) if isinstance(value, float) else value


def _load(jobs: pl.DataFrame, log: Log) -> dict[str, float | None]:
    """From the first arrival to the last. Work that is done later is offered then, and keeps no core busy."""
    first, last, core_s = jobs.select(
        first=pl.min("arrival_s"), last=pl.max("arrival_s"), s=pl.sum("core_s")
    ).row(0)
    within_s = (pl.col("duration") / 1000).clip(upper_bound=(last - pl.col("arrival") / 1000).clip(0))
    span, done = last - first, log.groups.select((cores() * within_s).sum()).item()
    busy = done / span if span else None
    return {
        "span_s": span,
        "mean_busy_cores": busy,
        "offered_cores": core_s / span if span else None,
        "cluster_cores": log.cores,
        "load": busy / log.cores if busy and log.cores else None,
    }


def _outliers(outliers: pl.DataFrame, every: pl.DataFrame, dbscan: Dbscan) -> dict[str, object]:
    return {
        "eps": dbscan.eps,
        "min_points": dbscan.min_points,
        "removed": len(outliers),
        "percent_of_jobs": 100 * len(outliers) / len(every),
        "percent_of_work": 100 * float(outliers["core_s"].sum()) / (float(every["core_s"].sum()) or 1),
        "largest": outliers.select("job", "arrival_s", "cores", "run_time_s").head(MOST_LISTED).to_dicts(),
    }


def _distribution(values: pl.Series) -> dict[str, object]:
    percentiles = {f"p{p}": values.quantile(p / 100) for p in PERCENTILES}
    return {"mean": values.mean(), "min": values.min(), **percentiles, "max": values.max()}


def _commonest(jobs: pl.DataFrame, column: str, among: int | None = None) -> list[dict[str, Any]]:
    return (
        jobs.group_by(column)
        .agg(pl.col("cores", "run_time_s").median().name.prefix("median_"), jobs=pl.len())
        .with_columns(percent=100 * pl.col("jobs") / (among or len(jobs)))
        .sort("jobs", column, descending=[True, False])
        .head(MOST_LISTED)
        .to_dicts()
    )


def _bursts(times: Ints) -> dict[str, object]:
    within = max(1, int(np.median(np.diff(times)))) if len(times) > 1 else 1
    leaders = burst_leaders(times, within)
    sizes = np.diff(leaders, append=len(times))
    largest = [at for at in np.argsort(-sizes, kind="stable")[:MOST_LISTED] if sizes[at] > 1]
    return {
        "gap_under_s": within,
        "count": int(np.sum(sizes > 1)),
        "jobs": _distribution(pl.Series(sizes[sizes > 1])),
        "largest": [{"arrival_s": int(times[leaders[at]]), "jobs": int(sizes[at])} for at in largest],
        "dispersion": [
            {"scale_s": scale, "index": _dispersion(times - times[0], scale)}
            for scale in SCALES_S
            if np.ptp(times) >= 10 * scale
        ],
    }


def _dispersion(times: Ints, scale: int) -> float:
    """variance / mean of the arrivals in a slot of `scale` seconds: 1 for a Poisson process."""
    slots = times[-1] // scale
    _, counts = np.unique(times[times < slots * scale] // scale, return_counts=True)
    return float(np.sum(counts**2) / counts.sum() - counts.sum() / slots)


def _correlations(jobs: pl.DataFrame) -> dict[str, dict[str, float | None]]:
    """Spearman's between two quantities. For a category, the correlation ratio of the quantity's ranks."""
    table: dict[str, dict[str, float | None]] = {}
    for quantity in QUANTITIES:
        known = jobs.drop_nulls(quantity)
        table[quantity] = {
            other: _spearman(known, quantity, other) for other in QUANTITIES if other != quantity
        }
        table[quantity] |= {
            category: _correlation_ratio(known, quantity, category) for category in CATEGORIES
        }
    return table


def _spearman(jobs: pl.DataFrame, one: str, other: str) -> float | None:
    spearman = pl.corr(one, other, method="spearman").fill_nan(None)
    correlation: float | None = jobs.drop_nulls([one, other]).select(spearman).item()
    return correlation


def _correlation_ratio(jobs: pl.DataFrame, quantity: str, category: str) -> float | None:
    """The correlation ratio of the quantity's ranks, less what that many categories explain by chance."""
    ranked = jobs.filter(pl.col(category) >= 0).select(category, rank=pl.col(quantity).rank())
    categories, rank = ranked[category].n_unique(), pl.col("rank")
    if not 1 < categories < len(ranked) or ranked["rank"].n_unique() == 1:
        return None
    left = ranked.select((rank - rank.mean().over(category)).var() / rank.var()).item()
    return float(max(0, 1 - left * (len(ranked) - 1) / (len(ranked) - categories)) ** 0.5)
