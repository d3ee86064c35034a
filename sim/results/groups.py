"""The rows of the table `groups`. They are gathered, so that the links of thousands are measured at once."""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from hire.common.types import Ints
from hire.scheduler.model import Group
from hire.sim.engine.history import GroupHistory, JobHistory
from hire.sim.engine.progress import Batch
from hire.sim.results.paths import Footprints, Paths
from hire.sim.results.store import ROWS_IN_MEMORY, SCHEMAS, Tables
from hire.topologies.graph import Topology

LEAST_UNPLACED_LATENCY_MS = 1000
TASKS_IN_MEMORY = 500_000
_OWN_COLUMNS = {
    name: kind for name, kind in SCHEMAS["groups"].items() if name not in ("detour", "links", "hops")
}
_NEVER_STARTED = GroupHistory()

Running = Callable[[Group], Iterable[Batch]]


class GroupRows:
    """Takes the groups of one job at a time. `flush` writes those that it holds."""

    def __init__(self, topology: Topology, tables: Tables) -> None:
        self._topology = topology
        self._tables = tables
        self._paths = Paths(topology)
        self._clear()

    def _clear(self) -> None:
        self._rows: list[tuple[object, ...]] = []
        self._links: list[int] = []
        """For each link between groups that ran: the rows of its ends, and whether it has a detour."""
        self._placements: list[Ints] = []
        self._owners: list[int] = []
        """[placement]: its row."""
        self._tasks = 0

    def add(self, history: JobHistory, now: int, running: Running | None) -> None:
        """`running` gives the tasks that have not ended, if there are any."""
        rows, name, pasts, truths = self._rows, history.job.name, history.groups, history.true_durations
        ran: dict[Group, int] = {}
        for group in history.job.groups:
            past, flavor = pasts.get(group, _NEVER_STARTED), group.flavor
            dead = flavor is not None and flavor.composite.chosen not in (None, flavor)
            if group.arrival > now or (dead and not past.started):
                continue
            duration = truths.get(group, group.duration) if truths else group.duration
            latency = None if dead else max(now - group.arrival, LEAST_UNPLACED_LATENCY_MS)
            if past.placements:
                ran[group] = len(rows)
                if group.started == group.count:
                    latency = past.last_start - group.arrival
            real, work = past.finished_ms, float(past.finished * (duration or 0))
            for batch in running(group) if running else ():
                real += len(batch.machines) * max(now - batch.start + min(batch.head_start, 0), 0)
                work += len(batch.machines) * batch.done_at(now)
            rows.append(
                (
                    name,
                    group.name,
                    flavor and flavor.name,
                    group.on_switches,
                    dead,
                    group.arrival,
                    duration,
                    group.count,
                    past.started - past.killed - past.lost - past.beaten,
                    past.killed,
                    latency,
                    past.copies,
                    past.lost,
                    past.finished_ms / past.finished if past.finished else None,
                    real / work if work else None,
                )
            )
        self._add_links(ran, pasts)
        if len(rows) >= ROWS_IN_MEMORY or self._tasks >= TASKS_IN_MEMORY:
            self.flush()

    def _add_links(self, ran: dict[Group, int], pasts: dict[Group, GroupHistory]) -> None:
        linked = {}
        for group, row in ran.items():
            for partner in group.links:
                if partner in ran:
                    mixed = partner.on_switches != group.on_switches and group.started == group.count
                    self._links += row, ran[partner], mixed
                    linked[group], linked[partner] = row, ran[partner]
        for group, row in linked.items():
            past = pasts[group]
            self._placements += past.placements
            self._owners += [row] * len(past.placements)
            self._tasks += past.started

    def flush(self) -> None:
        if not self._rows:
            return
        columns = zip(_OWN_COLUMNS.items(), zip(*self._rows, strict=True), strict=True)
        table = pl.DataFrame([pl.Series(name, values, kind) for (name, kind), values in columns])
        a, b, mixed = np.array(self._links, dtype=np.int64).reshape(-1, 3).T
        links = np.bincount(a, minlength=len(table))
        hops, detours = np.full((2, len(table)), np.nan)
        if len(a):
            on_switches = table["on_switches"].to_numpy()
            footprints = Footprints(self._topology, on_switches, self._placements, self._owners)
            summed = np.bincount(a, self._paths.hops(footprints, a, b), len(table))
            np.divide(summed, links, out=hops, where=links > 0)
            if mixed.any():
                rows, theirs = self._paths.detours(footprints, a[mixed > 0], b[mixed > 0])
                detours[rows] = theirs
        measured = {"detour": detours, "links": links, "hops": hops}
        table = table.with_columns(pl.Series(name, each, nan_to_null=True) for name, each in measured.items())
        self._tables.extend("groups", table)
        self._clear()
