"""The event loop: jobs arrive, a policy holds rounds, tasks end, servers slow down or fail."""

import heapq
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from hire.scheduler.framework.policy import Policy, PolicyRunner
from hire.scheduler.model import MOVE_PAUSE_MS, Cluster, Decisions, Gang, Group, Job, Move
from hire.sim.engine.gangs import GangQueue
from hire.sim.engine.history import JobHistory, Screen
from hire.sim.engine.injection import FaultInjector
from hire.sim.engine.progress import Batch, Fate, Progress, Slowdowns, share_done
from hire.sim.engine.runtime import tuned_runtime
from hire.sim.engine.stages import Stage, Stages
from hire.sim.models.estimates import Tenants
from hire.sim.models.faults import Fault, Outage, Slowness
from hire.sim.network.carrier import Carrier
from hire.sim.results.recorder import JobOutcome, Recorder

PAUSE_ABOVE = 0.98
"""As published, no round starts while the servers are fuller than this."""
SAMPLE_MS = 60_000
STALL_MS = 3_600_000
"""A run with no end stops once nothing is due and its rounds have achieved nothing for this long.

Its faults cease once every job has arrived, and for as long no task has had a hope of finishing.
"""
HOPELESS_LOSSES = 20
"""For each task of a group."""
_GANG = attrgetter("gang")


class Rules(NamedTuple):
    """What a run changes in how jobs are played."""

    precedence: bool = False
    think_ms: int | None = None
    """Replaces the policy's own, in each round that takes time or decides something."""
    pause: bool = False
    """Pause above `PAUSE_ABOVE`, even if the policy does not ask for it."""


