"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), as far as it decides which points of a plane are noise."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hire.common.errors import InputError
from hire.common.types import Floats
from hire.sim.workload.distributions import Ints, rounded

Bools = NDArray[np.bool_]
MIN_POINTS = 10


@dataclass(frozen=True)
class Dbscan:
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
            rounded(max(0.25, 15 / max(1, jobs) ** 0.5), 2) if eps is None else eps,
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

    def noise(self, points: Floats) -> Bools:
        """[point, 2] to [point]. Within `eps`, a core point has `min_points`, and noise no core point."""
        _, first, same, weights = np.unique(
            points[:, 0] + 1j * points[:, 1], return_index=True, return_inverse=True, return_counts=True
        )
        points = points[first]
        # Any two points of a cell are neighbours, so a full cell needs no distances at all.
        cells = _cells(points, self.eps / 2**0.5)
        core = np.ones(len(points), np.bool_)
        sparse = [cell for cell, members in cells.items() if weights[members].sum() < self.min_points]
        for members, around, near in self._neighbours(points, cells, sparse):
            core[members] = near @ weights[around] >= self.min_points
        reached = core.copy()
        for members, around, near in self._neighbours(points, cells, sparse):
            reached[members] = near[:, core[around]].any(axis=1)
        return ~reached[same]

    def _neighbours(
        self, points: Floats, cells: dict[tuple[int, int], Ints], chosen: list[tuple[int, int]]
    ) -> Iterator[tuple[Ints, Ints, Bools]]:
        """For each chosen cell: its points, the points around it, and which pairs of them are neighbours."""
        for x, y in chosen:
            nearby = product(range(x - 2, x + 3), range(y - 2, y + 3))
            members, around = cells[x, y], np.concatenate([cells[cell] for cell in nearby if cell in cells])
            yield members, around, np.linalg.norm(points[members, None] - points[around], axis=2) <= self.eps


def _cells(points: Floats, side: float) -> dict[tuple[int, int], Ints]:
    grid = np.floor(points / side).astype(np.int64)
    order = np.lexsort(grid.T)
    breaks = np.flatnonzero(np.diff(grid[order], axis=0).any(axis=1)) + 1
    return {tuple(grid[members[0]].tolist()): members for members in np.split(order, breaks)}
