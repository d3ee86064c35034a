"""A round's working copy of the ledger."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from hire.common.types import Ints
from hire.scheduler.model.decisions import REST_MS, Decisions, Move, Placement
from hire.scheduler.model.feasibility import Feasibility, count_each
from hire.scheduler.model.jobs import Composite, Flavor, Group, Job


class Draft(Feasibility):
    """The ledger as it would be with the placements assumed so far. The ledger itself is not changed."""

    def __init__(self, ledger: Feasibility) -> None:
        self.topology, self.services = ledger.topology, ledger.services
        self.quotas = ledger.quotas
        self.servers, self.switches = ledger.servers.copy(), ledger.switches.copy()
        self.placements: list[Placement] = []
        self._explained = Decisions()
        self._assumed: dict[Group, int] = {}

    def tasks_of(self, group: Group) -> Mapping[int, int]:
        if not self._assumed.get(group):
            return group.running
        tasks = Counter(group.running)
        for placed, machines in self.placements:
            tasks.update(machines.tolist() if placed is group else ())
        return tasks

    def unplaced(self, group: Group) -> int:
        return group.count - group.started - self._assumed.get(group, 0)

    def assume(self, group: Group, machines: ArrayLike, **terms: ArrayLike) -> None:
        """Take it that a task starts on each of `machines`. `hire explain` shows the costs in `terms`."""
        machines = np.array(machines, dtype=np.int64, ndmin=1, copy=None)
        self._check_count(group, len(machines))
        self.reserve(group, machines, self._checked(group, machines))
        if terms:
            self._explained.explain(group, machines, **terms)

    def reserve(self, group: Group, machines: Ints, tasks: Mapping[int, int] | None = None) -> None:
        """`assume`, unchecked, for `machines` that were just read from `room`. `tasks` counts them."""
        (self.switches if group.on_switches else self.servers).book(group, tasks or count_each(machines), +1)
        self._assumed[group] = self._assumed.get(group, 0) + len(machines)
        self.placements.append(Placement(group, machines))

    def undo(self) -> None:
        """Take back the last `assume`, if there is one left."""
        if self.placements:
            group, machines = self.placements.pop()
            self.pool(group).book(group, count_each(machines), -1)
            self._assumed[group] -= len(machines)

    def assume_move(self, move: Move) -> None:
        """Unchecked. The move does not become one of the `placements`."""
        self._book_move(move, +1)

    def undo_move(self, move: Move) -> None:
        self._book_move(move, -1)

    def _book_move(self, move: Move, change: int) -> None:
        for group in move.leaving:
            self.pool(group).book(group, group.running, -change)
        for group, machines in move.placements:
            self.pool(group).book(group, count_each(machines), change)

    def waiting(self, job: Job, now: int) -> Iterator[Group]:
        """The job's groups to place now, with each open composite as it would best start at this point.

        That is its first INC flavor that fits whole, or else its server flavor.
        """
        flavors: dict[Composite, Flavor | None] = {}
        for group in job.waiting(now):
            if group.flavor and group.undecided:
                composite = group.flavor.composite
                if composite not in flavors:
                    flavors[composite] = self._preferred(composite)
                if flavors[composite] is not group.flavor:
                    continue
            if self.unplaced(group):
                yield group

    def decisions(self) -> Decisions:
        """All that was assumed, as a round's answer. With nothing placed, it rests until a change."""
        placements = [placement for placement in self.placements if len(placement.machines)]
        return Decisions(placements, backoff_ms=0 if placements else REST_MS, terms=self._explained.terms)

    def assume_whole(self, flavor: Flavor) -> bool:
        """Assume all the flavor's tasks, by first fit, or none of them."""
        for done, group in enumerate(flavor.groups):
            if len(machines := self.first_fit(group)) < self.unplaced(group):
                for _ in range(done):
                    self.undo()
                return False
            self.reserve(group, machines)
        return True

    def _preferred(self, composite: Composite) -> Flavor | None:
        for flavor in composite.flavors:
            if any(self._assumed.get(group) for group in flavor.groups):
                return flavor
        for flavor in composite.flavors:
            if flavor.inc and self.assume_whole(flavor):
                for _ in flavor.groups:
                    self.undo()
                return flavor
        return composite.server_flavor
