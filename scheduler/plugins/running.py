"""The groups that run: how long they will take, and whether they keep to their stated durations."""

import heapq
from dataclasses import dataclass
from itertools import count

from hire.common.types import Ints
from hire.scheduler.framework.composition import PolicyPlugin, Round
from hire.scheduler.framework.policy import Ended
from hire.scheduler.model import Cluster, Flavor, Group, Job
from hire.scheduler.plugins.run_times import RunTimes

GRACE = 1.25
"""A group has overrun once none of its tasks has finished in so many times its stated duration."""


@dataclass(eq=False, slots=True)
class Track:
    """What is known of one group's tasks."""

    group: Group
    began: int | None = None
    """When the work of its oldest task began. None while none runs or has finished."""
    latest: int = 0
    """The same, of its youngest."""
    moved: bool = False
    """Whether its next tasks go on with work that began elsewhere."""
    run_ms: int | None = None
    """Of the fastest that has finished. A group's tasks are alike, so the others were held up."""
    overrun_bits: int = 0
    """1 once it has overrun, and 1 more whenever its run time has doubled since."""
    number: int = -1
    """Its key in `RunningTasks._watched`."""


@dataclass(slots=True)
class _Record:
    """Sums over one tenant's groups with a stated duration, each weighted by its width in servers."""

    width: float = 0
    overrun_bits: float = 0


class RunningTasks(PolicyPlugin):
    """Follows the events for the plug-ins that order, share, move and speculate. It must come before them."""

    def on_start(self, cluster: Cluster) -> None:
        self.size = cluster.servers.task_size
        self.run_times = RunTimes()
        self.tracks: dict[Job, dict[Group, Track]] = {}
        self.overrun_bits: dict[Job, int] = {}
        """The most of any of the job's groups."""
        self.overran: list[Job] = []
        """The jobs whose `overrun_bits` have risen since the last round."""
        self._records: dict[str, _Record] = {}
        self._deadlines: list[tuple[float, int]] = []
        """A heap, by when each of `_watched` gains a bit."""
        self._watched: dict[int, Track] = {}
        """By number: the groups that run with a stated duration, and of which no task has finished."""
        self._numbers = count()

    def track(self, group: Group) -> Track | None:
        """None for a group that has started no task."""
        return self.tracks[group.job].get(group) if group.job in self.tracks else None

    def expected_ms(self, group: Group, now: int) -> float:
        """The whole run time of one of its tasks. One that has overrun is expected to take as long again."""
        track = self.track(group)
        if track is None or track.began is None:
            return self.run_times.expected_ms(group, 0)
        if track.run_ms:
            return track.run_ms
        ran_ms = now - track.began
        overran = group.duration is not None and ran_ms > GRACE * group.duration
        return max(self.run_times.expected_ms(group, ran_ms), 2 * ran_ms * overran)

    def remaining_ms(self, work: Flavor | Group, now: int) -> float:
        """Until its last running task is expected to end. A flavor goes by its server groups, if any."""
        if isinstance(work, Flavor):
            groups = [
                group for group in work.groups if group.running and not group.on_switches
            ] or work.groups
            return max(self.remaining_ms(group, now) for group in groups)
        track = self.track(work)
        return max(self.expected_ms(work, now) - (now - track.latest if track else 0), 0)

    def tenant_bits(self, tenant: str) -> float:
        """The mean `overrun_bits` of its groups.

        `RunTimes` only corrects an understatement, and only afterwards. This is what makes it a loss.
        """
        return record.overrun_bits / record.width if (record := self._records.get(tenant)) else 0

    def prepare(self, round: Round) -> None:
        self.overran = []
        while self._deadlines and self._deadlines[0][0] < round.now:
            deadline, number = heapq.heappop(self._deadlines)
            if (track := self._watched.get(number)) and track.began is not None:
                group, job = track.group, track.group.job
                track.overrun_bits += 1
                self._records[job.tenant].overrun_bits += group.count * self.size(group)
                self.overrun_bits[job] = max(self.overrun_bits.get(job, 0), track.overrun_bits)
                self.overran.append(job)
                heapq.heappush(self._deadlines, (2 * deadline - track.began, number))

    def finish(self, round: Round) -> None:
        for move in round.decisions.moves:
            tracks = filter(None, map(self.track, move.source.groups))
            began = min([track.began for track in tracks if track.began is not None], default=round.now)
            bits = self.overrun_bits.get(move.source.groups[0].job, 0)
            for group, _ in move.placements:
                track = self._new_track(group)
                track.latest, track.moved, track.overrun_bits = began, True, bits

    def on_placement(self, group: Group, machines: Ints, start: int) -> None:
        track = self.track(group) or self._new_track(group)
        if not track.moved:
            track.latest = start
        track.moved = False
        if track.began is None:
            track.began = began = track.latest
            if group.duration and not group.on_switches:
                record = self._records.get(tenant := group.job.tenant)
                (record or self._records.setdefault(tenant, _Record())).width += group.count * self.size(
                    group
                )
                deadline = began + GRACE * group.duration * 2**track.overrun_bits
                track.number = next(self._numbers)
                self._watched[track.number] = track
                heapq.heappush(self._deadlines, (deadline, track.number))

    def ended(self, tasks: Ended) -> None:
        group = tasks.group
        if (track := self.track(group)) is None:
            return
        if tasks.finished and not group.on_switches:
            # A moved task started after its work began.
            run_ms = max(tasks.end - min(tasks.start, track.latest), 1)
            if track.run_ms is None:
                self.run_times.learn(group, run_ms)
                self._watched.pop(track.number, None)
            track.run_ms = min(run_ms, track.run_ms or run_ms)
        elif track.run_ms is None and not group.running:
            track.began = None
            self._watched.pop(track.number, None)

    def on_departure(self, job: Job) -> None:
        for track in self.tracks.pop(job, {}).values():
            self._watched.pop(track.number, None)
        self.overrun_bits.pop(job, None)
        self.run_times.forget(job)

    def _new_track(self, group: Group) -> Track:
        track = self.tracks.setdefault(group.job, {})[group] = Track(group)
        return track
