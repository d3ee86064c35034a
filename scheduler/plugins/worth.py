"""What a flavor gains on switches, in seconds of completion time, and how much room it takes for that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import mul

from hire.common.types import Ints
from hire.scheduler.framework.composition import PolicyPlugin, Round
from hire.scheduler.model import MOVE_PAUSE_MS, Cluster, Flavor, Group
from hire.scheduler.model.pools import INSTANCES
from hire.scheduler.plugins.fair_share import FairShare
from hire.scheduler.plugins.running import RunningTasks

REQUEST_WORTH_S = 40
"""What it is taken to gain to serve a mean request whose traffic is not known."""
MOVE_PRICE_S = MOVE_PAUSE_MS / 1000
BASE_SIZE = 0.05
"""The share of a switch that a task takes just by being there."""
LASTING_S = 1
"""lasting = sqrt(1 + duration_s / LASTING_S), so that what will stay long is moved last."""
SKEW = 8
"""Most work ends far sooner than its mean. With no estimate: likely duration = max(mean / SKEW, 2 * age)."""
STEEPNESS = 4
"""A resource counts towards a task's size in proportion to its load ** STEEPNESS."""


@dataclass(slots=True, eq=False)
class SwitchRequest:
    """The switch side of one flavor."""

    groups: list[Group]
    tasks: int
    task_size: float
    """In switches."""
    timed: Group
    """The group whose run time stands for the flavor's."""
    saving: float | None = None
    """If its traffic is known: the seconds by which each second on switches brings its end forward."""
    planned: Ints | None = None
    """The switches on which it would save that."""
    rate: float = 0
    """Its worth for each second on switches."""
    left_s: float = 0
    """How much longer it would use them. Both are as of the last `Valuation.appraise`."""

    @property
    def density(self) -> float:
        return self.rate / (self.tasks * self.task_size)


class Valuation(PolicyPlugin):
    """worth = REQUEST_WORTH_S * (1 - objective + objective * lasting * switch_s / mean_switch_s).

    Where traffic is known, it is the time saved. Either is multiplied by the tenant's weight.
    """

    def __init__(self, running: RunningTasks, fair_share: FairShare, objective: float) -> None:
        self.weight = fair_share.weight
        self._running = running
        self._objective = objective

    def on_start(self, cluster: Cluster) -> None:
        self._switches = cluster.switches
        self._seen, self._mean_switch_s = 0, 1.0

    def prepare(self, round: Round) -> None:
        self._now = round.now
        self._prices: list[float] = []

    @property
    def prices(self) -> list[float]:
        """[resource]: the share of a switch that one unit counts as, by the resources that are short."""
        if not self._prices:
            switches = self._switches
            free = switches.free[:INSTANCES].sum(axis=1).tolist()
            loads = [(1.01 - free[r] / (switches.total[r] or 1)) ** STEEPNESS for r in range(INSTANCES)]
            self._prices = [loads[r] / sum(loads) / switches.largest[r] for r in range(INSTANCES)]
        return self._prices

    def measurable(self, request: SwitchRequest) -> bool:
        """Whether its worth rests on more than a guess."""
        stated = request.timed.duration is not None or request.saving is not None
        return stated or self._running.run_times.informed

    def stays_richer(self, held: SwitchRequest, wanted: SwitchRequest) -> bool:
        """Whether the tenant of `held` would have no less of the switches if it gave way to `wanted`."""
        switches, shares = self._switches, []
        for request, change in ((held, -1), (wanted, +1)):
            own = max(
                amount / (total or 1)
                for amount, total in zip(request.groups[0].demand, switches.total, strict=False)
            )
            shares.append(switches.dominant_share(request.timed.job.tenant) + change * request.tasks * own)
        return shares[0] >= shares[1] - 1e-9

    def request(self, flavor: Sequence[Group]) -> SwitchRequest:
        """A new one, given the groups of a flavor, some of which are on switches."""
        groups = [group for group in flavor if group.on_switches]
        timed = next((group for group in flavor if not group.on_switches), groups[0])
        request = SwitchRequest(groups, sum([group.count for group in groups]), 0, timed)
        switch_s = request.tasks * self._running.expected_ms(timed, self._now) / 1000
        self._seen += 1
        self._mean_switch_s += (switch_s - self._mean_switch_s) / self._seen
        return request

    def appraise(self, request: SwitchRequest, running: Flavor | None = None) -> SwitchRequest:
        """Brings it up to date. `running` is the flavor as which its composite runs, if it does."""
        timed = request.timed
        if running:
            timed = next((group for group in running.groups if not group.on_switches), running.groups[0])
        whole_s = self._running.expected_ms(timed, self._now) / 1000
        request.left_s = self._running.remaining_ms(timed, self._now) / 1000 if running else whole_s
        rate, objective = request.saving, self._objective
        if rate is None:
            lasting = math.sqrt(1 + whole_s / LASTING_S)
            likely_s = whole_s if timed.duration else max(whole_s / SKEW, 2 * (whole_s - request.left_s))
            rate = (1 - objective) / likely_s + objective * lasting * request.tasks / self._mean_switch_s
            rate *= REQUEST_WORTH_S
        request.rate = rate * self.weight(timed.job)
        request.task_size = BASE_SIZE + sum(map(mul, request.groups[0].demand, self.prices))
        return request
