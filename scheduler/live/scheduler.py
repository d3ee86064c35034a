"""The live layer: makes any policy safe for real services. docs/requests.md gives its rules.

It has no clock. Every call that needs the time is given it, so a run can be replayed.
"""

import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from hire.common.errors import HireWarning, InputError
from hire.common.types import Ints
from hire.scheduler.framework.policy import Policy, PolicyError, PolicyRunner
from hire.scheduler.live.isolation import IsolatedPolicy, Step, Steps, run_inline
from hire.scheduler.live.moves import Mover, note_move
from hire.scheduler.live.obstacles import CLOSED, DOWN, DRAINED
from hire.scheduler.live.reasons import note_reasons
from hire.scheduler.live.replicas import pack_apart
from hire.scheduler.live.screening import (
    REFUSED,
    Bans,
    RunFilter,
    Screening,
    banned_switches,
    screen,
    shortage,
    why_waiting,
)
from hire.scheduler.live.state import MoveRecord, RequestState, RoundOutcome
from hire.scheduler.model.decisions import Decisions, Move, Placement
from hire.scheduler.model.jobs import Group, Job
from hire.scheduler.model.memory import SramUse
from hire.scheduler.requests.compstore import CompStore
from hire.scheduler.requests.exchanges import paths_of, share_exchanges
from hire.scheduler.requests.expansion import Assignment, Avoided, assignment_of, expand
from hire.scheduler.requests.parsing import Implementation, Request
from hire.topologies.graph import Topology

HOLD_MS = 5000
"""How long a partly placed request keeps what it has without gaining a task."""
IDLE_GAP_MS = 100
"""The least time that a policy's timer puts between two rounds with nothing to place."""


