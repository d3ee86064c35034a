"""What a policy is asked, what it answers, and how its answer is applied."""

from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import NamedTuple, Protocol, runtime_checkable

from hire.common.errors import InputError, unknown
from hire.common.types import Ints
from hire.scheduler.model.jobs import Composite, Flavor, Group, Job
from hire.scheduler.model.ledger import Cluster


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


class Ended(NamedTuple):
    """Tasks of one group that started together and have ended together, one on each machine."""

    group: Group
    machines: Ints
    start: int
    end: int
    finished: bool
    """False if they were killed, were lost with their server, or were beaten by a copy or an original."""


@dataclass
class Decisions:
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


class Policy(Protocol):
    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        """Decide for the pending jobs, which come oldest first. Changes neither them nor `cluster`.

        A job is pending while a group of it has arrived, is not dead and has tasks to place.
        """


@runtime_checkable
class Learning(Protocol):
    """A policy with this method is told by the simulator of every task that ends."""

    def ended(self, tasks: Ended) -> bool:
        """The ledger has released them. Returns whether to hold a round even if no job is pending."""


def apply(decisions: Decisions, cluster: Cluster) -> dict[Group, int]:
    """Returns the groups that were given up or withdrawn, each with the number of its tasks killed."""
    for flavor in decisions.choices:
        flavor.composite.chosen = flavor
    for group, machines in decisions.placements:
        cluster.claim(group, machines)
        if group.flavor is not None:
            group.flavor.composite.chosen = group.flavor
    killed: dict[Group, int] = {}

    def kill(group: Group) -> None:
        killed[group] = killed.get(group, 0) + sum(group.running.values())
        cluster.release_all(group)

    for composite in decisions.fallbacks:
        assert composite.chosen is not None
        for group in composite.chosen.groups:
            kill(group)
        composite.chosen = composite.server_flavor
    for job in decisions.restarts:
        for group in job.groups:
            kill(group)
            group.started = 0
        for composite in job.composites:
            composite.chosen = composite.server_flavor or composite.chosen
    return killed


def load_policy(name: str) -> Policy:
    """A fresh policy from the entry-point group `hire.policies`."""
    found = entry_points(group="hire.policies")
    if name.lower() not in found.names:
        raise InputError(unknown("policy", name, sorted(found.names)))
    policy: Policy = found[name.lower()].load()()
    return policy
