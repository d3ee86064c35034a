"""Booking switches for a whole flavor: near one rack, and where the fewest later requests are shut out."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Ints, Mask
from hire.scheduler.framework.composition import Round
from hire.scheduler.model import CPU, MEM, Group
from hire.scheduler.model.pools import SLOTS
from hire.scheduler.plugins.forecast import Forecast, Holes, SwitchRequest
from hire.scheduler.plugins.locality import CROWDING_COST, SPILL_HOPS, LinkLocality
from hire.scheduler.plugins.options import DEFAULT_PRICE

CANDIDATE_SWITCHES = 32
"""The most that are priced for a group."""
CANDIDATE_RACKS = 32
"""With no more racks than this, a flavor picks its rack again once it knows the switches' prices."""
PLENTY = 96
"""A cheap request with room on so many switches is not priced. The cheapest of a round come first."""
RETRY_GROWTH = 1.1
"""A request that was too dear is priced again once switches with room > RETRY_GROWTH * those that had it."""
OWN_LINKS = 2
"""Between a flavor's switches and its servers: one each way."""
NO_ROOM = "it found too few switches with room"
TOO_DEAR = "it would have shut out later requests that are worth more"


@dataclass
class SwitchPricing:
    """The constants of booking. docs/hire-plus.md shows what each one buys."""

    price: float = DEFAULT_PRICE
    """Admit if worth >= price * charged_s * (requests shut out a second)."""
    context: int = 20
    """The cost of a task that brings its service to a switch."""
    scarcity: int = 400_000
    """The cost of a task that would shut out one request a second."""
    rarity: float = 0.55
    horizon: float = 1


class Booking(NamedTuple):
    """The switches that admission has assumed for one group."""

    group: Group
    switches: Ints
    rack: int
    """The one that its flavor gathers around."""
    hop_cost: float
    """Of one task, for each hop to that rack."""
    context: Ints
    scarcity: Floats
    """Both are [one of `switches`]: costs."""


