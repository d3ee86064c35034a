"""The sensitivity surface: fitting it to trials, predicting from it, and ranking the resources.

Memory sets how long the run takes and how much work it has for each other resource: a program short of memory
reads its files again. Each limit on a rate then stretches the run towards that work over the limit.
"""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hire.common.errors import InputError
from hire.common.limits import LIMITED, RATES, Limited, Limits
from hire.common.types import Floats
from hire.common.units import significant
from hire.profiler import fitting
from hire.scheduler.profiles.profile import Bottleneck, MemoryLevel, Surface, Trial

GOOD = 0.9
"""What a program *needs* of a resource is the least that keeps this performance."""
SMALL_MACHINE: Limits = {"cpu": 1, "memory": 1e9, "disk": 100e6, "network": 125e6}
"""The reference that makes needs of different resources comparable."""
FOLDS = 10

# Rows of log (scale, power, sharpness) for each of RATES. The last row holds the log of the overlap.
_START = np.log([[1, 1, 6]] * len(RATES) + [[1, 1, 3]])
_LEAST, _MOST = np.log([1e-3, 0.5, 1]), np.log([30, 3, 40])
_PULL = np.array([0.01, 0.05, 0.005])
"""How firmly each parameter is held to its start, which settles those that the trials leave open."""


def _columns(points: Sequence[Limits]) -> dict[Limited, Floats]:
    return {name: np.array([point.get(name, np.inf) for point in points], np.float64) for name in LIMITED}


def _under_memory(surface: Surface, memory: Floats) -> tuple[Floats, Floats]:
    """Performance [n] and work [n, RATES] when only memory is limited."""
    levels = surface.memory or [MemoryLevel(limit=0, performance=1, work=surface.uses)]
    limits = [level.limit for level in levels]
    work = [np.interp(memory, limits, [level.work.get(name, 0) for level in levels]) for name in RATES]
    return np.interp(memory, limits, [level.performance for level in levels]), np.column_stack(work)


def _norm(parts: Floats, order: Floats | float) -> Floats:
    """(sum of parts ** order) ** (1 / order), along the first axis. A large order gives the maximum."""
    largest = np.maximum(parts.max(axis=0), 1e-12)
    norm: Floats = largest * ((parts / largest) ** order).sum(axis=0) ** (1 / order)
    return norm


def _performance(unhindered: Floats, load: Floats, shapes: Floats, overlap: float) -> Floats:
    """1 / run time, where the run time with no limit is 1.

    time = 1 / unhindered, which is the performance under the memory limit alone.
    delay[rate] = norm(time, (scale * load) ** power; order sharpness) - time.
    performance = 1 / (time + norm(delays; order overlap)).
    `load` is work / limit, [n, RATES]; `shapes` is [RATES, (scale, power, sharpness)].
    """
    scale, power, sharpness = shapes.T
    time = 1 / np.maximum(unhindered, 1e-9)
    stretched = _norm(np.array(np.broadcast_arrays(time[:, None], (scale * load) ** power)), sharpness)
    return 1 / (time + _norm(np.maximum(stretched.T - time, 0), overlap))


def _loads(surface: Surface, points: Sequence[Limits]) -> tuple[Floats, Floats]:
    limits = _columns(points)
    unhindered, work = _under_memory(surface, limits["memory"])
    return unhindered, work / np.column_stack([limits[name] for name in RATES])


def predict(surface: Surface, points: Sequence[Limits]) -> Floats:
    """Performance under each set of limits: 1 as with none, 0 if the program dies."""
    for name in LIMITED:
        if name not in surface.uses and any(name in point for point in points):
            raise InputError(f"this profile was measured with no limit on {name}, so it cannot predict one")
    idle = Bottleneck(scale=0, power=1, sharpness=1)
    necks = [surface.bottlenecks.get(name, idle) for name in RATES]
    shapes = np.array([(neck.scale, neck.power, neck.sharpness) for neck in necks], np.float64)
    return _performance(*_loads(surface, points), shapes, surface.overlap).round(6)


def _work(trials: Sequence[Trial]) -> dict[Limited, float]:
    work = {
        name: statistics.median(trial.uses.get(name, 0) / trial.performance for trial in trials)
        for name in RATES
    }
    return {name: significant(amount) for name, amount in work.items() if amount}


