"""The timeline of runs with `--detail`: when the jobs that waited longest waited, and where they ran."""

import math
from typing import Any

import polars as pl
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from polars import col

from hire.common.charts import COLUMN_INCHES
from hire.sim.report.experiments import Experiment
from hire.sim.report.layout import SETUP_NAMES, shortened, where
from hire.sim.results.store import Result

MOST_JOBS = 16
_JOB_INCHES = 0.17
_LANES: dict[str, tuple[str, dict[str, Any]]] = {
    "waits": ("A group waits", {"facecolor": "#E69F00", "hatch": "//////", "edgecolor": "#7a4d00"}),
    "servers": ("Runs on servers", {"facecolor": "#9ecae1"}),
    "switches": ("Runs on switches", {"facecolor": "#00553d"}),
}
"""From the top of a job's row to the bottom."""


def spans(experiment: Experiment) -> pl.DataFrame:
    """The same jobs under each policy, for the axis's focus, the first set-up and the first seed."""
    runs = {cell: run.result for cell, run in experiment.runs.items() if run.result.detailed}
    if not runs:
        return pl.DataFrame()
    focus = experiment.axis.focus
    first = min(runs, key=lambda cell: (cell.level != focus, cell.switches, cell.seed))
    runs = {cell: result for cell, result in runs.items() if cell[1:] == first[1:]}
    # Services that never end come last, since they would fill the rows with bars that are all alike.
    ranks = {"ends": col("duration_ms").is_not_null().all(), "ms": col("latency_ms").max()}
    longest = pl.concat(
        result.read("groups", lambda groups: _waits(groups).group_by("job").agg(**ranks))
        for result in runs.values()
    )
    jobs = longest.sort("ends", "ms", "job", descending=[True, True, False])["job"].unique(
        maintain_order=True
    )
    return pl.concat(
        _spans_of(result, jobs.head(MOST_JOBS).to_list()).select(
            *(pl.lit(value).alias(name) for name, value in cell._asdict().items()), pl.all()
        )
        for cell, result in runs.items()
    )


def _waits(groups: pl.LazyFrame) -> pl.LazyFrame:
    return groups.filter(~col("dead")).drop_nulls("latency_ms")


def _spans_of(result: Result, jobs: list[str]) -> pl.DataFrame:
    """`job`, `state`, `from_s` and `to_s`. Spans of one job and state that touch are joined."""
    wanted = col("job").is_in(jobs)
    end = result.measured_from_ms - result.config.warm_up_ms + 1000 * result.summary["simulated_s"]
    waits = result.read("groups", lambda groups: _waits(groups).filter(wanted)).select(
        "job", state=pl.lit("waits"), from_s="arrival_ms", to_s=col("arrival_ms") + col("latency_ms")
    )
    runs = result.read("tasks", lambda tasks: tasks.filter(wanted)).select(
        "job",
        state=pl.when("on_switches").then(pl.lit("switches")).otherwise(pl.lit("servers")),
        from_s="start_ms",
        to_s=col("end_ms").fill_null(round(end)),
    )
    lane = ("job", "state")
    after_a_gap = (col("from_s") > col("to_s").cum_max().shift()).fill_null(False)
    return (
        pl.concat([waits, runs])
        .sort("from_s", *lane)
        .with_columns(span=after_a_gap.cum_sum().over(lane))
        .group_by(*lane, "span", maintain_order=True)
        .agg(col("from_s").min() / 1000, col("to_s").max() / 1000)
        .drop("span")
    )


def draw(experiment: Experiment, table: pl.DataFrame) -> Figure:
    """A panel for each policy, and a row for each job, in order of arrival."""
    policies = [policy for policy in experiment.policies if policy in table["policy"]]
    jobs = table.sort("from_s", "job")["job"].unique(maintain_order=True).to_list()
    columns = len(policies) if len(policies) <= 3 else 2
    rows, (first, last) = (
        math.ceil(len(policies) / columns),
        table.select(pl.min("from_s"), pl.max("to_s")).row(0),
    )
    origin = math.floor(first) if first > last - first else 0
    label = f"Seconds after {origin:,} s" if origin else "Trace time [s]"
    height = 0.75 + rows * (0.4 + _JOB_INCHES * len(jobs))
    figure = Figure((2 * COLUMN_INCHES, height), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    for axes, policy in zip(grid.flat, policies, strict=False):
        for lane, (state, (_, look)) in enumerate(_LANES.items()):
            own = table.filter(policy=policy, state=state)
            y = [jobs.index(job) + 0.27 * (lane - 1) for job in own["job"]]
            axes.barh(y, own["to_s"] - own["from_s"], 0.27, own["from_s"] - origin, linewidth=0, **look)
        axes.set(title=shortened(policy), ylim=(len(jobs) - 0.5, -0.5), xlabel=label)
        axes.set_yticks(range(len(jobs)), [shortened(job, 20) for job in jobs], size=7)
        axes.set_yticks([row + 0.5 for row in range(len(jobs))], minor=True)
        axes.tick_params("y", which="both", length=0)
        axes.grid(False, axis="y")
        axes.grid(True, "minor", "y")
        axes.label_outer()
    for axes in grid.flat[len(policies) :]:
        axes.set_axis_off()
    title = f"{SETUP_NAMES[table['switches'][0]]}, {where(experiment, table)}, seed {table['seed'][0]}"
    handles = [Patch(label=name, linewidth=0, **look) for name, look in _LANES.values()]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), title=title)
    return figure