class LiveScheduler:
    """Holds the requests of one cluster, and has a policy place each of them whole."""

    def __init__(
        self, topology: Topology, compstore: CompStore, policy: Policy, cannot_run: RunFilter = lambda _: None
    ) -> None:
        self.cluster = compstore.cluster(topology)
        self.cluster.live = True
        self._policy = IsolatedPolicy(policy)
        self._runner = PolicyRunner(self._policy, self.cluster)
        self.requests: dict[str, RequestState] = {}
        self.next_round: int | None = None
        """When `round` next has something to do. None if only a call to another method can change that."""
        self.wake_at: int | None = None
        """When a policy that makes moves wants a round anyway. Nothing has to wait for it."""
        self.makes_moves = self._policy.makes_moves
        self.cordoned_switches: frozenset[int] = frozenset()
        self.drained: frozenset[int] | None = None
        """Which of those are only drained, if that is known. It changes reasons, and no decision."""
        self._empty = compstore.cluster(topology)
        self._cannot_run = cannot_run
        self._waiting: dict[RequestState, bool] = {}
        """Pending requests, oldest first, and whether anything was freed since each last looked."""
        self._mover = Mover(self._runner, self.cluster, self.makes_moves)

    def screen(self, request: Request, bans: Bans) -> Screening:
        """The slow part of `submit` and `replace`, which any thread may do ahead of them."""
        return screen(request, bans, self._empty, self._cannot_run)

    def submit(self, request: Request, now: int, screening: Screening | None = None) -> RequestState:
        """Submitting the same request again changes nothing. It is the one change allowed during a round."""
        if known := self.requests.get(request.name):
            if known.request != request:
                raise InputError(f"a different request is already named {request.name!r}")
            return known
        state = self.requests[request.name] = RequestState(request)
        self._queue(state, now, screening)
        return state

    def cancel(self, name: str, now: int) -> None:
        state = self.requests.pop(name)
        self._waiting.pop(state, None)
        self._mover.movable.discard(state)
        self._mover.favoured.clear()
        self._give_back(state, list(state.held), now)

    def replace(
        self, name: str, composites: Collection[str], now: int, bans: Bans, screening: Screening | None = None
    ) -> None:
        """Release these composites and place them anew, never again with what is banned.

        If that can never succeed, the request is rejected but keeps its other composites until `cancel`
        or another `replace` names them, because they may still be running.
        """
        state = self.requests[name]
        state.bans |= bans
        self._give_back(state, composites, now)
        self._queue(state, now, screening)
        self._mover.refresh(state, self.avoided(state))

    def restore(self, request: Request, assignments: Mapping[str, Assignment], now: int) -> RequestState:
        """Take a request back with the composites that it already had placed."""
        with self._empty.without_quotas():
            state = self.submit(request, now)
        options = {
            name: [
                option
                for option in request.composites[name].implementations.values()
                if option.name == placed.implementation or option in state.viable.get(name, ())
            ]
            for name, placed in assignments.items()
        }
        for composite in expand(request, options, self.cluster, now).composites:
            placed, composite.movable = assignments[composite.name], False
            flavor = {each.name: each for each in composite.flavors}[placed.implementation]
            if placed.sram:
                flavor.groups[0].resize(placed.sram)
            placements = [
                Placement(group, np.array(placed.switches if group.on_switches else placed.servers))
                for group in flavor.groups
            ]
            with self.cluster.without_quotas():
                self._runner.apply(Decisions(placements), now)
            state.held[composite.name], state.assignments[composite.name] = flavor, placed
        if len(state.held) == len(request.composites):
            state.phase, state.reason = "placed", None
            self._waiting.pop(state, None)
        self._mover.refresh(state, self.avoided(state))
        return state

    def cordon(self, switches: Collection[int], servers: Collection[int], now: int) -> None:
        """From now on, exactly these machines take no new task."""
        self.cordoned_switches = frozenset(switches)
        for state in self._waiting:
            self._abandon(state, now)
        self.cluster.cordon(servers)
        for state in self.requests.values():
            self._mover.refresh(state, self.avoided(state))
        self._mover.favoured.clear()
        self._freed(now)

    def pin(self, name: str, composites: Collection[str], now: int) -> None:
        """From now on, exactly these of the request's composites cannot be moved, whatever it allows."""
        state, first = self.requests[name], not self._mover.movable
        released, state.pinned = state.pinned.difference(composites), frozenset(composites)
        self._mover.refresh(state, self.avoided(state))
        if released and state in self._mover.movable:
            self.next_round = now
            if first:
                self._freed(now)

    def measure_links(self, loads: Mapping[int, float], broken: Collection[int], now: int) -> None:
        """`loads` are by channel, as in `link_loads.ravel()`. Any other channel is idle."""
        self.cluster.link_loads.fill(0)
        self.cluster.link_loads.put(list(loads), list(loads.values()))
        self.cluster.broken_links = frozenset(broken)

    def measure_sram(self, name: str, composite: str, use: SramUse, now: int) -> None:
        """Of a composite that runs on switches."""
        self.requests[name].held[composite].groups[0].sram_use = use
        self.next_round = now

    def round(self, now: int) -> RoundOutcome:
        return run_inline(self.round_steps(now))

    def round_steps(self, now: int) -> Steps[RoundOutcome]:
        """A round, for a caller that has other things to do meanwhile."""
        for state in self._waiting:
            if state.attempt and not state.blocked and now - state.progress_at >= HOLD_MS:
                self._time_out(state, now)
        for state in sorted(self._waiting, key=lambda state: state.request.priority != "high"):
            if self._may_begin(state):
                yield from self._begin(state, now)
        failures = yield from self._deliver(now)

        jobs = {t.attempt: t for t in self._waiting if t.attempt and not t.attempt.fully_placed}
        decisions, back = Decisions(), list[Move]()
        try:
            if jobs or self._mover.movable:
                decisions = yield Step(partial(self._policy.round, self.cluster, jobs, now), is_policy=True)
            back = self._mover.make(decisions.moves, now)
            self._mover.judge_blocked(self._waiting, decisions, back, now)
            self._carry_out(decisions, jobs, now)
        except PolicyError as error:
            decisions = Decisions()
            failures.append((", ".join(job.name for job in jobs) or "a round for moves", error))
            if jobs:
                self._blame(list(jobs.values()), error, now)
            self._mover.make(back, now)
        failures += yield from self._deliver(now)

        # No step follows, so a controller learns of all new assignments at one moment.
        moved = [self._note_move(move, decisions, now) for move in decisions.moves]
        completed = [state for state in self._waiting if state.attempt and state.attempt.fully_placed]
        for state in completed:
            self._complete(state, now)
        self.next_round = self._when_next(decisions, now)
        timer = decisions.wake_at if self._mover.movable else None
        self.wake_at = None if timer is None else max(timer, now + IDLE_GAP_MS)
        tasks = sum(len(machines) for _, machines in decisions.placements)
        return RoundOutcome(tasks, completed, failures, moved)

    def is_placing(self, name: str) -> bool:
        """Whether the request is with the policy, or about to be."""
        state = self.requests.get(name)
        if state is None or state not in self._waiting:
            return False
        return self._waiting[state] or bool(
            state.attempt and (not state.blocked or self.next_round is not None)
        )

    def could_replace(self, name: str, composite: str) -> bool:
        """Whether a placed composite could leave its closed switches now."""
        state = self.requests[name]
        held = state.held[composite]
        staying = set(state.assignments[composite].switches) - self.cordoned_switches
        for flavor in self._expand(state, {composite: state.viable[composite]}, 0).composites[0].flavors:
            if flavor.name != held.name and not shortage(flavor, self.cluster):
                return True
            if flavor.name == held.name:
                elsewhere = np.flatnonzero(
                    self.cluster.draft_without_quotas().fits(flavor.groups[0])
                ).tolist()
                if len(staying.union(elsewhere)) >= flavor.groups[0].count:
                    return True
        return False

    def _note_move(self, move: Move, decisions: Decisions, now: int) -> tuple[RequestState, MoveRecord]:
        state = self.requests[move.source.groups[0].job.name]
        record = note_move(state, move, decisions, self.cluster, now)
        note_reasons(self, state, [record.composite], now, because=move.reason)
        self._mover.refresh(state, self.avoided(state))
        self._freed(now)
        return state, record

    def _carry_out(self, decisions: Decisions, states: Mapping[Job, RequestState], now: int) -> None:
        if decisions.copies:
            warnings.warn(
                "a live cluster starts no copies, so the policy's are dropped", HireWarning, stacklevel=1
            )
        offered = {group.job for group, machines in decisions.placements if len(machines)}
        for group, machines in self._apply(decisions, states, now).items():
            self._ended(group, machines, now)
            states[group.job].terms.pop(group, None)
        kept = {(group, machine) for group, machines in decisions.placements for machine in machines.tolist()}
        for (group, machine), terms in decisions.terms.items():
            if (group, machine) in kept and not group.dead:
                states[group.job].terms.setdefault(group, {}).setdefault(machine, terms)
        advanced = {group.job for group, machines in decisions.placements if len(machines)}
        for job, state in states.items():
            if job in advanced:
                state.progress_at = now
            elif job in offered:
                # Every task broke a placement rule, so this policy does not know the rule.
                self._time_out(state, now)
        if decisions.fallbacks or decisions.restarts:
            self._freed(now)

    def _apply(self, decisions: Decisions, jobs: Iterable[Job], now: int) -> dict[Group, Ints]:
        """If it raises, some of the decisions may be in the ledger, and the jobs must be abandoned."""
        try:
            killed = self._runner.apply(decisions, now)
        except Exception as error:
            raise PolicyError(f"its decisions cannot be carried out: {str(error) or repr(error)}") from error
        for group in (group for job in jobs for group in job.groups):
            if group.dead and group.running:
                raise PolicyError(f"it placed {group.name}, and chose a rival flavor as well")
        return killed

    def _deliver(self, now: int) -> Steps[list[tuple[str, PolicyError]]]:
        """Tells the policy what has happened. A handler that fails costs only a request being placed."""
        failures = yield from self._policy.deliver()
        for job, error in failures:
            if (state := self.requests.get(job.name)) and state.attempt is job:
                self._blame([state], error, now)
        return [(job.name, error) for job, error in failures]

    def _blame(self, states: list[RequestState], error: PolicyError, now: int) -> None:
        """Undoes their attempts. One alone is set aside; several are tried again one by one."""
        for state in states:
            self._abandon(state, now)
            state.suspect = len(states) > 1
            if not state.suspect:
                state.error, state.reason = str(error), f"set aside, since the policy failed: {error}"
                del self._waiting[state]
        self._freed(now)

    def _may_begin(self, state: RequestState) -> bool:
        """A suspect has the policy to itself. It loses that right when its attempt ends, or cannot begin."""
        if (state.attempt and not state.blocked) or not self._waiting[state]:
            return False
        if state.suspect:
            return not any(other.attempt for other in self._waiting)
        return not any(other.suspect for other in self._waiting)

    def _when_next(self, decisions: Decisions, now: int) -> int | None:
        if any(map(self._may_begin, self._waiting)):
            return now
        times = [
            state.progress_at + HOLD_MS for state in self._waiting if state.attempt and not state.blocked
        ]
        if not times:
            return None
        # Think time stands for a simulated solver's delay. A real one has already taken its time.
        times.append(now + max(decisions.backoff_ms, not decisions.placements))
        return min(times if decisions.wake_at is None else [*times, max(now + 1, decisions.wake_at)])

    def _queue(self, state: RequestState, now: int, screening: Screening | None) -> None:
        screening = screening or self.screen(state.request, state.bans)
        state.viable |= screening.viable
        state.ruled_out |= screening.ruled_out
        state.error = None
        if screening.rejection:
            state.phase, state.reason = "rejected", screening.rejection
            self._waiting.pop(state, None)
        else:
            state.phase, state.reason = "pending", "waiting for a round"
            self._waiting[state] = True
            self.next_round = now

    def avoided(self, state: RequestState) -> Avoided:
        closed, drained = self.cordoned_switches, self.drained
        causes = {CLOSED: closed} if drained is None else {DRAINED: closed & drained, DOWN: closed - drained}
        return {REFUSED: banned_switches(state.bans), **causes}

    def _expand(self, state: RequestState, options: Mapping[str, list[Implementation]], now: int) -> Job:
        job = expand(state.request, options, self.cluster, now, self.avoided(state), state.held)
        for composite in job.composites:
            composite.movable = False  # until it runs
        return job

    def _begin(self, state: RequestState, now: int) -> Steps[None]:
        """Hands the missing composites to the policy, unless holding resources for them is pointless."""
        options = {name: viable for name, viable in state.viable.items() if name not in state.held}
        job = self._expand(state, options, now)
        search = partial(pack_apart, job, state.request, self.cluster, certain=state.timed_out)
        packing = yield Step(search, is_policy=False)
        if packing == "impossible" or (packing == "unknown" and state.timed_out):
            self._waiting[state], state.suspect, state.reason = False, False, why_waiting(job, self.cluster)
            if not self._mover.block(state, job, self._waiting):
                self._abandon(state, now)
            return
        self._abandon(state, now)
        self._waiting[state] = False
        if state.timed_out and isinstance(packing, list):
            self._runner.apply(Decisions(packing), now)
        else:
            spreads = {(group.name, group.on_switches): group.spread for group in job.groups}
            # A policy falls back to servers only, so it is not offered a service that would fail while
            # another would fit. One that makes moves may want any of them later.
            for composite in () if self.makes_moves else job.composites:
                fitting = {f.name for f in composite.flavors if f.inc and not shortage(f, self.cluster)}
                offered = options[composite.name]
                options[composite.name] = [
                    o for o in offered if not fitting or not o.switches or o.name in fitting
                ]
            job = self._expand(state, options, now)
            for group in job.groups:
                group.spread = spreads[group.name, group.on_switches]
            self._runner.arrived(job)
        state.attempt, state.progress_at, state.reason = job, now, "being placed"

    def _complete(self, state: RequestState, now: int) -> None:
        assert state.attempt is not None
        for name in share_exchanges(state.attempt) & state.held.keys():
            state.assignments[name] = replace(state.assignments[name], paths=paths_of(state.held[name]))
        chosen = {c.name: c.chosen for c in state.attempt.composites if c.chosen}
        for name, flavor in chosen.items():
            state.held[name] = flavor
            state.assignments[name] = assignment_of(flavor, state.request, self.cluster.topology)
        note_reasons(self, state, chosen, now)
        state.phase, state.reason, state.attempt, state.timed_out = "placed", None, None, False
        state.suspect = False
        del self._waiting[state]
        self._mover.favoured.discard(state)
        self._mover.refresh(state, self.avoided(state))

    def _time_out(self, state: RequestState, now: int) -> None:
        self._abandon(state, now)
        state.timed_out, state.suspect = True, False
        self._freed(now)

    def _abandon(self, state: RequestState, now: int) -> None:
        if state.attempt:
            self._release(state, state.attempt.groups, now)
        state.attempt, state.blocked = None, False

    def _give_back(self, state: RequestState, composites: Collection[str], now: int) -> None:
        self._abandon(state, now)
        for name in sorted(state.held.keys() & composites):
            state.held[name].composite.movable = False
            self._release(state, state.held.pop(name).groups, now)
            del state.assignments[name]
            state.notes.pop(name, None)
        self._freed(now)

    def _release(self, state: RequestState, groups: list[Group], now: int) -> None:
        """The groups are of one job."""
        for group in groups:
            self._ended(group, self.cluster.release_all(group), now)
            state.terms.pop(group, None)
        if groups and not any(group.running for group in groups[0].job.groups):
            self._runner.departed(groups[0].job)

    def _ended(self, group: Group, machines: Ints, now: int) -> None:
        """A live task has no start of its own, so that of its job stands for it."""
        if len(machines):
            self._runner.ended(group, machines, group.arrival, now, finished=False)

    def _freed(self, now: int) -> None:
        self._waiting = dict.fromkeys(self._waiting, True)
        if self._waiting or self._mover.movable:
            self.next_round = now
