"""The numbers behind each figure. Of a run's tables, one column is in memory at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from polars import col

from hire.common.types import Floats
from hire.sim.report.bands import geometric_over_seeds, over_seeds, paired_over_seeds
from hire.sim.report.experiments import Experiment, GridCell
from hire.sim.results.store import Result, TableName

CELL = {
    "policy": pl.String(),
    "switches": pl.String(),
    "mu": pl.Float64(),
    "level": pl.String(),
    "seed": pl.Int64(),
}
POINT = ("policy", "switches", "mu", "level")
RESOURCES = ("stages", "sram", "recirculation")
MILLISECONDS = np.logspace(-3, 9, 12 * 20 + 1)
"""Where distributions of times are read: 20 points a decade."""
PERCENTILES = np.arange(101)


@dataclass(frozen=True)
class Measure:
    """A number in a run's summary, and how to average and draw it."""

    key: str
    """Its key in the summary, with dots between levels."""
    name: str
    unit: str = ""
    better: Literal["higher", "lower"] | None = None
    most: float | None = None
    """The largest value that it can have."""
    digits: int = 1
    """The decimals that a table gives at least."""
    needs_inc: bool = False
    """It means nothing at mu = 0."""
    needs_profiles: bool = False
    logarithmic: bool = False
    """Its means are geometric, and it is compared by ratios."""
    rare: bool = False
    """It is left out if it is 0 in every run."""

    @property
    def label(self) -> str:
        return f"{self.name} [{self.unit}]" if self.unit else self.name

    @property
    def difference_unit(self) -> str:
        return "points" if self.unit == "%" else self.unit


def every_run(experiment: Experiment) -> pl.DataFrame:
    """One row a run, with its whole summary."""
    rows = [
        cell._asdict() | run.figures | {"directory": run.result.directory.name}
        for cell, run in experiment.runs.items()
    ]
    return pl.DataFrame(rows, schema_overrides=CELL, infer_schema_length=None)


def for_export(experiment: Experiment, table: pl.DataFrame) -> pl.DataFrame:
    """The column `level` takes the name of the axis, and its numbers if it has any."""
    axis = experiment.axis
    if axis.name == "mu" and "mu" in table.columns:
        return table.drop("level")
    if axis.numeric:
        table = table.with_columns(col("level").replace_strict(axis.numbers, return_dtype=pl.Float64))
    return table.drop(axis.name, strict=False).rename({"level": axis.name})


def values_of(experiment: Experiment, measure: Measure) -> pl.DataFrame:
    """The `value` of each run that has one."""
    rows = [
        (*cell, run.figures.get(measure.key))
        for cell, run in experiment.runs.items()
        if (cell.mu > 0 or not measure.needs_inc)
        and (run.result.config.profile or not measure.needs_profiles)
    ]
    values = pl.DataFrame(rows, CELL | {"value": pl.Float64()}, orient="row").drop_nulls("value")
    return values.clear() if measure.rare and not values["value"].sum() else values


def along_axis(experiment: Experiment, measure: Measure) -> pl.DataFrame:
    values = values_of(experiment, measure)
    if measure.logarithmic:
        return geometric_over_seeds(values, POINT)
    return over_seeds(values, POINT, measure.most)


def against_baseline(experiment: Experiment, measure: Measure) -> pl.DataFrame:
    """Each rival's paired difference from the baseline, or its ratio to it."""
    values = values_of(experiment, measure).filter(col("policy").is_in(experiment.rivals))
    baseline = experiment.baseline or experiment.rivals[0]
    pairs = paired_over_seeds(values, POINT[1:], baseline, measure.logarithmic)
    return pairs.with_columns(baseline=pl.lit(baseline))


def by_tier(experiment: Experiment, key: str) -> pl.DataFrame:
    def loads(result: Result) -> Iterator[tuple[object, ...]]:
        for tier, figures in (result.summary.get("network") or {}).get("tiers", {}).items():
            yield tier, figures.get(key)

    return _banded(_in_focus(experiment), {"tier": pl.String()}, loads, most=100)


def by_service(experiment: Experiment, key: str) -> pl.DataFrame:
    def served(result: Result) -> Iterator[tuple[object, ...]]:
        for service, figures in result.summary.get("services", {}).items():
            yield service, figures.get(key)

    return _banded(_in_focus(experiment), {"service": pl.String()}, served, most=100)


