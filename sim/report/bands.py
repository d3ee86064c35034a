"""Means over seeds, with 95 % confidence intervals."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import polars as pl
from polars import col

CONFIDENCE = 0.95
_LEAST_MS = 0.001


@cache
def student_t(degrees: int) -> float:
    """The two-sided critical value. With t = sqrt(degrees) tan(angle), the density is cos^(degrees - 1)."""
    edges = np.linspace(0, math.pi / 2, 100_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(CONFIDENCE * mass[-1], mass, edges[1:]))


def over_seeds(values: pl.DataFrame, by: Sequence[str], most: float | None = None) -> pl.DataFrame:
    """From one `value` a seed to `mean`, `low`, `high`, `margin` and `seeds`. One seed gives no interval.

    An interval is cut to what the measure can be: from 0 to `most`. `margin` is half of it, uncut.
    """
    return _intervals(values, by).with_columns(col("low", "high").clip(0, most))


def geometric_over_seeds(values: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """For times that differ between seeds by factors, and whose plain interval would reach below 0.

    The margin is a factor.
    """
    logarithms = values.with_columns(col("value").clip(_LEAST_MS).log())
    return _intervals(logarithms, by).with_columns(col("mean", "low", "high", "margin").exp())


def _intervals(values: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    cells = (
        values.drop_nulls("value")
        .group_by(by, maintain_order=True)
        .agg(mean=col("value").mean(), spread=col("value").std(), seeds=pl.len())
    )
    factors = [student_t(n - 1) / math.sqrt(n) if n > 1 else None for n in cells["seeds"]]
    margin = col("spread") * pl.Series(factors, dtype=pl.Float64)
    return cells.select(
        *by, "mean", low=col("mean") - margin, high=col("mean") + margin, margin=margin, seeds="seeds"
    )
