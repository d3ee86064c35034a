"""What both fits need of scikit-learn and SciPy, which only they load."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec

import numpy as np
from numpy.typing import ArrayLike

from hire.common.errors import HireError, MissingRequirement
from hire.common.types import Floats, Ints

NOISE = 0.05
"""Residuals beyond this count linearly, so that one disturbed run does not bend the fit."""


def missing_for_fitting() -> MissingRequirement | None:
    return (
        None
        if find_spec("sklearn")
        else MissingRequirement("scikit-learn is not installed", "pip install '.[profile]'")
    )


def check_fitting() -> None:
    if lack := missing_for_fitting():
        raise HireError(f"fitting a profile: {lack}")


def robust_fit(residuals: Callable[[Floats], Floats], start: Floats, least: Floats, most: Floats) -> Floats:
    """The parameters, in the shape of `start`, that make the residuals small."""
    from scipy.optimize import least_squares
    from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

    # On matrices this small, threads only wait for each other.
    with threadpool_limits(1):
        found = least_squares(
            lambda flat: residuals(flat.reshape(start.shape)),
            start.ravel(),
            bounds=tuple(np.broadcast_to(bound, start.shape).ravel() for bound in (least, most)),
            loss="soft_l1",
            f_scale=NOISE,
            ftol=1e-4,
            max_nfev=60,
        )
    return np.asarray(found.x, np.float64).reshape(start.shape)


def rising(x: ArrayLike, y: ArrayLike, at: ArrayLike) -> Floats:
    """Isotonic regression: the nearest curve within 0 and 1 that never falls, evaluated at `at`."""
    from sklearn.isotonic import IsotonicRegression

    return np.asarray(IsotonicRegression(y_min=0, y_max=1, out_of_bounds="clip").fit(x, y).predict(at))


def folds(groups: ArrayLike, most: int) -> Iterator[tuple[Ints, Ints]]:
    """Rows to fit and rows to test. The rows of one group are never on both sides."""
    from sklearn.model_selection import GroupKFold

    yield from GroupKFold(min(most, len(np.unique(groups)))).split(groups, groups=groups)
