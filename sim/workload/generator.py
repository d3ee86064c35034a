"""Draws a workload from a model. A period's jobs depend only on the model, the seed and the load."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
import polars as pl
from numpy.random import Generator, default_rng

from hire.common.errors import InputError
from hire.common.types import Floats, Ints
from hire.sim.traces.rows import ROWS, shaped
from hire.sim.workload.arrivals import draw_arrivals, draw_surges, hourly_rates
from hire.sim.workload.distributions import choose, mean_of, spread_ranks, whole_at
from hire.sim.workload.model import DAY, HOUR, JobModel, Model, Shapes, SizeClass

MOST_GROUPS = 20_000_000
"""In one window, which is held in memory."""
MOST_GROUPS_AT_ONCE = 500_000
MOST_STRETCHES = 20_000
MOST_LOAD = 10_000
MOST_PARENTS = 64
_RESIDENTS, _PERIOD, _PART = range(3)


@dataclass(frozen=True)
class WorkloadGenerator:
    """Draws jobs from a model, as tables in the schema `ROWS`. Times are in ms."""

    model: Model
    seed: int = 0
    load: float = 1
    """A factor on the number of jobs, resident or not."""
    paper_links: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.load <= MOST_LOAD:
            raise InputError(f"the load should be above 0 and at most {MOST_LOAD:,}, not {self.load:g}")

    def window(self, start: int, duration: int | None = None) -> Iterator[pl.DataFrame]:
        """The jobs that arrive from `start` to `duration` later, both included; by default a period later."""
        end = start + (self.model.arrivals.period if duration is None else duration)
        self._check_size(end - start)
        arrival = pl.col("arrival").min().over("job")
        return (
            self._stretch(number).filter(arrival.is_between(start, end))
            for number in range(start // self._length, end // self._length + 1)
        )

    def first_jobs(self, start: int, jobs: int) -> Iterator[pl.DataFrame]:
        """That many jobs from `start` on."""
        self._check_size(1000 * HOUR * jobs / self.load / float(self._rates.mean()))
        for number in count(start // self._length):
            groups = self._stretch(number).filter(pl.col("arrival").min().over("job") >= start)
            groups = groups.filter(pl.col("job").rle_id() < jobs)
            yield groups
            if not (jobs := jobs - groups["job"].n_unique()):
                return

    def residents(self, start: int) -> pl.DataFrame:
        """The applications that already run at `start`. Their containers are alike, so each is one group."""
        if not (residents := self.model.residents):
            return ROWS.to_frame()
        random = default_rng([self.seed, _RESIDENTS])
        applications = round(residents.applications * self.load)
        if applications > MOST_GROUPS:
            raise InputError(f"that is more than {MOST_GROUPS:,} resident applications; lower the load")
        ranks = (np.arange(applications) + 0.5) / max(1, applications)
        containers = whole_at(residents.containers, random.permutation(ranks), least=1)
        cpu, mem = _draw_shapes(residents.shapes, applications, random)
        return shaped(
            pl.DataFrame({"tasks": containers, "cpu": cpu, "mem": mem}),
            ROWS,
            job=pl.format("app_{}", pl.int_range(1, pl.len() + 1)),
            group=pl.lit("containers"),
            high_priority=pl.lit(True),
            resident=pl.lit(True),
            arrival=pl.lit(start),
            duration=pl.lit(None),
        )

    @cached_property
    def _rates(self) -> Floats:
        return hourly_rates(self.model.arrivals)

    def _groups_in(self, time: float, jobs_per_hour: float) -> float:
        return self.load * jobs_per_hour * time / 1000 / HOUR * max(1, mean_of(self.model.jobs.groups))

    @cached_property
    def _length(self) -> int:
        """The ms of a stretch, which is drawn at once: a period, or an equal part of a large one."""
        period, busiest = self.model.arrivals.period, float(self._rates.max())
        for length in range(period, 0, -1000):
            if period % length == 0 and self._groups_in(length, busiest) <= MOST_GROUPS_AT_ONCE:
                return length
        raise InputError(f"that is more than {MOST_GROUPS_AT_ONCE:,} task groups a second; lower the load")

    def _check_size(self, duration: float) -> None:
        if (groups := self._groups_in(duration, float(self._rates.mean()))) > MOST_GROUPS:
            raise InputError(
                f"that is about {groups:,.0f} task groups, and the limit is {MOST_GROUPS:,}; "
                "ask for less, or lower the load"
            )
        if duration > MOST_STRETCHES * self._length:
            raise InputError(
                f"that takes about {duration / 1000 / DAY:,.0f} days of this model, and the limit is "
                f"{MOST_STRETCHES * self._length / 1000 / DAY:,.0f}; ask for less, or raise the load"
            )

    def _stretch(self, stretch: int) -> pl.DataFrame:
        arrivals, jobs, begin = self.model.arrivals, self.model.jobs, stretch * self._length
        random = default_rng([self.seed, _PERIOD, begin // arrivals.period])
        surges = draw_surges(arrivals, random)
        if self._length < arrivals.period:  # the parts of a period share its surges, and nothing else
            random = default_rng([self.seed, _PART, stretch])
        seconds = range(begin // 1000, (begin + self._length) // 1000)
        arrival = draw_arrivals(arrivals, seconds, surges, self.load, random)
        sizes = whole_at(jobs.groups, spread_ranks(np.ones_like(arrival), random), least=1)
        # From here on, an array has an entry for each group.
        job = np.repeat(np.arange(len(sizes)), sizes)
        position = np.arange(len(job)) - (np.cumsum(sizes) - sizes)[job]
        tasks = _draw_tasks(jobs, job, random)
        delay = whole_at(jobs.delay_s, random.random(len(job))) * (position > 0)
        columns = {"job": job, "position": position, "tasks": tasks, "arrival": arrival[job] + delay}
        columns |= _draw_by_class(self.model.classes, tasks, _ranks(job, jobs.same_duration, random), random)
        columns["parents"] = _draw_parents(jobs, position, self.paper_links, random)
        number = pl.col("position") + 1
        return shaped(
            pl.DataFrame(columns),
            ROWS,
            job=pl.format("j{}_{}", stretch, pl.col("job") + 1),
            group=number,
            arrival=pl.col("arrival") * 1000,
            duration=pl.col("duration") * 1000,
            parents=pl.int_ranges(number - pl.col("parents"), number),
            parallel=pl.lit(jobs.parallel),
            application="application",
        )


def _ranks(job: Ints, same: float, random: Generator) -> Floats:
    """A uniform rank for each group. With the chance `same`, it is the rank of the group's job."""
    of_job, own = spread_ranks(np.bincount(job), random), spread_ranks(np.ones_like(job), random)
    return np.where(random.random(len(job)) < same, of_job[job], own)


