"""A whole sweep: reuse what is there, estimate the rest, and run it."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hire.common.errors import InputError
from hire.sim.config import SimConfig
from hire.sim.sweep.cluster import WorkerPool, connect
from hire.sim.sweep.estimate import choose_pilots, makespan, run_times
from hire.sim.sweep.grid import Grid
from hire.sim.sweep.identity import identify
from hire.sim.sweep.store import SweepStore
from hire.sim.sweep.task import RunOutcome, RunRequest


@dataclass
class SweepRun:
    """One run of a sweep, and how far it has got."""

    config: SimConfig
    directory: Path
    state: Literal["reused", "done", "failed", "pending"] = "pending"
    error: str | None = None
    log: Path | None = None


@dataclass
class SweepStatus:
    """Where a sweep stands."""

    runs: list[SweepRun]
    cores: int | None = None
    """None until the cluster is reached. With 0, the sweep waits for a worker."""
    estimate_s: float | None = None
    """For the runs that were pending once the pilots had ended."""
    left_s: float | None = None
    under_way: Mapping[SimConfig, float] = field(default_factory=dict)
    """Each with the share of its trace that has been played."""

    def count(self, state: str) -> int:
        return sum(run.state == state for run in self.runs)


class Sweep:
    """Runs a grid into a directory of results."""

    def __init__(self, grid: Grid, out: Path, *, again: bool = False, dry_run: bool = False) -> None:
        """`again` reuses no result. A dry run estimates the time, and writes nothing."""
        self._identity = identify(grid.runs)
        self._store = SweepStore(out, self._identity)
        self._again = again
        self._dry_run = dry_run
        self._runs = {config: SweepRun(config, self._store.directory(config)) for config in grid.runs}
        self._seconds: dict[str, list[float]] = defaultdict(list)
        self.status = SweepStatus(list(self._runs.values()))

    def run(
        self,
        scheduler: str | None = None,
        workers: int | None = None,
        watch: Callable[[SweepStatus], None] = lambda status: None,
    ) -> None:
        """A run that fails does not stop the others. `status` stays true after any interruption."""
        with nullcontext() if self._dry_run else self._store.writing():
            self._reuse()
            if not self._pending():
                self.status.estimate_s = 0
                return
            watch(self.status)
            with connect(scheduler, workers, None if self._dry_run else self._store.scratch) as pool:
                pool.check(self._pending(), self._identity)

                def tick(under_way: Mapping[SimConfig, float]) -> None:
                    self._update(pool, under_way)
                    watch(self.status)

                self._run_pilots(pool, tick)
                self._update(pool, {})
                self.status.estimate_s = self.status.left_s
                watch(self.status)
                if not self._dry_run:
                    orders = [RunRequest(config, self._identity) for config in self._pending()]
                    for config, outcome in pool.run(orders, tick):
                        self._record(config, outcome)

    def _pending(self) -> list[SimConfig]:
        return [run.config for run in self.status.runs if run.state == "pending"]

    def _reuse(self) -> None:
        for config, run in self._runs.items():
            if stamp := self._store.find(config):
                self._seconds[config.policy].append(stamp.seconds)
                if not self._again:
                    run.state = "reused"
                    if not self._dry_run:
                        self._store.reuse(config, stamp)

    def _run_pilots(self, pool: WorkerPool, tick: Callable[[Mapping[SimConfig, float]], None]) -> None:
        """Times each policy, which also finds a bad trace early. A pilot that finishes counts as a run."""
        untimed = (config for config in self._pending() if not self._seconds[config.policy])
        orders = [RunRequest(config, self._identity, pilot=True) for config in choose_pilots(untimed)]
        for config, outcome in pool.run(orders, tick):
            if outcome.verdict.bad_input:
                raise InputError(outcome.verdict.error)
            self._record(config, outcome)

    def _record(self, config: SimConfig, outcome: RunOutcome) -> None:
        run = self._runs[config]
        if outcome.verdict.error:
            if outcome.output and not self._dry_run:
                run.log = self._store.add_log(config, outcome.output)
            run.state, run.error = "failed", outcome.verdict.error
            return
        self._seconds[config.policy].append(outcome.seconds)
        if outcome.files and not self._dry_run:
            self._store.add(config, outcome.files, outcome.seconds)
            run.state = "done"

    def _update(self, pool: WorkerPool, under_way: Mapping[SimConfig, float]) -> None:
        status, pending = self.status, self._pending()
        status.cores, status.under_way = pool.cores, under_way
        times = zip(pending, run_times(pending, self._seconds), strict=True)
        status.left_s = makespan((run_s * (1 - under_way.get(c, 0)) for c, run_s in times), status.cores)
