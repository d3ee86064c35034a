"""Running a program under a grid of limits: each resource alone, and then several at once."""

import os
import random
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple

from hire.common import cgroups
from hire.common.errors import HireError, MissingRequirement
from hire.common.limits import LEAST, LIMITED, RATES, Limited, Limits, show_limits
from hire.common.units import significant
from hire.profiler import network
from hire.profiler.running import ANYWHERE, Command, Measurement, Progress, run, run_well, usual_speed
from hire.scheduler.profiles.profile import Outcome, Trial

RATE_STEPS = (2, 1, 0.55, 0.3)
MEMORY_STEPS = (1.15, 0.9, 0.7, 0.5, 0.3, 0.15)
"""The automatic levels, as multiples of what the program uses."""
REFINEMENTS = 3
STEEP = 0.15
"""A fall in performance between two memory levels that earns a level between them."""
HOPELESS = 0.15
"""Below this performance, no lower memory limit is tried."""
MIXES = 10
UNLIMITED_EVERY = 5
PATIENCE = 10
"""A limited run is ended after this many times the unlimited run's time, and a second."""
NOTICEABLE: Mapping[Limited, float] = {"cpu": 0, "disk": 1e6, "network": 2e5}
"""A run that moves fewer bytes than this does not use the resource."""
UNREACHABLE = MissingRequirement(
    "the command fails in a network namespace, where it reaches only its own loopback",
    "start the server and the client both in the command",
)

Grid = Mapping[Limited, Sequence[float]]
"""The resources to study. One with no levels gets automatic ones."""
WHOLE_GRID: Grid = dict.fromkeys(LIMITED, ())


def _missing(
    controls: cgroups.CgroupControls, resources: Sequence[Limited]
) -> dict[Limited, MissingRequirement]:
    missing = {resource: lack for resource, lack in controls.missing.items() if resource in resources}
    if "network" in resources and (lack := network.missing_for_namespace(LEAST["network"])):
        missing["network"] = lack
    return missing


def missing_for_limits() -> dict[Limited, MissingRequirement]:
    with cgroups.controls() as controls:
        return _missing(controls, LIMITED)


class LimitedRun(NamedTuple):
    """One run under some limits, or under none. `speed` is 0 unless it finished well."""

    limits: Limits
    outcome: Outcome
    run: Measurement
    speed: float


@dataclass
class LimitBench:
    """Runs one program under limits, and keeps the runs."""

    program: Command
    controls: cgroups.CgroupControls
    progress: Progress
    missing: dict[Limited, MissingRequirement]
    isolated: bool = False
    attempts: list[LimitedRun] = field(default_factory=list)

    def _attempt(self, program: Command, limits: Limits) -> LimitedRun:
        self.progress(f"Run {len(self.attempts) + 1}: {show_limits(limits)}")
        around = network.namespace(limits.get("network")) if self.isolated else ANYWHERE
        with self.controls.group(limits) as group:
            done = run(program, around._replace(groups=sorted(set(group.folders.values()))))
            done.uses["memory"] = group.peak_memory() or done.uses["memory"]
            if limits and group.ran_out_of_memory():
                return LimitedRun(limits, "killed", done, 0)
        if speed := done.speed(program):
            return LimitedRun(limits, "done", done, speed)
        return LimitedRun(limits, "timed-out" if done.status is None else "failed", done, 0)

    def try_unlimited(self) -> None:
        attempt = self._attempt(self.program, {})
        if not attempt.speed:
            raise attempt.run.failure(self.program)
        self.attempts.append(attempt)

    def try_limits(self, limits: Limits) -> Trial:
        """Unlimited runs are spread among the others, so that a drift of the machine is not a loss."""
        if len(self.attempts) % UNLIMITED_EVERY == 0:
            self.try_unlimited()
        patient = replace(self.program, timeout_s=self.program.timeout_s or PATIENCE * self.seconds + 1)
        self.attempts.append(self._attempt(patient, limits))
        return self._trial(len(self.attempts) - 1)

    @property
    def unlimited(self) -> list[Measurement]:
        return [attempt.run for attempt in self.attempts if not attempt.limits]

    @property
    def seconds(self) -> float:
        return statistics.median(done.seconds for done in self.unlimited)

    def use(self, resource: Limited) -> float:
        return statistics.median(done.uses[resource] for done in self.unlimited)

    def _trial(self, turn: int) -> Trial:
        limits, outcome, done, speed = self.attempts[turn]
        free = {at: attempt.speed for at, attempt in enumerate(self.attempts) if not attempt.limits}
        uses = {name: significant(amount) for name, amount in done.uses.items() if _is_used(name, done)}
        performance = round(speed / usual_speed(free, turn), 4)
        return Trial(limits=limits, outcome=outcome, performance=performance, uses=uses)

    @property
    def trials(self) -> list[Trial]:
        return [self._trial(turn) for turn in range(len(self.attempts))]


