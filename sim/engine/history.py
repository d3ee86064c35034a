"""What has happened to a job so far, and whether anything can."""

from dataclasses import dataclass, field

from hire.common.types import Ints
from hire.scheduler.model.jobs import Group, Job
from hire.scheduler.model.ledger import CPU, MEM, Cluster
from hire.sim.engine.progress import Batch, Fate


@dataclass(eq=False, slots=True)
class Stint:
    """A group's tasks since it arrived, or since its job was last withdrawn."""

    group: Group
    machines: list[Ints] = field(default_factory=list)
    last_start: int = 0
    finished: int = 0
    finished_ms: int = 0
    """The real run times of the finished tasks, summed. A copied task counts from its first start."""


@dataclass(slots=True)
class Mishaps:
    """Of one group's tasks."""

    copies: int = 0
    beaten: int = 0
    lost: int = 0


@dataclass(eq=False, slots=True)
class History:
    job: Job
    number: int
    """Rises in order of arrival."""
    running: int = 0
    stints: dict[Group, Stint] = field(default_factory=dict)
    starts: dict[Group, int] = field(default_factory=dict)
    """Every task that was started, whatever became of it."""
    kills: dict[Group, int] = field(default_factory=dict)
    mishaps: dict[Group, Mishaps] = field(default_factory=dict)
    true_durations: dict[Group, int] = field(default_factory=dict)
    """Of the groups whose own `duration` is only an estimate."""

    def duration(self, group: Group) -> int | None:
        return self.true_durations.get(group, group.duration)

    def started(self, group: Group, machines: Ints, time: int) -> None:
        stint = self.stints.get(group) or self.stints.setdefault(group, Stint(group))
        stint.machines.append(machines)
        stint.last_start = time
        self.starts[group] = self.starts.get(group, 0) + len(machines)
        self.running += len(machines)

    def copied(self, group: Group) -> None:
        self.starts[group] += 1
        self.running += 1
        self.mishaps.setdefault(group, Mishaps()).copies += 1

    def ended(self, batch: Batch, fate: Fate, now: int) -> None:
        """Of tasks that were not killed."""
        tasks = len(batch.machines)
        self.running -= tasks
        if fate is Fate.FINISHED:
            stint = self.stints[batch.group]
            stint.finished += tasks
            stint.finished_ms += tasks * (now - batch.start + batch.head_start)
        elif fate is Fate.LOST:
            self.mishaps.setdefault(batch.group, Mishaps()).lost += tasks
        else:
            self.mishaps[batch.group].beaten += tasks

    def killed(self, group: Group, tasks: int) -> None:
        self.stints.pop(group, None)
        self.kills[group] = self.kills.get(group, 0) + tasks
        self.running -= tasks


def never_fits(job: Job, empty: Cluster) -> str | None:
    """Why the job could not be placed even on an empty cluster, if so."""
    cpu, mem = empty.server_capacity[0].tolist()

    def obstacle(groups: list[Group]) -> str | None:
        for group in groups:
            if group.service is not None:
                if not empty.fits(group).any():
                    return f"no switch can run a task of {empty.services[group.service]}"
            elif group.demand[CPU] > cpu:
                return "a task needs more CPU than a server has"
            elif group.demand[MEM] > mem:
                return "a task needs more memory than a server has"
        return None

    for composite in job.composites:
        if all(obstacle(flavor.groups) for flavor in composite.flavors):
            return obstacle(composite.flavors[0].groups)
    return obstacle([group for group in job.groups if group.flavor is None])
