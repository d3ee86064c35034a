"""Admission: which composites get switches in this round, which wait, and which run on servers."""

from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from hire.scheduler.framework.composition import PolicyPlugin, Round
from hire.scheduler.model import CPU, Cluster, Composite, Flavor, Group, Job
from hire.scheduler.plugins.booking import Booker, Booking, SwitchPricing
from hire.scheduler.plugins.forecast import Forecast, SwitchRequest
from hire.scheduler.plugins.locality import LinkLocality

_ON_SWITCHES = attrgetter("on_switches")


class _Alternative(NamedTuple):
    flavor: Flavor | None
    """None for a common switch group."""
    request: SwitchRequest | None
    """None if no switch group of the flavor has arrived."""
    servers: list[Group]

    @property
    def cost_per_value(self) -> float:
        return self.request.cost_per_value if self.request else 0


@dataclass(eq=False)
class _Claim:
    """An open choice of flavor, or switch groups that have no alternative."""

    job: Job
    arrival: int
    alternatives: list[_Alternative]
    """Cheapest first."""
    fallback: Flavor | None

    @property
    def urgency(self) -> tuple[bool, bool, float]:
        """Those that cannot run on servers go in order of arrival, and then the cheapest of the others."""
        if self.fallback is None:
            return (not self.job.high_priority, False, self.arrival)
        return (
            not self.job.high_priority,
            True,
            self.alternatives[0].cost_per_value if self.alternatives else 0,
        )


class Admission(PolicyPlugin):
    """Books whole flavors that are worth their switches. Others use servers after `patience_ms`."""

    def __init__(self, locality: LinkLocality, objective: float, price: float, patience_ms: int) -> None:
        self.pricing = SwitchPricing(price)
        self.patience_ms = patience_ms
        self.bookings: list[Booking] = []
        """Of the current round."""
        self._locality = locality
        self._objective = objective

    def on_start(self, cluster: Cluster) -> None:
        self._forecast = Forecast(cluster.switches, self._objective, self.pricing.horizon)
        self._claims: dict[tuple[Group, ...], _Claim] = {}
        """Of the last round, so that a request that waits is counted in the forecast once."""
        self._slots: dict[tuple[int, ...], tuple[int, bool]] = {}
        """By demand: for how many tasks the servers have room at least, and whether that is all."""

    def admit(self, round: Round) -> None:
        self._find_claims(round)
        self._forecast.advance(round.now)
        self.bookings = []
        if not self._claims:
            return
        self._cluster, self._slots = round.cluster, {}
        booker = Booker(round, self._locality, self._forecast, self.pricing)
        for claim in sorted(self._claims.values(), key=attrgetter("urgency")):
            round.contested.add(claim.job)
            self._judge(claim, booker, round)
        self.bookings = booker.bookings
        for group, switches, rack, hop_cost, context, scarcity in (
            self.bookings if round.cluster.explains else ()
        ):
            hops = hop_cost * self._locality.racks.hops[switches, rack]
            round.decisions.explain(group, switches, hops=hops, context=context, scarcity=scarcity)

    def _find_claims(self, round: Round) -> None:
        """The server groups that depend on no claim go straight into the round."""
        earlier, self._claims = self._claims, {}
        for job in round.due:
            units: dict[Composite | Group, list[Group]] = {}
            for group in job.waiting(round.now):
                units.setdefault(group.flavor.composite if group.flavor else group, []).append(group)
            for groups in map(tuple, units.values()):
                if groups[0].undecided or any(map(_ON_SWITCHES, groups)):
                    self._claims[groups] = earlier.get(groups) or self._claim(groups, round.now)
                else:
                    round.server_groups += groups

    def _claim(self, groups: tuple[Group, ...], now: int) -> _Claim:
        first = groups[0]
        fallback = first.flavor.composite.server_flavor if first.flavor and first.undecided else None
        alternatives = []
        for flavor in dict.fromkeys(group.flavor for group in groups):
            if flavor is None or flavor is not fallback:
                members = [group for group in groups if group.flavor is flavor]
                servers = [group for group in members if not group.on_switches]
                request = self._forecast.note(members, now) if len(servers) < len(members) else None
                alternatives.append(_Alternative(flavor, request, servers))
        alternatives.sort(key=attrgetter("cost_per_value"))
        return _Claim(first.job, min(group.arrival for group in groups), alternatives, fallback)

    def _judge(self, claim: _Claim, booker: Booker, round: Round) -> None:
        fallback, holds = claim.fallback, self._holds
        can_fall_back = fallback is not None and all(map(holds, fallback.groups))
        startable = [each for each in claim.alternatives if all(map(holds, each.servers))]
        priced = can_fall_back and not claim.job.high_priority
        for flavor, request, servers in startable if startable or can_fall_back else claim.alternatives:
            if request is None or (refusal := booker.book(request, servers, priced)) is None:
                _start(flavor, servers, round)
                return
            if flavor:
                round.decisions.refusals[flavor] = refusal
        if fallback is None:
            return
        if round.now >= (deadline := claim.arrival + self.patience_ms):
            _start(fallback, [group for group in fallback.groups if group.arrival <= round.now], round)
        else:
            round.decisions.wake_by(deadline)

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


def _start(flavor: Flavor | None, servers: list[Group], round: Round) -> None:
    if flavor is not None and flavor.composite.chosen is None:
        round.decisions.choices.append(flavor)
    round.server_groups += servers
