"""Draws a workload from a model. A period's jobs depend only on the model, the seed and the load."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
import polars as pl
from numpy.random import Generator, default_rng

from hire.sim.traces.rows import ROWS, shaped
from hire.sim.workload.arrivals import draw_arrivals, hourly_rates
from hire.sim.workload.distributions import Floats, Ints, choose, mean_of, whole_at
from hire.sim.workload.model import HOUR, Jobs, Model, Shapes, SizeClass
from hire.topologies.errors import InputError

MOST_GROUPS = 20_000_000
"""In one window, which is held in memory."""
MOST_GROUPS_A_PERIOD = 5_000_000
MOST_PERIODS = 20_000
MOST_PARENTS = 64
_RESIDENTS, _PERIOD = range(2)


@dataclass(frozen=True)
class Workload:
    """Its tables are in the schema `ROWS`, and its times in ms."""

    model: Model
    seed: int = 0
    load: float = 1
    """A factor on the number of jobs, resident or not."""
    paper_links: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.load <= 10**6:
            raise InputError(f"the load should be above 0 and at most 1,000,000, not {self.load:g}")
        busiest = self._groups_a_period(hourly_rates(self.model.arrivals).max())
        largest = self.model.arrivals.burst_jobs[100] * self.model.jobs.groups[100]
        residents = self.load * self.model.residents.applications if self.model.residents else 0
        if max(busiest, largest, residents) > MOST_GROUPS_A_PERIOD:
            raise InputError(
                f"at load {self.load:g}, one period of this model can hold more than "
                f"{MOST_GROUPS_A_PERIOD:,} task groups; lower the load, the rates or the largest sizes"
            )

    def _groups_a_period(self, jobs_per_hour: float) -> float:
        hours = self.model.arrivals.period / 1000 / HOUR
        return self.load * jobs_per_hour * hours * max(1, mean_of(self.model.jobs.groups))

    def _check_size(self, periods: float) -> None:
        groups = periods * self._groups_a_period(hourly_rates(self.model.arrivals).mean())
        if groups > MOST_GROUPS or periods > MOST_PERIODS:
            raise InputError(
                f"that is about {groups:,.0f} task groups in {periods:,.0f} periods of the model, and the "
                f"limits are {MOST_GROUPS:,} and {MOST_PERIODS:,}; ask for less, or change the load"
            )

    def window(self, start: int, duration: int) -> Iterator[pl.DataFrame]:
        """The jobs that arrive from `start` to `duration` later, both included, a period at a time."""
        length = self.model.arrivals.period
        self._check_size(duration / length)
        arrival = pl.col("arrival").min().over("job")
        return (
            self._period(period).filter(arrival.is_between(start, start + duration))
            for period in range(start // length, (start + duration) // length + 1)
        )

    def first_jobs(self, start: int, jobs: int) -> Iterator[pl.DataFrame]:
        """That many jobs from `start` on, a period at a time."""
        arrivals = self.model.arrivals
        self._check_size(jobs / (self.load * hourly_rates(arrivals).mean() * arrivals.period / 1000 / HOUR))
        for period in count(start // arrivals.period):
            groups = self._period(period).filter(pl.col("arrival").min().over("job") >= start)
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

    def _period(self, period: int) -> pl.DataFrame:
        random = default_rng([self.seed, _PERIOD, period])
        jobs = self.model.jobs
        arrival = draw_arrivals(self.model.arrivals, period, self.load, random)
        sizes = whole_at(jobs.groups, random.random(len(arrival)), least=1)
        # From here on, an array has an entry for each group.
        job = np.repeat(np.arange(len(sizes)), sizes)
        position = np.arange(len(job)) - (np.cumsum(sizes) - sizes)[job]
        tasks = whole_at(jobs.tasks, _ranks(job, jobs.same_tasks, random), least=1)
        delay = whole_at(jobs.delay_s, random.random(len(job))) * (position > 0)
        columns = {"job": job, "position": position, "tasks": tasks, "arrival": arrival[job] + delay}
        columns |= _draw_by_class(self.model.classes, tasks, _ranks(job, jobs.same_duration, random), random)
        columns["parents"] = _draw_parents(jobs, position, self.paper_links, random)
        number = pl.col("position") + 1
        return shaped(
            pl.DataFrame(columns),
            ROWS,
            job=pl.format("j{}_{}", period, pl.col("job") + 1),
            group=number,
            arrival=pl.col("arrival") * 1000,
            duration=pl.col("duration") * 1000,
            parents=pl.int_ranges(number - pl.col("parents"), number),
            parallel=pl.lit(jobs.parallel),
            application="application",
        )


def _ranks(job: Ints, same: float, random: Generator) -> Floats:
    """Uniform for each group, and with the chance `same` the rank of its job."""
    of_job, own, coin = (random.random(len(job)) for _ in range(3))
    return np.where(coin < same, of_job[job], own)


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


def _draw_parents(jobs: Jobs, position: Ints, paper_links: bool, random: Generator) -> Ints:
    """How many of the groups just before it link to each."""
    parents: Ints = np.minimum(
        whole_at(jobs.parents, random.random(len(position))), position.clip(max=MOST_PARENTS)
    )
    if paper_links:
        return np.where(random.random(len(position)) < jobs.paper_keeps_link, parents.clip(max=1), 0)
    return parents
