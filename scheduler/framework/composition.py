"""A policy made of plug-ins. docs/architecture.md lists them, and what each is asked in a round."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from hire.common.types import Ints
from hire.scheduler.framework.mincost import think_ms
from hire.scheduler.framework.policy import Events, hooks_of
from hire.scheduler.model import Cluster, Decisions, Draft, Group, Job, Placement

PRIORITY_BITS = 200
"""What high priority adds to a bid: more than work and fairness can make up for."""
SHORT_QUEUE = 40
"""Up to so many pending jobs, a round goes through them all. With more, it relies on the events."""


class Candidate(NamedTuple):
    """A group that wants servers in a round."""

    bid: float
    """In bits: the binary logarithm of how urgent it is. The highest is served first."""
    group: Group
    serve: Callable[[Group, "Round", float, float], bool]
    """Given the bid as it stands and a limit in servers: allocates, and returns whether it hit the limit."""


@dataclass(eq=False, slots=True)
class Round:
    """What the plug-ins of one round share."""

    cluster: Cluster
    draft: Draft
    placer: "Placer"
    now: int
    pending: Collection[Job]
    due: Collection[Job]
    """The pending jobs whose waiting groups must be looked at again. By default all."""
    decisions: Decisions = field(default_factory=Decisions)
    arrived: list[Job] = field(default_factory=list)
    """The pending jobs that are new, or that had been fully placed."""
    contested: set[Job] = field(default_factory=set)
    """The jobs that asked for switches, whatever they got."""
    server_groups: list[Group] = field(default_factory=list)
    """Of the jobs that are due: those that may start tasks, once flavors are chosen."""
    candidates: list[Candidate] = field(default_factory=list)
    backlog: dict[str, Iterator[Candidate]] = field(default_factory=dict)
    """By tenant: those of the jobs that are not due, highest bid first. Each is made on demand."""
    turned_away: set[Group] = field(default_factory=set)
    """The groups that found no room for some of the tasks that they bid for."""
    roomy: bool = False
    """Whether nothing has had to wait and the servers together have room, so that turns do not matter."""
    hopeless: list[tuple[int, ...]] = field(default_factory=list)
    """Demands (cpu, mem) that the placer has not met, and so will not at any lower bid."""

    def is_hopeless(self, group: Group) -> bool:
        cpu, mem = group.demand
        for least_cpu, least_mem in self.hopeless:  # noqa: SIM110 (several times faster than `any`)
            if cpu >= least_cpu and mem >= least_mem:
                return True
        return False


class PolicyPlugin(Events):
    """One concern of a policy. It hears of all `Events`, and each round calls the methods below in turn."""

    simulator_only: str | None = None
    """Its name, if it cannot work live."""

    def prepare(self, round: Round) -> None:
        """Before anything is decided. A filter closes servers in the draft here."""

    def admit(self, round: Round) -> None:
        """Choose flavors, book switches in the draft, and list the `server_groups`."""

    def offer(self, round: Round) -> None:
        """Add to `round.candidates`."""

    def finish(self, round: Round) -> None:
        """After all allocations: complete `round.decisions`."""


class Placer(PolicyPlugin, ABC):
    """The plug-in that picks servers. It assumes them in the draft, and turns that into placements."""

    sold_out = False
    """Whether nothing is left for any candidate of this round."""

    @abstractmethod
    def allocate(self, round: Round, group: Group, tasks: int, bid: float) -> int:
        """Returns for how many of the tasks it found room."""

    @abstractmethod
    def allocate_copies(self, round: Round, group: Group, tasks: int, bid: float) -> list[int]:
        """Servers for second runs of running tasks."""

    def finish(self, round: Round) -> None:
        """A group's tasks in the draft become one placement, unless the decisions have it already."""
        decisions = round.decisions
        assumed: dict[Group, list[Ints]] = {}
        for group, machines in round.draft.placements:
            assumed.setdefault(group, []).append(machines)
        for group, _ in [*decisions.placements, *(p for move in decisions.moves for p in move.placements)]:
            assumed.pop(group, None)
        decisions.placements += [
            Placement(group, parts[0] if len(parts) == 1 else np.concatenate(parts))
            for group, parts in assumed.items()
        ]


class Composition(Events):
    """Runs its plug-ins in the order given. `serve` says whose turn it is."""

    def __init__(
        self,
        plugins: Sequence[PolicyPlugin | None],
        placer: Placer,
        serve: Callable[[Round], None],
    ) -> None:
        self.event_listeners = [plugin for plugin in plugins if plugin]
        self._hooks = hooks_of(PolicyPlugin, self.event_listeners)
        self.placer = placer
        self._serve = serve
        self._known: set[Job] = set()
        self._touched: list[Job] = []
        self._heard_of: dict[Job, None] = {}
        """Since the last round: the jobs that have arrived, or have tasks to place again."""

    @property
    def simulator_only(self) -> list[str]:
        return [plugin.simulator_only for plugin in self.event_listeners if plugin.simulator_only]

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        round = Round(cluster, cluster.draft(), self.placer, now, pending, pending)
        self._known.difference_update(job for job in self._touched if job.fully_placed)
        new = (
            pending
            if cluster.live or len(pending) <= SHORT_QUEUE
            else filter(pending.__contains__, self._heard_of)
        )
        round.arrived = list(filterfalse(self._known.__contains__, new))
        self._heard_of = {}
        self._known.update(round.arrived)

        for step in (*self._hooks["prepare"], *self._hooks["admit"], *self._hooks["offer"]):
            step(round)
        if round.candidates or round.backlog:
            self._serve(round)
        decisions = round.decisions
        tasks = len(decisions.copies) + sum([len(machines) for _, machines in round.draft.placements])
        decisions.think_ms = think_ms(tasks, cluster.servers.size + cluster.switches.size)
        for step in self._hooks["finish"]:
            step(round)
        self._touched = [*round.contested, *[group.job for group, _ in decisions.placements]]
        return decisions

    def on_start(self, cluster: Cluster) -> None:
        self._known, self._touched, self._heard_of = set(), [], {}

    def on_arrival(self, job: Job) -> None:
        self._heard_of[job] = None

    def on_requeue(self, group: Group) -> None:
        self._heard_of[group.job] = None

    def on_departure(self, job: Job) -> None:
        self._known.discard(job)
