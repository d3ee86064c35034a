"""The live layer: makes any policy safe for real services. docs/requests.md gives its rules.

It has no clock. Every call that needs the time is given it, so a run can be replayed.
"""

import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from hire.common.errors import HireWarning, InputError
from hire.common.types import Ints
from hire.scheduler.framework.policy import Policy, PolicyError, PolicyRunner
from hire.scheduler.live.isolation import IsolatedPolicy, Step, Steps, run_inline
from hire.scheduler.live.obstacles import CLOSED, DOWN, DRAINED
from hire.scheduler.live.reasons import Reasons, note_reasons
from hire.scheduler.live.replicas import pack_apart
from hire.scheduler.live.screening import (
    REFUSED,
    Bans,
    RunFilter,
    Screening,
    banned_switches,
    screen,
    shortage,
)
from hire.scheduler.model.decisions import Decisions, Placement
from hire.scheduler.model.jobs import Flavor, Group, Job, Terms
from hire.scheduler.requests.compstore import CompStore
from hire.scheduler.requests.exchanges import paths_of, share_exchanges
from hire.scheduler.requests.expansion import Assignment, Avoided, assignment_of, expand
from hire.scheduler.requests.parsing import Implementation, Request
from hire.topologies.graph import Topology

HOLD_MS = 5000
"""How long a partly placed request keeps what it has without gaining a task."""

Phase = Literal["placed", "pending", "rejected"]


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


