"""What the operator wants served: many requests, many switch-seconds, or some of each."""

from typing import Protocol, runtime_checkable

from hire.common.documents import fold
from hire.common.errors import InputError, unknown

OBJECTIVES = {"requests": 0.0, "balanced": 0.3, "switch-seconds": 1.0}
"""The share of a request's worth that comes from its switch-seconds. The rest comes from being a request."""


@runtime_checkable
class Aiming(Protocol):
    """A policy with this attribute is told the operator's objective."""

    objective: float


def parse_objective(objective: object) -> float:
    """A name in `OBJECTIVES`, or the share itself."""
    if (name := str(fold(objective))) in OBJECTIVES:
        return OBJECTIVES[name]
    try:
        share = float(str(objective))
    except ValueError:
        raise InputError(unknown("objective", objective, OBJECTIVES)) from None
    if not 0 <= share <= 1:
        raise InputError("should be from 0, which counts requests, to 1, which counts switch-seconds")
    return share
