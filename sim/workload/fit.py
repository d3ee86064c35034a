"""Learns a model from a trace's task groups."""

import math

import numpy as np
import polars as pl

from hire.common.documents import validate
from hire.common.errors import InputError
from hire.common.types import Ints
from hire.common.units import CORE, format_size, significant
from hire.sim.traces.base import Log
from hire.sim.workload.arrivals import fit_arrivals
from hire.sim.workload.distributions import fit_percentiles
from hire.sim.workload.model import ALWAYS_ZERO, JobModel, Model

LEAST_JOBS = 10
MOST_CLASSES = 9
LEAST_CLASS = 50
"""A class of fewer groups joins its neighbour."""
MOST_SHAPES = 5
MOST_RESIDENT_SHAPES = 12
MOST_APPLICATIONS = 8


def fit_model(log: Log, source: str) -> Model:
    """Jobs with a group that never ends become residents, and all others arrive."""
    endless = pl.col("duration").is_null().any().over("job")
    batch, residents = log.groups.filter(~endless), log.groups.filter(endless & pl.col("duration").is_null())
    arrivals = batch.group_by("job").agg(pl.col("arrival").min())["arrival"] // 1000
    if len(arrivals) < LEAST_JOBS:
        raise InputError(
            f"a model needs at least {LEAST_JOBS} jobs that end, and this trace has {len(arrivals)}"
        )
    fitted = {
        "version": 1,
        "source": source,
        "arrivals": fit_arrivals(log.on_the_clock(arrivals).sort().to_numpy()),
        "jobs": _fit_jobs(batch),
        "classes": _fit_classes(batch),
        "residents": fit_residents(residents) if len(residents) else None,
    }
    return validate(Model, fitted)


def _fit_jobs(groups: pl.DataFrame) -> JobModel:
    groups = groups.sort("job", "arrival", maintain_order=True).with_columns(
        later=pl.col("job").eq_missing(pl.col("job").shift()), job=pl.col("job").rle_id()
    )
    fitted: dict[str, object] = {
        "tasks": fit_percentiles(groups["tasks"].to_numpy()),
        "parallel": groups["parallel"].all(),
    }
    if groups["later"].any():
        delay = (pl.col("arrival") - pl.col("arrival").first().over("job")) // 1000
        fitted |= {
            "groups": fit_percentiles(np.bincount(groups["job"].to_numpy())),
            "most-tasks": groups.group_by("job").agg(pl.sum("tasks"))["tasks"].max(),
            "delay-s": fit_percentiles(groups.select(delay.filter("later")).to_series().to_numpy()),
            "same-tasks": _likeness(groups, pl.col("tasks")),
            "same-duration": _likeness(groups, pl.col("duration")),
            **_fit_links(groups),
        }
    return validate(JobModel, fitted)


def _likeness(groups: pl.DataFrame, value: pl.Expr) -> float:
    """The chance p that a group takes its job's rank: p = sqrt(rank correlation of neighbouring groups)."""
    pairs = groups.select("later", rank=value.rank(), before=value.rank().shift()).filter("later")
    correlation = pairs.select(pl.corr("rank", "before").fill_nan(0)).item() or 0
    return round(math.sqrt(max(0, correlation)), 2)


def _fit_links(groups: pl.DataFrame) -> dict[str, object]:
    linked = groups.filter(pl.col("parents").list.len() > 0)
    if linked.is_empty():
        return {"parents": ALWAYS_ZERO}
    # A drawn job's first group has no parents, so the later ones must hold all of the links.
    unlinked = np.zeros(max(0, int(groups["later"].sum()) - len(linked)), np.int64)
    return {
        "parents": fit_percentiles(np.append(unlinked, linked["parents"].list.len().to_numpy())),
        "paper-keeps-link": round(float(linked["paper_keeps_link"].to_numpy().mean()), 2),
    }


def _class_bounds(tasks: Ints) -> list[int]:
    """The least tasks of each size class: powers of two, or of four or eight if those are too many."""
    ratio = 2 ** max(1, math.ceil(math.log2(tasks.max()) / (MOST_CLASSES - 1)))
    bounds = [1]
    for bound in (ratio**power for power in range(1, MOST_CLASSES)):
        if min(np.sum((bounds[-1] <= tasks) & (tasks < bound)), np.sum(tasks >= bound)) >= LEAST_CLASS:
            bounds.append(bound)
    return bounds


def _fit_classes(groups: pl.DataFrame) -> list[dict[str, object]]:
    bounds = _class_bounds(groups["tasks"].to_numpy())
    groups = groups.select("tasks", "duration", "cpu", "mem", "application")
    classes: list[dict[str, object]] = []
    for least, beyond in zip(bounds, [*bounds[1:], math.inf], strict=True):
        members = groups.filter(pl.col("tasks").is_between(least, beyond, closed="left"))
        classes.append(
            {
                "from-tasks": least,
                "duration-s": fit_percentiles(members["duration"].to_numpy() // 1000),
                "shapes": _fit_shapes(members, MOST_SHAPES),
                "applications": _fit_applications(members["application"]),
            }
        )
    return classes


def _fit_shapes(groups: pl.DataFrame, most: int) -> list[tuple[float, str, float]]:
    """The commonest pairs of CPU and memory. Each other pair counts for the nearest of them."""
    counted = groups.group_by("cpu", "mem").len().sort("len", "cpu", "mem", descending=True)
    sizes = np.log(counted.select("cpu", "mem").to_numpy().clip(1))
    nearest = np.abs(sizes[:, None] - sizes[:most]).sum(axis=2).argmin(axis=1)
    shares = 100 * np.bincount(nearest, counted["len"].to_numpy(), most) / len(groups)
    return [
        (cpu / CORE, format_size(max(1, mem)), significant(share))
        for (cpu, mem, _), share in zip(counted.head(most).rows(), shares, strict=False)
        if share
    ]


def _fit_applications(applications: pl.Series) -> dict[int, float]:
    known = applications.filter(applications >= 0).value_counts()
    commonest = known.sort("count", "application", descending=True).head(MOST_APPLICATIONS)
    counts = dict(commonest.rows())
    if counts and (others := len(applications) - sum(counts.values())):
        counts[-1] = others
    return {number: significant(100 * jobs / len(applications)) for number, jobs in counts.items()}


def fit_residents(containers: pl.DataFrame) -> dict[str, object]:
    sizes = containers.group_by("job").agg(pl.col("tasks").sum())["tasks"].to_numpy()
    return {
        "applications": len(sizes),
        "containers": fit_percentiles(sizes),
        "shapes": _fit_shapes(containers, MOST_RESIDENT_SHAPES),
    }
