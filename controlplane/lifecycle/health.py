"""How what runs for one request differs from its placement, and what may be done about that now."""

from collections.abc import Callable

from hire.controlplane.lifecycle.containers import ContainerSet
from hire.controlplane.lifecycle.context import ControllerContext
from hire.controlplane.lifecycle.deployer import Deployment
from hire.controlplane.lifecycle.moves import MOST_RECORDS, move_of
from hire.controlplane.lifecycle.outages import CRASH_LOOP, Crashes
from hire.controlplane.lifecycle.wiring import Gate
from hire.controlplane.timing import now_ms
from hire.scheduler.live.state import RequestState


class RequestHealth:
    """The half of a `RequestReconciler` that judges, and changes nothing."""

    def __init__(self, state: RequestState, context: ControllerContext, save: Callable[[], None]) -> None:
        self.state = state
        self.name = state.request.name
        self.deployments: dict[str, Deployment] = {}
        """By composite: those that have gone live."""
        self.lost: set[str] = set()
        self.live_at: int | None = None
        self.waiting_since: dict[str, int] = {}
        """For composites whose only data may be on silent machines: Unix time in milliseconds."""
        self.crashes: dict[str, Crashes] = {}
        self.leaving = False
        self._context = context
        self._deployer, self._moves = context.deployer, context.moves
        self.containers = ContainerSet(
            state,
            context.scheduler.cluster.topology,
            context.runtime,
            context.outages,
            context.timing,
            context.ids.issue,
            save,
        )

    @property
    def expires_at(self) -> int | None:
        duration = self.state.request.duration
        return None if duration is None or self.live_at is None else self.live_at + duration

    @property
    def live(self) -> bool:
        return self.state.phase == "placed" and all(map(self.is_live, self.state.request.composites))

    def is_live(self, composite: str) -> bool:
        """Containers that have nothing to run count as live once they are reserved."""
        if composite not in self.state.assignments or self.leaving or self._must_move(composite):
            return False
        if composite in self.deployments:
            return not (
                self._degraded(composite) or self.waiting_for(composite) or self.keeps_crashing(composite)
            )
        return self._driver(composite) is None and self.containers.is_live(composite)

    def is_leaving(self, composite: str) -> bool:
        """Whether it has been moved, and its old instance is still there."""
        return self.deployments.get(composite) in self._moves.leaving

    @property
    def pinned(self) -> frozenset[str]:
        """Its composites that could use switches, but cannot be moved now."""
        return frozenset(
            name
            for name in self.state.assignments
            if self._wants_switches(name)
            and (not self.is_live(name) or move_of(self.state, name) or self.why_unmovable(name))
        )

    def why_unmovable(self, composite: str) -> str | None:
        """What keeps a policy from moving a composite that could use switches, even when all is well."""
        asked, deployment = self.state.request.composites[composite], self.deployments.get(composite)
        if not self._wants_switches(composite):
            return None
        if not asked.movable:
            return "its request says `movable: false`"
        if not self._deployer.catalogue.can_carry(asked, self.state.viable[composite]):
            return "not all of its implementations can take it over with its data"
        tasks = deployment.instance.task_ids if deployment else ()
        if sum(self._moves.records.get(task, 0) for task in tasks) > MOST_RECORDS:
            return (
                f"its servers hold over {MOST_RECORDS:,} records, and carrying those would pause it too long"
            )
        return None

    def awaited(self, composite: str) -> list[Deployment]:
        """The instances that must leave its switches before it goes there."""
        if (deployment := self.deployments.get(composite)) is None:
            return self._moves.in_the_way(self.state.assignments[composite].switches)
        return self._moves.awaited_by(deployment, self._silent_machines) if self.is_leaving(composite) else []

    @property
    def awaits_room(self) -> bool:
        return bool(self._moves.leaving) and any(map(self.awaited, self.state.assignments))

    def waiting_for(self, composite: str) -> list[str]:
        """The machines that may hold its only data or, failing those, any of its own that are silent."""
        deployment = self.deployments.get(composite)
        return self._silent_holders(composite) or (self._silent_machines(deployment) if deployment else [])

    def gives_up_at(self, composite: str) -> int | None:
        since = self.waiting_since.get(composite)
        return since and since + round(self._context.timing.give_up_after * 1000)

    def keeps_crashing(self, composite: str) -> bool:
        return self._recent_crashes(composite) >= CRASH_LOOP

    @property
    def containers_need_work(self) -> bool:
        return bool(self.containers.record.containers) and self.containers.needs_work(
            self._containers_may_start
        )

    @property
    def needs_work(self) -> bool:
        return any(
            self._is_news(c) or self._must_rebuild(c) or self._installable(c) or self._may_leave(c)
            for c in self.state.assignments
        )

    @property
    def _never_started(self) -> bool:
        """One that is rejected only later, in a move, keeps its other composites: they hold data."""
        return self.state.phase == "rejected" and self.live_at is None

    @property
    def _containers_may_start(self) -> bool:
        """They start when all of their peers are placed, and the services that they may use are live."""
        commands = self.containers.composites
        return (
            bool(commands)
            and not self.leaving
            and self.state.phase == "placed"
            and all(
                not self._must_move(c) if c in commands else self.is_live(c) for c in self.state.assignments
            )
        )

    def _wants_switches(self, composite: str) -> bool:
        return any(option.switches for option in self.state.viable.get(composite, ()))

    def _driver(self, composite: str) -> str | None:
        implementation = self.state.assignments[composite].implementation
        return self._deployer.catalogue.driver_for(self.state.request.composites[composite], implementation)

    def _silent_machines(self, deployment: Deployment) -> list[str]:
        return self._deployer.silent_machines(deployment, self._context.outages)

    def _silent_holders(self, composite: str) -> list[str]:
        deployment = self.deployments.get(composite)
        return self._deployer.silent_holders(deployment, self._context.outages) if deployment else []

    def _is_overdue(self, composite: str) -> bool:
        deadline = self.gives_up_at(composite)
        return deadline is not None and deadline <= now_ms()

    def _recent_crashes(self, composite: str) -> int:
        crashes = self.crashes.get(composite)
        return crashes.recent(self._context.timing) if crashes else 0

    def _new_crash(self, composite: str) -> Crashes | None:
        deployment, last = self.deployments.get(composite), self.crashes.get(composite)
        if deployment is None or (last and last.instance == deployment.instance.id):
            return None
        errors = map(self._context.outages.dead_tasks.get, deployment.instance.task_ids)
        if error := next(filter(None, errors), None):
            return Crashes(self._recent_crashes(composite) + 1, error, now_ms(), deployment.instance.id)
        return None

    def _is_news(self, composite: str) -> bool:
        """Whether a wait has begun or ended, or a task has crashed, and the journal does not know yet."""
        waits = bool(self._silent_holders(composite))
        if composite in self.waiting_since:
            return not waits or bool(self._new_crash(composite))
        return (waits and self._degraded(composite)) or bool(self._new_crash(composite))

    def _must_rebuild(self, composite: str) -> bool:
        """Whether it has to be taken down, and nothing is to be gained by waiting."""
        if self._silent_holders(composite) and not self._is_overdue(composite):
            return False
        if (crashes := self.crashes.get(composite)) and now_ms() < crashes.restarts_at(self._context.timing):
            return False
        return self._must_move(composite) or self._degraded(composite)

    def _surviving(self, composite: str) -> tuple[int, ...]:
        down = self._context.outages.switches
        return tuple(switch for switch in self.state.assignments[composite].switches if switch not in down)

    def _must_move(self, composite: str) -> bool:
        """Whether it must be placed again. A chain with nowhere to go runs on, shorter."""
        if composite in self.containers.composites:
            return self.containers.must_move(composite)
        placed, surviving = self.state.assignments[composite], self._surviving(composite)
        if not self._context.outages.servers.isdisjoint(placed.servers):
            return True
        if surviving == placed.switches:
            return False
        need = self.state.request.composites[composite].implementations[placed.implementation].switches
        can_shorten = bool(surviving) and need is not None and need.shape == "chain"
        return not can_shorten or self._context.scheduler.could_replace(self.name, composite)

    def _degraded(self, composite: str) -> bool:
        """Whether its instance has lost a part, and must be rebuilt where it is."""
        if (deployment := self.deployments.get(composite)) is None:
            return False
        if self.is_leaving(composite):
            misplaced = not self._context.outages.spare(deployment.instance)
        else:
            misplaced = tuple(deployment.switches) != self._surviving(composite)
        return (
            bool(deployment.wiped)
            or deployment.gate is not Gate.TRAFFIC
            or misplaced
            or not self._context.outages.tasks.isdisjoint(deployment.instance.task_ids)
            or not self._context.outages.stalled_tasks.isdisjoint(deployment.instance.task_ids)
            or not self._workers_are_seated(composite, deployment)
        )

    def _workers_are_seated(self, composite: str, deployment: Deployment) -> bool:
        partners, assignments = self.state.request.partners(composite), self.state.assignments
        if not partners or not assignments.keys() >= set(partners):
            return True
        hosts = {server for partner in partners for server in assignments[partner].servers}
        return all(worker.server in hosts for worker in deployment.instance.workers)

    def _installable(self, composite: str) -> bool:
        return (
            not self._never_started
            and composite not in self.deployments
            and self._driver(composite) is not None
            and all(partner in self.state.assignments for partner in self.state.request.partners(composite))
            and not self.awaited(composite)
        )

    def _may_leave(self, composite: str) -> bool:
        """Whether it has been moved, and can now make that move without delay."""
        return (
            self.is_leaving(composite)
            and self.is_live(composite)
            and self._deployer.manager.usable.issuperset(self.state.assignments[composite].switches)
            and not self.awaited(composite)
        )
