"""Polymorphic requests: jobs of task groups, some of which are alternatives to one another.

Times are whole milliseconds. These objects compare by identity.
"""

import math
from dataclasses import InitVar, dataclass, field
from typing import NamedTuple

from hire.common.types import Mask
from hire.scheduler.model.memory import SramBounds, SramUse
from hire.scheduler.model.traffic import Offload, Traffic
from hire.scheduler.profiles.profile import Profile
from hire.topologies.routes import Route

SERVER = "server"
"""The name of the flavor that uses no switch."""

Terms = dict[str, int]
"""The named costs by which a policy chose a machine."""


class SpreadLimits(NamedTuple):
    """The most tasks of one group that may share a server, and a rack."""

    per_server: int
    per_rack: int


@dataclass(eq=False, slots=True)
class Group:
    """Like tasks, all on servers or all on distinct switches."""

    name: str
    job: "Job" = field(repr=False)
    count: int
    demand: tuple[int, ...]
    """Of one task: (cpu, mem) on a server; (stages, sram, recirculation) on a switch."""
    arrival: int
    duration: int | None
    """Of each task, from its own start. None if it is not known."""
    service: int | None = None
    """A switch group's service, as a position in the cluster's `services`. None on servers."""
    allowed: Mask | None = field(default=None, repr=False)
    """[machine]: where all its `filters` let it run. None for anywhere."""
    flavor: "Flavor | None" = field(default=None, repr=False)
    """None for a common group, which always runs."""
    links: list["Group"] = field(default_factory=list, repr=False)
    """The groups that this one talks to."""
    started: int = 0
    """It falls when a failed server loses tasks, which must be placed again."""
    running: dict[int, int] = field(default_factory=dict)
    """Tasks that run now, copies included, by machine."""
    revision: int = field(default=0, repr=False)
    """Rises whenever `running` changes, so that a policy can keep what it worked out from it."""
    profile: Profile | None = field(default=None, repr=False)
    """Of a server group's program: how it slows its neighbours, and they it."""
    spread: SpreadLimits | None = field(default=None, repr=False)
    sram_bounds: SramBounds | None = field(default=None, init=False, repr=False)
    """Of a switch group that a move may resize."""
    sram_use: SramUse | None = field(default=None, init=False, repr=False)
    """Since it was last placed or moved. Only a controller measures it."""
    callers: tuple["Group", ...] = field(default=(), init=False, repr=False)
    """Live: the groups that its request still holds from an earlier job, and that talk to this one."""
    gang: "Gang | None" = field(default=None, init=False, repr=False)
    exchanges: tuple["Exchange", ...] = field(default=(), init=False, repr=False)
    """The traffic that it takes part in, under any flavor."""
    filters: tuple[tuple[str, Mask], ...] = field(default=(), init=False, repr=False)
    """Hard constraints: what the machines are that one rules out, and [machine] those that it allows."""
    on_switches: bool = field(init=False, repr=False)
    need: tuple[int, ...] = field(init=False, repr=False)
    """`demand`, and then what a task takes of its pool's further resources, such as GPUs."""

    def __post_init__(self) -> None:
        self.on_switches = self.service is not None
        # On a switch, a task also takes one instance and no service slot of its own.
        self.need = (*self.demand, 1, 0) if self.on_switches else self.demand

    def restrict(self, cause: str, allowed: Mask) -> None:
        """Add a filter. `cause` describes the machines that it rules out, as in "3 drained"."""
        self.filters += ((cause, allowed),)
        self.allowed = allowed if self.allowed is None else self.allowed & allowed

    def resize(self, sram: int) -> None:
        """Of a switch group that runs nowhere."""
        stages, _, recirculation = self.demand
        self.demand = stages, sram, recirculation
        self.need = (*self.demand, *self.need[len(self.demand) :])

    @property
    def constrained(self) -> bool:
        """Whether more than `demand` decides where its tasks fit."""
        return (
            self.need is not self.demand
            or self.allowed is not None
            or self.spread is not None
            or self.job.has_quota
        )

    @property
    def unplaced(self) -> int:
        return self.count - self.started

    @property
    def materialised(self) -> bool:
        return self.flavor is None or self.flavor.composite.chosen is self.flavor

    @property
    def undecided(self) -> bool:
        return self.flavor is not None and self.flavor.composite.chosen is None

    @property
    def dead(self) -> bool:
        """Whether a rival flavor was chosen."""
        return self.flavor is not None and self.flavor.composite.chosen not in (None, self.flavor)


