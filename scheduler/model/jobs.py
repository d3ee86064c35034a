"""Polymorphic requests: jobs of task groups, some of which are alternatives to one another.

Times are whole milliseconds. These objects compare by identity.
"""

from dataclasses import dataclass, field

from hire.common.types import Mask
from hire.scheduler.profiles.profile import Profile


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
    """[switch]: where hard constraints let a switch group run. None for anywhere."""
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

    @property
    def inc(self) -> bool:
        return self.name != SERVER


@dataclass(eq=False, slots=True)
class Composite:
    """A choice between flavors. One with a single flavor is chosen from the start."""

    name: str
    flavors: list[Flavor] = field(default_factory=list)
    chosen: Flavor | None = None

    @property
    def server_flavor(self) -> Flavor | None:
        """What to fall back to, if anything."""
        return next((flavor for flavor in self.flavors if not flavor.inc), None)


@dataclass(eq=False, slots=True)
class Job:
    name: str
    arrival: int
    high_priority: bool = False
    groups: list[Group] = field(default_factory=list)
    """All of them, those of every flavor included."""
    composites: list[Composite] = field(default_factory=list)
    tenant: str = "default"

    @property
    def fully_placed(self) -> bool:
        return all(group.started == group.count or group.dead for group in self.groups)

    def is_pending(self, now: int) -> bool:
        """Whether it has a task to place now, rather than only groups that are yet to arrive."""
        return any(
            group.started < group.count and group.arrival <= now and not group.dead for group in self.groups
        )


SERVER = "server"