def _is_used(resource: Limited, done: Measurement) -> bool:
    return resource == "memory" or done.uses[resource] * done.seconds > NOTICEABLE[resource]


@contextmanager
def bench(
    program: Command, grid: Grid = WHOLE_GRID, progress: Progress = lambda _: None
) -> Iterator[LimitBench]:
    program.check()
    with cgroups.controls() as controls:
        made = LimitBench(program, controls, progress, _missing(controls, list(grid)))
        if len(made.missing) == len(grid):
            reasons = "".join(f"\n  {name}: {what}; fix: {fix}" for name, (what, fix) in made.missing.items())
            raise HireError(f"no limit can be applied here{reasons}")
        progress("Warming up")
        run_well(program)
        if "network" in grid and "network" not in made.missing:
            alone = run(program, network.namespace())
            if alone.speed(program) is None:
                made.missing["network"] = UNREACHABLE
            else:
                made.isolated = bool(grid["network"]) or _is_used("network", alone)
        made.try_unlimited()
        yield made


def _walk_memory(bench: LimitBench, given: Sequence[float]) -> list[Trial]:
    """Lowers the memory limit until the program fails or crawls, then refines where it falls fastest."""
    if given:
        return [bench.try_limits({"memory": level}) for level in given]
    tried: dict[float, Trial] = {}
    for level in _levels("memory", bench.use("memory"), MEMORY_STEPS):
        tried[level] = bench.try_limits({"memory": level})
        if tried[level].performance < HOPELESS:
            break
    for _ in range(REFINEMENTS):
        falls = [
            (tried[b].performance - tried[a].performance, (a + b) / 2) for a, b in pairwise(sorted(tried))
        ]
        fall, middle = max(falls, default=(0, 0))
        if fall < STEEP or (level := significant(middle)) in tried:
            break
        tried[level] = bench.try_limits({"memory": level})
    return list(tried.values())


def _levels(resource: Limited, use: float, steps: Sequence[float]) -> list[float]:
    most = len(os.sched_getaffinity(0)) if resource == "cpu" else float("inf")
    # The kernel charges memory in batches, so a tiny program's peak is uneven.
    least = LEAST[resource] * (4 if resource == "memory" else 1)
    return sorted({significant(min(max(step * use, least), most)) for step in steps}, reverse=True)


def _mixes(levels: Mapping[Limited, Sequence[float]], draw: random.Random) -> list[Limits]:
    """A Latin hypercube on the grid: each level of each resource comes up about equally often."""
    if len(levels) < 2:
        return []
    columns = [draw.sample([each[at % len(each)] for at in range(MIXES)], MIXES) for each in levels.values()]
    return [dict(zip(levels, row, strict=True)) for row in dict.fromkeys(zip(*columns, strict=True))]


def explore(bench: LimitBench, grid: Grid = WHOLE_GRID, repeats: int = 2) -> None:
    """Runs the grid: memory alone, each rate alone, and then mixes, each `repeats` times."""
    draw = random.Random(0)
    studied = [resource for resource in grid if resource not in bench.missing]
    for _ in range(2):
        bench.try_unlimited()
    squeezed = _walk_memory(bench, grid["memory"]) if "memory" in studied else []
    alive = [trial for trial in squeezed if trial.performance >= 2 * HOPELESS]
    levels: dict[Limited, Sequence[float]] = {}
    points: list[Limits] = []
    for resource in (rate for rate in RATES if rate in studied):
        # A program may take to the disk only when it is short of memory.
        hungriest = max(alive, key=lambda trial: trial.uses.get(resource, 0), default=None)
        where: Limits = {}
        if grid[resource]:
            levels[resource] = grid[resource]
        elif all(_is_used(resource, done) for done in bench.unlimited) and (
            resource != "network" or bench.isolated
        ):
            levels[resource] = _levels(resource, bench.use(resource), RATE_STEPS)
        elif resource == "disk" and hungriest and "disk" in hungriest.uses:
            levels[resource], where = _levels("disk", hungriest.uses["disk"], RATE_STEPS), hungriest.limits
        points += [{**where, resource: level} for level in levels.get(resource, ())]
    if alive:
        levels["memory"] = [trial.limits["memory"] for trial in alive]
    points += _mixes(levels, draw)
    planned = points * repeats + [trial.limits for trial in squeezed] * (repeats - 1)
    for limits in draw.sample(planned, len(planned)):
        bench.try_limits(limits)
