"""What the policy has started on servers, and has not yet seen end."""

from collections import Counter
from dataclasses import dataclass, field

from hire.scheduler.framework.policy import Ended
from hire.scheduler.model.jobs import Group, Job
from hire.scheduler.model.ledger import CPU, MEM, Cluster
from hire.scheduler.plugins.run_times import RunTimes


@dataclass(eq=False, slots=True)
class Track:
    """One group's tasks."""

    group: Group
    running: int = 0
    waves: dict[int, Counter[int]] = field(default_factory=dict)
    """By their start, oldest first, and then by server. Those with a copy, and copies, are left out."""
    run_ms: int | None = None
    """Of the fastest that has finished. A group's tasks are alike, so the others were held up."""
    watched_for: int | None = None
    """The run time by which its waves were last given a time to be late."""


class Running:
    def __init__(self, cluster: Cluster) -> None:
        self._server: list[int] = cluster.server_capacity[0].tolist()
        self.run_times = RunTimes()
        self.tracks: dict[Job, dict[Group, Track]] = {}
        self.homes: dict[Job, int] = {}
        """The rack around which each job gathers."""
        self.held: dict[str, float] = {}
        """Servers' worth, by tenant."""
        self._told_of_ends = False

    def size(self, group: Group) -> float:
        """Of one task: the larger of its shares of a server."""
        return max(group.demand[CPU] / self._server[CPU], group.demand[MEM] / self._server[MEM], 1e-6)

    def expected_ms(self, group: Group, now: int) -> float:
        """The whole run time of one of its tasks, on a healthy server."""
        track = self.tracks[group.job].get(group) if group.job in self.tracks else None
        if track and track.run_ms:
            return track.run_ms
        return self.run_times.expected_ms(group, now - next(iter(track.waves), now) if track else 0)

    def started(self, group: Group, servers: list[int], start: int) -> Track:
        tracks = self.tracks.setdefault(group.job, {})
        track = tracks.get(group) or tracks.setdefault(group, Track(group))
        track.waves[start] = Counter(servers)
        self._count(track, len(servers))
        return track

    def copied(self, track: Track, start: int, server: int) -> None:
        _leave(track, start, Counter([server]))
        self._count(track, 1)

    def ended(self, tasks: Ended) -> Track | None:
        """None for tasks on switches."""
        self._told_of_ends = True
        group, job = tasks.group, tasks.group.job
        if track := self.tracks.get(job, {}).get(group):
            _leave(track, tasks.start, Counter(tasks.machines.tolist()))
            self._count(track, -len(tasks.machines))
            if tasks.finished:
                run_ms = max(tasks.end - tasks.start, 1)
                if track.run_ms is None:
                    self.run_times.learn(group, run_ms)
                track.run_ms = min(run_ms, track.run_ms or run_ms)
        if not group.running and job.fully_placed and not any(other.running for other in job.groups):
            self._forget(job)
        return track

    def catch_up(self) -> None:
        """Where nobody tells of ends, as when live, the ledger shows what has been released."""
        if self._told_of_ends:
            return
        for job in list(self.tracks | self.homes):
            for track in self.tracks.get(job, {}).values():
                self._count(track, sum(track.group.running.values()) - track.running)
            if not any(group.running for group in job.groups):
                self._forget(job)

    def _count(self, track: Track, change: int) -> None:
        track.running += change
        tenant = track.group.job.tenant
        if (held := self.held.pop(tenant, 0) + change * self.size(track.group)) > 1e-7:
            self.held[tenant] = held

    def _forget(self, job: Job) -> None:
        self.tracks.pop(job, None)
        self.homes.pop(job, None)
        self.run_times.forget(job)


def _leave(track: Track, start: int, servers: Counter[int]) -> None:
    if start in track.waves:
        track.waves[start] -= servers
        if not track.waves[start]:
            del track.waves[start]
