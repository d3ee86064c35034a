"""The live layer: makes any policy safe for real services. docs/requests.md gives its rules.

It has no clock. Every call that needs the time is given it, so a run can be replayed.
"""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from hire.common.errors import HireWarning, InputError, unknown
from hire.common.types import Ints
from hire.scheduler.framework.policy import Policy, PolicyRunner
from hire.scheduler.live.packing import pack
from hire.scheduler.live.replicas import loosening_spreads
from hire.scheduler.model.decisions import Decisions, Placement
from hire.scheduler.model.jobs import Flavor, Group, Job, Terms
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.requests.compstore import CompStore
from hire.scheduler.requests.expansion import Assignment, Avoided, assignment_of, expand
from hire.scheduler.requests.parsing import Implementation, Request
from hire.topologies.graph import Topology

HOLD_MS = 5000
"""How long a partly placed request keeps what it has without gaining a task."""

EXPLAINED_MACHINES = 4
"""Of each group: for how many the costs are shown."""
_PREFERENCE = "the policy preferred servers"
_REFUSED = "known to refuse its entries"

Phase = Literal["placed", "pending", "rejected"]
RunFilter = Callable[[Implementation], str | None]
"""Why an implementation cannot be run, if it cannot."""
Bans = Mapping[int | str, str]
"""For a switch, or a `composite/implementation`: why a request is not to have it."""


@dataclass(eq=False)
class RequestState:
    """A request, and how far it has come."""

    request: Request
    phase: Phase = "pending"
    reason: str | None = None
    assignments: dict[str, Assignment] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """For a composite that runs on servers: why not on switches."""
    viable: dict[str, list[Implementation]] = field(default_factory=dict)
    """For each composite, the implementations that an empty cluster could hold."""
    ruled_out: dict[str, list[str]] = field(default_factory=dict)
    """And why the others cannot be had."""
    avoid: dict[int, str] = field(default_factory=dict)
    """Switches that have refused this request's entries, and what they said."""
    unfit: dict[str, str] = field(default_factory=dict)
    """Each `composite/implementation` that could not be installed, and why."""
    terms: dict[Group, dict[int, Terms]] = field(default_factory=dict)
    """For the groups that it holds, by machine: the costs by which the policy placed them."""
    held: dict[str, Flavor] = field(default_factory=dict)
    attempt: Job | None = None
    """The composites that the policy is placing now."""
    progress_at: int = 0
    timed_out: bool = False
    """Its last attempt ran out of time."""


class RoundOutcome(NamedTuple):
    """What one round achieved."""

    tasks: int
    """How many the policy placed."""
    completed: list[RequestState]


def shortage(flavor: Flavor, cluster: Cluster) -> str | None:
    """Why the flavor does not fit by itself. None if it does."""
    return next(filter(None, map(cluster.why_not, flavor.groups)), None)


