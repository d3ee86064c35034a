"""What keeps tasks off machines, in words and with amounts."""

from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Mask
from hire.common.units import counted
from hire.common.words import listed
from hire.scheduler.model.feasibility import tasks_that_fit
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.model.pools import INSTANCES, SLOTS, column, format_amount

DRAINED, DOWN, CLOSED = "drained", "down", "drained or down"
"""What a cordoned switch is. A recording does not tell the first two apart."""
MACHINES_NAMED = 3


class Tense(NamedTuple):
    """The verbs of a sentence about now, or about when something was placed."""

    is_: str
    are: str
    has: str
    have: str
    needs: str


PRESENT = Tense("is", "are", "has", "have", "needs")
PAST = Tense("was", "were", "had", "had", "needed")


class Obstacles:
    """For the tasks of one unplaced group, as the ledger stands."""

    def __init__(self, group: Group, cluster: Cluster, tense: Tense) -> None:
        self._group, self._cluster, self._tense = group, cluster, tense
        self._pool = pool = cluster.pool(group)
        machines = np.arange(pool.size)
        # [resource, machine]: what one task would take there
        self._needs = (
            cluster.switches.charge(group, machines)
            if group.on_switches
            else column(group.need).repeat(pool.size, axis=1)
        )
        self._closed = {
            cause: ~allowed for cause, allowed in group.filters if cause in (DRAINED, DOWN, CLOSED)
        }
        if not group.on_switches:
            self._closed[DOWN] = np.isin(machines, list(cluster.cordoned))
        self.eligible: Mask = tasks_that_fit(pool.capacity[: len(self._needs)], self._needs, 1)
        """[machine]: whether it could take a task if it were empty and up."""
        for cause, allowed in group.filters:
            self.eligible &= allowed | (cause in self._closed)
        self._unlimited = cluster.draft_without_quotas()
        self.fits = self._unlimited.fits(group)

    def of(self, machine: int, many: bool = False) -> str:
        """Completes the name of an eligible machine that takes no task, or the names of `many` like it."""
        tense, pool = self._tense, self._pool
        is_, has = (tense.are, tense.have) if many else (tense.is_, tense.has)
        if cause := next((cause for cause, closed in self._closed.items() if closed[machine]), None):
            return f"{is_} {cause}"
        lacks = []
        for resource, need in enumerate(self._needs[:, machine].tolist()):
            name, free = pool.resources[resource], pool.free.item(resource, machine)
            if tasks_that_fit((free,), (need,), 1):
                continue
            if self._group.on_switches and resource in (INSTANCES, SLOTS):
                limit = counted(
                    pool.capacity.item(resource, machine), "service" if resource == SLOTS else "instance"
                )
                lacks.append(f"reached the limit of {limit}")
            else:
                wanted = format_amount(name, need).removesuffix(" of SRAM")
                left = format_amount(name, free).replace("0B of", "no", not free)
                lacks.append(f"{left} free, of the {wanted} needed")
        return f"{has} {', and '.join(lacks)}"

    def shortage(self, distance: Floats) -> str | None:
        """Why the group does not fit, naming the machines that come closest. `distance` is [machine]."""
        group, cluster, tense = self._group, self._cluster, self._tense
        if cluster.holds(group):
            return None
        blocked = np.flatnonzero(self.eligible & ~self.fits)
        room = len(self._unlimited.first_fit(group))
        # With room enough, it is its tenant's quota that stands in the way.
        if (
            room >= group.count
            or not len(blocked)
            or (group.on_switches and room + len(blocked) < group.count)
        ):
            return cluster.why_not(group)
        if group.on_switches:
            have = listed((self._pool.names[i] for i in np.flatnonzero(self.fits)), MACHINES_NAMED)
            found = f"only {have} {tense.has if room == 1 else tense.have} room" if room else ""
            wanted = counted(group.count, "switch") if group.count > 1 else "a switch"
        else:
            found = f"there {tense.is_} room for only {room}" if room else ""
            wanted = f"{counted(group.count, 'container')} of {self._pool.describe(group.need, group)}"
        # A machine that is merely closed is the one that its operator can do something about.
        is_open = ~np.logical_or.reduce([np.zeros_like(self.fits), *self._closed.values()])
        closest = blocked[np.lexsort((distance[blocked], is_open[blocked]))].tolist()
        name = group.flavor.name if group.flavor and group.flavor.inc else "The server flavor"
        return f"{name} {tense.needs} {wanted}, {f'and {found}:' if found else 'but'} {self._census(closest)}"

    def _census(self, machines: list[int]) -> str:
        """The first few obstacles, each with the machines that have it."""
        alike: dict[str, list[int]] = {}
        for machine in machines:
            alike.setdefault(self.of(machine), []).append(machine)
        groups = list(alike.values())
        named = groups if len(groups) <= MACHINES_NAMED else groups[:2]
        rest = len(machines) - sum(map(len, named))
        phrases = [
            f"{listed((self._pool.names[i] for i in each), MACHINES_NAMED)} {self.of(each[0], len(each) > 1)}"
            for each in named
        ]
        if rest:
            phrases.append(f"{rest:,} more {self._tense.have} no room either")
        return "; ".join(phrases)