def _memory_levels(trials: Sequence[Trial], uses: Limits) -> list[MemoryLevel]:
    """The memory curve, from runs with no other limit. It starts at 0 with no memory, and ends at 1."""
    alone = [trial for trial in trials if trial.limits.keys() == {"memory"}]
    if not alone:
        return []
    tried = [trial.limits["memory"] for trial in alone]
    limits = sorted(set(tried))
    curve = fitting.rising(tried, [trial.performance for trial in alone], limits)
    work = {name: uses[name] for name in RATES if uses.get(name)}
    plenty = significant(1.25 * max(limits[-1], uses["memory"]))
    levels = [MemoryLevel(limit=plenty, performance=1, work=work)]
    for limit, performance in zip(limits[::-1], curve[::-1], strict=True):
        finished = [trial for trial in alone if trial.limits["memory"] == limit and trial.performance]
        work = _work(finished) if finished else work
        unfelt = limit > uses["memory"] and performance > 1 - 3 * fitting.NOISE
        levels.append(MemoryLevel(limit=limit, performance=1 if unfelt else round(performance, 3), work=work))
    if levels[-1].performance == 1 and 0 < uses["memory"] < limits[0]:  # too small a program to squeeze
        levels.append(MemoryLevel(limit=uses["memory"], performance=1, work=work))
    return [MemoryLevel(limit=0, performance=0, work=work), *reversed(levels)]


def _fit(trials: Sequence[Trial], uses: Limits) -> Surface:
    surface = Surface(uses=uses, memory=tuple(_memory_levels(trials, uses)))
    # A run that was cut short says nothing of how fast it went.
    whole = [trial for trial in trials if trial.outcome in ("done", "failed")]
    rated = [trial for trial in whole if trial.limits.keys() - {"memory"}]
    unhindered, load = _loads(surface, [trial.limits for trial in rated])
    measured = np.array([trial.performance for trial in rated])

    def residuals(logs: Floats) -> Floats:
        misses = _performance(unhindered, load, np.exp(logs[:-1]), np.exp(logs[-1, -1])) - measured
        return np.append(misses, (logs - _START) * _PULL)

    *shapes, (_, _, overlap) = np.exp(fitting.robust_fit(residuals, _START, _LEAST, _MOST)).round(3).tolist()
    bottlenecks = {
        name: Bottleneck(scale=scale, power=power, sharpness=sharpness)
        for name, (scale, power, sharpness) in zip(RATES, shapes, strict=True)
        if name in uses
    }
    return surface.model_copy(update={"bottlenecks": bottlenecks, "overlap": overlap})


def _cross_validated_error(trials: Sequence[Trial], uses: Limits) -> float | None:
    points = [repr(sorted(trial.limits.items())) for trial in trials]
    if len(set(points)) < 3:
        return None
    misses: list[float] = []
    for fitted, tested in fitting.folds(points, FOLDS):
        predicted = predict(_fit([trials[at] for at in fitted], uses), [trials[at].limits for at in tested])
        misses.extend(abs(predicted - [trials[at].performance for at in tested]))
    return round(float(np.mean(misses)), 4)


def fit_surface(trials: Sequence[Trial], studied: Sequence[Limited], source: str = "") -> Surface:
    """`trials` must include runs with no limit."""
    free = [trial for trial in trials if not trial.limits]
    limited = [trial for trial in trials if trial.limits]
    uses = {
        name: significant(statistics.median(trial.uses.get(name, 0) for trial in free))
        for name in LIMITED
        if name in studied
    }
    error = _cross_validated_error(limited, uses)
    return _fit(limited, uses).model_copy(update={"source": source, "error": error, "trials": tuple(trials)})


class Rank(NamedTuple):
    """How much of one resource a program uses and needs, in cores, bytes or bytes a second."""

    resource: Limited
    uses: float
    needs: float
    sensitivity: float
    """The need, as a multiple of `SMALL_MACHINE`."""


def _needs(surface: Surface, resource: Limited) -> float:
    if not surface.uses[resource]:
        return 0
    limits = surface.uses[resource] * np.geomspace(1e-3, 1e3, 3000)
    good = predict(surface, [{resource: limit} for limit in limits]) >= GOOD
    return 0 if good[0] else significant(limits[good.argmax() if good.any() else -1])


def ranking(surface: Surface) -> list[Rank]:
    needs = {resource: _needs(surface, resource) for resource in surface.uses}
    ranks = [
        Rank(name, surface.uses[name], need, significant(need / SMALL_MACHINE[name]))
        for name, need in needs.items()
    ]
    return sorted(ranks, key=lambda rank: -rank.sensitivity)


def noise(surface: Surface) -> float | None:
    """How far a run with no limit lies from 1, on average. No model can predict single runs better."""
    misses = [abs(trial.performance - 1) for trial in surface.trials if not trial.limits]
    return round(statistics.mean(misses), 4) if misses else None


def least_tried(surface: Surface) -> Mapping[Limited, float]:
    """The lowest limit tried on each resource. Below it, a prediction is an extrapolation."""
    tried = _columns([trial.limits for trial in surface.trials])
    return {name: float(limits.min()) for name, limits in tried.items() if np.isfinite(limits).any()}
