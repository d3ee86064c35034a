"""The two forms in which a model states a distribution: a few percentiles, or the shares of a few values."""

from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import Annotated

import numpy as np
from numpy.random import Generator
from pydantic import AfterValidator, Field

from hire.common.errors import InputError
from hire.common.types import Floats, Ints
from hire.common.units import significant

SHARE_TOLERANCE = 0.015
"""A fitted curve strays at most this far from its sample, as a Kolmogorov-Smirnov distance."""
MEAN_TOLERANCE = 0.004
"""No piece of a fitted curve moves the mean by more than this share, which keeps a heavy tail true."""
MOST_PIECES = 36


def _rising(curve: dict[float, float]) -> dict[float, float]:
    curve = dict(sorted(curve.items()))
    if not {0, 100} <= curve.keys():
        raise InputError("should give the percentiles 0 and 100")
    for (_, lower), (percentile, value) in pairwise(curve.items()):
        if value < lower:
            raise InputError(f"percentile {percentile:g} is below the one before it")
    return curve


Amount = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, le=1e9, allow_inf_nan=False)]
"""A weight among others. `fit` writes per cents."""
Percentiles = Annotated[dict[Annotated[Amount, Field(le=100)], Amount], AfterValidator(_rising)]
"""From a percentile to its value, with straight lines between them."""


def value_at(curve: Mapping[float, float], ranks: Floats) -> Floats:
    """Ranks run from 0 to 1, so uniform ranks give a sample."""
    return np.interp(100 * ranks, list(curve), list(curve.values()))


def whole_at(curve: Mapping[float, float], ranks: Floats, least: int = 0) -> Ints:
    return np.maximum(np.rint(value_at(curve, ranks)).astype(np.int64), least)


def spread_ranks(weights: Ints, random: Generator) -> Floats:
    """Stratified ranks: each from its own slice, as wide as its weight, so that sums vary little."""
    order = random.permutation(len(weights))
    ranks = np.empty(len(weights))
    ranks[order] = np.cumsum(weights[order]) - weights[order] * random.random(len(weights))
    return ranks / max(1, int(weights.sum()))


def mean_of(curve: Mapping[float, float]) -> float:
    return float(np.trapezoid(list(curve.values()), list(curve))) / 100


def choose(shares: Collection[float], ranks: Floats) -> Ints:
    """For each rank from 0 to 1, the position in `shares` on which it falls."""
    edges = np.cumsum(list(shares))
    return np.searchsorted(edges[:-1] / edges[-1], ranks, side="right")


def ks_distance(one: Ints, other: Ints) -> float:
    """The Kolmogorov-Smirnov distance between two samples."""
    from scipy.stats import ks_2samp  # Slow to load, and drawing a workload does not need it.

    with np.errstate(divide="ignore"):  # in the p-value of two samples of one, which is not used
        return float(ks_2samp(one, other, method="asymp").statistic)


def fit_percentiles(sample: Floats | Ints) -> dict[float, float]:
    """As few points as follow the sample: the piece that fits worst is split until all fit."""
    values = np.sort(sample).astype(np.float64)
    if values[0] == values[-1]:
        return {0: values[0].item(), 100: values[0].item()}
    whole = sample.dtype.kind != "f"
    last = len(values) - 1
    misfits = {(0, last): _misfit(values, 0, last, whole)}
    while len(misfits) < MOST_PIECES:
        first, end = max(misfits, key=misfits.__getitem__)
        error, split = misfits[first, end]
        if error <= 1:
            break
        del misfits[first, end]
        points = sorted({first, end, *(at for at in _plateau(values, split) if first < at < end)})
        misfits |= {piece: _misfit(values, *piece, whole) for piece in pairwise(points)}
    curve: dict[float, float] = {}
    for at in sorted({point for piece in misfits for point in piece}):
        curve[_percentile(at / last, max(curve, default=-1))] = (
            values[at].item() if whole else significant(values[at])
        )
    return curve


def _plateau(values: Floats, at: int) -> list[int]:
    """Where a common value, such as 32 cores, begins and ends. A rare one is a single point."""
    first, beyond = (int(np.searchsorted(values, values[at], side)) for side in ("left", "right"))
    return [first, beyond - 1] if beyond - first > max(2, SHARE_TOLERANCE * len(values)) else [at]


def _percentile(rank: float, after: float) -> float:
    """A rank as a percentile above `after`. More digits stay near 100, where a tail holds much of the sum."""
    percentile = round(100 - significant(100 * (1 - rank)), 10)
    return percentile if percentile > after else round(after + significant((100 - after) / 5000, 1), 10)


def _misfit(values: Floats, first: int, end: int, whole: bool) -> tuple[float, int]:
    """How far a line between two positions is off, in tolerances, and the position at which to split it."""
    if end - first < 2:
        return 0, first
    inner = np.arange(first + 1, end)
    line = np.interp(inner, (first, end), (values[first], values[end]))
    if whole:
        line = np.rint(line)
    below, above = np.searchsorted(values, line, "left"), np.searchsorted(values, line, "right")
    off_share = np.maximum(below - inner, inner - above) / len(values)
    off_sum = line - values[inner]
    noise = 0.5 / len(values) ** 0.5  # of a small sample, which is not worth following
    share_error = off_share.max() / max(SHARE_TOLERANCE, noise)
    mean_error = abs(off_sum.sum()) / values.sum() / max(MEAN_TOLERANCE, noise / 4)
    worst = off_share.argmax() if share_error > mean_error else np.abs(off_sum).argmax()
    return float(max(share_error, mean_error)), int(inner[worst])
