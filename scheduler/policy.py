"""What a policy is asked, what it answers, and how its answer is applied."""

from collections.abc import Collection
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from typing import NamedTuple, Protocol

from hire.scheduler.jobs import Composite, Group, Job
from hire.scheduler.ledger import Cluster
from hire.topologies.errors import InputError, unknown
from hire.topologies.graph import Ints


class Placement(NamedTuple):
    """One task on each machine. Placing an undecided group chooses its flavor."""

    group: Group
    machines: Ints


@dataclass
class Decisions:
    placements: list[Placement] = field(default_factory=list)
    fallbacks: list[Composite] = field(default_factory=list)
    """Composites that give up their INC flavor, after the placements, and start again on servers."""
    think_ms: int = 0
    """How long the round lasts in simulated time."""
    backoff_ms: int = 0
    """How long to rest afterwards, unless something arrives or is released."""


class Policy(Protocol):
    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        """Decide for the jobs that are not fully placed, oldest first. Changes neither them nor `cluster`."""


def apply(decisions: Decisions, cluster: Cluster) -> None:
    for group, machines in decisions.placements:
        cluster.claim(group, machines)
        if group.flavor is not None:
            group.flavor.composite.chosen = group.flavor
    for composite in decisions.fallbacks:
        assert composite.chosen is not None
        for group in composite.chosen.groups:
            cluster.release_all(group)
        composite.chosen = composite.server_flavor


def load_policy(name: str) -> Policy:
    """A fresh policy from the entry-point group `hire.policies`."""
    found = entry_points(group="hire.policies")
    if name.lower() not in found.names:
        raise InputError(unknown("policy", name, sorted(found.names)))
    policy: Policy = found[name.lower()].load()()
    return policy
