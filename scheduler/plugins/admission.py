"""Which composites get switches in this round, which wait, and which run on servers."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from hire.scheduler.model.jobs import Composite, Flavor, Group, Job
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.plugins.booking import Booker
from hire.scheduler.plugins.flow_placement import room_in
from hire.scheduler.plugins.forecast import Ask, Forecast
from hire.scheduler.plugins.locality import Sites


class Option(NamedTuple):
    flavor: Flavor | None
    """None for a common switch group."""
    ask: Ask | None
    """None if no switch group of the flavor has arrived."""
    servers: list[Group]


@dataclass(eq=False)
class Claim:
    """An open choice of flavor, or switch groups that have no alternative."""

    job: Job
    arrival: int
    options: list[Option]
    """Cheapest first."""
    fallback: Flavor | None

    @property
    def urgency(self) -> tuple[bool, bool, float]:
        """Those that cannot run on servers go in order of arrival, and then the cheapest of the others."""
        if self.fallback is None:
            return (not self.job.high_priority, False, self.arrival)
        return (not self.job.high_priority, True, _dearness(self.options[0]) if self.options else 0)


@dataclass
class Admitted:
    choices: list[Flavor] = field(default_factory=list)
    server_groups: list[Group] = field(default_factory=list)
    """All that may start tasks in this round."""
    wake_at: int | None = None


class Queue:
    """Finds each round's claims. It remembers only those of the last round."""

    def __init__(self, forecast: Forecast) -> None:
        self._forecast = forecast
        self._claims: dict[tuple[Group, ...], Claim] = {}

    def waiting(
        self, pending: Collection[Job], objective: float, now: int
    ) -> tuple[list[Claim], list[Group]]:
        """The claims, most urgent first, and the server groups that depend on none."""
        claims: dict[tuple[Group, ...], Claim] = {}
        server_groups: list[Group] = []
        for job in pending:
            units: dict[Composite | Group, list[Group]] = {}
            for group in job.groups:
                if group.started < group.count and group.arrival <= now and not group.dead:
                    units.setdefault(group.flavor.composite if group.flavor else group, []).append(group)
            for groups in map(tuple, units.values()):
                if groups[0].undecided or any(group.service is not None for group in groups):
                    claims[groups] = self._claims.get(groups) or self._claim(groups, objective, now)
                else:
                    server_groups += groups
        self._claims = claims
        self._forecast.advance(now)
        return sorted(claims.values(), key=lambda claim: claim.urgency), server_groups

    def _claim(self, groups: tuple[Group, ...], objective: float, now: int) -> Claim:
        first = groups[0]
        fallback = first.flavor.composite.server_flavor if first.flavor and first.undecided else None
        options = []
        for flavor in dict.fromkeys(group.flavor for group in groups):
            if flavor is None or flavor is not fallback:
                members = [group for group in groups if group.flavor is flavor]
                servers = [group for group in members if group.service is None]
                ask = self._forecast.note(members, objective, now) if len(servers) < len(members) else None
                options.append(Option(flavor, ask, servers))
        return Claim(
            first.job, min(group.arrival for group in groups), sorted(options, key=_dearness), fallback
        )


def _dearness(option: Option) -> float:
    return option.ask.dearness if option.ask else 0


class Admission:
    """One round's verdicts."""

    def __init__(self, cluster: Cluster, booker: Booker, patience_ms: int, now: int) -> None:
        self._free = cluster.server_free.T
        self._roomiest: list[int] = self._free[:, self._free[0].argmax()].tolist()
        self._booker = booker
        self._patience_ms = patience_ms
        self._now = now
        self.admitted = Admitted()

    def judge(self, claim: Claim, sites: Sites) -> None:
        fallback = claim.fallback
        can_fall_back = fallback is not None and self._servers_hold(fallback.groups)
        options = [option for option in claim.options if self._servers_hold(option.servers)]
        priced = can_fall_back and not claim.job.high_priority
        for flavor, ask, servers in options if options or can_fall_back else claim.options:
            if ask is None or self._booker.book(ask, servers, sites, priced):
                self._start(flavor, servers)
                return
        if fallback is None:
            return
        deadline = claim.arrival + self._patience_ms
        if self._now >= deadline:
            self._start(fallback, [group for group in fallback.groups if group.arrival <= self._now])
        elif self.admitted.wake_at is None or deadline < self.admitted.wake_at:
            self.admitted.wake_at = deadline

    def _start(self, flavor: Flavor | None, servers: list[Group]) -> None:
        if flavor is not None and flavor.composite.chosen is None:
            self.admitted.choices.append(flavor)
        self.admitted.server_groups += servers

    def _servers_hold(self, groups: list[Group]) -> bool:
        """Whether each of the groups could start whole."""
        cpu, mem = self._roomiest
        return all(
            (group.unplaced * group.demand[0] <= cpu and group.unplaced * group.demand[1] <= mem)
            or room_in(self._free, group).sum() >= group.unplaced
            for group in groups
        )
