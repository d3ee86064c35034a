"""The frame of a retrofitted scheduler: it orders groups and picks machines, and the queue does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from random import Random
from typing import Annotated

from hire.scheduler.framework.policy import Events
from hire.scheduler.model.decisions import REST_MS, Decisions
from hire.scheduler.model.jobs import Group, Job
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.policies.baselines.queue import JobState, QueueEntry, SchedulingQueue


class BaselineScheduler(ABC):
    """What one baseline knows of one cluster."""

    def __init__(self, cluster: Cluster, timeouts: bool, random: Random) -> None:
        self.cluster = cluster
        self.random = random
        self.queue = SchedulingQueue(cluster, self.enqueue, timeouts, random)

    @abstractmethod
    def enqueue(self, group: Group, state: JobState) -> QueueEntry:
        """A group has arrived, or its job has restarted. The ledger may not show that yet."""

    @abstractmethod
    def decide(self) -> bool:
        """Tell the queue this round's placements and think time. Returns whether to go on at once."""


class Baseline(Events, ABC):
    """A policy made of a `BaselineScheduler`."""

    shared_per_task = True
    timeouts = False

    def __init__(
        self, seed: Annotated[int, "Draws the order of a job's groups, and any other lottery"] = 0
    ) -> None:
        self._seed = seed

    @abstractmethod
    def scheduler(self, cluster: Cluster, random: Random) -> BaselineScheduler: ...

    def on_start(self, cluster: Cluster) -> None:
        self._scheduler = self.scheduler(cluster, Random(self._seed))

    def on_arrival(self, job: Job) -> None:
        self._scheduler.queue.expect(job)

    def on_requeue(self, group: Group) -> None:
        self._scheduler.queue.expect(group.job)

    def on_departure(self, job: Job) -> None:
        self._scheduler.queue.forget(job)

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        queue = self._scheduler.queue
        queue.begin_round(pending, now)
        decisions = queue.decisions
        # A restart gets a round to itself, so that the ledger shows it before anything is placed.
        if not decisions.restarts and not self._scheduler.decide():
            decisions.backoff_ms = REST_MS
        decisions.wake_at = queue.timers.next_time()
        return decisions
