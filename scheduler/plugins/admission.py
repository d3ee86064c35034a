"""Admission: which composites get switches in this round, new or running, and which run on servers."""

from itertools import groupby
from operator import attrgetter

import numpy as np

from hire.scheduler.framework.composition import PolicyPlugin, Round
from hire.scheduler.framework.mincost import Solver, solve
from hire.scheduler.model import CPU, Cluster, Flavor, Group, Move
from hire.scheduler.plugins.booking import Bid, Booker
from hire.scheduler.plugins.claims import Alternative, Claim, new_claim, units_of, upgrades
from hire.scheduler.plugins.displacement import Displacement
from hire.scheduler.plugins.locality import LinkLocality
from hire.scheduler.plugins.moves import carried_over, home_rack, placements_of
from hire.scheduler.plugins.residents import Residents
from hire.scheduler.plugins.switch_flow import award
from hire.scheduler.plugins.traffic import Plan, TrafficPlanner, exchange_of
from hire.scheduler.plugins.worth import MOVE_PRICE_S, Valuation

NO_ROOM = "it found too few switches with room"
NO_GAIN = "with its traffic it would finish no sooner than on servers"


class Admission(PolicyPlugin):
    """One min-cost flow shares out the free room. A flavor that is left over may displace others."""

    def __init__(
        self,
        locality: LinkLocality,
        valuation: Valuation,
        planner: TrafficPlanner,
        residents: Residents | None,
    ) -> None:
        """Without `residents`, nothing is moved."""
        self.solver: Solver = solve
        self._locality, self._valuation, self._planner = locality, valuation, planner
        self._residents = residents

    def on_start(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._claims: dict[tuple[Group, ...], Claim] = {}
        """Of the last round, so that a request that waits is valued once."""
        self._pressure = np.zeros(cluster.switches.size)

    def admit(self, round: Round) -> None:
        known, valuation = self._claims, self._valuation
        self._claims = {unit: known.get(unit) or new_claim(unit, valuation) for unit in units_of(round)}
        for group in round.server_groups if self._planner.enabled else ():
            self._planner.gather(group)
        claims = list(self._claims.values())
        if self._residents and (ready := self._residents.scan(round)) is not None:
            running, self._pressure = upgrades(ready, round, valuation)
            claims += running
        if not claims:
            return
        self._round, self._booker = round, Booker(round, self._locality, self._pressure, valuation.prices)
        self._slots: dict[tuple[int, ...], tuple[int, bool]] = {}
        """By demand: for how many tasks the servers have room at least, and whether that is all."""
        for (_, optional), rivals in groupby(sorted(claims, key=attrgetter("rank")), attrgetter("rank")):
            self._judge(list(rivals), optional)

    def _judge(self, claims: list[Claim], optional: bool) -> None:
        """Those that cannot run on servers go in order of arrival."""
        if optional:
            claims.sort(key=attrgetter("density"), reverse=True)
        planned = [claim for claim in claims if self._has_traffic(claim)]
        offers = [(claim, self._bidding(claim)) for claim in claims if claim not in planned]
        bids = [bid for _, alternatives in offers if alternatives and (bid := alternatives[0].bid)]
        if optional and len(bids) > 1:
            award(bids, self._booker, self._round.draft, self.solver)
            winners = {bid for bid in bids if bid.awarded is not None}
            offers.sort(key=lambda offer: not offer[1] or offer[1][0].bid not in winners)
        for claim in planned:
            self._judge_by_traffic(claim)
        for claim, alternatives in offers:
            if not self._take_first(claim, alternatives):
                self._fall_back(claim)

    def _bidding(self, claim: Claim) -> list[Alternative]:
        """Those whose servers have room, unless no flavor's have. Each gets its bid."""
        booker, fallback, holds = self._booker, claim.fallback, self._holds
        alternatives = [each for each in claim.alternatives if all(map(holds, each.servers))]
        if not alternatives and not (fallback and all(map(holds, fallback.groups))):
            alternatives = claim.alternatives
        for each in alternatives:
            if each.request and claim.resident and fallback:
                each.bid = booker.bid_near(each.request, home_rack(fallback, booker.racks))
            elif each.request:
                each.bid = booker.bid(each.request, each.servers)
        return alternatives

    def _has_traffic(self, claim: Claim) -> bool:
        flavors = [claim.fallback, *(each.flavor for each in claim.alternatives)]
        return self._planner.enabled and all(map(exchange_of, flavors))

    def _judge_by_traffic(self, claim: Claim) -> None:
        """The flavor that saves the most time wins, on the switches that were planned for it."""
        planner, fallback = self._planner, claim.fallback
        base, first = (
            exchange_of(fallback),
            exchange_of(claim.alternatives[0].flavor) if claim.alternatives else None,
        )
        assert fallback and base
        if claim.resident and not any(self._within_reach(claim, each) for each in claim.alternatives):
            return
        plain = planner.plan(base, first, held=placements_of(fallback) if claim.resident else None)
        plans: dict[Alternative, Plan] = {}
        for each in claim.alternatives:
            if each.request and (plan := self._plan(claim, each, plain)):
                hops = np.full(self._cluster.switches.size, np.inf)
                rack = self._booker.racks.hops[plan.switches].sum(axis=0).argmin().item()
                hops[plan.switches] = self._booker.bid_near(each.request, rack).hops[plan.switches]
                each.bid, plans[each] = Bid(each.request, rack, hops, servers=plan.servers), plan
        taken = self._take_first(claim, sorted(plans, key=lambda each: plans[each].step_s))
        if not taken:
            self._fall_back(claim)
        if chosen := plans[taken] if taken else plain:
            planner.reserve(chosen.servers)

    def _within_reach(self, claim: Claim, alternative: Alternative) -> bool:
        """Whether to plan a move up again: at once if its switches have room, and otherwise now and then."""
        resident, request, now = claim.resident, alternative.request, self._round.now
        assert resident and request
        if request.planned is not None and now < resident.appraised_until:
            return bool(self._round.draft.fits(request.groups[0])[request.planned].all())
        resident.appraised_until = now + 1000 * request.left_s / 2
        return True

    def _plan(self, claim: Claim, alternative: Alternative, plain: Plan | None) -> Plan | None:
        """Sets the alternative's worth. None if it has no room on servers, or is no better than `plain`."""
        planner, flavor, request = self._planner, alternative.flavor, alternative.request
        exchange, running = exchange_of(flavor), claim.fallback if claim.resident else None
        assert flavor and exchange and request
        held = carried_over(running, flavor, self._round.draft, self._booker.racks) if running else None
        plan = None if running and held is None else planner.plan(exchange, exchange, seek=True, held=held)
        saving = plain.step_s / plan.step_s - 1 if plan and plain else 1
        if plan and plain and not running and not planner.deserves_racks(exchange, saving):
            plan = planner.plan(exchange, exchange)
        if plan is None:
            return None
        request.planned = plan.switches
        request.saving = max(plain.step_s / plan.step_s - 1, 0) if plain else 1
        self._valuation.appraise(request, running)
        if request.rate * request.left_s <= MOVE_PRICE_S * bool(running):
            if not running:
                self._round.decisions.refusals[flavor] = NO_GAIN
            return None
        return plan

    def _take_first(self, claim: Claim, alternatives: list[Alternative]) -> Alternative | None:
        """The first that has room, or else the first for which room can be made."""
        displaces = self._residents is not None and (
            not claim.resident or claim.job.high_priority or self._has_traffic(claim)
        )
        for displacing in (False, True) if displaces and len(alternatives) > 1 else (displaces,):
            for each in alternatives:
                if (refusal := self._take(claim, each, displacing)) is None:
                    return each
                if each.flavor and not claim.resident:
                    self._round.decisions.refusals[each.flavor] = refusal
        return None

    def _take(self, claim: Claim, alternative: Alternative, displacing: bool) -> str | None:
        """Why not, if it cannot be had."""
        round, flavor, bid, room = self._round, alternative.flavor, alternative.bid, None
        source = claim.fallback if claim.resident else None
        if flavor and (excess := round.draft.over_quota(flavor.groups, source.groups if source else ())):
            return excess
        if bid and displacing and self._residents:
            needy = claim.fallback is None
            room = Displacement(bid, needy, round, self._booker, self._residents, self._valuation)
        booked = bid is None or self._booker.book(bid, room.make_room if room else None)
        if not booked or (claim.resident and not self._move_up(claim, alternative)):
            if room:
                room.undo()
            return NO_ROOM
        if room:
            room.keep()
        if not claim.resident:
            self._start(claim, flavor, alternative.servers)
        return None

    def _move_up(self, claim: Claim, alternative: Alternative) -> bool:
        """Turns the last booking into a move, if the flavor's servers fit."""
        round, source, target, request = self._round, claim.fallback, alternative.flavor, alternative.request
        assert claim.resident and source and target and request
        switches = round.draft.placements[-len(request.groups) :]
        for _ in switches:
            round.draft.undo()
        if (servers := carried_over(source, target, round.draft, self._booker.racks)) is None:
            return False
        reason = "there was room on switches"
        if request.saving is not None:
            reason += f", where its steps take {request.saving / (1 + request.saving):.0%} less time"
        round.decisions.moves.append(move := Move(source, switches + servers, reason))
        round.draft.assume_move(move)
        claim.resident.moved(round.now)
        return True

    def _fall_back(self, claim: Claim) -> None:
        if (fallback := claim.fallback) and not claim.resident:
            self._start(claim, fallback, [g for g in fallback.groups if g.arrival <= self._round.now])

    def _start(self, claim: Claim, flavor: Flavor | None, servers: list[Group]) -> None:
        if flavor is not None and flavor.composite.chosen is None:
            self._round.decisions.choices.append(flavor)
            if self._residents and not self._cluster.live:
                requests = self._residents.of(flavor.composite, claim.job).requests
                requests |= {
                    each.flavor: each.request for each in claim.alternatives if each.flavor and each.request
                }
        self._round.server_groups += servers

    def _holds(self, group: Group) -> bool:
        """`Cluster.holds`, for a server group. The servers' room is counted once a round for each demand."""
        cluster, tasks = self._cluster, group.count - group.started
        if group.constrained or group.on_switches:
            return cluster.holds(group)
        slots, counted = self._slots.get(group.need, (0, False))
        if slots < tasks and not counted:
            # Mostly one server will do, which is quicker to find out.
            slots = slots or cluster.room_on(group, int(cluster.servers.free[CPU].argmax()))
            if counted := slots < tasks:
                slots = int(np.add.reduce(cluster.room(group)))
            self._slots[group.need] = slots, counted
        return slots >= tasks
