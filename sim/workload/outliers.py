"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), as far as it decides which points of a plane are noise."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hire.common.errors import InputError
from hire.common.types import Floats, Mask
from hire.common.units import significant

MIN_POINTS = 10


@dataclass(frozen=True)
class Dbscan:
    """The two parameters of DBSCAN, and the outliers that they give."""

    eps: float
    """The radius of a neighbourhood, in standard deviations."""
    min_points: int

    def __post_init__(self) -> None:
        if not 0.01 <= self.eps <= 100 or not 1 <= self.min_points <= 1000:
            raise InputError("DBSCAN needs an eps from 0.01 to 100, and min-points from 1 to 1000")

    @classmethod
    def suited_to(cls, jobs: int, eps: float | None = None, min_points: int | None = None) -> "Dbscan":
        """A short log is sparse everywhere, so its neighbourhoods are wider and need fewer jobs."""
        return cls(
            significant(max(0.25, 15 / max(1, jobs) ** 0.5), 2) if eps is None else eps,
            min(MIN_POINTS, 1 + jobs // 10) if min_points is None else min_points,
        )

    def outliers(self, jobs: pl.DataFrame) -> pl.Series:
        """For each job, by the logarithms of its cores and run time. One that never ends is no outlier."""
        ends = jobs["run_time_s"].is_not_null().to_numpy()
        found = np.zeros(len(jobs), np.bool_)
        if ends.any():
            points = np.log(jobs.select("cores", "run_time_s").to_numpy()[ends])
            found[ends] = self.noise(points / points.std(axis=0).clip(0.1))
        return pl.Series("outlier", found)

    def noise(self, points: Floats) -> Mask:
        """[point, 2] to [point]. Within `eps`, a core point has `min_points`. Noise has no core point."""
        from scipy.spatial import KDTree  # Slow to load, and `hire workload generate` does not need it.

        # Thousands of jobs may be alike, so each distinct point is asked about once.
        distinct, same, copies = np.unique(points, axis=0, return_inverse=True, return_counts=True)
        tree = KDTree(np.repeat(distinct, copies.clip(max=self.min_points), axis=0))
        core = tree.query(distinct, [self.min_points])[0][:, 0] <= self.eps
        to_nearest_core: Floats = KDTree(distinct[core]).query(distinct)[0]
        return to_nearest_core[same.ravel()] > self.eps
