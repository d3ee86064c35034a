"""What a policy is asked and told, and how its answer is applied. docs/own-policy.md is the contract."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from hire.common.errors import HireError
from hire.common.types import Ints
from hire.scheduler.model import Cluster, Decisions, Group, Job, Move, OverdrawnError, Placement
from hire.scheduler.model.pools import SRAM
from hire.topologies.routes import Route


class Ended(NamedTuple):
    """Tasks of one group that started together and have ended together, one on each machine."""

    group: Group
    machines: Ints
    start: int
    end: int
    finished: bool
    """False if they were killed, moved, cancelled, lost with their server, or beaten by a second run."""


class PolicyError(HireError):
    """A policy raised an exception, or gave an answer that cannot be carried out."""


class Policy(Protocol):
    """Anything with a `round`. It may also have any of the methods of `Events`."""

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        """Decide for the pending jobs, which come oldest first. Changes neither them nor `cluster`.

        A job is pending while a group of it has arrived, is not dead and has tasks to place.
        """


class Events:
    """What a policy or a plug-in is told between rounds. The ledger already shows each change."""

    def on_start(self, cluster: Cluster) -> None:
        """A run begins. All that was learned in an earlier one must be forgotten."""

    def on_arrival(self, job: Job) -> None:
        """The job is pending for the first time."""

    def on_placement(self, group: Group, machines: Ints, start: int) -> None:
        """Tasks start at `start`, whoever placed them. Copies are left out."""

    def ended(self, tasks: Ended) -> bool | None:
        """Returns True for a simulated round even if no job is pending."""

    def on_requeue(self, group: Group) -> None:
        """Tasks that the policy had placed are unplaced again."""

    def on_departure(self, job: Job) -> None:
        """The job has finished or was withdrawn, and holds nothing."""


def checked(answer: object) -> Decisions:
    """What a `round` returned, with each placement's machines as an array."""
    if not isinstance(answer, Decisions):
        raise PolicyError(f"`round` returned {type(answer).__name__}, not Decisions")
    _as_arrays(answer.placements)
    for move in answer.moves:
        _as_arrays(move.placements)
        if fault := _fault(move):
            raise PolicyError(f"{move.source.composite.name} cannot be moved: {fault}")
    if len({move.source for move in answer.moves}) < len(answer.moves):
        raise PolicyError("a composite cannot be moved twice in a round")
    return answer


def _as_arrays(placements: list[Placement]) -> None:
    for position, (group, machines) in enumerate(placements):
        if type(machines) is not np.ndarray:
            try:
                placements[position] = Placement(group, np.array(machines, dtype=np.int64, ndmin=1))
            except (TypeError, ValueError):
                raise PolicyError(
                    f"{group.name} was placed on {machines!r}, not on positions of machines"
                ) from None


def _fault(move: Move) -> str | None:
    source, groups = move.source, [group for group, _ in move.placements]
    if not source.composite.movable:
        return "it is not movable"
    if source.composite.chosen is not source or not source.runs_whole:
        return f"not all tasks of {source.name} are running"
    if not groups or groups[0].flavor not in source.composite.flavors:
        return "the move places none of its flavors"
    needed = move.target.groups
    if move.target is source:
        needed = [group for group in needed if group.on_switches and group in groups]
    if len(groups) != len(needed) or set(groups) != set(needed):
        return "a move places each group of another flavor once, or switch groups of the same one"
    if any(len(machines) != group.count for group, machines in move.placements):
        return "a move places all tasks of a group"
    if move.sram is not None:
        if not (bounds := groups[0].sram_bounds):
            return f"the SRAM of {groups[0].name} is fixed"
        if type(move.sram) is not int or not bounds.least <= move.sram <= bounds.most:
            return f"its SRAM must be an int from {bounds.least} to {bounds.most}, not {move.sram!r}"
    return None


def hooks_of(base: type, owners: Sequence[object]) -> dict[str, list[Callable[..., Any]]]:
    """For each method of `base`: those of the owners that do something."""
    return {
        name: [
            hook
            for owner in owners
            if (hook := getattr(owner, name, None)) and getattr(hook, "__func__", None) is not idle
        ]
        for name, idle in inspect.getmembers(base, inspect.isfunction)
    }


