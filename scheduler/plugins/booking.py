"""Booking switches for a whole flavor: near one rack, and where the fewest others wait for room."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hire.common.types import Floats, Ints, Mask
from hire.scheduler.framework.composition import Round
from hire.scheduler.model import CPU, MEM, Group, Placement
from hire.scheduler.model.pools import INSTANCES, SLOTS
from hire.scheduler.plugins.locality import CROWDING_COST, SPILL_HOPS, LinkLocality
from hire.scheduler.plugins.worth import BASE_SIZE, SwitchRequest

CONTEXT_COST = 20
"""Of a task that brings its service to a switch."""
SCARCITY_COST = 6000
"""Of a task that fills the switch for which most composites wait, against the one for which fewest do."""
WASTE_COST = 1500
"""Of a whole switch's room that is left in pieces under SMALL_ROOM, which few tasks fit."""
SMALL_ROOM = 0.25
OWN_LINKS = 2
"""Between a flavor's switches and its servers: one each way."""
_AWARD = 1e9

MakeRoom = Callable[[Group, Mask], Mask]
"""Given a group and where it fits: moves others until all its tasks fit, if it may. Returns where it fits."""


@dataclass(eq=False, slots=True)
class Bid:
    """A request, with the switches that it would like."""

    request: SwitchRequest
    rack: int
    """The one that its flavor gathers around."""
    hops: Floats
    """[switch]: the cost of one task's paths. Infinite where it must not go."""
    awarded: Ints | None = None
    """The switches that the round's flow gave it."""
    servers: Sequence[Placement] = ()
    """Those that were planned with its switches. They are not in the draft yet."""


class Booker:
    """One round's bookings. They are assumed in the draft, so together they fit."""

    def __init__(self, round: Round, locality: LinkLocality, pressure: Floats, prices: list[float]) -> None:
        """`pressure` is [switch]: how much waits for it, from 0 to 1. `prices` are `Valuation`'s."""
        self._round, self._draft = round, round.draft
        self._locality, self.racks = locality, locality.racks
        self._pressure, self._prices = SCARCITY_COST * pressure, np.array(prices)

    @cached_property
    def _rack_free(self) -> Floats:
        """[(cpu, mem), rack], less what the flavors that have bid will take."""
        return self.racks.reduce(self._round.cluster.servers.free[:2]).astype(np.float64)

    def bid(self, request: SwitchRequest, servers: list[Group]) -> Bid:
        """For a flavor whose other groups, `servers`, are yet to be placed. It picks their rack."""
        first, locality, free = request.groups[0], self._locality, self._rack_free
        cpu = mem = 0
        for group in servers:
            cpu, mem = cpu + group.unplaced * group.demand[CPU], mem + group.unplaced * group.demand[MEM]
        costs = self._rack_costs(cpu, mem, servers)
        if partners := locality.sites(first.job).partners(*request.groups, *servers):
            costs += locality.hop_cost * locality.hops_to(partners)
        on_own = np.where(self._draft.fits(first), self.own_costs(request, first), np.inf)
        costs += np.minimum(
            on_own.take(self.racks.switches) - WASTE_COST * SMALL_ROOM / 2, locality.hop_cost * OWN_LINKS
        )
        rack = int(costs.argmin())
        for resource, amount in enumerate((cpu, mem)):
            free[resource, rack] = max(free.item(resource, rack) - amount, 0)
        return self.bid_near(request, rack)

    def bid_near(self, request: SwitchRequest, rack: int) -> Bid:
        hop_cost = self._locality.hop_cost * OWN_LINKS / request.tasks
        return Bid(request, rack, hop_cost * self.racks.hops_from[rack])

    def own_costs(self, request: SwitchRequest, group: Group) -> Floats:
        """[switch]: of one task, wherever its partners are."""
        return self._context(group) + self._scarcity(request)

    def book(self, bid: Bid, make_room: MakeRoom | None = None) -> bool:
        """All of it, or nothing."""
        draft, request, costs = self._draft, bid.request, bid.hops.copy()
        if bid.awarded is not None:
            costs[bid.awarded] -= _AWARD
        for done, group in enumerate(request.groups):
            tasks, fitting = draft.unplaced(group), draft.fits(group) & (costs < np.inf)
            if make_room and np.count_nonzero(fitting) < tasks:
                fitting = make_room(group, fitting)
            if len(switches := fitting.nonzero()[0]) < tasks:
                for _ in range(done):
                    draft.undo()
                return False
            order = (costs + self.own_costs(request, group)).take(switches).argsort(kind="stable")
            taken = switches.take(order[:tasks])
            self.explain(bid, group, taken)
            draft.reserve(group, taken)
            costs[taken] = bid.hops.take(taken)
        sites = self._locality.sites(group.job)
        for group, taken in draft.placements[-len(request.groups) :]:
            sites.settle(group, taken.tolist())
        self._locality.gather(group.job, bid.rack)
        return True

    def explain(self, bid: Bid, group: Group, switches: Ints) -> None:
        if self._round.cluster.explains:
            scarcity = self._scarcity(bid.request)[switches]
            terms = {
                "hops": bid.hops[switches],
                "context": self._context(group)[switches],
                "scarcity": scarcity,
            }
            self._round.decisions.explain(group, switches, **terms)

    def _context(self, group: Group) -> Floats:
        return np.asarray(CONTEXT_COST * self._draft.switches.due[SLOTS, group.service])

    def _scarcity(self, request: SwitchRequest) -> Floats:
        """A switch that keeps more than SMALL_ROOM will probably be left with half of that in the end."""
        left = self._prices @ self._draft.switches.free[:INSTANCES] - (request.task_size - BASE_SIZE)
        wasted = np.where(left < SMALL_ROOM, left.clip(0), SMALL_ROOM / 2)
        return np.asarray(request.task_size * self._pressure + WASTE_COST * wasted)

    def _rack_costs(self, cpu: int, mem: int, servers: list[Group]) -> Floats:
        """[rack]: of gathering the server groups there, which need so much in all."""
        free, spill_cost = self._rack_free, self._locality.hop_cost * OWN_LINKS * SPILL_HOPS
        costs = -CROWDING_COST / max(free.item(CPU, free[CPU].argmax()), 1) * free[CPU]
        if cpu and mem:
            held = np.minimum(np.minimum(free[CPU] / cpu, free[MEM] / mem), 1)
            for group in servers:
                if group.constrained:
                    held *= self.racks.reduce(self._draft.room(group)) > 0
            costs -= spill_cost * held
        return np.asarray(costs)
