"""The parts of a controller that its reconcilers and its failure detector share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from hire.controlplane.lifecycle.deployer import Deployer
from hire.controlplane.lifecycle.journal import Journal, JournalRecord
from hire.controlplane.lifecycle.moves import Moves
from hire.controlplane.lifecycle.outages import Outages
from hire.controlplane.lifecycle.provenance import IssuedIds
from hire.controlplane.lifecycle.rounds import RoundRunner
from hire.controlplane.lifecycle.runtime import ContainerRuntime
from hire.controlplane.timing import Timing
from hire.hosts.directory import Directory
from hire.scheduler.live.scheduler import LiveScheduler
from hire.scheduler.requests.compstore import CompStore


@dataclass(frozen=True)
class ControllerContext:
    """One of each, for as long as the controller runs."""

    scheduler: LiveScheduler
    compstore: CompStore
    deployer: Deployer
    journal: Journal
    directory: Directory
    timing: Timing
    rounds: RoundRunner
    ids: IssuedIds
    runtime: ContainerRuntime
    moves: Moves
    outages: Outages = field(default_factory=Outages)
    unsaved: dict[str, Callable[[], JournalRecord]] = field(default_factory=dict)
    """The requests that have been moved since the journal was written, each with what makes its record."""
