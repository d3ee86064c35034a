"""Giving up INC, and one decision for a whole job: all INC, or none."""

from collections.abc import Iterable, Mapping

from hire.scheduler.model import Composite, Flavor, Job

PATIENCE_MS = 2000
"""How long a switch group may wait, as published."""
TIMEOUT_PERCENT = 10
LONGEST_TIMEOUT_MS = 600_000


def whole_job(job: Job, inc: bool, taken: Flavor | None = None) -> list[Flavor]:
    """A flavor for each open composite: `taken`, else its first of the wanted kind, else its first."""
    return [
        min(composite.flavors, key=lambda flavor: (flavor is not taken, flavor.inc != inc))
        for composite in job.composites
        if composite.chosen is None
    ]


def given_up(chosen: Mapping[Composite, Flavor | None]) -> dict[Composite, Flavor]:
    """The composites that would leave INC if their job fell back, each with its server flavor."""
    return {
        composite: fallback
        for composite, flavor in chosen.items()
        if flavor and flavor.inc and (fallback := composite.server_flavor)
    }


def timeout_at(chosen: Iterable[Flavor]) -> int:
    """When a job in timeout mode must be fully placed. An unknown duration counts as a very long one."""
    groups = [group for flavor in chosen if flavor.inc for group in flavor.groups]
    durations = [group.duration for group in groups if group.duration is not None]
    wait = LONGEST_TIMEOUT_MS
    if len(durations) == len(groups):
        wait = min(wait, max(1, sum(durations) // len(groups) * TIMEOUT_PERCENT // 100))
    return min(group.arrival for group in groups) + wait
