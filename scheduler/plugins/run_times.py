"""How long a group's tasks will run, from what has finished and from what still runs.

A run time is taken to be log-normal around the tenant's estimate, or around `GUESS_MS` if there is none. The
error of that guess is learned for groups of each width, what is left of it for each tenant, and the rest for
each job.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

from hire.scheduler.model import Group, Job

GUESS_MS = 30_000
FIRST_VARIANCE = {True: 0.25, False: 2.25}
"""Of the logarithm, with an estimate and without."""
LEAST_VARIANCE = 0.01
MEMORY = 2000
"""Groups, in a running mean."""
DOUBT = 2
"""Every mean starts as if it had seen so many groups that agree with its first value."""
ENOUGH = 50
"""Groups."""
FARTHEST_TAIL = 6
"""In standard deviations."""


@dataclass(slots=True)
class _Mean:
    value: float = 0
    seen: int = DOUBT

    def add(self, sample: float) -> None:
        self.seen += 1
        self.value += (sample - self.value) / min(self.seen, MEMORY)


class RunTimes:
    """Learns how wrong the guesses are, and corrects them."""

    def __init__(self) -> None:
        self._errors: dict[object, _Mean] = defaultdict(_Mean)
        self._variances = {estimated: _Mean(variance) for estimated, variance in FIRST_VARIANCE.items()}
        self._mean = _Mean(GUESS_MS)

    @property
    def mean_ms(self) -> float:
        """Over the latest groups of all tenants."""
        return self._mean.value

    @property
    def informed(self) -> bool:
        """Whether enough groups have finished for a run time with no estimate to be more than a guess."""
        return self._mean.seen >= ENOUGH

    def learn(self, group: Group, run_ms: int) -> None:
        """From the first of its tasks to finish."""
        error = math.log(max(run_ms, 1)) - _log_guess(group)
        means = [self._errors[kind] for kind in _kinds(group)]
        self._variances[group.duration is not None].add((error - sum(mean.value for mean in means)) ** 2)
        for mean in means:
            mean.add(error)
            error -= mean.value
        self._mean.add(run_ms)

    def forget(self, job: Job) -> None:
        self._errors.pop(job, None)

    def expected_ms(self, group: Group, at_least_ms: int) -> float:
        """For a group of which no task has finished, although one has run for `at_least_ms`."""
        centre = _log_guess(group) + sum(self._errors[k].value for k in _kinds(group) if k in self._errors)
        variance = max(self._variances[group.duration is not None].value, LEAST_VARIANCE)
        if at_least_ms <= 0:
            return math.exp(centre + variance / 2)
        deviation = math.sqrt(variance)
        passed = min((math.log(at_least_ms) - centre) / deviation, FARTHEST_TAIL)
        tails = _tail(passed - deviation) / _tail(passed)
        return at_least_ms * math.exp(variance / 2 - passed * deviation) * tails


def _log_guess(group: Group) -> float:
    return math.log(GUESS_MS if group.duration is None else max(group.duration, 1))


def _kinds(group: Group) -> tuple[object, ...]:
    """From the widest to the narrowest."""
    estimated = group.duration is not None
    return (estimated, group.count.bit_length() // 2), (estimated, group.job.tenant), group.job


def _tail(deviations: float) -> float:
    return math.erfc(deviations / math.sqrt(2))
