"""When jobs arrive: drawing that from a model, and fitting it to a trace. Times are whole seconds."""

import math
from itertools import chain

import numpy as np
from numpy.random import Generator

from hire.common.documents import validate
from hire.common.types import Floats, Ints
from hire.common.units import significant
from hire.sim.workload.distributions import (
    fit_percentiles,
    ks_distance,
    mean_of,
    spread_ranks,
    value_at,
    whole_at,
)
from hire.sim.workload.model import ALWAYS_ZERO, DAY, HOUR, WEEK, ArrivalModel

DENSE = 600
"""From this many jobs an hour, a minute holds enough of them to show a surge."""
BURST_SHARES = (0.2, 0.35, 0.5, 0.6)
"""Candidates for the share of gaps that lie inside bursts. Longer bursts would blur the daily cycle."""
SPACING_SHARES = (0.2, 0.3, 0.4, 0.5)
"""Candidates for the share of the other gaps, shortest first, that give the spacing of bursts."""
TRIAL_JOBS = 30_000
MOST_TRIAL_PERIODS = 200


def hourly_rates(arrivals: ArrivalModel) -> Floats:
    return np.fromiter(chain.from_iterable(arrivals.jobs_per_hour), np.float64)


def draw_surges(arrivals: ArrivalModel, random: Generator) -> Floats:
    """The factors on the rate, one after the other, of one period."""
    ranks = spread_ranks(np.ones(arrivals.period // arrivals.surge_every, np.int64), random)
    return value_at(arrivals.surge, ranks) / mean_of(arrivals.surge)


def draw_arrivals(
    arrivals: ArrivalModel, seconds: range, surges: Floats, load: float, random: Generator
) -> Ints:
    """Sorted arrival times within `seconds`, which are a period or an equal part of one."""
    surge_every = arrivals.surge_every // 1000
    step = math.gcd(surge_every, HOUR, len(seconds))
    steps, rates = np.arange(seconds.start, seconds.stop, step), hourly_rates(arrivals)
    jobs = load * rates[steps // HOUR % len(rates)] * surges[steps // surge_every % len(surges)] * step / HOUR
    starts = _burst_starts(arrivals, jobs / max(1, mean_of(arrivals.burst_jobs)), random) * step
    times = _fill_bursts(arrivals, starts, load, random).astype(np.int64)
    # A burst that outlasts these seconds wraps round, so that no period depends on another.
    return seconds.start + np.sort(times % len(seconds))


def _burst_starts(arrivals: ArrivalModel, expected: Floats, random: Generator) -> Floats:
    """When bursts start, in steps. Pauses are drawn on a clock that advances `expected[i]` in step i."""
    clock = np.append(0, np.cumsum(expected))
    count = int(clock[-1] + random.random())
    if not count:
        return np.empty(0)
    elapsed = np.cumsum(value_at(arrivals.pause, random.random(count)) + 1e-9)
    ticks = (elapsed / elapsed[-1] + random.random()) % 1 * clock[-1]
    return np.asarray(np.interp(ticks, clock, np.arange(len(clock))))


def _fill_bursts(arrivals: ArrivalModel, starts: Floats, load: float, random: Generator) -> Floats:
    """Each job's arrival. A burst waits for the one before to end, or their jobs would mingle."""
    sizes = whole_at(arrivals.burst_jobs, spread_ranks(np.ones(len(starts), np.int64), random), least=1)
    firsts = np.cumsum(sizes) - sizes
    gaps = whole_at(arrivals.burst_gap_s, random.random(sizes.sum())).astype(np.float64)
    gaps[firsts] = whole_at(arrivals.burst_spacing_s, random.random(len(firsts)))
    back_to_back = np.cumsum(gaps) / load
    idle = np.maximum.accumulate(np.sort(starts) - back_to_back[firsts])
    times: Floats = back_to_back + np.repeat(idle, sizes)
    return times


def burst_leaders(times: Ints, gap: int) -> Ints:
    """The positions of the jobs that open a burst. The others follow sooner than `gap`."""
    return np.flatnonzero(np.append(True, np.diff(times) >= gap))


def fit_arrivals(times: Ints) -> ArrivalModel:
    """`times` are in order. Two weeks or more are folded into one, which begins at time 0.

    Where a burst ends is a matter of definition. Several are tried, and the one whose draws come closest to
    the trace's inter-arrival times is kept.
    """
    weekly = times[-1] - times[0] >= 2 * WEEK
    times = _without_empty_weeks(times) if weekly else times - times[0] // HOUR * HOUR
    gaps = np.sort(np.diff(times))
    candidates = []
    for gap in sorted({int(np.quantile(gaps, share)) for share in BURST_SHARES}):
        fitted, rests = _fit_bursts(times, gap, weekly), gaps[gaps >= gap]
        spacings = [fit_percentiles(rests[: 1 + int(share * len(rests))]) for share in SPACING_SHARES]
        candidates += (
            [fitted.model_copy(update={"burst_spacing_s": s}) for s in spacings] if gap else [fitted]
        )
    trial_jobs = min(TRIAL_JOBS, 10 * len(times))
    return min(candidates, key=lambda candidate: ks_distance(_trial_gaps(candidate, trial_jobs), gaps))


def _trial_gaps(arrivals: ArrivalModel, jobs: int) -> Ints:
    random, length, rates = np.random.default_rng(0), arrivals.period // 1000, hourly_rates(arrivals)
    periods = math.ceil(min(jobs * HOUR / length / rates.mean(), MOST_TRIAL_PERIODS))
    cycle = max(1, len(rates) * HOUR // length)
    drawn = (
        draw_arrivals(arrivals, range(begin, begin + length), draw_surges(arrivals, random), 1, random)
        for begin in length * np.resize(random.permutation(cycle), periods)
    )
    return np.concatenate([np.zeros(1, np.int64), *map(np.diff, drawn)])


def _fit_bursts(times: Ints, gap: int, weekly: bool) -> ArrivalModel:
    leaders = burst_leaders(times, gap)
    sizes = np.diff(leaders, append=len(times))
    gaps = np.delete(np.diff(times), leaders[1:] - 1)
    if weekly:
        rates, period, surge_every = _weekly_rates(times), WEEK, DAY
    else:
        dense = len(times) * HOUR >= DENSE * np.ptp(times)
        rates, period, surge_every = _rates_as_they_came(times), HOUR, 60 if dense else HOUR
    surges, pauses = _surges_and_pauses(times[leaders], rates / sizes.mean(), surge_every)
    fitted = {
        "jobs-per-hour": [list(map(significant, rates[day : day + 24])) for day in range(0, len(rates), 24)],
        "period": period,
        "surge-every": surge_every,
        "surge": fit_percentiles(surges),
        "pause": fit_percentiles(pauses),
        "burst-jobs": fit_percentiles(sizes),
        "burst-gap-s": fit_percentiles(gaps) if len(gaps) else ALWAYS_ZERO,
    }
    return validate(ArrivalModel, fitted)


def _without_empty_weeks(times: Ints) -> Ints:
    """Closes up the weeks with no job: they are holes in the log, and say nothing of the workload."""
    _, week = np.unique(times // WEEK, return_inverse=True)
    return week * WEEK + times % WEEK


def _weekly_rates(times: Ints) -> Floats:
    hours = WEEK // HOUR
    seen = np.bincount(np.arange(times[0] // HOUR, times[-1] // HOUR + 1) % hours, minlength=hours)
    return np.bincount(times // HOUR % hours, minlength=hours) / np.maximum(seen, 1)


def _rates_as_they_came(times: Ints) -> Floats:
    """Jobs an hour, in each hour, over the part that the trace covers.

    Less than half an hour at the end joins the hour before.
    """
    hours = max(1, round(int(times[-1]) / HOUR))
    edges = np.concatenate([times[:1], HOUR * np.arange(1, hours), times[-1:] + 1])
    rates: Floats = np.histogram(times, edges)[0] * HOUR / np.diff(edges)
    return rates


def _surges_and_pauses(starts: Ints, bursts_per_hour: Floats, surge_every: int) -> tuple[Floats, Floats]:
    """Two samples: each slot's bursts / its expected bursts, and each pause / its expected length."""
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
