"""A run's figures, from its tables. Shares are per cent, and a figure with nothing to measure is None."""

from collections.abc import Callable
from typing import Any

import polars as pl
from polars import col

from hire.scheduler.model import SERVER
from hire.sim.results.store import TableName

JOB_STATES = ("finished", "running", "waiting", "rejected")
SIZE_CLASSES = {"small": (0, 0.5), "medium": (0.5, 0.9), "large": (0.9, 0.99), "largest": (0.99, 1)}
"""Of the finished jobs, ranked by their work."""
Figures = dict[str, Any]


def metrics(scan: Callable[[TableName], pl.LazyFrame], measured_from_ms: int) -> Figures:
    """As published, the satisfied share is counted from the start, and the rest after the warm-up."""
    jobs, composites, groups = (
        scan(name).filter(col("arrival_ms") >= measured_from_ms) for name in ("jobs", "composites", "groups")
    )
    samples = scan("samples").filter(col("time_ms") >= measured_from_ms)
    rounds = scan("rounds")
    by_service = composites.group_by("service").agg(composites=pl.len(), **_served()).sort("service")
    reasons = scan("jobs").drop_nulls("reason").group_by("reason").len().sort("reason")
    return {
        **_figures(scan("jobs"), **_satisfied()),
        **_figures(composites, **_served()),
        **_figures(groups, killed_tasks=_share(col("killed").sum(), (col("started") + col("killed")).sum())),
        **_figures(groups.filter(~col("dead")), **_placed()),
        **_figures(jobs, mean_flow_time_s=(col("end_ms") - col("arrival_ms")).mean() / 1000),
        **_figures(jobs.drop_nulls("end_ms"), **_slowdowns()),
        "performance": _performance(jobs, groups),
        **_figures(samples, jain_tenants=col("jain_tenants").mean()),
        **_figures(groups, copies=col("copies").sum(), lost_tasks=col("lost").sum()),
        **_figures(scan("moves").filter(col("time_ms") >= measured_from_ms), moves=pl.len()),
        "services": {row.pop("service"): rounded(row) for row in by_service.collect().to_dicts()},
        "switch_utilisation": _figures(
            samples, **{name: col(f"active_{name}").mean() for name in ("stages", "sram", "recirculation")}
        ),
        "job_states": _figures(
            scan("jobs"), **{state: (col("state") == state).sum() for state in JOB_STATES}
        ),
        "rejected": dict(reasons.collect().rows()),
        **_figures(
            rounds, rounds=pl.len(), round_ms=_percentiles("wall_ms"), solver_ms=_percentiles("solver_ms")
        ),
    }


def _satisfied() -> dict[str, pl.Expr]:
    """The paper asks for one served composite, and adds 1 to the divisor."""
    asked = (col("composites") > 0).sum()
    satisfied = col("fully_placed") & (col("served") > 0)
    return {
        "satisfied_inc_jobs": _share(satisfied.sum(), asked + 1),
        "fully_served_inc_jobs": _share((satisfied & (col("served") == col("composites"))).sum(), asked),
    }


def _served() -> dict[str, pl.Expr]:
    return {
        "served_composites": _share(col("served").sum(), pl.len()),
        "served_switch_seconds": _share((col("switch_ms") * col("served")).sum(), col("switch_ms").sum()),
        "inc_time_share": _share(col("inc_ms").sum(), col("switch_ms").sum()),
    }


def _placed() -> dict[str, pl.Expr]:
    return {
        "unserved_inc_groups": _share((col("flavor") == SERVER).sum(), col("flavor").count()),
        "mean_detour": col("detour").mean(),
        "mean_hops": ((col("hops") * col("links")).sum() / col("links").sum()).fill_nan(None),
        "latency_ms": _percentiles("latency_ms"),
    }


def _slowdowns() -> dict[str, pl.Expr]:
    """A job's is its flow time over the least that it could take alone."""
    slowdown = (col("end_ms") - col("arrival_ms")) / col("alone_ms")
    rank = pl.struct("server_ms", "job").rank("ordinal") / pl.len()
    by_size = [
        slowdown.filter(rank.is_between(low, high, closed="right")).mean().alias(name)
        for name, (low, high) in SIZE_CLASSES.items()
    ]
    return {
        "job_slowdown": pl.struct(slowdown.mean().alias("mean"), slowdown.max().alias("max"), *by_size),
        "jain_jobs": slowdown.mean() ** 2 / (slowdown**2).mean(),
    }


def _performance(jobs: pl.LazyFrame, groups: pl.LazyFrame) -> Figures:
    """The mean over jobs of their server tasks' speed, which is 1 where nothing slows them."""
    speed = ((col("started") / col("slowdown")).sum() / col("started").sum()).fill_nan(None)
    speeds = groups.filter(~col("on_switches")).drop_nulls("slowdown").group_by("job").agg(speed=speed)
    return _figures(
        jobs.select("job", "high_priority").join(speeds, on="job"),
        all=col("speed").mean(),
        high=col("speed").filter("high_priority").mean(),
        low=col("speed").filter(~col("high_priority")).mean(),
    )


def _share(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    return (part / whole * 100).fill_nan(None)


def _percentiles(column: str) -> pl.Expr:
    return pl.struct(col(column).quantile(p / 100, "nearest").alias(f"p{p}") for p in (50, 90, 99))


def _figures(table: pl.LazyFrame, **figures: pl.Expr) -> Figures:
    return rounded(table.select(**figures).collect().row(0, named=True))


def rounded(figures: Figures) -> Figures:
    """Sums on several threads differ in their last bits, and the same seed must give the same figures."""
    return {
        name: rounded(value)
        if isinstance(value, dict)
        else round(value, 4)
        if isinstance(value, float)
        else value
        for name, value in figures.items()
    }
