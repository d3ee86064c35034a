"""The one setting of `flow-time`."""

from typing import Protocol, runtime_checkable

DEFAULT_FAIRNESS = 0.2


@runtime_checkable
class Balancing(Protocol):
    """A policy with this attribute is told how much the operator values fairness against flow time."""

    fairness: float
    """From 0 to 1."""
