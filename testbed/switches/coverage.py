"""What the tests of a process have reached in each P4 program, and the report of `pytest --p4-coverage`."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

KINDS = ("parser states", "table hits and misses", "actions", "branches")


class Goal(NamedTuple):
    kind: str
    where: str
    """FILE:LINE, if the JSON tells."""
    what: str


class Coverage(NamedTuple):
    program: str
    digest: str
    reached: dict[Goal, bool]


class CoverageTally:
    """The union, for each program, of what its switches have reached."""

    def __init__(self) -> None:
        self.programs: dict[str, Coverage] = {}

    def add(self, coverages: Iterable[Coverage]) -> None:
        for coverage in coverages:
            total = self.programs.setdefault(coverage.digest, coverage).reached
            total.update({goal: True for goal, reached in coverage.reached.items() if reached})

    def report(self) -> Iterator[str]:
        if not self.programs:
            yield "No program ran on a built-in switch of p4_switch or p4_network with tracing on."
        for program, _, goals in sorted(self.programs.values(), key=lambda each: each[:2]):
            kinds = {kind: [met for goal, met in goals.items() if goal.kind == kind] for kind in KINDS}
            counts = (f"{sum(met)}/{len(met)} {kind}" for kind, met in kinds.items() if met)
            yield f"{program}: {', '.join(counts)}"
            for goal in sorted((goal for goal, met in goals.items() if not met), key=_in_source_order):
                yield f"  not reached: {goal.where and f'{goal.where}: '}{goal.what}"


def _in_source_order(goal: Goal) -> tuple[str, int]:
    file, _, line = goal.where.rpartition(":")
    return file, int(line or 0)


tallies: list[CoverageTally] = []
"""Each switch adds its coverage to all of these as it is closed."""