def _draw_tasks(jobs: JobModel, job: Ints, random: Generator) -> Ints:
    tasks = whole_at(jobs.tasks, _ranks(job, jobs.same_tasks, random), least=1)
    if jobs.most_tasks is None:
        return tasks
    shrink = np.minimum(1, jobs.most_tasks / np.bincount(job, tasks))[job]
    return np.maximum(1, (tasks * shrink).astype(np.int64))


def _draw_shapes(shapes: Shapes, tasks: int, random: Generator) -> tuple[Ints, Ints]:
    cpu, mem, shares = zip(*shapes, strict=True)
    chosen = choose(shares, random.random(tasks))
    return np.array(cpu)[chosen], np.array(mem)[chosen]


def _draw_by_class(
    classes: tuple[SizeClass, ...], tasks: Ints, duration_ranks: Floats, random: Generator
) -> dict[str, Ints]:
    duration, cpu, mem, application = np.full((4, len(tasks)), -1)
    class_of = np.searchsorted([size_class.from_tasks for size_class in classes], tasks, side="right") - 1
    for index, size_class in enumerate(classes):
        members = np.flatnonzero(class_of == index)
        duration[members] = whole_at(size_class.duration_s, duration_ranks[members], least=1)
        cpu[members], mem[members] = _draw_shapes(size_class.shapes, len(members), random)
        if shares := size_class.applications:
            application[members] = np.array(list(shares))[
                choose(shares.values(), random.random(len(members)))
            ]
    return {"duration": duration, "cpu": cpu, "mem": mem, "application": application}


def _draw_parents(jobs: JobModel, position: Ints, paper_links: bool, random: Generator) -> Ints:
    """How many of the groups just before it link to each."""
    parents: Ints = np.minimum(
        whole_at(jobs.parents, random.random(len(position))), position.clip(max=MOST_PARENTS)
    )
    if paper_links:
        return np.where(random.random(len(position)) < jobs.paper_keeps_link, parents.clip(max=1), 0)
    return parents
