"""The parts of a job that become ready one by one. A policy sees only those that may be placed or run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from hire.scheduler.model import Composite, Gang, Group, Job


@dataclass(eq=False, slots=True)
class Stage:
    """A gang, a composite with all its flavors, or one common group."""

    job: Job
    gang: Gang | None
    groups: list[Group] = field(default_factory=list)
    arrival: int = 0
    """As the trace has it. A gang arrives with its last group."""
    ready: list[int] | None = None
    """[group]: when it had arrived and its parents had finished. None until then."""

    @property
    def composites(self) -> list[Composite]:
        return list(dict.fromkeys(group.flavor.composite for group in self.groups if group.flavor))

    def become_ready(self, now: int) -> None:
        self.ready = [max(group.arrival, now) for group in self.groups]

    def show(self, now: int) -> None:
        """To the policy, its groups arrive no earlier than now."""
        for group in self.groups:
            group.arrival = max(group.arrival, now)
        self.job.groups += self.groups
        self.job.composites += self.composites

    def hide(self) -> None:
        job, composites = self.job, self.composites
        job.groups = [group for group in job.groups if group not in self.groups]
        job.composites = [composite for composite in job.composites if composite not in composites]


class Stages:
    """Takes all groups out of a job. With `precedence`, a link from one stage to another is a dependency."""

    def __init__(self, job: Job, precedence: bool) -> None:
        self._job, self._groups, self._composites = job, job.groups, job.composites
        job.groups, job.composites = [], []
        stages: dict[Gang | Composite | Group, Stage] = {}
        self.of: dict[Group, Stage] = {}
        for group in self._groups:
            unit = group.gang or (group.flavor.composite if group.flavor else group)
            stage = self.of[group] = stages.get(unit) or stages.setdefault(unit, Stage(job, group.gang))
            stage.groups.append(group)
        self._parents: dict[Stage, list[Stage]] = {stage: [] for stage in stages.values()}
        for stage in self._parents:
            stage.arrival = (max if stage.gang else min)(group.arrival for group in stage.groups)
            for group in stage.groups if precedence else ():
                for child in {self.of.get(partner, stage) for partner in group.links} - {stage}:
                    self._parents[child].append(stage)
        self._order = TopologicalSorter(self._parents)
        self.fault: str | None = None
        """Why the job can never finish, if so."""
        try:
            self._order.prepare()
        except CycleError:
            self.fault = "its groups wait for one another"
        self.roots = list(self._order.get_ready())

    @property
    def finished(self) -> bool:
        return not self._order.is_active()

    def after(self, group: Group) -> list[Stage]:
        """Tasks of the group have finished. Returns the stages that waited for nothing else."""
        stage = self.of[group]
        if any(each.running or (each.unplaced and not each.dead) for each in stage.groups):
            return []
        stage.hide()
        self._order.done(stage)
        return list(self._order.get_ready())

    def restore(self, now: int) -> None:
        """Make the job whole again, to be recorded. A group's arrival is then when it became ready."""
        self._job.groups, self._job.composites = self._groups, self._composites
        for stage in self._parents:
            for position, group in enumerate(stage.groups):
                group.arrival = stage.ready[position] if stage.ready else max(group.arrival, now + 1)

    def earliest_end(self, duration: Callable[[Group], int | None]) -> int:
        """Of the job on an unlimited cluster, with the flavors that it took: its critical path."""
        ends: dict[Stage, int] = {}
        for stage in () if self.fault else TopologicalSorter(self._parents).static_order():
            start = max([stage.arrival, *(ends[parent] for parent in self._parents[stage])])
            ends[stage] = start + max((duration(g) or 0 for g in stage.groups if g.materialised), default=0)
        return max(ends.values(), default=0)