class RoundOutcome(NamedTuple):
    """What one round achieved."""

    tasks: int
    """How many the policy placed."""
    completed: list[RequestState]
    failures: list[tuple[str, PolicyError]]
    """The policy's errors, each with the names of the requests that it was dealing with."""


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
        self.cordoned_switches: frozenset[int] = frozenset()
        self.drained: frozenset[int] | None = None
        """Which of those are only drained, if that is known. It changes reasons, and no decision."""
        self._empty = compstore.cluster(topology)
        self._cannot_run = cannot_run
        self._waiting: dict[RequestState, bool] = {}
        """Pending requests, oldest first, and whether anything was freed since each last looked."""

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

    def restore(self, request: Request, assignments: Mapping[str, Assignment], now: int) -> RequestState:
        """Take a request back with the composites that it already had placed."""
        state = self.submit(request, now)
        options = {
            name: [request.composites[name].implementations[assignment.implementation]]
            for name, assignment in assignments.items()
        }
        job = expand(request, options, self.cluster, now)
        for composite in job.composites:
            flavor, assignment = composite.flavors[0], assignments[composite.name]
            placements = [
                Placement(group, np.array(assignment.switches if group.on_switches else assignment.servers))
                for group in flavor.groups
            ]
            self._runner.apply(Decisions(placements), now)
            state.held[composite.name], state.assignments[composite.name] = flavor, assignment
        if len(state.held) == len(request.composites):
            state.phase, state.reason = "placed", None
            self._waiting.pop(state, None)
        return state

    def cordon(self, switches: Collection[int], servers: Collection[int], now: int) -> None:
        """From now on, exactly these machines take no new task."""
        self.cordoned_switches = frozenset(switches)
        for state in self._waiting:
            self._abandon(state, now)
        self.cluster.cordon(servers)
        self._freed(now)

    def measure_links(self, loads: Mapping[int, float], broken: Collection[int], now: int) -> None:
        """`loads` are by channel, as in `link_loads.ravel()`. Any other channel is idle."""
        self.cluster.link_loads.fill(0)
        self.cluster.link_loads.put(list(loads), list(loads.values()))
        self.cluster.broken_links = frozenset(broken)

    def round(self, now: int) -> RoundOutcome:
        return run_inline(self.round_steps(now))

    def round_steps(self, now: int) -> Steps[RoundOutcome]:
        """A round, for a caller that has other things to do meanwhile."""
        for state in self._waiting:
            if state.attempt and now - state.progress_at >= HOLD_MS:
                self._time_out(state, now)
        for state in sorted(self._waiting, key=lambda state: state.request.priority != "high"):
            if self._may_begin(state):
                yield from self._begin(state, now)
        failures = yield from self._deliver(now)

        jobs = {t.attempt: t for t in self._waiting if t.attempt and not t.attempt.fully_placed}
        decisions = Decisions()
        try:
            if jobs:
                decisions = yield Step(partial(self._policy.round, self.cluster, jobs, now), is_policy=True)
            self._carry_out(decisions, jobs, now)
        except PolicyError as error:
            decisions = Decisions()
            failures.append((", ".join(job.name for job in jobs), error))
            self._blame(list(jobs.values()), error, now)
        failures += yield from self._deliver(now)

        completed = [state for state in self._waiting if state.attempt and state.attempt.fully_placed]
        for state in completed:
            self._complete(state, now)
        self.next_round = self._when_next(decisions, now)
        return RoundOutcome(sum(len(machines) for _, machines in decisions.placements), completed, failures)

    def is_placing(self, name: str) -> bool:
        """Whether the request is with the policy, or about to be."""
        state = self.requests.get(name)
        return state in self._waiting and bool(state.attempt or self._waiting[state])

    def could_replace(self, name: str, composite: str) -> bool:
        """Whether a placed composite could leave its closed switches now."""
        state = self.requests[name]
        held = state.held[composite]
        staying = set(state.assignments[composite].switches) - self.cordoned_switches
        for flavor in self._expand(state, {composite: state.viable[composite]}, 0).composites[0].flavors:
            if flavor.name != held.name and not shortage(flavor, self.cluster):
                return True
            if flavor.name == held.name:
                elsewhere = np.flatnonzero(self.cluster.fits(flavor.groups[0])).tolist()
                if len(staying.union(elsewhere)) >= flavor.groups[0].count:
                    return True
        return False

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
        if state.attempt or not self._waiting[state]:
            return False
        if state.suspect:
            return not any(other.attempt for other in self._waiting)
        return not any(other.suspect for other in self._waiting)

    def _when_next(self, decisions: Decisions, now: int) -> int | None:
        if any(map(self._may_begin, self._waiting)):
            return now
        times = [state.progress_at + HOLD_MS for state in self._waiting if state.attempt]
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
        return expand(state.request, options, self.cluster, now, self.avoided(state), state.held)

    def _begin(self, state: RequestState, now: int) -> Steps[None]:
        """Hands the missing composites to the policy, unless holding resources for them is pointless."""
        options = {name: viable for name, viable in state.viable.items() if name not in state.held}
        job = self._expand(state, options, now)
        search = partial(pack_apart, job, state.request, self.cluster, certain=state.timed_out)
        packing = yield Step(search, is_policy=False)
        if packing == "impossible" or (packing == "unknown" and state.timed_out):
            self._waiting[state], state.suspect, state.reason = False, False, self._why_waiting(job)
            return
        self._waiting[state] = False
        if state.timed_out and isinstance(packing, list):
            self._runner.apply(Decisions(packing), now)
        else:
            spreads = {(group.name, group.on_switches): group.spread for group in job.groups}
            for composite in job.composites:
                # A policy falls back to servers only, so it is not offered a service that would fail
                # while another would fit.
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

    def _why_waiting(self, job: Job) -> str:
        for composite in job.composites:
            causes = [shortage(flavor, self.cluster) for flavor in composite.flavors]
            if all(causes):
                return f"{composite.name}: {'; '.join(map(str, causes))}"
        return "each composite fits alone, but there is not yet room for all of them at once"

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

    def _time_out(self, state: RequestState, now: int) -> None:
        self._abandon(state, now)
        state.timed_out, state.suspect = True, False
        self._freed(now)

    def _abandon(self, state: RequestState, now: int) -> None:
        if state.attempt:
            self._release(state, state.attempt.groups, now)
        state.attempt = None

    def _give_back(self, state: RequestState, composites: Collection[str], now: int) -> None:
        self._abandon(state, now)
        for name in sorted(state.held.keys() & composites):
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
        if self._waiting:
            self.next_round = now
