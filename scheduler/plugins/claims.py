"""What asks for switches in a round: open choices of flavor, and running composites on servers."""

from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np

from hire.common.types import Floats
from hire.scheduler.framework.composition import Round
from hire.scheduler.model import Composite, Flavor, Group, Job
from hire.scheduler.plugins.booking import Bid
from hire.scheduler.plugins.residents import Resident
from hire.scheduler.plugins.worth import MOVE_PRICE_S, SwitchRequest, Valuation

MOST_UPGRADES = 12
"""Of the composites on servers that would fit: how many enter a round."""
_ON_SWITCHES = attrgetter("on_switches")


@dataclass(eq=False, slots=True)
class Alternative:
    """An INC flavor, or else a common switch group."""

    flavor: Flavor | None
    request: SwitchRequest | None
    """None if no switch group of the flavor has arrived."""
    servers: list[Group] = field(default_factory=list)
    """Those that start with it."""
    bid: Bid | None = None

    @property
    def density(self) -> float:
        return self.request.density if self.request else np.inf


@dataclass(eq=False, slots=True)
class Claim:
    """It gets one of its alternatives, or else runs as `fallback`, or else waits."""

    job: Job
    alternatives: list[Alternative]
    """The most worth for its size first."""
    fallback: Flavor | None
    resident: Resident | None = None
    """If it runs already."""

    def __post_init__(self) -> None:
        self.alternatives.sort(key=attrgetter("density"), reverse=True)

    @property
    def rank(self) -> tuple[bool, bool]:
        """High priority goes first, and then what cannot run on servers."""
        return not self.job.high_priority, self.fallback is not None

    @property
    def density(self) -> float:
        return self.alternatives[0].density if self.alternatives else 0


def units_of(round: Round) -> list[tuple[Group, ...]]:
    """The waiting groups that ask for switches, by composite. The others go straight into the round."""
    asking = []
    for job in round.due:
        units: dict[Composite | Group, list[Group]] = {}
        for group in job.waiting(round.now):
            units.setdefault(group.flavor.composite if group.flavor else group, []).append(group)
        for groups in map(tuple, units.values()):
            if groups[0].undecided or any(map(_ON_SWITCHES, groups)):
                asking.append(groups)
                round.contested.add(job)
            else:
                round.server_groups += groups
    return asking


def new_claim(groups: tuple[Group, ...], valuation: Valuation) -> Claim:
    first = groups[0]
    fallback = first.flavor.composite.server_flavor if first.flavor and first.undecided else None
    alternatives = []
    for flavor in dict.fromkeys(group.flavor for group in groups):
        if flavor is None or flavor is not fallback:
            members = [group for group in groups if group.flavor is flavor]
            servers = [group for group in members if not group.on_switches]
            request = valuation.appraise(valuation.request(members)) if servers != members else None
            alternatives.append(Alternative(flavor, request, servers))
    return Claim(first.job, alternatives, fallback)


def upgrades(residents: list[Resident], round: Round, valuation: Valuation) -> tuple[list[Claim], Floats]:
    """The claims of those that may find room and are worth a move, and [switch] the pressure of all.

    A switch's pressure is how much waits for the services that it supports, from 0 to 1.
    """
    wishes = [
        (resident, flavor, resident.request(flavor, valuation))
        for resident in residents
        for flavor in resident.composite.flavors
        if flavor.inc
    ]
    supports = round.cluster.switches.supports
    if not wishes:
        return [], np.zeros(supports.shape[1])
    groups = [request.groups[0] for *_, request in wishes]
    holes = round.draft.switches_fit(groups).sum(axis=1).tolist()
    found: dict[Resident, list[Alternative]] = {}
    for (resident, flavor, request), room in zip(wishes, holes, strict=True):
        if room >= request.groups[0].count or resident.job.high_priority:
            valuation.appraise(request, resident.composite.chosen)
            if request.rate * request.left_s > MOVE_PRICE_S or resident.job.high_priority:
                found.setdefault(resident, []).append(Alternative(flavor, request))
    claims = [Claim(each.job, wanted, each.composite.chosen, each) for each, wanted in found.items()]
    claims.sort(key=lambda claim: (claim.rank, -claim.density))
    waiting = [request.tasks * request.task_size for *_, request in wishes]
    by_service = np.bincount([group.service or 0 for group in groups], waiting, len(supports))
    pressure = by_service / supports.sum(axis=1).clip(1) @ supports
    # Room anywhere says little of one with traffic, which must not keep the others out.
    most = MOST_UPGRADES + sum(request.saving is not None for *_, request in wishes)
    return claims[:most], (pressure - pressure.min()) / (pressure.max() or 1)