class Engine:
    """Plays jobs through a policy. Events are ordered by time, and then by when they were scheduled.

    A round claims resources when it starts. Its tasks start, and the next round may, when it ends.
    """

    def __init__(
        self,
        cluster: Cluster,
        policy: Policy,
        jobs: Iterator[Job],
        recorder: Recorder,
        start: int,
        tenants: Tenants | None = None,
        faults: Iterator[Fault] | None = None,
        slowdowns: Slowdowns | None = None,
        rules: Rules = Rules(),  # noqa: B008 (it is immutable)
        network: Carrier | None = None,
        wait: Callable[[int], None] | None = None,
    ) -> None:
        """`wait` is called before the clock is set to a time, and may hold the run to real time."""
        self._wait = wait
        self._cluster = cluster
        self._screen = Screen(cluster.emptied())
        self._policy = policy
        self._runner = PolicyRunner(policy, cluster)
        self._rules = rules
        self._pauses = rules.pause or getattr(policy, "pauses_when_full", False)
        self._gangs = GangQueue(cluster, getattr(policy, "gang_order", None))
        self._jobs = jobs
        self._progress = Progress(self._at, self._tasks_end, faults is not None, slowdowns, self._paced)
        self._faults: FaultInjector | None = None
        if faults is not None:
            self._faults = FaultInjector(
                faults, cluster, self._progress, self._at, self._faults_go_on, self._struck
            )
        self._network = network
        self._network_alarm: tuple[int, int, Callable[[], None]] | None = None
        """Its one entry in `_events`."""
        self._tenants = tenants or Tenants()
        self._recorder = recorder
        self._detail = recorder.detail
        self._now = self._changed_at = self._sample_at = start
        self._events: list[tuple[int, int, Callable[[], None]]] = []
        self._order = count()
        self._histories: dict[Job, JobHistory] = {}
        self._pending: dict[Job, int] = {}
        """Each with its place in the order of arrival."""
        self._in_order = True
        self._rest_until: float = start
        self._timer: float = math.inf
        self._more_jobs = True
        self._faults_until: float = start

    @tuned_runtime()
    def run(self, end: int | None = None) -> int:
        """Run up to and including `end`, or until nothing more can happen. Returns the time reached."""
        last = math.inf if end is None else end
        self._faults_until = self._now if end is None else math.inf
        self._expect_next_job()
        if self._faults:
            self._faults.expect_next()
        time: float = self._now
        while time <= last and time < math.inf and not self._only_faults_remain():
            self._advance(int(time))
            if self._gangs.changed:
                for gang in self._gangs.admit(self._now):
                    self._submit(self._stage_of(gang))
                if self._detail:
                    self._detail.gangs_wait(self._gangs.queued, self._now)
            time = self._round() if self._next_round() <= time else self._next_change()
            if self._detail:
                self._detail.look(self._now, self._pauses and self._next_round() == math.inf)
        end = self._changed_at if end is None else end
        self._advance(end)
        if self._network:
            self._network.close(end)
        waiting = {*self._pending, *(group.job for group in self._gangs.queued)}
        for history in self._histories.values():
            state: JobOutcome = "waiting" if history.job in waiting else "running"
            self._recorder.job(history, state, end, running=self._progress.running)
        self._recorder.close()
        return end

    def _only_faults_remain(self) -> bool:
        return self._faults is not None and not self._more_jobs and not self._histories

    def _next_round(self) -> float:
        # A gang that is partly placed would wait for ever for room that it holds itself.
        if self._pauses and max(self._cluster.server_loads) > PAUSE_ABOVE and not self._gangs.admitted:
            return math.inf
        return min(self._timer, self._rest_until) if self._pending else self._timer

    def _next_change(self) -> float:
        return min(self._next_round(), self._events[0][0] if self._events else math.inf)

    def _at(self, time: int, action: Callable[[], None]) -> None:
        heapq.heappush(self._events, (time, next(self._order), action))

    def _advance(self, time: int) -> None:
        events = self._events
        while events and events[0][0] <= time:
            if self._wait:
                self._wait(events[0][0])
            self._now, _, action = heapq.heappop(events)
            if self._sample_at < self._now:
                self._sample_before(self._now)
            action()
        if self._wait:
            self._wait(time)
        self._sample_before(time + 1)
        self._now = time

    def _sample_before(self, time: int) -> None:
        if times := range(self._sample_at, time, SAMPLE_MS):
            self._recorder.sample(times, self._histories, self._pending, self._gangs.queued)
            self._sample_at = times[-1] + SAMPLE_MS

    def _round(self) -> float:
        """Hold one. Returns when it ends, or never if the run has stalled."""
        if not self._in_order:
            self._pending = dict(sorted(self._pending.items(), key=lambda item: item[1]))
            self._in_order = True
        decisions = self._recorder.round(self._policy, self._pending.keys(), self._now, self._rules.think_ms)
        end = self._now + decisions.think_ms
        if self._carry_out(decisions, end):
            self._changed_at = self._now
        elif not self._events and self._now - self._changed_at > STALL_MS:
            return math.inf
        elif not decisions.think_ms and not decisions.backoff_ms:
            decisions.backoff_ms = STALL_MS
        self._rest_until = end + decisions.backoff_ms
        self._timer = math.inf if decisions.wake_at is None else decisions.wake_at
        return max(end, self._now + 1)

    def _carry_out(self, decisions: Decisions, start: int) -> bool:
        """Returns whether there was anything to do."""
        if decisions.moves:
            self._runner.move(decisions.moves)
            self._runner.route(decisions)
            for move in decisions.moves:
                self._move(move, start + MOVE_PAUSE_MS)
        killed = self._runner.apply(decisions, start)
        touched = dict.fromkeys(flavor.groups[0].job for flavor in decisions.choices)
        for group, machines in decisions.placements:
            if len(machines):
                history = self._histories[group.job]
                history.started(group, machines, start)
                duration = history.true_durations.get(group, group.duration)
                self._progress.start(group, machines, start, None if group.gang else duration)
                if duration is None:
                    self._gangs.never_ends(group)
                touched[group.job] = None
        for group, machines in killed.items():
            self._histories[group.job].killed(group, len(machines))
            self._progress.kill(group, self._now)
            self._gangs.interrupted(group)
            touched[group.job] = None
        for copy in decisions.copies:
            self._progress.copy(copy, start)
            self._cluster.claim_copy(copy.group, copy.server)
            self._histories[copy.group.job].copied(copy.group)
            touched[copy.group.job] = None
        for job in touched:
            self._review(job)
        for gang in self._gangs.complete() if touched and self._gangs.admitted else ():
            for group in gang.groups:
                self._begin(group, start)
        return bool(touched)

    def _move(self, move: Move, resume_at: int) -> None:
        """The ledger has made the move. The composite does no work from now until `resume_at`."""
        first = move.source.groups[0]
        history, progress = self._histories[first.job], self._progress
        share = self._network.suspend(move.source, self._now) if self._network else None
        # Traffic ends the tasks that carry it, and a gang's have no end until it is whole.
        timed = share is None and first.gang not in self._gangs.admitted
        batches = (batch for group in move.source.groups for batch in progress.running(group))
        done = share_done(batches, self._now) if share is None else share
        start = resume_at - round(done * (history.duration(move.placements[0].group) or 0))
        self._recorder.move(move, self._now)
        history.moved(move, done)
        for group in move.leaving:
            progress.kill(group, self._now)
        for group in move.target.groups if timed else ():
            progress.pause(group, self._now, resume_at)
        for placement in move.placements:
            duration = history.duration(placement.group)
            progress.resume(placement, start, duration if timed else None, done, resume_at)
            if duration is None:
                self._gangs.never_ends(placement.group)
        self._runner.resume(move, start)
        self._gangs.room_changed()
        if self._network and share is not None:
            self._network.resume(move.target, resume_at, history.duration)
            for group in move.target.groups:
                self._paced(group)

    def _begin(self, group: Group, start: int) -> None:
        """The last task of the group's gang has been placed."""
        duration = self._histories[group.job].duration
        if self._network and self._network.begin(group, start, duration):
            self._progress.begin(group, start, None)
            self._paced(group)
        else:
            self._progress.begin(group, start, duration(group))

    def _paced(self, group: Group) -> None:
        if self._network:
            self._network.pace(group, self._progress.slowdown, self._now)
            self._wake_network(self._now)

    def _wake_network(self, time: float) -> None:
        if self._network_alarm and self._network_alarm[0] != time:
            self._events.remove(self._network_alarm)
            heapq.heapify(self._events)
            self._network_alarm = None
        if not self._network_alarm and time < math.inf:
            self._network_alarm = int(time), next(self._order), self._play_network
            heapq.heappush(self._events, self._network_alarm)

    def _play_network(self) -> None:
        """Tasks with traffic have no end of their own, and finish here."""
        assert self._network
        self._network_alarm = None
        for group in self._network.play(self._now):
            self._progress.kill(group, self._now, Fate.FINISHED)
        self._wake_network(self._network.next_event())

    def _review(self, job: Job) -> None:
        if self._detail:
            self._detail.changed(job, self._now)
        if not job.is_pending(self._now):
            self._pending.pop(job, None)
        elif job not in self._pending:
            number = self._histories[job].number
            self._in_order &= not self._pending or next(reversed(self._pending.values())) < number
            self._pending[job] = number

    def _something_changed(self) -> None:
        self._rest_until = self._changed_at = self._now

    def _work_goes_on(self) -> None:
        self._rest_until = self._changed_at = self._now
        if self._faults:
            self._faults_until = max(self._faults_until, self._now + STALL_MS)

    def _expect_next_job(self) -> None:
        if (job := next(self._jobs, None)) is not None:
            self._at(job.arrival, partial(self._job_arrives, job))
        else:
            self._more_jobs = False

    def _job_arrives(self, job: Job) -> None:
        self._expect_next_job()
        history = JobHistory(job, next(self._order), true_durations=self._tenants.submit(job))
        reason = self._screen.never_fits(job)
        if not reason and (self._rules.precedence or any(map(_GANG, job.groups))):
            reason = self._gangs.screen(job)
            history.stages = Stages(job, self._rules.precedence)
            reason = reason or history.stages.fault
        if reason:
            self._recorder.job(history, "rejected", self._now, reason)
            return
        self._histories[job] = history
        if history.stages:
            self._free(history.stages.roots)
        else:
            self._announce(job, job.groups)

    def _free(self, stages: list[Stage]) -> None:
        """Nothing comes before these any more."""
        for stage in stages:
            if stage.arrival > self._now:
                self._at(stage.arrival, partial(self._free, [stage]))
                continue
            stage.become_ready(self._now)
            if stage.gang:
                self._gangs.add(stage.gang, self._now)
            else:
                self._submit(stage)

    def _stage_of(self, gang: Gang) -> Stage:
        stages = self._histories[gang.groups[0].job].stages
        assert stages
        return stages.of[gang.groups[0]]

    def _submit(self, stage: Stage) -> None:
        stage.show(self._now)
        self._announce(stage.job, stage.groups)

    def _announce(self, job: Job, groups: list[Group]) -> None:
        """Tell the policy of these groups of the job."""
        history = self._histories[job]
        if history.announced:
            for group in groups:
                self._runner.requeue(group, 0)
        else:
            history.announced = True
            self._runner.arrived(job)
        for arrival in sorted({group.arrival for group in groups} - {self._now}):
            self._at(arrival, partial(self._groups_arrive, job))
        self._groups_arrive(job)

    def _groups_arrive(self, job: Job) -> None:
        self._work_goes_on()
        self._review(job)

    def _tasks_end(self, batch: Batch, fate: Fate) -> None:
        if self._detail:
            self._detail.ended(batch, fate, self._now)
        if self._network and batch.group.exchanges and fate is not Fate.FINISHED:
            self._network.stop(batch.group, self._now)
            self._wake_network(self._now)
        if fate is not Fate.KILLED:
            self._release(batch, fate)
        if self._runner.ended(batch.group, batch.machines, batch.start, self._now, fate is Fate.FINISHED):
            self._timer = self._now
        if batch.group.job not in self._histories:
            self._runner.departed(batch.group.job)

    def _release(self, batch: Batch, fate: Fate) -> None:
        job = batch.group.job
        self._cluster.vacate(batch.group, batch.machines)
        history = self._histories[job]
        history.ended(batch, fate, self._now)
        self._gangs.room_changed()
        if fate is Fate.FINISHED:
            self._work_goes_on()
            if history.stages:
                self._free(history.stages.after(batch.group))
            if not history.running and (history.stages.finished if history.stages else job.fully_placed):
                self._recorder.job(self._histories.pop(job), "finished", self._now)
        elif fate is Fate.LOST and not batch.rival:
            self._something_changed()
            if self._may_finish(batch.group):
                self._work_goes_on()
            self._runner.requeue(batch.group, len(batch.machines))
            self._review(job)

    def _may_finish(self, group: Group) -> bool:
        history = self._histories[group.job]
        return (
            history.duration(group) is not None and history.groups[group].lost < HOPELESS_LOSSES * group.count
        )

    def _faults_go_on(self) -> bool:
        hope = map(self._may_finish, self._progress.groups)
        return self._more_jobs or self._now <= self._faults_until or any(hope)

    def _struck(self, fault: Fault, hit: list[Group], broken_links: set[int]) -> None:
        if self._detail:
            self._detail.fault(fault)
        if isinstance(fault, Slowness):
            return
        for gang in dict.fromkeys(g.gang for g in hit if g.gang and g.gang not in self._gangs.admitted):
            self._restart(gang)
        if self._pending and not fault.failed:
            self._something_changed()
        self._gangs.room_changed()
        if self._network and not isinstance(fault, Outage):
            self._network.reroute(broken_links, self._now)
            self._wake_network(self._now)

    def _restart(self, gang: Gang) -> None:
        """A gang at work has lost a task. It loses the others too, and queues again."""
        for group in gang.groups:
            self._progress.kill(group, self._now, Fate.LOST)
        stage = self._stage_of(gang)
        stage.hide()
        self._review(stage.job)
        self._gangs.add(gang, self._now)
