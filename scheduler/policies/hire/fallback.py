"""Giving up on INC: a flavor whose switch group has waited too long is killed and runs on servers."""

from collections.abc import Iterable, Mapping

from hire.scheduler.framework.flavors import PATIENCE_MS
from hire.scheduler.model import Composite, Flavor, Group, Job, Placement

TOO_OLD_MS = 180_000


class Fallback:
    """Picks the composites to give up. A job that has lost tasks is spared for another `PATIENCE_MS`."""

    def __init__(self) -> None:
        self._last_kill: dict[Job, int] = {}

    def given_up(
        self, materialised: Iterable[Group], placements: list[Placement], now: int
    ) -> list[Composite]:
        """`materialised` entered the round with tasks to place, oldest first.

        As published, a group that has just placed its last task still counts while its job is incomplete.
        """
        self._last_kill = {job: time for job, time in self._last_kill.items() if now - time < PATIENCE_MS}
        placed = {group: len(machines) for group, machines in placements}
        chosen: dict[Composite, Flavor | None] = {g.flavor.composite: g.flavor for g in placed if g.flavor}
        given_up: list[Composite] = []
        for group in materialised:
            if not group.on_switches or group.flavor is None or group.job in self._last_kill:
                continue
            composite = group.flavor.composite
            if (
                PATIENCE_MS <= now - group.arrival <= TOO_OLD_MS
                and composite.server_flavor not in (None, group.flavor)
                and composite not in given_up
                and not _fully_placed(group.job, placed, chosen)
            ):
                given_up.append(composite)
                chosen[composite] = composite.server_flavor
                if any(member.running or member in placed for member in group.flavor.groups):
                    self._last_kill[group.job] = now
        return given_up


def _fully_placed(job: Job, placed: Mapping[Group, int], chosen: Mapping[Composite, Flavor | None]) -> bool:
    """Whether it will be, once this round's decisions are applied."""

    def dead(flavor: Flavor | None) -> bool:
        return flavor is not None and chosen.get(flavor.composite, flavor.composite.chosen) not in (
            None,
            flavor,
        )

    return all(group.unplaced == placed.get(group, 0) or dead(group.flavor) for group in job.groups)
