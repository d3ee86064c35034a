"""Booking switches for a whole flavor: near one rack, and where the fewest later requests are shut out."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hire.scheduler.jobs import Group
from hire.scheduler.ledger import Cluster
from hire.scheduler.plus.forecast import Ask, Floats, Forecast
from hire.scheduler.plus.sites import Layout, Sites
from hire.scheduler.plus.switches import SwitchDraft, holes_in
from hire.scheduler.plus.tuning import Tuning
from hire.topologies.graph import Ints, Mask

CANDIDATES = 48
"""The most switches that are priced for a group."""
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
    lost: Mask | None
    """[sampled request, switch]: the holes that it would fill. None without a forecast."""
    terms: dict[str, Floats | Ints]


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
        self.bookings: list[Booking] = []

    @cached_property
    def _holes(self) -> Mask:
        """[sampled request, switch]"""
        return holes_in(self._draft.room, self._forecast.services, self._forecast.demands)

    @cached_property
    def _rack_free(self) -> Floats:
        """[(cpu, mem), rack], less what the flavors booked so far will take."""
        return np.array([self._layout.by_rack(free) for free in self._cluster.server_free.T])

    def book(self, ask: Ask, servers: list[Group], sites: Sites, priced: bool) -> bool:
        """Book all of it or none. It needs room, and if it is `priced`, to be worth that room.

        `servers` are the flavor's other groups.
        """
        draft = self._draft
        switches = draft.open_to(ask.groups[0])
        if len(switches) < ask.groups[0].unplaced:
            return False
        hop_cost = self._tuning.hop * OWN_LINKS / ask.tasks
        demand = np.array([[sum(g.unplaced * g.demand[resource] for g in servers)] for resource in (0, 1)])
        rack_costs = self._rack_costs(demand, sites.hops_to(sites.partners([*ask.groups, *servers])))
        holes = self._holes.sum(axis=1) if self._forecast.ready else None
        values = None if holes is None else self._forecast.hole_values(holes)
        bookings: list[Booking] = []
        filled: list[tuple[Ints, Mask]] = []
        for group in ask.groups:
            if bookings:
                switches = draft.open_to(group)
            if len(switches) < group.unplaced:
                self._undo(filled)
                return False
            rack = bookings[0].rack if bookings else None
            quote = self.quote(group, self._nearest(switches, group.unplaced, rack, rack_costs), values)
            rack, best = self._cheapest(quote, group.unplaced, hop_cost, rack, rack_costs)
            bookings.append(Booking(group, quote.switches[best], rack, hop_cost))
            draft.book(group, bookings[-1].switches, quote.room_after.take(best, axis=2))
            if quote.lost is not None:
                filled.append((bookings[-1].switches, quote.lost.take(best, axis=1)))
                self._holes[:, filled[-1][0]] ^= filled[-1][1]
        if priced and holes is not None and self._too_dear(ask, holes, filled):
            self._undo(filled)
            return False
        draft.keep()
        self._rack_free[:, bookings[0].rack] -= demand[:, 0]
        for booking in bookings:
            sites.settle(booking.group, booking.switches)
        self.bookings += bookings
        return True

    def quote(self, group: Group, switches: Ints, values: Floats | None = None) -> Quote:
        forecast = self._forecast
        after = self._draft.room_after(group, switches)
        context = self._tuning.context * self._draft.lacks_context(group, switches)
        if not forecast.ready:
            return Quote(switches, after, None, {"context": context, "scarcity": 0 * context})
        if values is None:
            values = forecast.hole_values(self._holes.sum(axis=1))
        lost = self._holes.take(switches, axis=1) > holes_in(after, forecast.services, forecast.demands)
        return Quote(
            switches, after, lost, {"context": context, "scarcity": self._tuning.scarcity * values @ lost}
        )

    def _rack_costs(self, demand: Ints, partner_hops: Floats) -> Floats:
        """[rack]: of gathering there. Server tasks that the rack cannot hold are two hops further away."""
        free, tuning = self._rack_free, self._tuning
        held = np.minimum(np.maximum((free / np.maximum(demand, 1)).min(axis=0), 0), 1) if demand.any() else 1
        emptiness = free[0] / max(free[0].max(), 1)
        return np.asarray(tuning.hop * (partner_hops - 2 * OWN_LINKS * held) - tuning.crowding * emptiness)

    def _nearest(self, switches: Ints, tasks: int, rack: int | None, rack_costs: Floats) -> Ints:
        """Enough of the switches to choose from: those around the rack, or around a promising one."""
        most = max(CANDIDATES, tasks)
        if len(switches) <= most:
            return switches
        layout = self._layout
        if rack is None:
            closed = np.ones(len(layout.hops))
            closed[switches] = 0
            rack = int((rack_costs + self._tuning.hop * OWN_LINKS * closed[layout.racks]).argmin())
        # Among equals the later come first, which are the lower tiers.
        switches = switches[::-1]
        return switches[layout.hops[switches, rack].argsort(kind="stable")[:most]]

    def _cheapest(
        self, quote: Quote, tasks: int, hop_cost: float, rack: int | None, rack_costs: Floats
    ) -> tuple[int, Ints]:
        """The rack to gather around, unless that is given, and the positions of its cheapest switches."""
        own = quote.terms["context"] + quote.terms["scarcity"]
        if rack is None:
            costs = hop_cost * self._layout.hops.take(quote.switches, axis=0) + own[:, None]
            totals = costs.min(axis=0) if tasks == 1 else np.sort(costs, axis=0)[:tasks].sum(axis=0)
            rack = int((totals + rack_costs).argmin())
        return rack, (hop_cost * self._layout.hops[quote.switches, rack] + own).argsort(kind="stable")[:tasks]

    def _too_dear(self, ask: Ask, holes: Ints, filled: list[tuple[Ints, Mask]]) -> bool:
        """Whether, while it runs, it would shut out more than it is worth.

        Only cheaper requests count, and only by how much cheaper they are: nothing is gained by refusing
        one request for the sake of its like. Nothing is too dear while every sampled request fits on half of
        the switches that support it.
        """
        forecast = self._forecast
        lost = sum(taken.sum(axis=1) for _, taken in filled)
        gain = np.maximum(1 - forecast.dearness / ask.dearness, 0)
        seconds = min(ask.seconds, self._tuning.horizon * forecast.mean_seconds)
        shut_out = seconds * float((forecast.hole_values(holes) * gain) @ lost)
        if self._tuning.price * shut_out <= ask.worth:
            return False
        return bool((2 * holes < self._cluster.supports.sum(axis=1)[forecast.services]).any())

    def _undo(self, filled: list[tuple[Ints, Mask]]) -> None:
        self._draft.undo()
        for switches, taken in filled:
            self._holes[:, switches] |= taken
