"""What the live layer knows of a request, and what a round achieves."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hire.scheduler.framework.policy import PolicyError
from hire.scheduler.live.reasons import Reasons
from hire.scheduler.model.jobs import Flavor, Group, Job, Terms
from hire.scheduler.requests.expansion import Assignment
from hire.scheduler.requests.parsing import Implementation, Request

Phase = Literal["placed", "pending", "rejected"]


@dataclass
class MoveRecord:
    """One move that the policy decided. A controller fills in how it went."""

    at: int
    composite: str
    source: Assignment
    target: Assignment
    reason: str
    under_way: bool = False
    paused_at: int | None = None
    pause_ms: int | None = None
    """From when the old instance was closed until the next took traffic."""
    error: str | None = None
    """Why the composite did not end up at `target`."""


@dataclass(eq=False)
class RequestState:
    """A request, and how far it has come."""

    request: Request
    phase: Phase = "pending"
    reason: str | None = None
    assignments: dict[str, Assignment] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """For a composite that runs on servers: why not on switches."""
    reasons: dict[str, Reasons] = field(default_factory=dict)
    """For each composite: what was true when it last got an assignment."""
    viable: dict[str, list[Implementation]] = field(default_factory=dict)
    """For each composite, the implementations that an empty cluster could hold."""
    ruled_out: dict[str, list[str]] = field(default_factory=dict)
    """And why the others cannot be had."""
    bans: dict[int | str, str] = field(default_factory=dict)
    """Switches that have refused its entries, and each `composite/implementation` that was unfit."""
    terms: dict[Group, dict[int, Terms]] = field(default_factory=dict)
    """For the groups that it holds, by machine: the costs by which the policy placed them."""
    held: dict[str, Flavor] = field(default_factory=dict)
    attempt: Job | None = None
    """The composites that the policy is placing now."""
    progress_at: int = 0
    timed_out: bool = False
    """Its last attempt ran out of time."""
    suspect: bool = False
    """It was one of several in a round that failed, so the policy next gets it alone."""
    error: str | None = None
    """How the policy failed on it. It is then set aside: pending, but offered to no round."""
    blocked: bool = False
    """Its `attempt` does not fit, and is only shown to the policy, which may move others for it."""
    pinned: frozenset[str] = frozenset()
    """The composites that cannot be moved now."""
    moves: list[MoveRecord] = field(default_factory=list)
    """The latest, oldest first."""


class RoundOutcome(NamedTuple):
    """What one round achieved."""

    tasks: int
    """How many the policy placed."""
    completed: list[RequestState]
    failures: list[tuple[str, PolicyError]]
    """The policy's errors, each with the names of the requests that it was dealing with."""
    moved: list[tuple[RequestState, MoveRecord]]
