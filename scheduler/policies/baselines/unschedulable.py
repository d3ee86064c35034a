"""Groups that would poll for room on a fixed beat. They sleep through every look that must fail."""

from operator import le
from typing import Generic, NamedTuple, TypeVar

from hire.common.types import Ints
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.policies.baselines.machines import Pool, Pools, has_slot
from hire.scheduler.policies.baselines.queue import Entry

Sleeper = TypeVar("Sleeper", bound=Entry)
_TIDY_EVERY = 32
"""Those who wait for a service that no switch has room for would otherwise pile up."""


class _Sleep(NamedTuple):
    since: int
    machines: Ints | None
    """Those that it may use. None for all."""


def _drop_closed(sleepers: dict[Sleeper, _Sleep]) -> None:
    for entry in [entry for entry in sleepers if not entry.open]:
        del sleepers[entry]


class Sleepers(Generic[Sleeper]):
    def __init__(self, cluster: Cluster, pools: Pools, beat_ms: int) -> None:
        self._cluster = cluster
        self._pools = pools
        self._beat_ms = beat_ms
        self._asleep: dict[Pool, dict[int | None, dict[Sleeper, _Sleep]]] = {
            pools.servers: {},
            pools.switches: {},
        }
        """By service."""

    def __contains__(self, entry: Entry) -> bool:
        return entry in self._asleep[self._pools.of(entry.group)].get(entry.group.service, ())

    def add(self, entry: Sleeper, machines: Ints | None, now: int) -> None:
        """It has just found no room on `machines`."""
        pool = self._pools.of(entry.group)
        if not self._asleep[pool]:
            pool.changed()
        sleepers = self._asleep[pool].setdefault(entry.group.service, {})
        sleepers[entry] = _Sleep(now, machines)
        if len(sleepers) % _TIDY_EVERY == 0:
            _drop_closed(sleepers)

    def wake(self, now: int) -> list[tuple[int, Sleeper]]:
        """For each machine with new room, the sleeper that would see it first, and the time of that look.

        The machine stays marked, so whoever comes second is woken by the next call if room is left.
        """
        woken = []
        for pool, by_service in self._asleep.items():
            for machine in pool.changed() if by_service else ():
                if first := self._first_to_see(pool, machine, now):
                    entry = first[1]
                    del by_service[entry.group.service][entry]
                    pool.mark(machine)
                    woken.append(first)
        return woken

    def _first_to_see(self, pool: Pool, machine: int, now: int) -> tuple[int, Sleeper] | None:
        looks = []
        by_service = self._asleep[pool]
        for service, sleepers in list(by_service.items()):
            if service is not None and not has_slot(self._cluster, service, machine):
                continue
            room = self._room(pool, service, machine)
            _drop_closed(sleepers)
            for entry, sleep in sleepers.items():
                if all(map(le, entry.group.demand, room)):
                    looks.append((now + self._beat_ms - (now - sleep.since) % self._beat_ms, entry, sleep))
            if not sleepers:
                del by_service[service]
        for time, entry, sleep in sorted(looks, key=lambda look: look[0]):
            if (sleep.machines is None or machine in sleep.machines) and pool.room_for(entry.group, machine):
                return time, entry
        return None

    def _room(self, pool: Pool, service: int | None, machine: int) -> list[int]:
        """[resource]: no task with a larger demand fits."""
        free = pool.free[:, machine]
        if service is not None and self._cluster.shared_per_task:
            free = free - self._cluster.shared[service]
        return list(free.tolist())
