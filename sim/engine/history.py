"""What has happened to a job so far, and whether anything can."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import gt

from hire.common.types import Ints
from hire.scheduler.model import Cluster, Composite, Group, Job, Move
from hire.sim.engine.progress import Batch, Fate, share_done
from hire.sim.engine.stages import Stages


@dataclass(eq=False, slots=True)
class GroupHistory:
    """What has become of one group's tasks. A withdrawal clears the first four fields, and not the counts."""

    placements: list[Ints] = field(default_factory=list)
    last_start: int = 0
    finished: int = 0
    finished_ms: int = 0
    """The real run times of the finished tasks, summed. A copied task counts from its first start."""
    started: int = 0
    """Copies included."""
    killed: int = 0
    copies: int = 0
    beaten: int = 0
    """By a copy or an original that finished first."""
    lost: int = 0
    """With a server."""


@dataclass(eq=False, slots=True)
class JobHistory:
    """What has happened to one job so far."""

    job: Job
    number: int
    """Rises in order of arrival."""
    running: int = 0
    groups: dict[Group, GroupHistory] = field(default_factory=dict)
    """Of those that have started a task."""
    given_up: tuple[Group, ...] = ()
    true_durations: dict[Group, int] = field(default_factory=dict)
    """Of the groups whose own `duration` is only an estimate."""
    stages: Stages | None = None
    """If gangs or precedence hold some of its groups back."""
    announced: bool = False
    """Whether the policy has heard of it."""
    moved_at: dict[Composite, tuple[float, float]] = field(default_factory=dict)
    """At a composite's last move: the share of its work that was done, and that was done on switches."""

    def duration(self, group: Group) -> int | None:
        return self.true_durations.get(group, group.duration)

    def started(self, group: Group, machines: Ints, time: int) -> None:
        if past := self.groups.get(group):
            past.placements.append(machines)
            past.last_start = time
            past.started += len(machines)
        else:
            self.groups[group] = GroupHistory([machines], time, 0, 0, len(machines))
        self.running += len(machines)

    def copied(self, group: Group) -> None:
        self.groups[group].started += 1
        self.groups[group].copies += 1
        self.running += 1

    def ended(self, batch: Batch, fate: Fate, now: int) -> None:
        """Of tasks that were not killed."""
        past, tasks = self.groups[batch.group], len(batch.machines)
        self.running -= tasks
        if fate is Fate.FINISHED:
            past.finished += tasks
            past.finished_ms += tasks * (now - batch.start + batch.head_start)
        elif fate is Fate.LOST:
            past.lost += tasks
        else:
            past.beaten += tasks

    def moved(self, move: Move, share: float) -> None:
        """With this share of its work done. A group's latency stays that of the composite's first start."""
        composite = move.source.composite
        before, on_switches = self.moved_at.get(composite, (0, 0))
        self.moved_at[composite] = share, on_switches + move.source.inc * max(share - before, 0)
        first_start = max(self.groups[group].last_start for group in move.source.groups)
        for group in move.leaving:
            self.groups[group].placements = []
            self.groups[group].started -= group.count
            self.running -= group.count
        for group, machines in move.placements:
            self.started(group, machines, first_start)

    def inc_share(self, composite: Composite, on_switches: bool, running: Iterable[Batch], now: int) -> float:
        """Of the work that it has done. `on_switches` and `running` tell of the time since its last move."""
        if composite not in self.moved_at:
            return on_switches
        share, before = self.moved_at[composite]
        done = max(share, share_done(running, now) or 1)
        return min((before + on_switches * (done - share)) / done, 1)

    def killed(self, group: Group, tasks: int) -> None:
        if past := self.groups.get(group):
            past.placements, past.finished, past.finished_ms = [], 0, 0
            past.killed += tasks
        self.given_up += (group,)
        self.running -= tasks


class Screen:
    """Finds the jobs that could not be placed even on an empty cluster."""

    def __init__(self, empty: Cluster) -> None:
        self._empty = empty
        self._fitting: set[tuple[int | None, tuple[int, ...]]] = set()
        """The services and needs of the tasks that are known to fit, given no filter."""

    def never_fits(self, job: Job) -> str | None:
        """Why not, if so."""
        for composite in job.composites:
            for flavor in composite.flavors:
                if not self._obstacle(flavor.groups):
                    break
            else:
                return self._obstacle(composite.flavors[0].groups)
        return self._obstacle([group for group in job.groups if group.flavor is None])

    def _obstacle(self, groups: list[Group]) -> str | None:
        for group in groups:
            if (quotas := self._empty.quotas) and not self._empty.allowance(group):
                least = [(group, group.count if group.on_switches else 1)]
                excess = quotas.excess(group.job.tenant, self._empty.pool(group), least)
                return f"a {'switch group' if group.on_switches else 'task'} needs {excess}"
            if group.filters or (group.service, group.need) not in self._fitting:
                if not self._empty.fits(group).any():
                    return self._cause(group)
                self._fitting.add((group.service, group.need))
        return None

    def _cause(self, group: Group) -> str:
        servers = self._empty.servers
        if group.service is not None:
            return f"no switch can run a task of {self._empty.services[group.service]}"
        if "gpu" in servers.resources and group.allowed is not None and not group.allowed.any():
            return "no server has a GPU of the models that a task names"
        # [resource], or one more if it needs GPUs and no server has any
        exceeds = [*map(gt, group.need, servers.capacity.max(axis=1)), bool(group.filters)]
        if not any(exceeds):
            return "no server has all that a task needs"
        resource = ("CPU", "memory", "GPUs")[min(exceeds.index(True), 2)]
        return f"a task needs more {resource} than a server has"
