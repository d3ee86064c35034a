"""The frame of a retrofitted scheduler: it orders groups and picks machines, and the queue does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from random import Random
from typing import Annotated

from hire.scheduler.framework.policy import Events
from hire.scheduler.model import REST_MS, Cluster, Decisions, Group, Job
from hire.scheduler.policies.baselines.queue import JobState, QueueEntry, SchedulingQueue


class Baseline(Events, ABC):
    """A scheduler that takes groups from a `SchedulingQueue`, a decision at a time."""

    shared_per_task = True
    pauses_when_full = True
    timeouts = False

    def __init__(
        self, seed: Annotated[int, "Draws the order of a job's groups, and any lottery"] = 0
    ) -> None:
        self._seed = seed

    @abstractmethod
    def enqueue(self, group: Group, state: JobState) -> QueueEntry:
        """A group has arrived, or its job has restarted. The ledger may not show that yet."""

    @abstractmethod
    def decide(self) -> bool:
        """Tell the queue this round's placements and think time. Returns whether to go on at once."""

    def on_start(self, cluster: Cluster) -> None:
        self.cluster, self.random = cluster, Random(self._seed)
        self.queue = SchedulingQueue(cluster, self.enqueue, self.timeouts, self.random)

    def on_arrival(self, job: Job) -> None:
        self.queue.expect(job)

    def on_requeue(self, group: Group) -> None:
        self.queue.expect(group.job)

    def on_departure(self, job: Job) -> None:
        self.queue.forget(job)

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        self.queue.begin_round(pending, now)
        decisions = self.queue.decisions
        # A restart gets a round to itself, so that the ledger shows it before anything is placed.
        if not decisions.restarts and not self.decide():
            decisions.backoff_ms = REST_MS
        decisions.wake_at = self.queue.timers.next_time()
        return decisions
