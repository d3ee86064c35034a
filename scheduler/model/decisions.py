"""What a policy answers in a round."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hire.common.types import Ints
from hire.scheduler.model.jobs import Composite, Exchange, Flavor, Group, Job, Terms
from hire.topologies.routes import Route

REST_MS = 25_000
"""The back-off of a policy that can do nothing. An arrival, a release or a timer ends it."""
MOVE_PAUSE_MS = 500
"""How long a composite stands still when it is moved."""
MOVE_GAP_MS = 3000
"""The rate limit of our own policies: the least time between two moves of a composite."""


class Placement(NamedTuple):
    """One task on each machine. Placing an undecided group chooses its flavor."""

    group: Group
    machines: Ints


class Copy(NamedTuple):
    """A second run, from nothing, of a running task. The first of the two to finish ends the other."""

    group: Group
    original: int
    """The task's server. Of the group's tasks there that have no copy, it is the oldest."""
    server: int


class Move(NamedTuple):
    """A running composite goes on elsewhere or as another flavor. It keeps its data and its progress."""

    source: Flavor
    """The one that runs, with all its tasks placed."""
    placements: list[Placement]
    """All tasks of another flavor, or new switches for some switch groups of `source`."""
    reason: str
    """Completes "It was moved because"."""
    sram: int | None = None
    """Resizes it: the bytes that each task of the first placement's switch group has from now on."""

    @property
    def target(self) -> Flavor:
        flavor = self.placements[0].group.flavor
        assert flavor
        return flavor

    @property
    def leaving(self) -> list[Group]:
        """The groups that give up their machines."""
        return [group for group, _ in self.placements] if self.target is self.source else self.source.groups


@dataclass
class Decisions:
    """The changes that a round asks for. It applies none of them itself."""

    placements: list[Placement] = field(default_factory=list)
    fallbacks: list[Composite] = field(default_factory=list)
    """Composites that give up their INC flavor, after the placements, and start again on servers."""
    think_ms: int = 0
    """How long the round lasts in simulated time."""
    backoff_ms: int = 0
    """How long to rest afterwards, unless something arrives or is released."""
    choices: list[Flavor] = field(default_factory=list)
    """Flavors chosen outright, before the placements. The rival flavors must have no running task."""
    restarts: list[Job] = field(default_factory=list)
    """Jobs that are withdrawn whole, last of all, and start again from nothing on servers."""
    wake_at: int | None = None
    """A timer: hold a round at this time, or as soon after it as may be, even if no job is pending."""
    copies: list[Copy] = field(default_factory=list)
    """Started after all the rest, and only by the simulator."""
    terms: dict[tuple[Group, int], Terms] = field(default_factory=dict)
    """By group and machine: the costs that chose a placement."""
    refusals: dict[Flavor, str] = field(default_factory=dict)
    """Why a flavor was turned down or given up."""
    moves: list[Move] = field(default_factory=list)
    """Made first of all. What any of them gives up is free for all of them, and for the placements."""
    paths: dict[Exchange, Sequence[Route]] = field(default_factory=dict)
    """For exchanges that the round places or moves: shortest paths, in place of the ordinary routes."""

    def explain(self, group: Group, machines: ArrayLike, **terms: ArrayLike) -> None:
        """Record the costs of a task on each of `machines`. A term is one number, or one for each machine."""
        listed, *columns = (
            np.rint(each).astype(np.int64).tolist()
            for each in np.broadcast_arrays(np.ravel(machines), *terms.values())
        )
        for machine, *costs in zip(listed, *columns, strict=True):
            self.terms.setdefault((group, machine), dict(zip(terms, costs, strict=True)))

    def wake_by(self, time: int | None) -> None:
        """Bring `wake_at` forward to `time`."""
        if time is not None and (self.wake_at is None or time < self.wake_at):
            self.wake_at = time
