"""Learning slowdown from pressure: a statistical curve and a neural network, chosen by cross-validation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Ints
from hire.profiler import fitting
from hire.scheduler.profiles.profile import (
    SHARED,
    Curve,
    Errors,
    Interference,
    Neuron,
    Predictor,
    Pressure,
    curve_excess,
    learned_excess,
)

FOLDS = 5
NEURONS = 4
MOST_FITTED = 1500
MOST_KEPT = 300
IDLE = 0.02
"""Pressure below this is none."""

# Columns: gain, knee, power.
_LINE = np.array([[0.1, 0.05, 1.2]] * len(SHARED))
_CURVE_LEAST, _CURVE_MOST = np.array([0, 0, 0.5]), np.array([1e4, 0.9, 5])
_CURVE_PULL = np.array([0.01, 0.02, 0.01])
# Columns: gain, bias, and a weight for each resource.
_NEURON_LEAST, _NEURON_MOST = np.array([0, -12] + [0] * len(SHARED)), np.array([1e4, 2] + [12] * len(SHARED))
_DECAY = 0.008


class Samples(NamedTuple):
    """Measured slowdowns of one program, each with the pressure that it ran under."""

    pressures: Floats
    """[n, SHARED]"""
    slowdowns: Floats
    groups: Ints
    """Rows that are alike, such as repeats or a stretch of time, are held out together."""
    exerts: Pressure
    cores: int = 1


def _log_misses(excess: Floats, slowdowns: Floats) -> Floats:
    misses: Floats = np.log((1 + excess) / slowdowns)
    return misses


def _fit_curve(pressures: Floats, slowdowns: Floats, any_unit: bool = False) -> Floats:
    def residuals(terms: Floats) -> Floats:
        misses = _log_misses(curve_excess(terms, pressures), slowdowns)
        return np.append(misses - any_unit * misses.mean(), (terms - [0, 0, 1]) * _CURVE_PULL)

    return fitting.robust_fit(residuals, _LINE, _CURVE_LEAST, _CURVE_MOST)


def _fit_network(pressures: Floats, slowdowns: Floats) -> Floats:
    def residuals(neurons: Floats) -> Floats:
        return np.append(_log_misses(learned_excess(neurons, pressures), slowdowns), neurons * _DECAY)

    weights = np.random.default_rng(0).uniform(0.1, 1.5, (NEURONS, len(SHARED)))
    start = np.column_stack([np.full(NEURONS, 0.2), -np.linspace(0.5, 3, NEURONS), weights])
    return fitting.robust_fit(residuals, start, _NEURON_LEAST, _NEURON_MOST)


def _relative_error(predicted: Floats, slowdowns: Floats) -> float:
    return round(float(np.mean(abs(predicted - slowdowns) / slowdowns)), 4)


def _held_out_error(fit: Callable[[Floats, Floats], Floats], samples: Samples) -> float:
    pressures, slowdowns = samples.pressures, samples.slowdowns
    predicted = np.empty(len(slowdowns))
    for fitted, tested in fitting.folds(samples.groups, FOLDS):
        parameters = fit(pressures[fitted], slowdowns[fitted])
        model = Predictor(fit is _fit_network, parameters, pressures[fitted].max(axis=0))
        predicted[tested] = model(pressures[tested])
    return _relative_error(predicted, slowdowns)


def _thinned(pressures: Floats, most: int) -> Ints:
    """Rows drawn at random, and each resource's highest, since those mark the measured range."""
    if len(pressures) <= most:
        return np.arange(len(pressures))
    drawn = np.random.default_rng(0).choice(len(pressures), most - len(SHARED), replace=False)
    return np.union1d(drawn, pressures.argmax(axis=0))


def cost_alone(pressures: Floats, costs: Floats) -> float:
    """The latency or run time with no pressure: as it was seen, or else where a fitted curve starts."""
    idle = costs[pressures.max(axis=1) < IDLE]
    if len(idle) >= FOLDS:
        return float(np.median(idle))
    rows = _thinned(pressures, MOST_FITTED)
    excess = curve_excess(_fit_curve(pressures[rows], costs[rows], any_unit=True), pressures[rows])
    return float(np.median(costs[rows] / (1 + excess)))


def learn(samples: Samples, source: str = "") -> Interference:
    rows = _thinned(samples.pressures, MOST_FITTED)
    pressures, slowdowns = samples.pressures[rows], samples.slowdowns[rows]
    samples = samples._replace(pressures=pressures, slowdowns=slowdowns, groups=samples.groups[rows])
    errors = Errors(
        curve=_held_out_error(_fit_curve, samples),
        learned=_held_out_error(_fit_network, samples),
        no_slowdown=_relative_error(np.ones(len(rows)), slowdowns),
    )
    curve = learned = None
    if errors.curve <= errors.learned:
        terms = _fit_curve(pressures, slowdowns).round(3).tolist()
        rises = [dict(zip(("gain", "knee", "power"), term, strict=True)) if term[0] else {} for term in terms]
        curve = Curve.model_validate(dict(zip(SHARED, rises, strict=True)))
    else:
        neurons = _fit_network(pressures, slowdowns).round(3).tolist()
        learned = tuple(Neuron(gain=gain, bias=bias, weights=weights) for gain, bias, *weights in neurons)
    kept = np.column_stack([pressures, slowdowns.clip(0.001)])[_thinned(pressures, MOST_KEPT)]
    return Interference(
        source=source,
        cores=samples.cores,
        exerts=samples.exerts,
        curve=curve,
        learned=learned,
        errors=errors,
        observations=kept.round(3).tolist(),
    )
