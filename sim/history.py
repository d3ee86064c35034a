"""What has happened to a job so far, and whether anything can."""

from dataclasses import dataclass, field

from hire.scheduler.jobs import Group, Job
from hire.scheduler.ledger import CPU, MEM, Cluster
from hire.topologies.graph import Ints


@dataclass(eq=False, slots=True)
class Stint:
    """A group's tasks since it arrived, or since its job was last withdrawn."""

    group: Group
    machines: list[Ints] = field(default_factory=list)
    last_start: int = 0
    void: bool = False
    """Its tasks were killed."""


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
    true_durations: dict[Group, int] = field(default_factory=dict)
    """Of the groups whose own `duration` is only an estimate."""

    def duration(self, group: Group) -> int | None:
        return self.true_durations.get(group, group.duration)

    def started(self, group: Group, machines: Ints, time: int) -> Stint:
        stint = self.stints.get(group) or self.stints.setdefault(group, Stint(group))
        stint.machines.append(machines)
        stint.last_start = time
        self.starts[group] = self.starts.get(group, 0) + len(machines)
        self.running += len(machines)
        return stint

    def killed(self, group: Group, tasks: int) -> None:
        if stint := self.stints.pop(group, None):
            stint.void = True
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
