"""Booking switches for a whole flavor: near one rack, and where the fewest later requests are shut out."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Ints, Mask
from hire.scheduler.model.draft import SwitchDraft
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.ledger import CPU, MEM, Cluster
from hire.scheduler.plugins.flow_placement import SPILL_HOPS
from hire.scheduler.plugins.forecast import Ask, Forecast, Holes
from hire.scheduler.plugins.locality import Layout, Sites
from hire.scheduler.plugins.tuning import Tuning

CANDIDATE_SWITCHES = 32
"""The most that are priced for a group."""
CANDIDATE_RACKS = 32
"""With no more racks than this, a flavor picks its rack again once it knows the switches' prices."""
PLENTY = 96
"""A cheap request with room on so many switches is not priced. The cheapest of a round come first."""
RETRY_GROWTH = 1.1
"""A request that was too dear is priced again when so many times as many switches have room for it."""
OWN_LINKS = 2
"""Between a flavor's switches and its servers: one each way."""


class Booking(NamedTuple):
    group: Group
    switches: Ints
    rack: int
    """The one that its flavor gathers around."""
    hop_cost: float
    """Of one task, for each hop to that rack."""


class Quote(NamedTuple):
    """What one task of a group would do to each of some switches."""

    switches: Ints
    room_after: Ints
    filled: Mask | None
    """[sampled request, switch]: the holes that it would fill. None before pricing starts."""
    context: Ints
    scarcity: Floats


class Booker:
    """One round's bookings. Together they fit, so the flow can always place all of them."""

    def __init__(
        self, cluster: Cluster, contexts: Ints, layout: Layout, forecast: Forecast, tuning: Tuning
    ) -> None:
        self._cluster = cluster
        self._layout = layout
        self._forecast = forecast
        self._tuning = tuning
        self._draft = SwitchDraft(cluster, contexts)
        self._holes: Holes | None = None
        self.bookings: list[Booking] = []

    def start_pricing(self) -> None:
        """From now on, quotes tell of scarcity. Keeping count of the holes is half the cost of booking."""
        if self._holes is None and self._forecast.ready:
            self._holes = Holes(self._forecast, self._draft.room, self._cluster.supports)

    @cached_property
    def _rack_free(self) -> Floats:
        """[(cpu, mem), rack], less what the flavors booked so far will take."""
        return self._layout.by_rack(self._cluster.server_free.T).astype(np.float64)

    def book(self, ask: Ask, servers: list[Group], sites: Sites, priced: bool) -> bool:
        """Book all of it or none. `servers` are the flavor's other groups.

        It needs room and, if it is `priced`, to be worth that room.
        """
        fitting = self._draft.open_to(ask.groups[0])
        holes = int(np.count_nonzero(fitting))
        if holes < ask.groups[0].unplaced or (priced and holes <= RETRY_GROWTH * ask.refused_with):
            return False
        if holes < PLENTY or ask.dearness > self._forecast.cheap:
            self.start_pricing()
        cpu, mem = (sum(g.unplaced * g.demand[resource] for g in servers) for resource in (CPU, MEM))
        rack_costs = self._rack_costs(cpu, mem)
        if partners := sites.partners(*ask.groups, *servers):
            rack_costs += self._tuning.hop * self._layout.hops_to(partners)
        bookings = self._try(ask, fitting, rack_costs)
        if not bookings or (priced and self._too_dear(ask)):
            self._draft.undo()
            if self._holes:
                self._holes.undo()
            ask.refused_with = holes
            return False
        self._draft.keep()
        if self._holes:
            self._holes.keep()
        rack = bookings[0].rack
        for resource, amount in enumerate((cpu, mem)):
            self._rack_free[resource, rack] = max(self._rack_free.item(resource, rack) - amount, 0)
        for booking in bookings:
            sites.settle(booking.group, booking.switches.tolist())
        self.bookings += bookings
        return True

    def quote(self, group: Group, switches: Ints) -> Quote:
        after = self._draft.room_after(group, switches)
        context = self._tuning.context * self._draft.lacks_context(group, switches)
        if self._holes is None:
            return Quote(switches, after, None, context, np.zeros(len(switches)))
        filled = self._holes.filled(switches, after)
        return Quote(switches, after, filled, context, self._tuning.scarcity * (self._holes.values @ filled))

    def _try(self, ask: Ask, fitting: Mask, rack_costs: Floats) -> list[Booking]:
        """Pencil in each group. The first picks the rack. Empty if one of them finds no room."""
        layout = self._layout
        hop_cost = self._tuning.hop * OWN_LINKS / ask.tasks
        bookings: list[Booking] = []
        rack = self._promising_rack(ask.groups[0], fitting, rack_costs)
        for group in ask.groups:
            tasks = group.unplaced
            switches = layout.nearest(rack, self._draft.open_to(group) if bookings else fitting)
            if len(switches) < tasks:
                return []
            switches = switches[: max(CANDIDATE_SWITCHES, tasks)]
            quote = self.quote(group, switches)
            own_costs = quote.context + quote.scarcity
            if not bookings and len(rack_costs) <= CANDIDATE_RACKS:
                costs = hop_cost * layout.hops.take(switches, axis=0) + own_costs[:, None]
                rack = _cheapest_rack(costs, tasks, rack_costs)
            best = (hop_cost * layout.hops[:, rack][switches] + own_costs).argsort(kind="stable")[:tasks]
            taken = switches[best]
            self._draft.book(group, taken, quote.room_after.take(best, axis=2))
            if self._holes and quote.filled is not None:
                self._holes.fill(taken, quote.filled.take(best, axis=1))
            bookings.append(Booking(group, taken, rack, hop_cost))
        return bookings

    def _rack_costs(self, cpu: int, mem: int) -> Floats:
        """[rack]: of gathering server tasks that need so much there."""
        free, tuning = self._rack_free, self._tuning
        costs = -tuning.crowding / max(free[CPU].max(), 1) * free[CPU]
        if cpu and mem:
            held = np.minimum(np.minimum(free[CPU] / cpu, free[MEM] / mem), 1)
            costs -= tuning.hop * OWN_LINKS * SPILL_HOPS * held
        return np.asarray(costs)

    def _promising_rack(self, group: Group, fitting: Mask, rack_costs: Floats) -> int:
        """A cheap one whose own switch has room, if there is one."""
        racks, tuning = self._layout.racks, self._tuning
        context = tuning.context * self._draft.lacks_context(group, racks)
        return int((rack_costs + np.where(fitting.take(racks), context, tuning.hop * OWN_LINKS)).argmin())

    def _too_dear(self, ask: Ask) -> bool:
        """Whether, while it runs, it would shut out more than it is worth."""
        if self._holes is None:
            return False
        price = self._tuning.price * ask.seconds * self._holes.shut_out_by(ask)
        return price > ask.worth and self._holes.scarce()


def _cheapest_rack(costs: Floats, tasks: int, rack_costs: Floats) -> int:
    """Where the rack and its cheapest `tasks` switches cost least together. `costs`: [switch, rack]."""
    return int((np.sort(costs, axis=0)[:tasks].sum(axis=0) + rack_costs).argmin())
