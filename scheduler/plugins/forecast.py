"""What a request for switches is worth, and which requests are likely to come: those that came lately."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hire.common.types import Floats, Ints, Mask
from hire.scheduler.model.draft import per_task
from hire.scheduler.model.jobs import Group
from hire.scheduler.plugins.tuning import Tuning

SAMPLE = 48
"""So many of the latest requests stand for those to come. With fewer, nothing is forecast."""
RATE_WINDOW_MS = 120_000
MEAN_OVER = 2000
"""Requests, in the running mean of their switch-seconds."""
LEAST_SIZE = 0.05
"""The share of a switch that a task takes just by being there."""
LEAST_OBJECTIVE = 0.05
"""Keeps the horizon finite, so that no request is too long ever to be admitted."""


@dataclass(slots=True)
class Ask:
    """The switch side of one flavor."""

    groups: list[Group]
    tasks: int
    seconds: float
    """Those that it pays for."""
    worth: float
    """1 for a request of the mean size."""
    dearness: float
    """Whole switches times seconds, for each unit of worth."""
    refused_with: int = 0
    """How many switches had room when it was last refused."""


class Forecast:
    def __init__(self, capacity: Sequence[int], tuning: Tuning) -> None:
        """`capacity`: [resource], of the largest switch."""
        self._capacity = [max(amount, 1) for amount in capacity]
        self.tuning = tuning
        self._arrivals: deque[int] = deque()
        self._seen = 0
        self._mean_switch_seconds = 0.0
        self._mean_seconds = 0.0
        self.rate = 0.0
        """Requests a second."""
        self.cheap = 0.0
        """The dearness that two thirds of the sample are under."""
        # [sampled request]
        self.services: Ints = np.zeros(SAMPLE, dtype=np.int64)
        self.tasks: Floats = np.ones(SAMPLE)
        self.dearness: Floats = np.zeros(SAMPLE)
        # [resource, sampled request, 1]
        self.demands: Ints = np.zeros((5, SAMPLE, 1), dtype=np.int64)

    @property
    def ready(self) -> bool:
        return self._seen >= SAMPLE

    def note(self, flavor: Sequence[Group], objective: float, now: int) -> Ask:
        """Count a new request, given as the groups of its flavor. One of them must be on switches."""
        groups = [group for group in flavor if group.service is not None]
        first = groups[0]
        assert first.service is not None
        tasks = sum(group.unplaced for group in groups)
        seconds = self._guess(flavor) if first.duration is None else max(first.duration, 1) / 1000
        slot = self._seen % SAMPLE
        self._seen += 1
        self._mean_switch_seconds += (tasks * seconds - self._mean_switch_seconds) / min(
            self._seen, MEAN_OVER
        )
        self._mean_seconds += (seconds - self._mean_seconds) / min(self._seen, MEAN_OVER)
        worth = 1 - objective + objective * tasks * seconds / self._mean_switch_seconds
        shares = [amount / most for amount, most in zip(first.demand, self._capacity, strict=True)]
        size = LEAST_SIZE + max(shares)
        dearness = tasks * seconds * size / worth
        self.services[slot], self.tasks[slot], self.dearness[slot] = first.service, tasks, dearness
        self.demands[:, slot] = per_task(first.demand)
        self._arrivals.append(now)
        horizon = self.tuning.horizon * self._mean_seconds / max(objective, LEAST_OBJECTIVE)
        paid = min(seconds, horizon) * (1 - self.tuning.doubt if first.duration is None else 1)
        return Ask(groups, tasks, paid, worth, dearness)

    def advance(self, now: int) -> None:
        """The rate is that of the last window, or of the whole sample where requests are rare."""
        arrivals = self._arrivals
        while len(arrivals) > SAMPLE and now - arrivals[0] > RATE_WINDOW_MS:
            arrivals.popleft()
        if arrivals:
            self.rate = 1000 * len(arrivals) / max(now - arrivals[0], RATE_WINDOW_MS)
        self.cheap = np.sort(self.dearness).item(2 * SAMPLE // 3)

    def _guess(self, flavor: Sequence[Group]) -> float:
        """Wider work tends to run longer."""
        return self.tuning.guess_s * math.sqrt(
            sum(group.count for group in flavor if group.service is None) or 1
        )


class Holes:
    """The switches on which each sampled request would fit, as a round's bookings fill them."""

    def __init__(self, forecast: Forecast, room: Ints, supports: Mask) -> None:
        """`room` is a `SwitchDraft`'s, and `supports` the ledger's."""
        self._forecast = forecast
        # [sampled request]: the switches that support its service
        self._supporting: Ints = supports.sum(axis=1)[forecast.services]
        rarity = (supports.shape[1] / np.maximum(self._supporting, 1)) ** forecast.tuning.rarity
        self._weights: Floats = forecast.rate / SAMPLE * forecast.tasks * rarity
        # [sampled request, switch]
        self._open = self._fitting(room)
        self._pencilled: list[tuple[Ints, Mask]] = []
        # [sampled request]: its holes without the pencilled bookings, and how many of them those fill
        self._counts: Ints = self._open.sum(axis=1)
        self._lost = np.zeros_like(self._counts)
        self._revalue()

    def filled(self, switches: Ints, room_after: Ints) -> Mask:
        """[sampled request, one of `switches`]: the holes that are gone if it has only so much room."""
        return self._open.take(switches, axis=1) > self._fitting(room_after)

    def fill(self, switches: Ints, filled: Mask) -> None:
        self._pencilled.append((switches, filled))
        self._open[:, switches] ^= filled
        self._lost += filled.sum(axis=1)

    def shut_out_by(self, ask: Ask) -> float:
        """Requests a second that the pencilled bookings would cause to be refused.

        Only cheaper requests count, and only by how much cheaper they are: nothing is gained by refusing
        one request for the sake of its like.
        """
        gain = np.maximum(1 - self._forecast.dearness / ask.dearness, 0)
        return float((self.values * gain) @ self._lost)

    def scarce(self) -> bool:
        """Whether some sampled request fits on less than half of the switches that support its service."""
        return bool((2 * self._counts < self._supporting).any())

    def keep(self) -> None:
        self._counts -= self._lost
        self._revalue()
        self._pencilled.clear()
        self._lost.fill(0)

    def undo(self) -> None:
        while self._pencilled:
            switches, filled = self._pencilled.pop()
            self._open[:, switches] |= filled
        self._lost.fill(0)

    def _revalue(self) -> None:
        """`values` [sampled request]: how many more like it are refused a second if one of its holes goes.

        A request for n switches that has h holes is taken to be refused with the chance n / (n + h).
        """
        self.values: Floats = self._weights / (self._forecast.tasks + self._counts) ** 2

    def _fitting(self, room: Ints) -> Mask:
        forecast = self._forecast
        return np.asarray((room.take(forecast.services, axis=1) >= forecast.demands).all(axis=0))
