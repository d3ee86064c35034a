"""Placement by dual prices: each server's CPU and memory have one, and a bid buys what it can pay for.

Think of a linear program that gives what a server has free to the best bids among the jobs about to arrive.
The dual value of its capacity is the first bid that it turns away. It is 0 while there is room for all, and
rises as the server fills. A task starts only where its bid meets the price of both resources.
"""

import math

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.framework.composition import Placer, Round
from hire.scheduler.framework.policy import Ended
from hire.scheduler.model import CPU, MEM, REST_MS, Cluster, Group, ServerPool, count_each
from hire.scheduler.model.feasibility import fill
from hire.scheduler.plugins.interference import InterferenceCosts
from hire.scheduler.plugins.locality import CROWDING_COST, HOP_COST, LinkLocality
from hire.scheduler.plugins.near_placement import hold_server
from hire.scheduler.plugins.ordering import PATIENCE_RUNS
from hire.scheduler.plugins.running import RunningTasks

BITS = 128
"""Bids are told apart from minus this to plus this."""
WINDOW = 2
"""In mean run times."""
LEAST_ARRIVALS = 20
"""Within about a window. Fewer are no forecast, and then everything is free."""
MOST_RESERVED = 0.25
"""A resource is free of charge while more than this share of the smallest server's is free."""
MARGIN_BITS = 2
"""By how much later arrivals must outbid a waiting job for room to be kept from it."""
REPRICE = 0.02
"""Prices fall even while nothing happens, so they are looked at again after so many mean run times."""


class DualPrices:
    """What each bid must leave free for better ones. The jobs that arrived lately stand for those to come."""

    def __init__(self, servers: ServerPool, lookahead: float) -> None:
        self._lookahead = lookahead
        self._servers = servers.size
        self._most = MOST_RESERVED * servers.capacity[:2].min(axis=1)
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
            share = self._lookahead / WINDOW * self.in_force
            self._thresholds = (
                np.minimum(higher * share / self._servers, self._most).astype(np.int64).tolist()
            )
        return self._thresholds[_level(bid + MARGIN_BITS)]


def _level(bid: float) -> int:
    return BITS + int(min(max(bid, -BITS), BITS) // 1)


class PricePlacer(Placer):
    """Sells servers to the bids in turn: the nearest to the job, and among those the fullest."""

    def __init__(
        self, running: RunningTasks, locality: LinkLocality, interference: InterferenceCosts | None
    ) -> None:
        self.lookahead = 0.6
        """The prices are those at which the arrivals of so many mean run times would fit. 0 for none."""
        self._running = running
        self._locality = locality
        self._interference = interference

    def on_start(self, cluster: Cluster) -> None:
        self._prices = DualPrices(cluster.servers, self.lookahead)
        self._active_at = 0
        """When a task last started or ended."""

    def note_arrival(self, bid: float, groups: list[Group]) -> None:
        self._prices.note(bid, groups)

    def ended(self, tasks: Ended) -> None:
        self._active_at = tasks.end

    def prepare(self, round: Round) -> None:
        mean_ms = self._running.run_times.mean_ms
        self._prices.advance(round.now, mean_ms)
        self.sold_out = False
        # A server that is held for tasks that never end would stay idle for ever.
        self._may_hold = round.now - self._active_at < PATIENCE_RUNS * mean_ms

    def allocate(self, round: Round, group: Group, tasks: int, bid: float) -> int:
        if len(servers := self._buy(round, group, tasks, bid, copies=False)):
            self._locality.gather(group.job, self._locality.racks.of_server.item(servers[0]))
        return len(servers)

    def allocate_copies(self, round: Round, group: Group, tasks: int, bid: float) -> list[int]:
        return list(map(int, self._buy(round, group, tasks, bid, copies=True)))

    def finish(self, round: Round) -> None:
        super().finish(round)
        if round.decisions.placements:
            self._active_at = round.now
        reprice_ms = math.ceil(REPRICE * self._running.run_times.mean_ms)
        round.decisions.backoff_ms = reprice_ms if self._prices.in_force else REST_MS

    def _buy(self, round: Round, group: Group, tasks: int, bid: float, copies: bool) -> Ints:
        """A server for as many of the tasks as the bid can pay for."""
        cpu, mem = group.demand
        draft, threshold = round.draft, self._prices.threshold(bid)
        affordable = None
        if threshold[CPU] > cpu or threshold[MEM] > mem:
            affordable = draft.servers.free.copy()
            affordable[CPU] -= max(threshold[CPU] - cpu, 0)
            affordable[MEM] -= max(threshold[MEM] - mem, 0)
        room = draft.room(group, affordable)
        servers = self._cheapest(round, group, tasks, room, copies)
        if len(servers) and copies:
            draft.servers.book(group, count_each(servers), +1)
        elif len(servers):
            draft.reserve(group, servers)
        if len(servers) < tasks:
            self._turn_away(round, group, threshold)
        return servers

    def _cheapest(self, round: Round, group: Group, tasks: int, room: Ints, copies: bool) -> Ints:
        locality, pool = self._locality, round.draft.servers
        if not len(servers := room.nonzero()[0]):
            return servers
        # [one of `servers`], 0 to 1: its free share, weighted by what the task needs
        shares = [amount / most for amount, most in zip(group.demand, pool.largest, strict=False)]
        weights = np.array([shares[CPU] / pool.largest[CPU], shares[MEM] / pool.largest[MEM]]) / (
            sum(shares) or 1
        )
        slack = weights @ pool.free[:2].take(servers, axis=1)
        attractors = [] if copies else locality.attractors(group)
        hops = locality.hops_to(attractors)[locality.racks.of_server[servers]] if attractors else 0
        if pressures := self._interference and self._interference.pressures_for(group):
            own = {"hops": np.zeros(pool.size), "slack": np.zeros(pool.size)}
            own["hops"][servers], own["slack"][servers] = HOP_COST * hops / group.count, CROWDING_COST * slack
            return pressures.allocate(round, group, tasks, room, own)
        if round.cluster.explains:
            round.decisions.explain(group, servers, hops=HOP_COST * hops, slack=HOP_COST * slack)
        order = servers.take((slack + hops).argsort(kind="stable"))
        return round.draft.first_fit(group, order, room)[:tasks] if group.spread else fill(order, room, tasks)

    def _turn_away(self, round: Round, group: Group, threshold: list[int]) -> None:
        """The best bid that is turned away sets the price of one server, which nobody else can pay."""
        free = round.draft.servers.free
        if not group.constrained:
            round.hopeless.append(group.demand)
        if self._may_hold and not group.spread:
            self._may_hold = False
            hold_server(free, group, round.cluster)
        self.sold_out = not ((free[CPU] > threshold[CPU]) & (free[MEM] > threshold[MEM])).any()
