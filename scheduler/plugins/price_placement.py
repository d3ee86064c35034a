"""The dual prices of each server's CPU and memory, and what a bid buys at them.

Think of a linear program that gives what a server has free to the best bids among the jobs about to arrive.
The dual value of its capacity is the first bid that it turns away. It is 0 while there is room for all, and
rises as the server fills. A task starts only where its bid meets the price of both resources.
"""

import math

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.ledger import CPU, MEM, Cluster
from hire.scheduler.plugins.flow_time_tuning import Tuning

BITS = 128
"""Bids are told apart from minus this to plus this."""
WINDOW = 2
"""In mean run times."""
LEAST_ARRIVALS = 20
"""Within about a window. Fewer are no forecast, and then everything is free."""


class Prices:
    """The jobs that arrived lately stand for those to come."""

    def __init__(self, cluster: Cluster, tuning: Tuning) -> None:
        self._tuning = tuning
        self._servers = len(cluster.server_capacity)
        self._most = tuning.most_reserved * cluster.server_capacity[0]
        # [bid, (cpu, mem)]: what was asked for, fading with its age
        self._asked: Floats = np.zeros((2 * BITS + 1, 2))
        self._arrivals = 0.0
        self._now = 0
        self._thresholds: list[list[int]] | None = None

    @property
    def in_force(self) -> bool:
        return self._arrivals >= LEAST_ARRIVALS

    def advance(self, now: int, mean_ms: float) -> None:
        fade = math.exp(min(self._now - now, 0) / (WINDOW * mean_ms))
        self._asked *= fade
        self._arrivals *= fade
        self._now, self._thresholds = now, None

    def note(self, bid: float, groups: list[Group]) -> None:
        """A job has arrived."""
        self._arrivals += 1
        for resource in (CPU, MEM):
            self._asked[_level(bid), resource] += sum(g.unplaced * g.demand[resource] for g in groups)

    def threshold(self, bid: float) -> list[int]:
        """[(cpu, mem)]: on a server with less than this free, the price is above the bid."""
        if self._thresholds is None:
            higher = self._asked[::-1].cumsum(axis=0)[::-1] - self._asked
            share = self._tuning.lookahead / WINDOW * self.in_force
            self._thresholds = (
                np.minimum(higher * share / self._servers, self._most).astype(np.int64).tolist()
            )
        return self._thresholds[_level(bid + self._tuning.margin_bits)]


def _level(bid: float) -> int:
    return BITS + int(min(max(bid, -BITS), BITS) // 1)


class Market:
    """One round's sales. Bids must come highest first."""

    def __init__(self, cluster: Cluster, prices: Prices, closed: list[int], may_hold: bool) -> None:
        self._prices = prices
        self._capacity: list[int] = cluster.server_capacity[0].tolist()
        # [(cpu, mem), server]
        self._free: Ints = cluster.server_free.T.copy()
        self._free[:, closed] = 0
        self._beyond_reach: list[tuple[int, ...]] = []
        """Demands that no server has met, and so none will at a lower bid."""
        self._may_hold = may_hold
        self.sold_out = False

    def may_sell(self, group: Group) -> bool:
        cpu, mem = group.demand
        return not any(cpu >= least_cpu and mem >= least_mem for least_cpu, least_mem in self._beyond_reach)

    def buy(self, group: Group, tasks: int, bid: float, hops: Floats | None) -> list[int]:
        """A server for as many of the tasks as the bid can pay for. `hops` [server] are from its job."""
        if not self.may_sell(group):
            return []
        cpu, mem = group.demand
        free, threshold = self._free, self._prices.threshold(bid)
        room = np.minimum(
            (free[CPU] - max(threshold[CPU] - cpu, 0)) // max(cpu, 1),
            (free[MEM] - max(threshold[MEM] - mem, 0)) // max(mem, 1),
        )
        servers = (room > 0).nonzero()[0]
        costs = self._costs(group, servers) + (0 if hops is None else hops.take(servers))
        bought: list[int] = []
        for server in servers.take(costs.argsort(kind="stable")).tolist():
            count = min(room.item(server), tasks - len(bought))
            bought += [server] * count
            free[CPU, server] -= count * cpu
            free[MEM, server] -= count * mem
            if len(bought) == tasks:
                return bought
        self._turn_away(group, threshold)
        return bought

    def _costs(self, group: Group, servers: Ints) -> Floats:
        """[one of `servers`], 0 to 1: the free share, weighted by what the task needs."""
        cpu, mem = (amount / most for amount, most in zip(group.demand, self._capacity, strict=True))
        weights = np.array([cpu / self._capacity[CPU], mem / self._capacity[MEM]]) / (cpu + mem or 1)
        return np.asarray(weights @ self._free.take(servers, axis=1))

    def _turn_away(self, group: Group, threshold: list[int]) -> None:
        """The best bid that is turned away sets the price of the server on which it is nearest to fitting.

        Nobody else can pay that, so the server empties, and small tasks cannot keep a large one out for ever.
        """
        free = self._free
        self._beyond_reach.append(group.demand)
        if self._may_hold:
            self._may_hold = False
            cpu, mem = group.demand
            free[:, np.minimum(free[CPU] / max(cpu, 1), free[MEM] / max(mem, 1)).argmax()] = 0
        self.sold_out = not ((free[CPU] > threshold[CPU]) & (free[MEM] > threshold[MEM])).any()
