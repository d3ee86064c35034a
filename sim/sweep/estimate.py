"""How long a sweep will take, from the first seconds of one run of each policy."""

import heapq
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np

from hire.common.types import Ints
from hire.sim.config import SimConfig
from hire.sim.traces.sources import load_trace

PILOT_S = 4
PILOT_GROUPS = 2_000
"""A pilot plays for that long and sees this many task groups, so that it gets past an idle beginning."""
LONGEST_PILOT_S = 30
WORTH_FINISHING_S = 8


class EstimateReady(Exception):
    """Ends a pilot. `extra_s` is how much longer the whole run would take."""

    def __init__(self, extra_s: float) -> None:
        self.extra_s = extra_s


class Pilot:
    """Estimates a run's time from its first seconds: rest_s = elapsed_s * groups to come / groups seen.

    The first minute is left out of the rate, because the jobs that already run are all placed in it.
    """

    def __init__(self, config: SimConfig, clock: Callable[[], float] = time.monotonic) -> None:
        self._config = config
        self._clock = clock
        self._arrivals: Ints | None = None
        self._span = 1
        self._loading_s = 0.0
        self._first: tuple[float, float] | None = None

    def reached(self, share: float) -> None:
        """Raises `EstimateReady` once it has seen enough, unless the run is as good as done."""
        now = self._clock() - self._loading_s
        if self._first is None:
            self._first = (now, share) if share > 0 else None
            return
        elapsed = now - self._first[0]
        if elapsed < PILOT_S:
            return
        before, arrived, total = (self._arrived(part) for part in (self._first[1], share, 1))
        if arrived - before < PILOT_GROUPS and elapsed < LONGEST_PILOT_S:
            return
        rest_s = elapsed * (total - arrived) / max(arrived - before, 1)
        if rest_s > WORTH_FINISHING_S:
            raise EstimateReady(rest_s - self._loading_s)

    def _arrived(self, share: float) -> int:
        """The groups that have arrived by that share of the run. The first call reads the trace again."""
        if self._arrivals is None:
            began = self._clock()
            trace = load_trace(self._config)
            self._arrivals = trace.groups["arrival"].sort().to_numpy() - trace.start
            self._span = self._config.duration_ms or int(self._arrivals.max(initial=1))
            self._loading_s = self._clock() - began
        return int(np.searchsorted(self._arrivals, share * self._span, side="right"))


def choose_pilots(runs: Iterable[SimConfig]) -> list[SimConfig]:
    """For each policy, a run of middling mu."""
    by_policy: dict[str, list[SimConfig]] = {}
    for config in sorted(runs, key=lambda config: config.mu):
        by_policy.setdefault(config.policy, []).append(config)
    return [configs[len(configs) // 2] for configs in by_policy.values()]


def run_times(runs: Iterable[SimConfig], measured: Mapping[str, Sequence[float]]) -> list[float]:
    """Each run takes the mean of its policy's measured seconds. One that cannot start takes none."""
    means = {policy: fmean(seconds) for policy, seconds in measured.items() if seconds}
    return [means.get(config.policy, 0) for config in runs]


def makespan(seconds: Iterable[float], cores: int) -> float:
    """When the last run ends, if each takes the first free core."""
    free_at = [0.0] * max(cores, 1)
    for run_s in seconds:
        heapq.heapreplace(free_at, free_at[0] + run_s)
    return max(free_at)
