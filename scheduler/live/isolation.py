"""Keeps a policy's code, which may be a user's, apart from the live layer's book-keeping.

A round is a generator of steps: the calls that may be slow, or fail. Its driver chooses where each runs
and for how long. A step changes neither the ledger nor any request, so both may be read meanwhile.
"""

import traceback
from collections import deque
from collections.abc import Callable, Collection, Generator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hire.common.errors import InputError
from hire.scheduler.framework.policy import Ended, Events, Policy, PolicyError, checked, hooks_of
from hire.scheduler.model.decisions import Decisions
from hire.scheduler.model.jobs import Composite, Group, Job
from hire.scheduler.model.ledger import Cluster

T = TypeVar("T")
EXPLAINED_MACHINES = 4
"""Of each group: for how many the costs are shown."""
LONGEST_REASON = 500
"""Of a move, in characters."""


class OverrunError(PolicyError):
    """A step was given up because it took too long."""


class Step(NamedTuple):
    """A call that a round needs made. Its result is sent into the round, or its exception thrown in."""

    call: Callable[[], Any]
    is_policy: bool
    """The policy's code may never return. Any other step ends by itself."""


Steps = Generator[Step, Any, T]


def run_inline(steps: Steps[T]) -> T:
    """Drives a round in this thread, with no time limit."""
    resume: Callable[[], Step] = partial(steps.send, None)
    while True:
        try:
            step = resume()
        except StopIteration as end:
            outcome: T = end.value
            return outcome
        try:
            resume = partial(steps.send, step.call())
        except Exception as error:
            resume = partial(steps.throw, error)


def _guarded(call: Callable[..., T], *arguments: object) -> T:
    try:
        return call(*arguments)
    except PolicyError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        raise PolicyError(f"{type(error).__name__} at {place}: {error}".removesuffix(": ")) from error


def _call_each(handlers: list[Callable[..., object]], *facts: object) -> None:
    for handler in handlers:
        handler(*facts)


class IsolatedPolicy:
    """Stands for a policy before a `PolicyRunner`. It keeps the events, to deliver them in order as steps."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._events: deque[tuple[Job, Callable[[], object]]] = deque()
        listeners = [policy, *getattr(policy, "event_listeners", ())]
        self.makes_moves = any(getattr(listener, "makes_moves", False) for listener in listeners)
        hooks = hooks_of(Events, listeners)
        self._starters = hooks.pop("on_start")
        for name, handlers in hooks.items():
            if handlers:
                setattr(self, name, partial(self._keep, handlers))

    def on_start(self, cluster: Cluster) -> None:
        try:
            _guarded(_call_each, self._starters, cluster)
        except PolicyError as error:
            raise InputError(f"the policy could not start: {error}") from error

    def deliver(self) -> Steps[list[tuple[Job, PolicyError]]]:
        """Returns the errors of the handlers that failed, each with the job that its event was about."""
        failures = []
        while self._events:
            job, event = self._events.popleft()
            try:
                yield Step(event, is_policy=True)
            except PolicyError as error:
                failures.append((job, error))
        return failures

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        """Raises only `PolicyError`. The decisions move only what is movable, and place only pending jobs."""
        return _guarded(self._decide, cluster, pending, now)

    def _keep(
        self, handlers: list[Callable[..., object]], subject: Job | Group | Ended, *more: object
    ) -> None:
        about = subject.group if isinstance(subject, Ended) else subject
        job = about.job if isinstance(about, Group) else about
        self._events.append((job, partial(_guarded, _call_each, handlers, subject, *more)))

    def _decide(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        answer = self._policy.round(cluster, list(pending), now)
        if isinstance(answer, Decisions) and answer.moves and not self.makes_moves:
            raise PolicyError("to move composites of a live cluster, it must have `makes_moves = True`")
        decisions = checked(answer)
        _check_subjects(decisions, pending)
        decisions.moves = [
            move._replace(reason=str(move.reason)[:LONGEST_REASON]) for move in decisions.moves
        ]
        moved = [placement for move in decisions.moves for placement in move.placements]
        for group, machines in moved:
            if machines.ndim != 1 or machines.dtype.kind not in "iu":
                raise PolicyError(f"{group.name} was moved to {machines!r}, not to positions of machines")
        decisions.backoff_ms = int(decisions.backoff_ms)
        decisions.wake_at = None if decisions.wake_at is None else int(decisions.wake_at)
        # A policy that records no terms may be able to give them when asked.
        ask, shown = getattr(self._policy, "terms", lambda *_: None), {}
        for group, machines in [*moved, *decisions.placements]:
            for machine in list(dict.fromkeys(map(int, machines)))[:EXPLAINED_MACHINES]:
                if terms := decisions.terms.get((group, machine)) or ask(cluster, group, machine):
                    shown[group, machine] = {str(name): int(cost) for name, cost in terms.items()}
        decisions.terms = shown
        return decisions


def _check_subjects(decisions: Decisions, pending: Collection[Job]) -> None:
    """A decision about another job would change what a running request holds."""
    known = {subject for job in pending for subject in (job, *job.composites)}
    subjects: list[Job | Composite] = [
        *(group.job for group, _ in decisions.placements),
        *(flavor.composite for flavor in decisions.choices),
        *decisions.fallbacks,
        *decisions.restarts,
    ]
    for subject in subjects:
        if subject not in known:
            raise PolicyError(f"it decided on {subject.name}, which is not pending")
