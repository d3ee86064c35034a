"""A mean flow time that no policy can beat, even one that knows the future.

docs/flow-time.md gives the method. It holds at mu = 0, for a run without faults that goes on until it drains.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from polars import col

from hire.common.errors import HireError, InputError
from hire.common.types import Floats, Ints
from hire.sim.config import SimConfig
from hire.sim.traces.sources import load_trace

LARGE_JOBS = 600
MOMENTS = 49
DELAYS = 72
MOST_PASSES = 30
ROWS_A_PASS = 4
"""These limits can only loosen the bound."""
TOLERANCE = 1e-4
SCALES = (0, *np.geomspace(1, 0.01, 30).tolist())
"""Factors to try on the prices, which are too high where the small jobs cannot all run at once."""


class Span(NamedTuple):
    """A stretch of time on one resource. The work that must fall in it cannot exceed its length."""

    resource: int
    start: float
    end: float


@dataclass(frozen=True)
class JobArrays:
    """The groups of some jobs, as arrays. Times are seconds from the first arrival.

    A job's *delay* is how much later it ends than it could.
    """

    # [group], job by job
    arrivals: Floats
    durations: Floats
    latest_starts: Floats
    """The latest start that does not delay the job."""
    sizes: Floats
    """[resource, group]: the share of the whole cluster that all its tasks take together."""
    firsts: Ints
    """[job]: its first group."""

    def least_work(self, span: Span, delays: Floats) -> Floats:
        """[job, delay]: in the span, if the job has at most that delay.

        A task overlaps the span least when it starts as early or as late as it can.
        """

        def overlap(starts: Floats) -> Floats:
            return (np.minimum(starts + self.durations, span.end) - np.maximum(starts, span.start)).clip(0)

        least = np.minimum(overlap(self.arrivals), overlap(self.latest_starts + delays[:, None]))
        return np.add.reduceat(least * self.sizes[span.resource], self.firsts, axis=1).T


def least_mean_flow_time(config: SimConfig) -> float:
    """The bound in seconds, over the jobs of the run that can finish."""
    groups = _groups(config)
    alone = groups.group_by("job").agg(alone=col("end").max() - col("arrival").min())["alone"].to_numpy()
    last_arrival = groups.select(col("arrival").max()).item()
    drained = groups.select(pl.max_horizontal((col("cpu", "mem") * col("duration")).sum())).item()
    moments = np.linspace(0, last_arrival + drained, MOMENTS).tolist()
    starts = [moment for moment in moments[:4] + moments[4::3] if moment <= last_arrival]
    spans = [Span(r, start, end) for r in (0, 1) for start in starts for end in moments if end > start]
    delays = np.array([0, *np.geomspace(moments[-1] / 1000, moments[-1], DELAYS - 1), np.inf])

    large = col("job") < LARGE_JOBS
    prices = _prices(_jobs(groups.filter(large)), _jobs(groups.filter(~large)), spans, delays)
    return float(alone.mean() + _least_delay(_jobs(groups), prices, delays) / len(alone))


def _groups(config: SimConfig) -> pl.DataFrame:
    """Jobs are numbered from the one with the most work."""
    topology = config.load_topology()
    servers = [server.type for server in topology.servers]
    fits = (
        pl.all_horizontal(col(name) <= getattr(kind, name) for name in ("cpu", "mem", "gpu"))
        for kind in topology.server_types
    )
    finishes = col("duration").is_not_null() & pl.any_horizontal(fits)
    groups = load_trace(config).groups.filter(finishes.all().over("job"))
    if groups.is_empty():
        raise InputError("no job of this trace can finish")
    groups = groups.select(
        "job",
        arrival=(col("arrival") - col("arrival").min()) / 1000,
        duration=col("duration") / 1000,
        cpu=col("cpu") / sum(server.cpu for server in servers) * col("tasks"),
        mem=col("mem") / sum(server.mem for server in servers) * col("tasks"),
    )
    work = (pl.max_horizontal("cpu", "mem") * col("duration")).sum().over("job")
    return groups.sort(work, "job", descending=True).with_columns(
        col("job").rle_id(), end=col("arrival") + col("duration")
    )


def _jobs(groups: pl.DataFrame) -> JobArrays:
    latest_starts = groups.select(col("end").max().over("job") - col("duration")).to_series()
    return JobArrays(
        groups["arrival"].to_numpy(),
        groups["duration"].to_numpy(),
        latest_starts.to_numpy(),
        groups.select("cpu", "mem").to_numpy().T,
        np.flatnonzero(groups["job"].is_first_distinct().to_numpy()),
    )


def _prices(large: JobArrays, small: JobArrays, spans: list[Span], delays: Floats) -> dict[Span, float]:
    """The duals of a linear program that shares each large job out among delays, and delays no small one.

    A share between two delays costs the shorter and does the work of the longer. A span gets a row only when
    a solution overfills it.
    """
    # Slow to load, and no run needs it.
    from ortools.linear_solver import pywraplp  # type: ignore[import-untyped]

    # [span, job and delay]; [span]
    work = np.array([large.least_work(span, delays[1:]).ravel() for span in spans], dtype=np.float32)
    lengths = np.array([span.end - span.start for span in spans])
    room = (lengths - [small.least_work(span, delays[:1]).sum() for span in spans]).clip(0)

    solver = pywraplp.Solver.CreateSolver("GLOP")
    shares = []
    for _ in large.firsts:
        whole = solver.Constraint(1, 1)
        for delay in delays[:-1].tolist():
            shares.append(share := solver.NumVar(0, 1, ""))
            whole.SetCoefficient(share, 1)
            solver.Objective().SetCoefficient(share, delay)
    rows = {}
    for passes in range(MOST_PASSES + 1):
        if solver.Solve() != solver.OPTIMAL:
            raise HireError("the linear program of the bound could not be solved")
        excess = (work @ np.array([share.solution_value() for share in shares], np.float32) - room) / lengths
        overfull = [n for n in np.argsort(-excess).tolist() if excess[n] > TOLERANCE and n not in rows]
        if not overfull or passes == MOST_PASSES:
            break
        for n in overfull[:ROWS_A_PASS]:
            row = rows[n] = solver.Constraint(-solver.infinity(), room[n])
            for column in work[n].nonzero()[0].tolist():
                row.SetCoefficient(shares[column], work.item(n, column))
    return {spans[n]: -row.dual_value() for n, row in rows.items() if row.dual_value() < 0}


def _least_delay(jobs: JobArrays, prices: dict[Span, float], delays: Floats) -> float:
    """A bound on the summed delay of all jobs. By weak duality it holds at any prices."""
    bills = np.zeros((len(jobs.firsts), len(delays) - 1))
    for span, price in prices.items():
        bills += price * jobs.least_work(span, delays[1:])
    capacity = sum(price * (span.end - span.start) for span, price in prices.items())
    return max(float((delays[:-1] + scale * bills).min(axis=1).sum()) - scale * capacity for scale in SCALES)