class LiveScheduler:
    """Holds the requests of one cluster, and has a policy place each of them whole."""

    def __init__(
        self, topology: Topology, compstore: CompStore, policy: Policy, cannot_run: RunFilter = lambda _: None
    ) -> None:
        self.cluster = compstore.cluster(topology)
        self.cluster.live = True
        self._runner = PolicyRunner(policy, self.cluster)
        self.requests: dict[str, RequestState] = {}
        self.next_round: int | None = None
        """When `round` next has something to do. None if only a call to another method can change that."""
        self.cordoned_switches: frozenset[int] = frozenset()
        self._empty = compstore.cluster(topology)
        self._cannot_run = cannot_run
        self._waiting: dict[RequestState, bool] = {}
        """Pending requests, oldest first, and whether anything was freed since each last looked."""

    def submit(self, request: Request, now: int) -> RequestState:
        """Submitting the same request again changes nothing."""
        if known := self.requests.get(request.name):
            if known.request != request:
                raise InputError(f"a different request is already named {request.name!r}")
            return known
        state = self.requests[request.name] = RequestState(request)
        self._queue(state, now)
        return state

    def cancel(self, name: str, now: int) -> None:
        state = self.requests.pop(name)
        self._waiting.pop(state, None)
        self._give_back(state, list(state.held), now)

    def replace(self, name: str, composites: Collection[str], now: int, bans: Bans) -> None:
        """Release these composites and place them anew, never again with what is banned.

        If that can never succeed, the request is rejected but keeps its other composites until `cancel`
        or another `replace` names them, because they may still be running.
        """
        state = self.requests[name]
        state.avoid |= {what: why for what, why in bans.items() if isinstance(what, int)}
        state.unfit |= {what: why for what, why in bans.items() if isinstance(what, str)}
        self._give_back(state, composites, now)
        self._queue(state, now)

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

    def round(self, now: int) -> RoundOutcome:
        for state in self._waiting:
            if state.attempt and now - state.progress_at >= HOLD_MS:
                self._time_out(state, now)
        for state in sorted(self._waiting, key=lambda state: state.request.priority != "high"):
            if self._waiting[state] and not state.attempt:
                self._begin(state, now)

        jobs = {t.attempt: t for t in self._waiting if t.attempt and not t.attempt.fully_placed}
        decisions = self._runner.policy.round(self.cluster, list(jobs), now) if jobs else Decisions()
        self._carry_out(decisions, jobs, now)

        completed = [state for state in self._waiting if state.attempt and state.attempt.fully_placed]
        for state in completed:
            self._complete(state)
        self.next_round = self._when_next(decisions, now)
        return RoundOutcome(sum(len(machines) for _, machines in decisions.placements), completed)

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
        # A policy that records no terms may be able to give them when asked.
        ask = getattr(self._runner.policy, "terms", lambda *_: None)
        offered = set()
        for group, machines in decisions.placements:
            offered.update([group.job] * bool(len(machines)))
            for machine in list(dict.fromkeys(map(int, machines)))[:EXPLAINED_MACHINES]:
                if terms := decisions.terms.get((group, machine)) or ask(self.cluster, group, machine):
                    states[group.job].terms.setdefault(group, {}).setdefault(machine, terms)
        for group, machines in self._runner.apply(decisions, now).items():
            self._ended(group, machines, now)
            states[group.job].terms.pop(group, None)
        advanced = {group.job for group, machines in decisions.placements if len(machines)}
        for job, state in states.items():
            if job in advanced:
                state.progress_at = now
            elif job in offered:
                # Every task broke a placement rule, so this policy does not know the rule.
                self._time_out(state, now)
        if decisions.fallbacks or decisions.restarts:
            self._freed(now)

    def _when_next(self, decisions: Decisions, now: int) -> int | None:
        if any(stale and not state.attempt for state, stale in self._waiting.items()):
            return now
        times = [state.progress_at + HOLD_MS for state in self._waiting if state.attempt]
        if not times:
            return None
        # Think time stands for a simulated solver's delay. A real one has already taken its time.
        times.append(now + max(decisions.backoff_ms, not decisions.placements))
        return min(times if decisions.wake_at is None else [*times, max(now + 1, decisions.wake_at)])

    def _queue(self, state: RequestState, now: int) -> None:
        if reason := self._screen(state):
            state.phase, state.reason = "rejected", reason
            self._waiting.pop(state, None)
        else:
            state.phase, state.reason = "pending", "waiting for a round"
            self._waiting[state] = True
            self.next_round = now

    def _screen(self, state: RequestState) -> str | None:
        """Sorts out what could never run. Returns why the whole request cannot, if that is so."""
        request = state.request
        everything = {name: list(c.implementations.values()) for name, c in request.composites.items()}
        for composite in expand(request, everything, self._empty, 0, {_REFUSED: state.avoid}).composites:
            viable, causes = state.viable[composite.name], state.ruled_out[composite.name] = [], []
            for implementation, flavor in zip(everything[composite.name], composite.flavors, strict=True):
                unfit = state.unfit.get(f"{composite.name}/{implementation.name}")
                obstacle = implementation.obstacle or self._unknown_host(implementation)
                if cause := obstacle or unfit or self._cannot_run(implementation):
                    causes.append(f"{implementation.name} cannot run: {cause}")
                elif cause := shortage(flavor, self._empty):
                    causes.append("; ".join([*state.avoid.values(), f"even on an empty cluster, {cause}"]))
                else:
                    viable.append(implementation)
            if not viable:
                return f"{composite.name}: {'; '.join(causes)}"
        if (
            pack(expand(request, state.viable, self._empty, 0, {_REFUSED: state.avoid}), self._empty)
            == "impossible"
        ):
            return "each composite fits alone, but even an empty cluster cannot hold them all at once"
        return None

    def _unknown_host(self, implementation: Implementation) -> str | None:
        names, need = self.cluster.servers.names, implementation.servers
        return next(
            (
                unknown("host", host, names)
                for host in sorted(need.hosts or () if need else ())
                if host not in names
            ),
            None,
        )

    def avoided(self, state: RequestState) -> Avoided:
        return {_REFUSED: state.avoid, "drained or down": self.cordoned_switches}

    def _expand(self, state: RequestState, options: Mapping[str, list[Implementation]], now: int) -> Job:
        return expand(state.request, options, self.cluster, now, self.avoided(state), state.held)

    def _begin(self, state: RequestState, now: int) -> None:
        """Hands the missing composites to the policy, unless holding resources for them is pointless."""
        self._waiting[state] = False
        options = {name: viable for name, viable in state.viable.items() if name not in state.held}
        job = self._expand(state, options, now)
        for _ in loosening_spreads(job, state.request, self.cluster):
            if (packing := pack(job, self.cluster)) != "impossible" and not (
                packing == "unknown" and state.timed_out
            ):
                break
        else:
            state.reason = self._why_waiting(job)
            return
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

    def _complete(self, state: RequestState) -> None:
        assert state.attempt is not None
        chosen = {c.name: c.chosen for c in state.attempt.composites if c.chosen}
        for name, flavor in chosen.items():
            state.held[name] = flavor
            state.assignments[name] = assignment_of(flavor, state.request, self.cluster.topology)
        passed_over = {
            name: [option for option in state.viable[name] if option.switches]
            for name, flavor in chosen.items()
            if not flavor.inc
        }
        refusals = {
            c.name: {f.name: f.refusal for f in c.flavors if f.refusal} for c in state.attempt.composites
        }
        for composite in self._expand(state, passed_over, 0).composites:
            causes = [
                shortage(flavor, self.cluster)
                or f"{flavor.name} was passed over: {refusals[composite.name].get(flavor.name, _PREFERENCE)}"
                for flavor in composite.flavors
            ]
            if causes := causes + state.ruled_out[composite.name]:
                state.notes[composite.name] = "; ".join(causes)
        state.phase, state.reason, state.attempt, state.timed_out = "placed", None, None, False
        del self._waiting[state]

    def _time_out(self, state: RequestState, now: int) -> None:
        self._abandon(state, now)
        state.timed_out = True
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
