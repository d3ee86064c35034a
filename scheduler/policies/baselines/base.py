"""The frame of a retrofitted scheduler: it queues groups and picks machines, and the desk does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from random import Random

from hire.scheduler.framework.policy import Decisions
from hire.scheduler.model.jobs import Group, Job
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.policies.baselines.queue import Case, Desk, Entry

REST_MS = 25_000
"""With nothing to do. An arrival, a release or a timer ends it."""


class Scheduler(ABC):
    """The queues of one cluster."""

    def __init__(self, cluster: Cluster, timeouts: bool, random: Random) -> None:
        self.cluster = cluster
        self.random = random
        self.desk = Desk(self.enqueue, timeouts, random)

    @abstractmethod
    def enqueue(self, group: Group, case: Case) -> Entry:
        """A group has arrived, or its job has restarted. The ledger may not show that yet."""

    @abstractmethod
    def decide(self) -> bool:
        """Tell the desk this round's placements and think time. Returns whether to go on at once."""


class Rival(ABC):
    """A policy made of a `Scheduler`. `seed` draws the order of a job's groups, and any other lottery."""

    shared_per_task = True
    timeouts = False

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed
        self._scheduler: Scheduler | None = None

    @abstractmethod
    def scheduler(self, cluster: Cluster, random: Random) -> Scheduler: ...

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        if self._scheduler is None or self._scheduler.cluster is not cluster:
            self._scheduler = self.scheduler(cluster, Random(self._seed))
        desk = self._scheduler.desk
        desk.begin_round(pending, now, cluster.losses)
        decisions = desk.decisions
        # A restart gets a round to itself, so that the ledger shows it before anything is placed.
        if not decisions.restarts and not self._scheduler.decide():
            decisions.backoff_ms = REST_MS
        decisions.wake_at = desk.timers.next_time()
        return decisions
