"""What the failure detector has found, for the reconcilers to act on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hire.controlplane.lifecycle.instances import Instance
from hire.controlplane.timing import Timing, now_ms

CRASH_LOOP = 3
"""Crashes in a row from which a composite is not live, and its restarts slow down."""


@dataclass
class Outages:
    """The switches and servers that instances must leave, and the server tasks that do not serve."""

    switches: frozenset[int] = frozenset()
    servers: frozenset[int] = frozenset()
    tasks: frozenset[str] = frozenset()
    """Those that have ended, with or without handing over their data."""
    dead_tasks: Mapping[str, str | None] = field(default_factory=dict)
    """Those whose data is proven gone, with the error if one crashed by itself."""
    stalled_tasks: frozenset[str] = frozenset()
    """Those that still exist, and so may hold data, but do not answer."""

    def spare(self, instance: Instance) -> bool:
        """Whether the instance has to leave none of its machines."""
        return self.switches.isdisjoint(node.switch for node in instance.nodes) and self.servers.isdisjoint(
            task.server for task in instance.tasks
        )


@dataclass(frozen=True)
class Crashes:
    """The latest run of crashes of a composite's tasks, or of a container, as it is journaled."""

    count: int
    error: str
    at: int
    """Unix time in milliseconds, of the last."""
    instance: int = 0
    """The id of the instance that it ended."""

    def restarts_at(self, timing: Timing) -> float:
        """pause = tick * 2 ** count in a crash loop, up to `longest_retry`."""
        pause_s: float = min(timing.tick * 2 ** min(self.count, 32), timing.longest_retry)
        return self.at + (pause_s * 1000 if self.count >= CRASH_LOOP else 0)

    def recent(self, timing: Timing) -> int:
        """None count once `stable` has passed since the restart after the last."""
        return self.count if now_ms() < self.restarts_at(timing) + timing.stable * 1000 else 0
