"""The live layer: makes any policy safe for real services. docs/requests.md gives its rules.

It has no clock. Every call that needs the time is given it, so a run can be replayed.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np

from hire.common.errors import InputError
from hire.scheduler.framework.policy import Decisions, Policy, apply
from hire.scheduler.live.packing import pack
from hire.scheduler.live.shortage import fits, shortage
from hire.scheduler.model.jobs import Flavor, Group, Job
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.requests.compstore import CompStore
from hire.scheduler.requests.expansion import Assignment, assignment_of, expand
from hire.scheduler.requests.parsing import Implementation, Request
from hire.topologies.graph import Topology

HOLD_MS = 5000
"""How long a partly placed request keeps what it has without gaining a task."""

EXPLAINED_MACHINES = 4
"""Of each group."""

State = Literal["placed", "pending", "rejected"]
Veto = Callable[[Implementation], str | None]
"""Why an implementation cannot be run, if it cannot."""
Bans = Mapping[int | str, str]
"""For a switch, or a `composite/implementation`: why a request is not to have it."""


@runtime_checkable
class Explainable(Protocol):
    def terms(self, cluster: Cluster, group: Group, machine: int) -> dict[str, int]:
        """The named cost terms of putting one task of the group on the machine now."""


@dataclass(eq=False)
class RequestState:
    """A request, and how far it has come."""

    request: Request
    state: State = "pending"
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
    costs: dict[tuple[str, str], dict[tuple[bool, int], dict[str, int]]] = field(default_factory=dict)
    """By composite and flavor, then by (is it a switch, machine): the policy's terms when it placed there."""
    held: dict[str, Flavor] = field(default_factory=dict)
    attempt: Job | None = None
    """The composites that the policy is placing now."""
    progress_at: int = 0
    cornered: bool = False
    """Its last attempt ran out of time."""


class Round(NamedTuple):
    tasks: int
    """How many the policy placed."""
    completed: list[RequestState]