def latency_tail(experiment: Experiment) -> pl.DataFrame:
    """The share of task groups that waited longer than `ms`."""

    def tail(result: Result) -> Iterator[tuple[object, ...]]:
        measured = (col("arrival_ms") >= result.measured_from_ms) & ~col("dead")
        return _longer_than(_column(result, "groups", "latency_ms", measured))

    return _without_flat_ends(_banded(_in_focus(experiment), {"ms": pl.Float64()}, tail, most=1))


def solver_tail(experiment: Experiment) -> pl.DataFrame:
    """The share of solves that took longer than `ms`, at the first, the middle and the last level."""

    def tail(result: Result) -> Iterator[tuple[object, ...]]:
        return _longer_than(_column(result, "rounds", "solver_ms", pl.lit(True)))

    solving = {
        cell: run.result
        for cell, run in experiment.runs.items()
        if run.figures.get("solver_ms.p50") is not None
    }
    policy = next((p for p in experiment.policies if any(cell.policy == p for cell in solving)), None)
    solved = {cell.level for cell in solving if cell.policy == policy}
    levels = [level for level in experiment.axis.levels if level in solved]
    shown = levels and [levels[0], levels[(len(levels) - 1) // 2], levels[-1]]
    results = {c: result for c, result in solving.items() if c.policy == policy and c.level in shown}
    return _without_flat_ends(_banded(results, {"ms": pl.Float64()}, tail, most=1))


def utilisation(experiment: Experiment) -> pl.DataFrame:
    """Each percentile, over time, of the load of the active switches."""

    def percentiles(result: Result) -> Iterator[tuple[object, ...]]:
        for resource in RESOURCES:
            loads = _column(
                result, "samples", f"active_{resource}", col("time_ms") >= result.measured_from_ms
            )
            if len(loads):
                for percentile, load in enumerate(np.percentile(loads, PERCENTILES).tolist()):
                    yield resource, percentile, load

    keys = {"resource": pl.String(), "percentile": pl.Int64()}
    return _banded(_in_focus(experiment), keys, percentiles, most=100)


def completion_times(experiment: Experiment) -> pl.DataFrame:
    """Of each job that finished both in the simulator and on the testbed."""
    frames = [
        paired_completions(*results).select(
            *(pl.lit(v).alias(k) for k, v in cell._asdict().items()), pl.all()
        )
        for cell, results in experiment.twins.items()
    ]
    return pl.concat(frames) if frames else pl.DataFrame()


def paired_completions(simulated: Result, measured: Result) -> pl.DataFrame:
    """Seconds from each job's arrival to its end, and error = |simulated - testbed| / testbed."""
    seconds = (col("end_ms") - col("arrival_ms")) / 1000
    theirs = measured.read("jobs", lambda jobs: jobs.select("job", testbed_s=seconds))
    ours = simulated.read("jobs", lambda jobs: jobs.select("job", simulated_s=seconds))
    pairs = ours.join(theirs, "job").drop_nulls()
    return pairs.with_columns(error=(col("simulated_s") / col("testbed_s") - 1).abs()).sort("job")


def _in_focus(experiment: Experiment) -> dict[GridCell, Result]:
    focus = experiment.axis.focus
    return {cell: run.result for cell, run in experiment.runs.items() if cell.level == focus}


def _banded(
    results: Mapping[GridCell, Result],
    keys: Mapping[str, pl.DataType],
    rows: Callable[[Result], Iterator[tuple[object, ...]]],
    most: float,
) -> pl.DataFrame:
    """`rows` gives the keys and then the value of each point of one run."""
    schema = {**CELL, **keys, "value": pl.Float64()}
    frames = [
        pl.DataFrame([(*cell, *row) for row in rows(result)], schema, orient="row")
        for cell, result in results.items()
    ]
    return over_seeds(pl.concat([pl.DataFrame(schema=schema), *frames]), (*POINT, *keys), most)


def _column(result: Result, table: TableName, name: str, wanted: pl.Expr) -> Floats:
    values = result.read(table, lambda rows: rows.filter(wanted).select(name).drop_nulls())
    return values[name].cast(pl.Float64).sort().to_numpy()


def _longer_than(ordered: Floats) -> Iterator[tuple[object, ...]]:
    if len(ordered):
        shares = 1 - np.searchsorted(ordered, MILLISECONDS, side="right") / len(ordered)
        yield from zip(MILLISECONDS.tolist(), shares.tolist(), strict=True)


def _without_flat_ends(tails: pl.DataFrame) -> pl.DataFrame:
    """Keeps the times from just before the first curve moves until the last has ended."""
    highest = col("mean").max().over(POINT)
    first = col("ms").filter(col("mean") < highest).min() / 2
    last = col("ms").filter(col("mean") > 0).max() * 1.2
    return tails.filter(col("ms").is_between(first, last))
