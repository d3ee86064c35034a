"""When jobs arrive: drawing that from a model, and fitting it to a trace. Times are whole seconds."""

import math
from itertools import chain

import numpy as np
from numpy.random import Generator

from hire.sim.workload.distributions import (
    Floats,
    Ints,
    fit_percentiles,
    mean_of,
    rounded,
    value_at,
    whole_at,
)
from hire.sim.workload.model import ALWAYS_ZERO, DAY, HOUR, WEEK, Arrivals
from hire.topologies.documents import validate

DENSE = 600
"""From this many jobs an hour, a minute holds enough of them to show a surge."""


def hourly_rates(arrivals: Arrivals) -> Floats:
    return np.fromiter(chain.from_iterable(arrivals.jobs_per_hour), np.float64)


def draw_arrivals(arrivals: Arrivals, period: int, load: float, random: Generator) -> Ints:
    """The arrivals of the period with this number, in order."""
    length, surge_every = arrivals.period // 1000, arrivals.surge_every // 1000
    step = math.gcd(surge_every, HOUR)
    steps = np.arange(0, length, step)
    rate = hourly_rates(arrivals).take((period * length + steps) // HOUR, mode="wrap")
    surges = value_at(arrivals.surge, _spread_ranks(length // surge_every, random)) / mean_of(arrivals.surge)
    jobs = load * rate * surges[steps // surge_every] * step / HOUR
    starts = _burst_starts(arrivals, jobs / max(1, mean_of(arrivals.burst_jobs)), random) * step
    # A burst that outlasts its period wraps round, so that no period depends on another.
    return period * length + np.sort(_fill_bursts(arrivals, starts.astype(np.int64), random) % length)


def _spread_ranks(count: int, random: Generator) -> Floats:
    """Uniform, but one from each equal slice, so that a period's total stays near what the model states."""
    return (random.permutation(count) + random.random(count)) / count


def _burst_starts(arrivals: Arrivals, expected: Floats, random: Generator) -> Floats:
    """In steps, given the bursts expected in each: pauses are laid out on a clock that runs at that rate."""
    clock = np.append(0, np.cumsum(expected))
    count = int(clock[-1] + random.random())
    if not count:
        return np.empty(0)
    elapsed = np.cumsum(value_at(arrivals.pause, random.random(count)) + 1e-9)
    ticks = (elapsed / elapsed[-1] + random.random()) % 1 * clock[-1]
    return np.asarray(np.interp(ticks, clock, np.arange(len(clock))))


def _fill_bursts(arrivals: Arrivals, starts: Ints, random: Generator) -> Ints:
    sizes = whole_at(arrivals.burst_jobs, _spread_ranks(len(starts), random), least=1)
    elapsed = np.cumsum(whole_at(arrivals.burst_gap_s, random.random(sizes.sum())))
    times: Ints = np.repeat(starts - elapsed[np.cumsum(sizes) - sizes], sizes) + elapsed
    return times


def burst_leaders(times: Ints) -> Ints:
    """The positions of the jobs that open a burst. The others follow sooner than the median gap."""
    gaps = np.diff(times)
    return np.flatnonzero(np.append(True, gaps >= (np.median(gaps) if len(gaps) else 0)))


def fit_arrivals(times: Ints) -> Arrivals:
    """`times` are in order. Two weeks or more are folded into one, which begins at time 0."""
    weekly = times[-1] - times[0] >= 2 * WEEK
    if not weekly:
        times = times - times[0] // HOUR * HOUR
    leaders = burst_leaders(times)
    sizes = np.diff(leaders, append=len(times))
    gaps = np.delete(np.diff(times), leaders[1:] - 1)
    if weekly:
        period, surge_every = WEEK, DAY
    else:
        period, surge_every = HOUR, 60 if len(times) * HOUR >= DENSE * np.ptp(times) else HOUR
    starts = _without_empty_weeks(times[leaders]) if weekly else times[leaders]
    bursts_per_hour = _weekly_rates(starts) if weekly else _rates_as_they_came(starts)
    surges, pauses = _surges_and_pauses(starts, bursts_per_hour, surge_every)
    rates = [rounded(rate) for rate in bursts_per_hour * sizes.mean()]
    fitted = {
        "jobs-per-hour": [rates[day : day + 24] for day in range(0, len(rates), 24)],
        "period": period,
        "surge-every": surge_every,
        "surge": fit_percentiles(surges),
        "pause": fit_percentiles(pauses),
        "burst-jobs": fit_percentiles(sizes),
        "burst-gap-s": fit_percentiles(gaps) if len(gaps) else ALWAYS_ZERO,
    }
    return validate(Arrivals, fitted)


def _without_empty_weeks(times: Ints) -> Ints:
    """A week with no job is a hole in the log, and says nothing of the workload."""
    _, week = np.unique(times // WEEK, return_inverse=True)
    return week * WEEK + times % WEEK


def _weekly_rates(times: Ints) -> Floats:
    hours = WEEK // HOUR
    seen = np.bincount(np.arange(times[0] // HOUR, times[-1] // HOUR + 1) % hours, minlength=hours)
    return np.bincount(times // HOUR % hours, minlength=hours) / np.maximum(seen, 1)


def _rates_as_they_came(times: Ints) -> Floats:
    """An hour counts for the part of it that the trace covers. A last sliver joins the hour before."""
    hours = max(1, round(int(times[-1]) / HOUR))
    edges = np.concatenate([times[:1], HOUR * np.arange(1, hours), times[-1:] + 1])
    rates: Floats = np.histogram(times, edges)[0] * HOUR / np.diff(edges)
    return rates


def _surges_and_pauses(starts: Ints, bursts_per_hour: Floats, surge_every: int) -> tuple[Floats, Floats]:
    """What is left to chance: first once the hourly rate is known, and then once the surges are too."""
    step = math.gcd(surge_every, HOUR)
    steps = np.arange(starts[0] // step, starts[-1] // step + 1) * step
    usual = bursts_per_hour.take(steps // HOUR, mode="wrap") * step / HOUR
    slot = steps // surge_every - starts[0] // surge_every
    expected = np.bincount(slot, usual)
    came = np.bincount(starts // surge_every - starts[0] // surge_every)
    surges = came / np.maximum(expected, 1e-9)
    clock = np.append(0, np.cumsum(usual * surges[slot]))
    # Jobs of one second did not come at one instant.
    instants = np.sort(starts + np.random.default_rng(0).random(len(starts)))
    pauses = np.diff(np.interp(instants, np.append(steps, steps[-1] + step), clock))
    telling = expected >= min(1, expected.max())
    return surges[telling] / surges[telling].mean(), pauses / pauses.mean() if pauses.any() else np.ones(1)
