"""Which profiled programs run on each server. The ledger keeps this beside its free resources."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.model.jobs import Group
from hire.scheduler.profiles.profile import Profile

WHOLE_JOB = 2**40
"""In parts, which are whole numbers so that they add up to nothing again."""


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
    def __init__(self, servers: int) -> None:
        self._servers = servers
        self._residents: dict[tuple[int, bool], Residents] = {}
        """By the identity of the profile, since comparing two is slow."""

    def __iter__(self) -> Iterator[Residents]:
        return iter(self._residents.values())

    def __len__(self) -> int:
        return len(self._residents)

    def of(self, group: Group) -> Residents | None:
        """Those that the group's tasks are, or would be, among. None if it has no profile."""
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
        twin = Neighbours(self._servers)
        twin._residents = {
            key: replace(old, tasks=old.tasks.copy(), cpu=old.cpu.copy(), parts=old.parts.copy())
            for key, old in self._residents.items()
        }
        return twin


def part_of_job(group: Group) -> int:
    """That one of the group's tasks is. Each group of a job has an equal share of it."""
    return WHOLE_JOB // (group.count * len(group.job.groups))


def _key(group: Group) -> tuple[int, bool]:
    return id(group.profile), group.job.high_priority