class LiveScheduler:
    def __init__(
        self, topology: Topology, compstore: CompStore, policy: Policy, veto: Veto = lambda _: None
    ) -> None:
        self.cluster = compstore.cluster(topology)
        self.policy = policy
        self.tickets: dict[str, RequestState] = {}
        self.next_round: int | None = None
        """When `round` next has something to do. None if only a call to another method can change that."""
        self.closed_switches: frozenset[int] = frozenset()
        self.closed_servers: frozenset[int] = frozenset()
        self._empty = compstore.cluster(topology)
        self._veto = veto
        self._waiting: dict[RequestState, bool] = {}
        """Pending tickets, oldest first, and whether anything was freed since each last looked."""
        self._fences: list[Group] = []

    def submit(self, request: Request, now: int) -> RequestState:
        """Submitting the same request again changes nothing."""
        if known := self.tickets.get(request.name):
            if known.request != request:
                raise InputError(f"a different request is already named {request.name!r}")
            return known
        ticket = self.tickets[request.name] = RequestState(request)
        self._queue(ticket, now)
        return ticket

    def cancel(self, name: str, now: int) -> None:
        ticket = self.tickets.pop(name)
        self._waiting.pop(ticket, None)
        self._give_back(ticket, list(ticket.held), now)

    def replace(self, name: str, composites: Collection[str], now: int, bans: Bans) -> None:
        """Release these composites and place them anew, never again with what is banned.

        If that can never succeed, the ticket is rejected but keeps its other composites until `cancel`
        or another `replace` names them, because they may still be running.
        """
        ticket = self.tickets[name]
        ticket.avoid |= {what: why for what, why in bans.items() if isinstance(what, int)}
        ticket.unfit |= {what: why for what, why in bans.items() if isinstance(what, str)}
        self._give_back(ticket, composites, now)
        self._queue(ticket, now)

    def restore(self, request: Request, assignments: Mapping[str, Assignment], now: int) -> RequestState:
        """Take a request back with the composites that it already had placed."""
        ticket = self.submit(request, now)
        options = {
            name: [request.composites[name].implementations[assignment.implementation]]
            for name, assignment in assignments.items()
        }
        for composite in expand(request, options, self.cluster, now).composites:
            flavor, assignment = composite.flavors[0], assignments[composite.name]
            for group in flavor.groups:
                machines = assignment.servers if group.service is None else assignment.switches
                self.cluster.claim(group, np.array(machines))
            ticket.held[composite.name], ticket.assignments[composite.name] = flavor, assignment
        if len(ticket.held) == len(request.composites):
            ticket.state, ticket.reason = "placed", None
            self._waiting.pop(ticket, None)
        return ticket

    def close(self, switches: Collection[int], servers: Collection[int], now: int) -> None:
        """From now on, exactly these machines take no new task."""
        self.closed_switches, self.closed_servers = frozenset(switches), frozenset(servers)
        for ticket in self._waiting:
            self._abandon(ticket)
        self._freed(now)

    def round(self, now: int) -> Round:
        for ticket in self._waiting:
            if ticket.attempt and now - ticket.progress_at >= HOLD_MS:
                self._abandon(ticket)
                ticket.cornered = True
                self._freed(now)
        for ticket in sorted(self._waiting, key=lambda ticket: ticket.request.priority != "high"):
            if self._waiting[ticket] and not ticket.attempt:
                self._begin(ticket, now)

        jobs = {t.attempt: t for t in self._waiting if t.attempt and not t.attempt.fully_placed}
        decisions = self.policy.round(self.cluster, list(jobs), now) if jobs else Decisions()
        for group, machines in decisions.placements:
            jobs[group.job].progress_at = now
            self._note_costs(jobs[group.job], group, machines.tolist())
        apply(decisions, self.cluster)
        if decisions.fallbacks or decisions.restarts:
            self._freed(now)

        completed = [ticket for ticket in self._waiting if ticket.attempt and ticket.attempt.fully_placed]
        for ticket in completed:
            self._complete(ticket)
        self.next_round = self._when_next(decisions, now)
        return Round(sum(len(machines) for _, machines in decisions.placements), completed)

    def is_placing(self, name: str) -> bool:
        """Whether the request is with the policy, or about to be."""
        ticket = self.tickets.get(name)
        return ticket in self._waiting and bool(ticket.attempt or self._waiting[ticket])

    def could_replace(self, name: str, composite: str) -> bool:
        """Whether a placed composite could leave its closed switches now."""
        ticket = self.tickets[name]
        held = ticket.held[composite]
        staying = set(ticket.assignments[composite].switches) - self.closed_switches
        for flavor in self._expand(ticket, {composite: ticket.viable[composite]}, 0).composites[0].flavors:
            if flavor.name != held.name and fits(flavor, self.cluster):
                return True
            if flavor.name == held.name:
                elsewhere = np.flatnonzero(self.cluster.fits(flavor.groups[0])).tolist()
                if len(staying.union(elsewhere)) >= flavor.groups[0].count:
                    return True
        return False

    def _note_costs(self, ticket: RequestState, group: Group, machines: list[int]) -> None:
        if isinstance(self.policy, Explainable) and group.flavor:
            costs = ticket.costs.setdefault((group.flavor.composite.name, group.flavor.name), {})
            for machine in machines[: max(0, EXPLAINED_MACHINES - len(group.running))]:
                costs[group.service is not None, machine] = self.policy.terms(self.cluster, group, machine)

    def _when_next(self, decisions: Decisions, now: int) -> int | None:
        if any(stale and not ticket.attempt for ticket, stale in self._waiting.items()):
            return now
        times = [ticket.progress_at + HOLD_MS for ticket in self._waiting if ticket.attempt]
        if not times:
            return None
        # Think time stands for a simulated solver's delay. A real one has already taken its time.
        times.append(now + max(decisions.backoff_ms, not decisions.placements))
        return min(times if decisions.wake_at is None else [*times, max(now + 1, decisions.wake_at)])

    def _queue(self, ticket: RequestState, now: int) -> None:
        if reason := self._screen(ticket):
            ticket.state, ticket.reason = "rejected", reason
            self._waiting.pop(ticket, None)
        else:
            ticket.state, ticket.reason = "pending", "waiting for a round"
            self._waiting[ticket] = True
            self.next_round = now

    def _screen(self, ticket: RequestState) -> str | None:
        """Sorts out what could never run. Returns why the whole request cannot, if that is so."""
        request = ticket.request
        everything = {name: list(c.implementations.values()) for name, c in request.composites.items()}
        for composite in expand(request, everything, self._empty, 0, ticket.avoid).composites:
            viable, causes = ticket.viable[composite.name], ticket.ruled_out[composite.name] = [], []
            for implementation, flavor in zip(everything[composite.name], composite.flavors, strict=True):
                unfit = ticket.unfit.get(f"{composite.name}/{implementation.name}")
                if cause := implementation.obstacle or unfit or self._veto(implementation):
                    causes.append(f"{implementation.name} cannot run: {cause}")
                elif cause := shortage(flavor, self._empty):
                    causes.append("; ".join([*ticket.avoid.values(), f"even on an empty cluster, {cause}"]))
                else:
                    viable.append(implementation)
            if not viable:
                return f"{composite.name}: {'; '.join(causes)}"
        if pack(expand(request, ticket.viable, self._empty, 0, ticket.avoid), self._empty) == "impossible":
            return "each composite fits alone, but even an empty cluster cannot hold them all at once"
        return None

    def _expand(self, ticket: RequestState, options: Mapping[str, list[Implementation]], now: int) -> Job:
        avoid = ticket.avoid.keys() | self.closed_switches
        return expand(ticket.request, options, self.cluster, now, avoid, ticket.held)

    def _begin(self, ticket: RequestState, now: int) -> None:
        """Hands the missing composites to the policy, unless holding resources for them is pointless."""
        self._waiting[ticket] = False
        options = {name: viable for name, viable in ticket.viable.items() if name not in ticket.held}
        job = self._expand(ticket, options, now)
        packing = pack(job, self.cluster)
        if packing == "impossible" or (packing == "unknown" and ticket.cornered):
            ticket.reason = self._why_waiting(job)
            return
        if ticket.cornered and isinstance(packing, list):
            apply(Decisions(packing), self.cluster)
        else:
            for composite in job.composites:
                # A policy falls back to servers only, so it is not offered a service that would fail
                # while another would fit.
                fitting = {
                    flavor.name for flavor in composite.flavors if flavor.inc and fits(flavor, self.cluster)
                }
                offered = options[composite.name]
                options[composite.name] = [
                    o for o in offered if not fitting or not o.switches or o.name in fitting
                ]
            job = self._expand(ticket, options, now)
        ticket.attempt, ticket.progress_at, ticket.reason = job, now, "being placed"

    def _why_waiting(self, job: Job) -> str:
        for composite in job.composites:
            causes = [shortage(flavor, self.cluster) for flavor in composite.flavors]
            if all(causes):
                return f"{composite.name}: {'; '.join(map(str, causes))}"
        return "each composite fits alone, but there is not yet room for all of them at once"

    def _complete(self, ticket: RequestState) -> None:
        assert ticket.attempt is not None
        chosen = {c.name: c.chosen for c in ticket.attempt.composites if c.chosen}
        for name, flavor in chosen.items():
            ticket.held[name] = flavor
            ticket.assignments[name] = assignment_of(flavor, ticket.request, self.cluster.topology)
        passed_over = {
            name: [option for option in ticket.viable[name] if option.switches]
            for name, flavor in chosen.items()
            if not flavor.inc
        }
        for composite in self._expand(ticket, passed_over, 0).composites:
            causes = [
                shortage(flavor, self.cluster) or f"{flavor.name} was passed over by the policy"
                for flavor in composite.flavors
            ]
            if causes := causes + ticket.ruled_out[composite.name]:
                ticket.notes[composite.name] = "; ".join(causes)
        ticket.state, ticket.reason, ticket.attempt, ticket.cornered = "placed", None, None, False
        del self._waiting[ticket]

    def _abandon(self, ticket: RequestState) -> None:
        for group in ticket.attempt.groups if ticket.attempt else ():
            self.cluster.release_all(group)
        ticket.attempt = None

    def _give_back(self, ticket: RequestState, composites: Collection[str], now: int) -> None:
        self._abandon(ticket)
        for name in ticket.held.keys() & composites:
            for group in ticket.held.pop(name).groups:
                self.cluster.release_all(group)
            del ticket.assignments[name]
            ticket.notes.pop(name, None)
        self._freed(now)

    def _freed(self, now: int) -> None:
        self._waiting = dict.fromkeys(self._waiting, True)
        if self._waiting:
            self.next_round = now
        self._fence_closed_servers()

    def _fence_closed_servers(self) -> None:
        """Fills them up, which keeps every policy off them."""
        while self._fences:
            self.cluster.release_all(self._fences.pop())
        for server in sorted(self.closed_servers):
            fence = Group(
                "fence", Job("fence", 0), 1, tuple(self.cluster.server_free[server].tolist()), 0, None
            )
            self.cluster.claim(fence, np.array([server]))
            self._fences.append(fence)
