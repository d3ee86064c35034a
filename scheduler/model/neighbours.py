"""Which profiled programs run on each server. The ledger keeps this beside its free resources."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.model.jobs import Group
from hire.scheduler.profiles.profile import Profile

WHOLE_JOB = 2**40
"""One job, in *parts*. They are whole numbers, so that adding and removing tasks leaves no rounding error."""


@dataclass(frozen=True)
class Residents:
    """The tasks of one profile and one priority."""

    profile: Profile
    high_priority: bool
    exerts: Floats
    """[SHARED]: the profile's."""
    # [server]: how many, the CPU that they asked for, and the parts of their jobs that they are
    tasks: Ints
    cpu: Ints
    parts: Ints


class Neighbours:
    """The profiled tasks on all servers, by program and priority."""

    def __init__(self, servers: int) -> None:
        self._servers = servers
        self._residents: dict[tuple[int, bool], Residents] = {}
        """By the identity of the profile, since comparing two is slow."""

    def __iter__(self) -> Iterator[Residents]:
        return iter(self._residents.values())

    def __len__(self) -> int:
        return len(self._residents)

    def of(self, group: Group) -> Residents | None:
        """The residents with the group's profile and priority. None if it has no profile."""
        if group.profile is None:
            return None
        if (key := _key(group)) not in self._residents:
            empty = np.zeros((3, self._servers), dtype=np.int64)
            self._residents[key] = Residents(group.profile, key[1], group.profile.exerts, *empty)
        return self._residents[key]

    def book(self, group: Group, servers: Ints, tasks: Ints | int) -> None:
        """Count so many more of the group's tasks on each of `servers`, or fewer."""
        if residents := self.of(group):
            np.add.at(residents.tasks, servers, tasks)
            np.add.at(residents.cpu, servers, tasks * group.demand[0])
            np.add.at(residents.parts, servers, tasks * part_of_job(group))
            if not residents.tasks.any():
                del self._residents[_key(group)]

    def copy(self) -> "Neighbours":
        other = Neighbours(self._servers)
        other._residents = {
            key: replace(old, tasks=old.tasks.copy(), cpu=old.cpu.copy(), parts=old.parts.copy())
            for key, old in self._residents.items()
        }
        return other


def part_of_job(group: Group) -> int:
    """The parts of its job that one task stands for: WHOLE_JOB / (the job's groups * the group's tasks)."""
    return WHOLE_JOB // (group.count * len(group.job.groups))


def _key(group: Group) -> tuple[int, bool]:
    return id(group.profile), group.job.high_priority
