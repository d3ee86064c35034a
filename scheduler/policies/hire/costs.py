"""The published cost terms. Each lies in 0..100, and every division rounds down.

Vectors of resources have the shape [resource, item].
"""

import math
from collections.abc import Hashable, Mapping
from functools import reduce
from operator import add
from typing import TypeVar

import numpy as np

from hire.common.types import Ints, Mask

Key = TypeVar("Key", bound=Hashable)

SCALE = 100
TIER_STEP = SCALE // 2
SERVER_PENALTY = 3 * SCALE
PENALTY_FADES_MS = (500, 2000)
SUPER_SELECTOR_TO_SELECTOR = SCALE
SELECTOR_TO_POSTPONE = 4 * SCALE
POSTPONE_BASE = 5 * SCALE + SERVER_PENALTY
# [per cent of the slots that are taken]
_ACTIVATION = SCALE * SCALE // (SCALE + np.arange(SCALE + 1))


def percent(part: Ints, whole: Ints) -> Ints:
    """0 where there is no whole, since there is then no part either."""
    # Floats divide several times faster than integers, and are exact here for a whole under 9e13.
    return (SCALE * part / np.maximum(whole, 1)).astype(np.int64)


def mean_and_deviation(vectors: Ints) -> tuple[Ints, Ints]:
    """Over the resources. As published, the means are rounded down before the deviation is taken."""
    mean = np.add.reduce(vectors) // len(vectors)
    mean_square = np.add.reduce(vectors * vectors) // len(vectors)
    return mean, np.sqrt(mean_square - mean * mean).astype(np.int64)


def load_terms(load: Ints) -> dict[str, Ints]:
    """Favours machines that are empty, or unevenly loaded."""
    mean, deviation = mean_and_deviation(load)
    return {"load": mean, "balance": SCALE - deviation}


def switch_terms(load: Ints, slots: Ints, tiers: Ints) -> dict[str, Ints]:
    """Also favours high switches, and those with few of their service `slots` taken."""
    return load_terms(load) | {"slots": slots, "tier": TIER_STEP * tiers}


def to_sink(terms: dict[str, Ints]) -> Ints:
    """From a machine: the mean of its terms."""
    return np.asarray(reduce(add, terms.values()) // len(terms))


def priority(high: bool) -> int:
    return 0 if high else SCALE


def activation(active: Mask, slots: Ints) -> Ints:
    """Favours a switch where the service is active, and then one that is already in use."""
    return np.asarray(_ACTIVATION.take(slots) * ~active)


def shortcut_terms(demand: Ints, free: Ints, priority: Ints, locality: Ints) -> dict[str, Ints]:
    """From a group to a target. One to a switch also has `activation`."""
    fit, shape = mean_and_deviation(percent(demand, free))
    return {"priority": priority, "fit": fit, "shape": shape, "locality": locality}


def shortcut(terms: dict[str, Ints]) -> Ints:
    """The mean of five terms. Servers activate nothing, and have a 1 in that place."""
    return np.asarray((reduce(add, terms.values()) + ("activation" not in terms)) // 5)


def group_to_postpone(wait: int, longest_wait: int, placed: int, count: int) -> int:
    """Dearer than any machine, and most so for groups that are old or nearly complete."""
    if longest_wait == 0:
        return POSTPONE_BASE
    return POSTPONE_BASE + int(SCALE * wait / longest_wait * math.exp(placed / count - 1))


def scarcity(unplaced: int, capacity: int) -> int:
    """How much of the capacity of its shortcuts a group needs."""
    return SCALE if capacity <= unplaced else SCALE * unplaced // capacity


def flavor_costs(scores: Mapping[Key, int]) -> dict[Key, int]:
    """Spreads the raw scores of one job's flavors over 50..100."""
    highest = max(scores.values())
    lowest = min((score for score in scores.values() if score), default=highest)
    half = SCALE // 2
    if highest == lowest:
        return dict.fromkeys(scores, half)
    return {
        flavor: half + half * (score - lowest) // (highest - lowest) if score else SCALE
        for flavor, score in scores.items()
    }


def server_penalty(wait: int) -> int:
    """Keeps a server flavor dearer than postponing until INC has had its chance."""
    start, end = PENALTY_FADES_MS
    if wait <= start:
        return SERVER_PENALTY
    return int(SERVER_PENALTY * math.tanh(3 - 3 * (min(wait, end) - start) / (end - start)))
