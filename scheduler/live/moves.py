"""The live layer's part in moves: what a policy may move, and for whom it may make room."""

from collections.abc import Collection, Sequence

from hire.scheduler.framework.policy import PolicyError, PolicyRunner
from hire.scheduler.live.replicas import spread_apart
from hire.scheduler.live.state import MoveRecord, RequestState
from hire.scheduler.model import Cluster, Decisions, Group, Job, Move, OverdrawnError, Placement
from hire.scheduler.model.pools import SRAM
from hire.scheduler.requests.expansion import Avoided, assignment_of, expand

MOVES_KEPT = 20
"""Of each request."""
MOST_BLOCKED = 32
"""How many requests of each priority that do not fit are shown to the policy at once."""


class Mover:
    """Carries a policy's moves out in the ledger. Unless the policy `makes_moves`, nothing is movable."""

    def __init__(self, runner: PolicyRunner, cluster: Cluster, makes_moves: bool) -> None:
        self.movable: set[RequestState] = set()
        """The requests that have a movable composite."""
        self.favoured: set[RequestState] = set()
        """Those that room was made for. If that was in vain, none is made again until something is freed."""
        self._runner = runner
        self._cluster = cluster
        self._enabled = makes_moves

    def refresh(self, state: RequestState, avoided: Avoided) -> None:
        self.movable.discard(state)
        if self._enabled and _refresh(state, self._cluster, avoided):
            self.movable.add(state)

    def make(self, moves: Sequence[Move], now: int) -> list[Move]:
        """Returns the moves that would undo them. If it raises, nothing has changed."""
        sizes = [move.sram and move.placements[0].group.demand[SRAM] for move in moves]
        try:
            left = self._runner.move(moves)
        except OverdrawnError as error:
            raise PolicyError(f"its moves cannot be carried out: {error}") from error
        for group, machines in left.items():
            self._runner.ended(group, machines, group.arrival, now, finished=False)
        for move in moves:
            self._runner.resume(move, now)
        return [
            Move(
                move.target,
                [Placement(g, left[g]) for g in move.leaving],
                "",
                sram if move.target is move.source else None,
            )
            for move, sram in zip(moves, sizes, strict=True)
        ]

    def block(self, state: RequestState, job: Job, waiting: Collection[RequestState]) -> bool:
        """Shows the policy a job that does not fit. Returns whether moving others could make room for it."""
        if not self._enabled or state in self.favoured or not _lacks_only_switches(job, self._cluster):
            return False
        if self.movable and not state.attempt and not any(other.suspect for other in waiting):
            priority = state.request.priority
            if sum(other.blocked and other.request.priority == priority for other in waiting) < MOST_BLOCKED:
                spread_apart(
                    [f for each in job.composites for f in each.flavors], state.request, self._cluster
                )
                state.attempt, state.blocked = job, True
                self._runner.arrived(job)
        return True

    def judge_blocked(
        self, waiting: Collection[RequestState], decisions: Decisions, back: Sequence[Move], now: int
    ) -> None:
        """A request that did not fit takes nothing, unless the round has made room for it."""
        for state in waiting:
            if state.blocked and state.attempt and _takes_vacated(state.attempt, decisions, back):
                state.blocked, state.progress_at, state.reason = False, now, "being placed"
                self.favoured.add(state)
        if blocked := {state.attempt for state in waiting if state.blocked and state.attempt}:
            for group in _drop_decisions(decisions, blocked):
                self._runner.requeue(group, 0)


def _refresh(state: RequestState, cluster: Cluster, avoided: Avoided) -> bool:
    """Brings `movable`, the filters and the replicas' spread of its running composites up to date.

    Returns whether any of them is movable.
    """
    closed = {switch for switches in avoided.values() for switch in switches}
    options = {}
    for name, flavor in state.held.items():
        placed, viable = state.assignments[name], state.viable.get(name, [])
        flavor.composite.movable = (
            state.phase == "placed"
            and state.request.composites[name].movable
            and name not in state.pinned
            and any(option.switches for option in viable)
            and any(option.name == flavor.name for option in viable)
            and closed.isdisjoint(placed.switches)
            and cluster.cordoned.isdisjoint(placed.servers)
        )
        if flavor.composite.movable:
            implementations = state.request.composites[name].implementations
            options[name] = [implementations[each.name] for each in flavor.composite.flavors]
    for fresh in expand(state.request, options, cluster, 0, avoided).composites if options else ():
        running = state.held[fresh.name]
        for flavor, model in zip(running.composite.flavors, fresh.flavors, strict=True):
            for group, like in zip(flavor.groups, model.groups, strict=True):
                group.filters, group.allowed = like.filters, like.allowed
        spread_apart(
            [each for each in running.composite.flavors if each is not running], state.request, cluster
        )
    return bool(options)


def _lacks_only_switches(job: Job, cluster: Cluster) -> bool:
    """Whether the servers have room for each of its composites, and some composite could use switches."""
    return any(group.on_switches for group in job.groups) and all(
        any(all(g.on_switches or cluster.holds(g) for g in flavor.groups) for flavor in composite.flavors)
        for composite in job.composites
    )


def _takes_vacated(job: Job, decisions: Decisions, back: Sequence[Move]) -> bool:
    """Whether the round gives the job a switch that one of its moves has left. `back` would undo them."""
    vacated = {
        s for move in back for group, left in move.placements if group.on_switches for s in left.tolist()
    }
    return any(
        group.job is job and group.on_switches and not vacated.isdisjoint(machines.tolist())
        for group, machines in decisions.placements
    )


def _drop_decisions(decisions: Decisions, jobs: Collection[Job]) -> list[Group]:
    """Removes all that concerns these jobs. Returns the groups that the policy takes for placed."""
    composites = {composite for job in jobs for composite in job.composites}
    dropped = dict.fromkeys(group for group, _ in decisions.placements if group.job in jobs)
    decisions.placements = [placement for placement in decisions.placements if placement.group not in dropped]
    decisions.choices = [flavor for flavor in decisions.choices if flavor.composite not in composites]
    decisions.fallbacks = [composite for composite in decisions.fallbacks if composite not in composites]
    decisions.restarts = [job for job in decisions.restarts if job not in jobs]
    return list(dropped)


def note_move(
    state: RequestState, move: Move, decisions: Decisions, cluster: Cluster, now: int
) -> MoveRecord:
    """Makes the request show a move that the ledger has. The composite is pinned until it has arrived."""
    name = move.source.composite.name
    for group in move.leaving:
        state.terms.pop(group, None)
    for (group, machine), terms in decisions.terms.items():
        if group.flavor is move.target:
            state.terms.setdefault(group, {})[machine] = terms
    target = assignment_of(move.target, state.request, cluster.topology)
    record = MoveRecord(now, name, state.assignments[name], target, move.reason)
    state.held[name], state.assignments[name] = move.target, target
    state.pinned |= {name}
    state.moves.append(record)
    while len(state.moves) > MOVES_KEPT and not state.moves[0].under_way:
        del state.moves[0]
    return record
