"""Means over seeds, with 95 % confidence intervals."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from polars import col
from scipy import stats

CONFIDENCE = 0.95
_LEAST_MS = 0.001


def over_seeds(values: pl.DataFrame, by: Sequence[str], most: float | None = None) -> pl.DataFrame:
    """From one `value` a seed to `mean`, `low`, `high`, `margin` and `seeds`. One seed gives no interval.

    An interval is cut to what the measure can be: from 0 to `most`. `margin` is half of it, uncut.
    """
    return _intervals(values, by).with_columns(col("low", "high").clip(0, most))


def geometric_over_seeds(values: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Like `over_seeds`, with geometric means, so the margin is a factor.

    It suits times that differ between seeds by factors, whose plain interval would reach below 0.
    """
    logarithms = values.with_columns(col("value").clip(_LEAST_MS).log())
    return _intervals(logarithms, by).with_columns(col("mean", "low", "high", "margin").exp())


def paired_over_seeds(
    values: pl.DataFrame, by: Sequence[str], baseline: str, geometric: bool = False
) -> pl.DataFrame:
    """Like `over_seeds`, for each other `policy`'s value less the baseline's of the same `seed`.

    Runs of one seed meet the same jobs, so this cancels most of the noise. `geometric` gives their ratio.
    """
    if geometric:
        values = values.with_columns(col("value").clip(_LEAST_MS).log())
    theirs = values.filter(policy=baseline).select(*by, "seed", theirs="value")
    pairs = values.filter(col("policy") != baseline).join(theirs, [*by, "seed"], maintain_order="left")
    table = _intervals(pairs.with_columns(value=col("value") - col("theirs")), ["policy", *by])
    return table.with_columns(col("mean", "low", "high", "margin").exp()) if geometric else table


def _intervals(values: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    cells = (
        values.drop_nulls("value")
        .group_by(by, maintain_order=True)
        .agg(mean=col("value").mean(), spread=col("value").std(), seeds=pl.len())
    )
    # margin = t * spread / sqrt(seeds), with Student's two-sided t, which is NaN for one seed.
    seeds = cells["seeds"].to_numpy()
    factors = stats.t.ppf((1 + CONFIDENCE) / 2, seeds - 1) / np.sqrt(seeds)
    margin = col("spread") * pl.Series(factors, nan_to_null=True)
    return cells.select(
        *by, "mean", low=col("mean") - margin, high=col("mean") + margin, margin=margin, seeds="seeds"
    )