class PolicyRunner:
    """Stands between a policy and its body, live or simulated: it applies decisions and delivers events."""

    def __init__(self, policy: Policy, cluster: Cluster) -> None:
        self.policy = policy
        self._cluster = cluster
        listeners = [policy, *getattr(policy, "event_listeners", ())]
        self._hooks = hooks_of(Events, listeners)
        self._tell("on_start", cluster)

    def arrived(self, job: Job) -> None:
        job.has_quota = bool(self._cluster.quotas and self._cluster.quotas.of(job.tenant))
        self._tell("on_arrival", job)

    def departed(self, job: Job) -> None:
        self._tell("on_departure", job)

    def ended(self, group: Group, machines: Ints, start: int, end: int, finished: bool) -> bool:
        """Returns whether the policy wants a round."""
        return bool(self._hooks["ended"]) and self._tell(
            "ended", Ended(group, machines, start, end, finished)
        )

    def move(self, moves: Sequence[Move]) -> dict[Group, Ints]:
        """Returns the groups that left, each with its old machines. If it raises, nothing has changed.

        The body then reports those as ended, and calls `resume`.
        """
        cluster = self._cluster
        left = {group: cluster.unplace(group) for move in moves for group in move.leaving}
        placements = [placement for move in moves for placement in move.placements]
        sizes = {move.placements[0].group: move.sram for move in moves if move.sram}
        sizes_before = {group: group.demand[SRAM] for group in sizes}
        try:
            for group, sram in sizes.items():
                group.resize(sram)
            for group, machines in placements:
                cluster.claim(group, machines)
        except OverdrawnError:
            for group, _ in placements:
                cluster.unplace(group)
            for group, sram in sizes_before.items():
                group.resize(sram)
            with cluster.without_quotas():
                for group, machines in left.items():
                    cluster.claim(group, machines)
            raise
        for move in moves:
            move.source.composite.chosen = move.target
        for group in left:
            group.sram_use = None
        return left

    def route(self, decisions: Decisions) -> None:
        """Gives exchanges their paths. `apply` does so too, which is too late for a simulated move."""
        for exchange, stated in decisions.paths.items():
            routes = tuple(Route(int(a), int(b), tuple(map(int, switches))) for a, b, switches in stated)
            for route in routes:
                if not route.is_shortest(self._cluster.topology):
                    raise PolicyError(f"for {exchange.name}, {route} is not a shortest path between its ends")
            exchange.paths = routes

    def resume(self, move: Move, start: int) -> None:
        """Tell the policy where a moved composite goes on."""
        for group, machines in move.placements:
            self._tell("on_placement", group, machines, start)

    def apply(self, decisions: Decisions, start: int) -> dict[Group, Ints]:
        """Returns the groups that were given up or withdrawn, each with the machines of its killed tasks.

        Tasks that break a placement rule or a quota are dropped from `decisions`, and stay unplaced.
        Its `moves` must have been made.
        """
        if decisions.paths:
            self.route(decisions)
        for flavor in decisions.choices:
            flavor.composite.chosen = flavor
        for position, (group, machines) in enumerate(decisions.placements):
            if group.job.has_quota or (not group.on_switches and group.constrained):
                kept = np.asarray(machines, dtype=np.int64)
                if not group.on_switches:
                    kept = self._cluster.within_rules(group, kept)
                kept = kept[: self._cluster.allowance(group)]
                if len(kept) < len(machines):
                    # The policy takes them for placed, and may rest or have forgotten the group.
                    decisions.backoff_ms = 0
                    self.requeue(group, 0)
                machines = kept
                decisions.placements[position] = Placement(group, machines)
            self._cluster.claim(group, machines)
            if group.flavor is not None:
                group.flavor.composite.chosen = group.flavor
            for hear in self._hooks["on_placement"] if len(machines) else ():
                hear(group, np.asarray(machines), start)
        for flavor, reason in decisions.refusals.items():
            flavor.refusal = reason
        return self._kill(decisions) if decisions.fallbacks or decisions.restarts else {}

    def requeue(self, group: Group, tasks: int) -> None:
        """So many released tasks did not finish, and are unplaced again. With 0, the group only has some."""
        group.started -= tasks
        self._cluster.losses += 1
        self._tell("on_requeue", group)

    def _tell(self, event: str, *facts: object) -> bool:
        wants_round = False
        for hear in self._hooks[event]:
            wants_round |= bool(hear(*facts))
        return wants_round

    def _kill(self, decisions: Decisions) -> dict[Group, Ints]:
        killed: dict[Group, Ints] = {}
        for composite in decisions.fallbacks:
            assert composite.chosen is not None
            for group in composite.chosen.groups:
                killed.setdefault(group, self._cluster.release_all(group))
            composite.chosen = composite.server_flavor
        for job in decisions.restarts:
            for group in job.groups:
                killed.setdefault(group, self._cluster.unplace(group))
            for composite in job.composites:
                composite.chosen = composite.server_flavor or composite.chosen
        return killed