class Booker:
    """One round's bookings. They are assumed in the draft, so together they fit."""

    def __init__(
        self, round: Round, locality: LinkLocality, forecast: Forecast, pricing: SwitchPricing
    ) -> None:
        self._draft = round.draft
        self._servers = round.cluster.servers
        self._locality = locality
        self._racks = locality.racks
        self._forecast = forecast
        self._pricing = pricing
        self._holes: Holes | None = None
        self.bookings: list[Booking] = []

    @cached_property
    def _rack_free(self) -> Floats:
        """[(cpu, mem), rack], less what the flavors booked so far will take."""
        return self._racks.reduce(self._servers.free[:2]).astype(np.float64)

    def book(self, request: SwitchRequest, servers: list[Group], priced: bool) -> str | None:
        """Book all of it, or say why not. `servers` are the flavor's other groups.

        It needs room and, if it is `priced`, to be worth that room.
        """
        first, locality = request.groups[0], self._locality
        fitting = self._draft.fits(first)
        holes = int(np.count_nonzero(fitting))
        if holes < first.unplaced:
            return NO_ROOM
        if priced and holes <= RETRY_GROWTH * request.refused_with:
            return TOO_DEAR
        # Keeping count of the holes is half the cost of booking, so it starts only when it may matter.
        needs_price = holes < PLENTY or request.cost_per_value > self._forecast.cheap
        if needs_price and self._holes is None and self._forecast.ready:
            self._holes = Holes(self._forecast, self._draft.switches, self._pricing.rarity)
        cpu = mem = 0
        for group in servers:
            cpu, mem = cpu + group.unplaced * group.demand[CPU], mem + group.unplaced * group.demand[MEM]
        rack_costs, sites = self._rack_costs(cpu, mem, servers), locality.sites(first.job)
        if partners := sites.partners(*request.groups, *servers):
            rack_costs += locality.hop_cost * locality.hops_to(partners)
        bookings = self._assume(request, fitting, rack_costs)
        whole = len(bookings) == len(request.groups)
        if not whole or (priced and self._too_dear(request)):
            for _ in bookings:
                self._draft.undo()
            if self._holes:
                self._holes.undo()
            request.refused_with = holes
            return TOO_DEAR if whole else NO_ROOM
        if self._holes:
            self._holes.keep()
        rack = bookings[0].rack
        for resource, amount in enumerate((cpu, mem)):
            self._rack_free[resource, rack] = max(self._rack_free.item(resource, rack) - amount, 0)
        for booking in bookings:
            sites.settle(booking.group, booking.switches.tolist())
        locality.gather(first.job, rack)
        self.bookings += bookings
        return None

    def _assume(self, request: SwitchRequest, fitting: Mask, rack_costs: Floats) -> list[Booking]:
        """Each group in turn, until one finds no room. The first picks the rack."""
        racks, draft = self._racks, self._draft
        hop_cost = self._locality.hop_cost * OWN_LINKS / request.tasks
        bookings: list[Booking] = []
        rack = self._promising_rack(request.groups[0], fitting, rack_costs)
        for group in request.groups:
            tasks = group.unplaced
            switches = racks.nearest(rack, draft.fits(group) if bookings else fitting)
            if len(switches) < tasks:
                break
            switches = switches[: max(CANDIDATE_SWITCHES, tasks)]
            context, scarcity = self._context_costs(group, switches), np.zeros(len(switches))
            if self._holes:
                filled = self._holes.filled(switches, draft.switches.by_service_after(group, switches))
                scarcity = self._pricing.scarcity * (self._holes.values @ filled)
            own_costs = context + scarcity
            if not bookings and len(rack_costs) <= CANDIDATE_RACKS:
                costs = hop_cost * racks.hops.take(switches, axis=0) + own_costs[:, None]
                rack = _cheapest_rack(costs, tasks, rack_costs)
            best = (hop_cost * racks.hops_from[rack].take(switches) + own_costs).argsort(kind="stable")[
                :tasks
            ]
            draft.reserve(group, taken := switches.take(best))
            if self._holes:
                self._holes.fill(taken, filled.take(best, axis=1))
            bookings.append(Booking(group, taken, rack, hop_cost, context.take(best), scarcity.take(best)))
        return bookings

    def _context_costs(self, group: Group, switches: Ints) -> Ints:
        return self._pricing.context * self._draft.switches.due[SLOTS, group.service].take(switches)

    def _rack_costs(self, cpu: int, mem: int, servers: list[Group]) -> Floats:
        """[rack]: of gathering the server groups there, which need so much in all."""
        free, spill_cost = self._rack_free, self._locality.hop_cost * OWN_LINKS * SPILL_HOPS
        costs = -CROWDING_COST / max(free.item(CPU, free[CPU].argmax()), 1) * free[CPU]
        if cpu and mem:
            held = np.minimum(np.minimum(free[CPU] / cpu, free[MEM] / mem), 1)
            for group in servers:
                if group.constrained:
                    held *= self._racks.reduce(self._draft.room(group)) > 0
            costs -= spill_cost * held
        return np.asarray(costs)

    def _promising_rack(self, group: Group, fitting: Mask, rack_costs: Floats) -> int:
        """A cheap one whose own switch has room, if there is one."""
        own, elsewhere = self._racks.switches, self._locality.hop_cost * OWN_LINKS
        return int(
            (rack_costs + np.where(fitting.take(own), self._context_costs(group, own), elsewhere)).argmin()
        )

    def _too_dear(self, request: SwitchRequest) -> bool:
        """Whether, while it runs, it would shut out more than it is worth."""
        if self._holes is None:
            return False
        price = self._pricing.price * request.seconds * self._holes.shut_out_by(request)
        return price > request.worth and self._holes.scarce()


def _cheapest_rack(costs: Floats, tasks: int, rack_costs: Floats) -> int:
    """Where the rack and its cheapest `tasks` switches cost least together. `costs`: [switch, rack]."""
    return int(
        (
            (np.add.reduce(np.sort(costs, axis=0)[:tasks]) if tasks > 1 else np.minimum.reduce(costs))
            + rack_costs
        ).argmin()
    )
