"""The tasks that run on servers, their likely run times, and what each tenant holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hire.common.types import Ints
from hire.scheduler.framework.composition import PolicyPlugin
from hire.scheduler.framework.policy import Ended
from hire.scheduler.model import Cluster, Group, Job, count_each
from hire.scheduler.model.pools import LEAST_SIZE
from hire.scheduler.plugins.run_times import RunTimes


@dataclass(eq=False, slots=True)
class Track:
    """What is known of one server group's tasks."""

    group: Group
    waves: dict[int, dict[int, int]] = field(default_factory=dict)
    """Running tasks by start, oldest first, and by server. Copies and their originals are left out."""
    run_ms: int | None = None
    """Of the fastest that has finished. A group's tasks are alike, so the others were held up."""
    watched_for: int | None = None
    """The `run_ms` for which speculation last set its timers."""

    def count(self, start: int, tasks: Mapping[int, int], change: int) -> None:
        """Add (`change` 1) or remove (-1) tasks, by server, that began at `start`."""
        wave = self.waves.setdefault(start, {})
        for server, number in tasks.items():
            wave[server] = wave.get(server, 0) + change * number
            if wave[server] <= 0:
                del wave[server]
        if not wave:
            del self.waves[start]


class RunningTasks(PolicyPlugin):
    """Follows the events for the plug-ins that order, share and speculate. It must come before them."""

    def on_start(self, cluster: Cluster) -> None:
        self.size = cluster.servers.task_size
        self.run_times = RunTimes()
        self.tracks: dict[Job, dict[Group, Track]] = {}
        self.held: dict[str, float] = {}
        """In servers, by tenant."""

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
            track.count(start, count_each(machines), +1)
            self.count(group, len(machines))

    def ended(self, tasks: Ended) -> None:
        if track := self.track(tasks.group):
            track.count(tasks.start, count_each(tasks.machines), -1)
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
