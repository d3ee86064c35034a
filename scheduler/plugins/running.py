"""The tasks that run on servers, their likely run times, and what each tenant holds."""

from collections import Counter
from dataclasses import dataclass, field

from hire.common.types import Ints
from hire.scheduler.framework.composition import Plugin
from hire.scheduler.framework.policy import Ended
from hire.scheduler.model.jobs import Group, Job
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.plugins.run_times import RunTimes

LEAST_SIZE = 1e-6
"""Of a task, in servers."""


@dataclass(eq=False, slots=True)
class Track:
    """What is known of one server group's tasks."""

    group: Group
    waves: dict[int, Counter[int]] = field(default_factory=dict)
    """Running tasks by start, oldest first, and by server. Copies and their originals are left out."""
    run_ms: int | None = None
    """Of the fastest that has finished. A group's tasks are alike, so the others were held up."""
    watched_for: int | None = None
    """The `run_ms` for which speculation last set its timers."""

    def drop(self, start: int, servers: list[int]) -> None:
        if start in self.waves:
            self.waves[start] -= Counter(servers)
            if not self.waves[start]:
                del self.waves[start]


class RunningTasks(Plugin):
    """Follows the events for the plug-ins that order, share and speculate. It must come before them."""

    def on_start(self, cluster: Cluster) -> None:
        self._servers = cluster.servers
        self.run_times = RunTimes()
        self.tracks: dict[Job, dict[Group, Track]] = {}
        self.held: dict[str, float] = {}
        """In servers, by tenant."""

    def size(self, group: Group) -> float:
        """Of one task, in servers."""
        return max(self._servers.task_size(group), LEAST_SIZE)

    def track(self, group: Group) -> Track | None:
        """None for a group that has started no task on a server."""
        return self.tracks[group.job].get(group) if group.job in self.tracks else None

    def expected_ms(self, group: Group, now: int) -> float:
        """The whole run time of one of its tasks, on a healthy server."""
        track = self.track(group)
        if track and track.run_ms:
            return track.run_ms
        return self.run_times.expected_ms(group, now - next(iter(track.waves), now) if track else 0)

    def on_placement(self, group: Group, machines: Ints, start: int) -> None:
        if not group.on_switches:
            track = self.track(group) or self.tracks.setdefault(group.job, {}).setdefault(group, Track(group))
            track.waves.setdefault(start, Counter()).update(machines.tolist())
            self.count(group, len(machines))

    def ended(self, tasks: Ended) -> None:
        if track := self.track(tasks.group):
            track.drop(tasks.start, tasks.machines.tolist())
            self.count(tasks.group, -len(tasks.machines))
            if tasks.finished:
                run_ms = max(tasks.end - tasks.start, 1)
                if track.run_ms is None:
                    self.run_times.learn(tasks.group, run_ms)
                track.run_ms = min(run_ms, track.run_ms or run_ms)

    def on_departure(self, job: Job) -> None:
        self.tracks.pop(job, None)
        self.run_times.forget(job)

    def count(self, group: Group, change: int) -> None:
        """The group's tenant holds so many more of its tasks, or fewer."""
        tenant = group.job.tenant
        if (held := self.held.pop(tenant, 0) + change * self.size(group)) > LEAST_SIZE / 10:
            self.held[tenant] = held
