"""What each composite's clients have seen under each flavor that it has run as."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from hire.common.types import Ints, Json
from hire.controlplane.lifecycle.load import Sample, describe_clients
from hire.hosts.latencies import BUCKETS


@dataclass
class _Tally:
    counters: Ints = field(default_factory=lambda: np.zeros(BUCKETS + 1, np.int64))
    busy_s: float = 0.0
    """The time between those samples between which an operation completed."""


class FlavorMeter:
    """Counts only between samples at both of which the composite was live as one flavor."""

    def __init__(self) -> None:
        self._running: dict[str, tuple[str, float]] = {}
        """By `request/composite`: its flavor, and the time from which samples count."""
        self._tallies: dict[str, dict[str, _Tally]] = {}

    def observe(self, flavors: Mapping[str, str | None], samples: Sequence[Sample]) -> None:
        """`flavors` has every composite there is, with None for one that is not live."""
        self._tallies = {name: self._tallies.get(name, {}) for name in flavors}
        running = {}
        for name, flavor in flavors.items():
            if flavor is None:
                continue
            was, since = self._running.get(name, (None, 0.0))
            since = since if was == flavor else time.monotonic()
            for earlier, later in pairwise(sample for sample in samples if sample.at >= since):
                since = later.at
                counted = later.latencies.get(name, 0) - earlier.latencies.get(name, 0)
                if isinstance(counted, np.ndarray) and counted[:BUCKETS].any() and counted.min() >= 0:
                    tally = self._tallies[name].setdefault(flavor, _Tally())
                    tally.counters += counted
                    tally.busy_s += later.at - earlier.at
            running[name] = flavor, since
        self._running = running

    def report(self, name: str) -> Json:
        """By flavor: the keys of a status's `clients`, and the `busy_s` over which they were measured."""
        return {
            flavor: describe_clients(tally.counters, None, tally.busy_s) | {"busy_s": round(tally.busy_s)}
            for flavor, tally in self._tallies.get(name, {}).items()
        }
