"""What tenants say of their durations, which is all that a policy sees of them."""

import math
from random import Random
from typing import Literal

from hire.common.documents import fold
from hire.common.errors import InputError
from hire.scheduler.model import Composite, Group, Job

Estimates = Literal["exact", "none"] | float
"""A number: wrong by up to that factor, either way."""
LARGEST_FACTOR = 1000


def parse_estimates(estimates: object) -> Estimates:
    if fold(estimates) == "exact":
        return "exact"
    if fold(estimates) == "none":
        return "none"
    try:
        factor = float(str(estimates))
    except ValueError:
        factor = math.nan
    if not 1 <= factor <= LARGEST_FACTOR:
        raise InputError(
            f"should be exact, none, or a factor from 1 to {LARGEST_FACTOR} by which they may be wrong"
        )
    return factor


class Tenants:
    def __init__(self, estimates: Estimates = "exact", seed: int = 0) -> None:
        self._estimates = estimates
        self._random = Random(f"estimates {seed}")

    def submit(self, job: Job) -> dict[Group, int]:
        """Replaces the job's durations with estimates, and returns the true ones that it replaced.

        All flavors of a composite are misjudged by the same factor.
        """
        if self._estimates == "exact":
            return {}
        truth = {group: group.duration for group in job.groups if group.duration is not None}
        errors: dict[Composite | Group, float] = {}
        for group, duration in truth.items():
            if self._estimates == "none":
                group.duration = None
            else:
                work = group.flavor.composite if group.flavor else group
                error = errors.setdefault(work, self._estimates ** self._random.uniform(-1, 1))
                group.duration = math.ceil(duration * error)
        return truth