@dataclass(eq=False, slots=True)
class Flavor:
    """One implementation of a composite."""

    name: str
    """`server`, or the name of an INC service."""
    composite: "Composite" = field(repr=False)
    groups: list[Group] = field(default_factory=list)
    refusal: str | None = None
    """Why the policy last turned it down."""

    @property
    def inc(self) -> bool:
        return self.name != SERVER

    @property
    def runs_whole(self) -> bool:
        """Whether each of its tasks has started, none has ended, and none has a copy."""
        return all(g.started == g.count == sum(g.running.values()) for g in self.groups)


@dataclass(eq=False, slots=True)
class Composite:
    """A choice between flavors. One with a single flavor is chosen from the start."""

    name: str
    flavors: list[Flavor] = field(default_factory=list)
    chosen: Flavor | None = None
    movable: bool = True
    """Whether a policy may move it once it runs."""

    @property
    def server_flavor(self) -> Flavor | None:
        """What to fall back to, if anything."""
        return next((flavor for flavor in self.flavors if not flavor.inc), None)


@dataclass(eq=False, slots=True)
class Gang:
    """Groups whose tasks begin their work together, once the last is placed. Only the simulator has gangs."""

    groups: list[Group]
    """With any group of a composite, those of all its flavors."""

    def __post_init__(self) -> None:
        for group in self.groups:
            group.gang = self

    @property
    def fully_placed(self) -> bool:
        return all(group.dead or not group.unplaced for group in self.groups)


@dataclass(eq=False, slots=True)
class Exchange:
    """Some workers' traffic, with the groups that carry it under one flavor."""

    name: str
    traffic: Traffic
    workers: list[Group]
    servers: Group | None = None
    """Its parameter servers, reducers or stores."""
    switches: Group | None = None
    in_ring: bool = False
    """Whether the workers of an allreduce form a ring although it has `servers`."""
    offload: Offload | None = None
    """With `switches`: what their service does."""
    paths: tuple[Route, ...] = field(default=(), repr=False)
    """Those that a policy chose. Any other transfer takes the ordinary route."""
    only_for: InitVar["Job | None"] = None
    """If given, only the groups of this job list it in their `exchanges`."""

    def __post_init__(self, only_for: "Job | None") -> None:
        for group in self.groups:
            if only_for in (None, group.job):
                group.exchanges += (self,)

    @property
    def groups(self) -> list[Group]:
        return [*self.workers, *filter(None, (self.servers, self.switches))]

    @property
    def materialised(self) -> bool:
        return all(group.materialised for group in self.groups)


@dataclass(eq=False, slots=True)
class Job:
    """What a policy places: a job of a trace, or the composites that a live request lacks."""

    name: str
    arrival: int
    high_priority: bool = False
    groups: list[Group] = field(default_factory=list)
    """All of them, those of every flavor included."""
    composites: list[Composite] = field(default_factory=list)
    tenant: str = "default"
    has_quota: bool = field(default=False, init=False, repr=False)
    """Whether its tenant has one. It is set before a policy hears of the job."""

    @property
    def fully_placed(self) -> bool:
        return not self.is_pending(math.inf)

    def waiting(self, now: int) -> list[Group]:
        """The groups that have arrived, are not dead and have tasks to place."""
        return [g for g in self.groups if g.started < g.count and g.arrival <= now and not g.dead]

    def is_pending(self, now: float) -> bool:
        for group in self.groups:
            if group.started < group.count and group.arrival <= now and not group.dead:
                return True
        return False
