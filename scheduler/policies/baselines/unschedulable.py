"""Groups that found no room. As published they poll on a beat; here they skip each look that must fail."""

from typing import Generic, NamedTuple, TypeVar

from hire.common.types import Ints
from hire.scheduler.model import Cluster, Pool, tasks_that_fit
from hire.scheduler.policies.baselines.machines import PoolChanges
from hire.scheduler.policies.baselines.queue import QueueEntry

Waiter = TypeVar("Waiter", bound=QueueEntry)
_TIDY_EVERY = 32
"""Those who wait for a service that no switch has room for would otherwise pile up."""


class _Wait(NamedTuple):
    since: int
    machines: Ints | None
    """Those that it may use. None for all."""


def _drop_closed(waiters: dict[Waiter, _Wait]) -> None:
    for entry in [entry for entry in waiters if not entry.open]:
        del waiters[entry]


class UnschedulableQueue(Generic[Waiter]):
    """Holds each until a machine that it may use gains room."""

    def __init__(self, cluster: Cluster, beat_ms: int) -> None:
        self._cluster = cluster
        self._beat_ms = beat_ms
        self._changes: dict[Pool, PoolChanges] = {
            pool: PoolChanges(pool) for pool in (cluster.servers, cluster.switches)
        }
        self._waiting: dict[Pool, dict[int | None, dict[Waiter, _Wait]]] = {
            pool: {} for pool in self._changes
        }
        """By service."""

    def __contains__(self, entry: QueueEntry) -> bool:
        return entry in self._waiting[self._cluster.pool(entry.group)].get(entry.group.service, ())

    def add(self, entry: Waiter, machines: Ints | None, now: int) -> None:
        """It has just found no room on `machines`."""
        pool = self._cluster.pool(entry.group)
        if not self._waiting[pool]:
            self._changes[pool].take()
        waiters = self._waiting[pool].setdefault(entry.group.service, {})
        waiters[entry] = _Wait(now, machines)
        if len(waiters) % _TIDY_EVERY == 0:
            _drop_closed(waiters)

    def wake(self, now: int) -> list[tuple[int, Waiter]]:
        """For each machine with new room, the waiter that would see it first, and the time of that look.

        The machine stays marked, so whoever comes second is woken by the next call if room is left.
        """
        woken = []
        for pool, by_service in self._waiting.items():
            for machine in self._changes[pool].take() if by_service else ():
                if first := self._first_to_see(pool, machine, now):
                    entry = first[1]
                    del by_service[entry.group.service][entry]
                    self._changes[pool].mark(machine)
                    woken.append(first)
        return woken

    def _first_to_see(self, pool: Pool, machine: int, now: int) -> tuple[int, Waiter] | None:
        looks = []
        by_service = self._waiting[pool]
        for service, waiters in list(by_service.items()):
            if service is not None and not self._cluster.switches.has_slot(service, machine):
                continue
            available = pool.available(next(iter(waiters)).group)[:, machine].tolist() if waiters else []
            _drop_closed(waiters)
            for entry, wait in waiters.items():
                if tasks_that_fit(available, entry.group.demand, 1):
                    looks.append((now + self._beat_ms - (now - wait.since) % self._beat_ms, entry, wait))
            if not waiters:
                del by_service[service]
        for time, entry, wait in sorted(looks, key=lambda look: look[0]):
            if (wait.machines is None or machine in wait.machines) and self._cluster.room_on(
                entry.group, machine, 1
            ):
                return time, entry
        return None
