"""What a request for switches is worth, and which requests are likely to come: those that came lately."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hire.common.types import Floats, Ints, Mask
from hire.scheduler.model import Group, SwitchPool, tasks_that_fit

SAMPLE = 48
"""So many of the latest requests stand for those to come. With fewer, nothing is forecast."""
RATE_WINDOW_MS = 120_000
MEAN_OVER = 2000
"""Requests, in the running mean of their switch-seconds."""
BASE_SIZE = 0.05
"""The share of a switch that a task takes just by being there."""
LEAST_OBJECTIVE = 0.05
"""Keeps the horizon finite, so that no request is too long ever to be admitted."""
GUESS_S = 15
"""With no estimate, duration = GUESS_S * sqrt(server tasks): wider work tends to run longer."""
DOUBT = 0.5
"""The share of its price that a flavor with no estimate is spared, since the guess is a weak one."""


@dataclass(slots=True)
class SwitchRequest:
    """The switch side of one flavor, with what it costs and is worth."""

    groups: list[Group]
    tasks: int
    seconds: float
    """charged_s = min(duration_s, horizon * mean_s / objective), so that a long request can be admitted."""
    worth: float
    """1 for a request of the mean size."""
    cost_per_value: float
    """tasks * duration_s * (share of a switch) / worth"""
    refused_with: int = 0
    """How many switches had room when it was last refused."""


class Forecast:
    """A sample of the latest requests for switches, and their rate."""

    def __init__(self, switches: SwitchPool, objective: float, horizon: float) -> None:
        self._capacity = switches.largest
        self.supporting: Ints = switches.supports.sum(axis=1)
        """[service]: how many switches support it."""
        self._objective = objective
        self._horizon = horizon
        self._arrivals: deque[int] = deque()
        self._seen = 0
        self._mean_switch_seconds = 0.0
        self._mean_seconds = 0.0
        self.rate = 0.0
        """Requests a second."""
        self.cheap = 0.0
        """The cost per value that two thirds of the sample are under."""
        # [sampled request]
        self.services: Ints = np.zeros(SAMPLE, dtype=np.int64)
        self.tasks: Floats = np.ones(SAMPLE)
        self.cost_per_value: Floats = np.zeros(SAMPLE)
        # [resource, sampled request, 1]
        self.needs: Ints = np.zeros((len(switches.resources[switches.priced]), SAMPLE, 1), dtype=np.int64)

    @property
    def ready(self) -> bool:
        return self._seen >= SAMPLE

    def note(self, flavor: Sequence[Group], now: int) -> SwitchRequest:
        """Count a new request, given as the groups of its flavor. One of them must be on switches."""
        groups, objective = [group for group in flavor if group.on_switches], self._objective
        first = groups[0]
        assert first.service is not None
        tasks = sum(group.unplaced for group in groups)
        if first.duration is None:
            seconds = GUESS_S * math.sqrt(sum(group.count for group in flavor if not group.on_switches) or 1)
        else:
            seconds = max(first.duration, 1) / 1000
        slot = self._seen % SAMPLE
        self._seen += 1
        self._mean_switch_seconds += (tasks * seconds - self._mean_switch_seconds) / min(
            self._seen, MEAN_OVER
        )
        self._mean_seconds += (seconds - self._mean_seconds) / min(self._seen, MEAN_OVER)
        worth = 1 - objective + objective * tasks * seconds / self._mean_switch_seconds
        shares = [amount / most for amount, most in zip(first.demand, self._capacity, strict=False)]
        size = BASE_SIZE + max(shares)
        cost_per_value = tasks * seconds * size / worth
        self.services[slot], self.tasks[slot], self.cost_per_value[slot] = (
            first.service,
            tasks,
            cost_per_value,
        )
        self.needs[:, slot, 0] = first.demand
        self._arrivals.append(now)
        horizon = self._horizon * self._mean_seconds / max(objective, LEAST_OBJECTIVE)
        paid = min(seconds, horizon) * (1 - DOUBT if first.duration is None else 1)
        return SwitchRequest(groups, tasks, paid, worth, cost_per_value)

    def advance(self, now: int) -> None:
        """The rate is that of the last window, or of the whole sample where requests are rare."""
        arrivals = self._arrivals
        while len(arrivals) > SAMPLE and now - arrivals[0] > RATE_WINDOW_MS:
            arrivals.popleft()
        if arrivals:
            self.rate = 1000 * len(arrivals) / max(now - arrivals[0], RATE_WINDOW_MS)
        self.cheap = np.sort(self.cost_per_value).item(2 * SAMPLE // 3)


class Holes:
    """The switches on which each sampled request would fit, as a round's bookings fill them."""

    def __init__(self, forecast: Forecast, switches: SwitchPool, rarity: float) -> None:
        """A hole for a service that one switch in n supports is worth n ** `rarity` times as much."""
        self._forecast = forecast
        # [sampled request]: the switches that support its service
        self._supporting: Ints = forecast.supporting.take(forecast.services)
        rareness = (switches.size / np.maximum(self._supporting, 1)) ** rarity
        self._weights: Floats = forecast.rate / SAMPLE * forecast.tasks * rareness
        # [sampled request, switch]
        self._open = self._fitting(switches.by_service)
        self._assumed: list[tuple[Ints, Mask]] = []
        # [sampled request]: its holes without the assumed bookings, and how many of them those fill
        self._counts: Ints = np.add.reduce(self._open, axis=1)
        self._lost = np.zeros_like(self._counts)
        self._revalue()

    def filled(self, switches: Ints, available_after: Ints) -> Mask:
        """[sampled request, one of `switches`]: the holes that are gone with only so much available."""
        return self._open.take(switches, axis=1) > self._fitting(available_after)

    def fill(self, switches: Ints, filled: Mask) -> None:
        self._assumed.append((switches, filled))
        self._open[:, switches] ^= filled
        self._lost += np.add.reduce(filled, axis=1)

    def shut_out_by(self, request: SwitchRequest) -> float:
        """Requests a second that the assumed bookings would cause to be refused.

        Only cheaper requests count, and only by how much cheaper they are: nothing is gained by refusing
        one request for the sake of its like.
        """
        gain = np.maximum(1 - self._forecast.cost_per_value / request.cost_per_value, 0)
        return float((self.values * gain) @ self._lost)

    def scarce(self) -> bool:
        """Whether some sampled request fits on less than half of the switches that support its service."""
        return bool((2 * self._counts < self._supporting).any())

    def keep(self) -> None:
        self._counts -= self._lost
        self._revalue()
        self._assumed.clear()
        self._lost.fill(0)

    def undo(self) -> None:
        while self._assumed:
            switches, filled = self._assumed.pop()
            self._open[:, switches] |= filled
        self._lost.fill(0)

    def _revalue(self) -> None:
        """`values` [sampled request]: how many more like it are refused a second if one of its holes goes.

        A request for n switches that has h holes is taken to be refused with the chance n / (n + h).
        """
        self.values: Floats = self._weights / (self._forecast.tasks + self._counts) ** 2

    def _fitting(self, by_service: Ints) -> Mask:
        forecast = self._forecast
        return np.asarray(tasks_that_fit(by_service.take(forecast.services, axis=1), forecast.needs, 1))
