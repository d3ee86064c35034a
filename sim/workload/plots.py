"""The figures of an analysis. Each has two panels, and spans the two columns of a paper."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from hire.common.charts import COLUMN_INCHES
from hire.sim.workload.analysis import CATEGORIES, QUANTITIES, Analysis
from hire.sim.workload.model import DAY, HOUR, WEEK
from hire.sim.workload.summary import day_names, number, time_span

BLUE, ORANGE = "#0072B2", "#D55E00"
_TIME_TICKS = (1, 10, 60, 600, HOUR, 6 * HOUR, DAY, WEEK, 100 * DAY, 1000 * DAY)
_FINE_TIME_TICKS = (
    *(0.1, 0.2, 0.5, 1, 2, 5, 10, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 30)),
    *(HOUR * hours for hours in (1, 2, 6, 12)),
    *(DAY * days for days in (1, 2, 7, 30, 100, 300)),
)
_MOST_MARKS = 3000

Panel = Callable[[Axes, Analysis], pl.DataFrame | None]
"""Returns the numbers that it has drawn, if any."""


class Plot(NamedTuple):
    """One figure of an analysis: its words, and the functions that draw its two panels."""

    name: str
    title: str
    caption: str
    panels: tuple[Panel, Panel]

    def draw(self, analysis: Analysis) -> tuple[Figure, pl.DataFrame]:
        """The figure, and the numbers of both panels in one table."""
        figure = Figure((2 * COLUMN_INCHES, 2.3), layout="constrained")
        tables = [pl.DataFrame(schema={"panel": pl.String})]
        for side, axes, panel in zip(("left", "right"), figure.subplots(1, 2), self.panels, strict=True):
            if (table := panel(axes, analysis)) is not None:
                tables.append(table.with_columns(panel=pl.lit(side)))
        return figure, pl.concat(tables, how="diagonal_relaxed")


def _nothing(axes: Axes, why: str) -> None:
    axes.text(0.5, 0.5, why, ha="center", color="0.35", transform=axes.transAxes)
    axes.set_axis_off()


def _ticks(axis: Axis, ladders: Sequence[Sequence[float]], text: Callable[[float], str]) -> None:
    """On a logarithmic axis: the coarsest ladder with three rungs in view, or else even steps."""
    least, most = axis.get_view_interval()
    for ladder in (*ladders, MaxNLocator(4).tick_values(least, most)):
        if len(ticks := [tick for tick in ladder if least <= tick <= most]) >= 3:
            break
    axis.set_ticks(ticks, map(text, ticks))
    axis.set_minor_locator(NullLocator())


def _time_ticks(axis: Axis) -> None:
    _ticks(axis, (_TIME_TICKS, _FINE_TIME_TICKS), time_span)


def _plain_ticks(axis: Axis) -> None:
    powers = 10.0 ** np.arange(-3, 13)
    _ticks(axis, (list(powers), list(np.outer(powers, (1, 2, 5)).ravel())), number)


def _by_hour(axes: Axes, analysis: Analysis) -> pl.DataFrame:
    arrivals = analysis.report["arrivals"]
    axes.bar(range(24), arrivals["by_hour"], color=BLUE)
    clock = "local time" if arrivals["calendar"] else "counted from time 0"
    axes.set(xlabel=f"Hour of the day, {clock}", ylabel="Jobs", xticks=range(0, 24, 3))
    return pl.DataFrame({"hour": range(24), "jobs": arrivals["by_hour"]})


def _by_weekday(axes: Axes, analysis: Analysis) -> pl.DataFrame:
    days = pl.DataFrame(
        {"day": day_names(analysis.report), "jobs": analysis.report["arrivals"]["by_weekday"]}
    )
    axes.bar(days["day"], days["jobs"], color=BLUE)
    axes.set(xlabel="Day of the week", ylabel="Jobs")
    return days


def _over_time(axes: Axes, analysis: Analysis) -> pl.DataFrame:
    times = analysis.jobs["arrival_s"].to_numpy()
    slot = next((slot for slot in _TIME_TICKS if np.ptp(times) <= 1200 * slot), _TIME_TICKS[-1])
    unit, length = next(
        ((u, n) for u, n in (("days", DAY), ("hours", HOUR)) if np.ptp(times) > 3 * n), ("minutes", 60)
    )
    counts = np.bincount(((times - times[0]) // slot).astype(np.int64))
    axes.stairs(counts, (times[0] + slot * np.arange(len(counts) + 1)) / length, fill=True, color=BLUE)
    axes.set(xlabel=f"Trace time [{unit}]", ylabel=f"Jobs in {time_span(slot)}")
    axes.ticklabel_format(useOffset=False)
    return pl.DataFrame({"from_s": times[0] + slot * np.arange(len(counts)), "jobs": counts})


def _dispersion(axes: Axes, analysis: Analysis) -> pl.DataFrame | None:
    if not (points := analysis.report["bursts"]["dispersion"]):
        _nothing(axes, "The trace is too short.")
        return None
    axes.loglog(*pl.DataFrame(points).select("scale_s", "index"), "o-", color=BLUE, label="This trace")
    axes.axhline(1, color="0.35", linestyle="--", label="Poisson arrivals")
    axes.set(xlabel="Length of a slot", ylabel="Variance / mean of its arrivals")
    _time_ticks(axes.xaxis)
    _plain_ticks(axes.yaxis)
    axes.legend()
    return pl.DataFrame(points).rename({"index": "dispersion"})


def _cumulative(column: str, axes: Axes, analysis: Analysis) -> pl.DataFrame | None:
    """The share of the jobs, and of the work, up to each value."""
    totals = analysis.jobs.group_by(column).agg(pl.len(), pl.sum("core_s")).drop_nulls().sort(column)
    if totals.is_empty():
        _nothing(axes, "No job has one.")
        return None
    shown = np.unique(np.linspace(0, len(totals) - 1, _MOST_MARKS).astype(np.int64))
    values = totals[column].to_numpy()[shown]
    drawn = {column: values}
    values = np.where(values > 0, values, 0.5)
    for weight, label, colour, dash in (("len", "Jobs", BLUE, "-"), ("core_s", "Work", ORANGE, "--")):
        if totals[weight].sum() and (weight == "len" or column != "inter_arrival_s"):
            share = (100 * totals[weight].cum_sum().cast(pl.Float64) / totals[weight].sum()).to_numpy()[shown]
            axes.step([values[0], *values], [0, *share], dash, where="post", color=colour, label=label)
            drawn[f"percent_of_{label.lower()}"] = share
    axes.set(xscale="log", xlabel=QUANTITIES[column], ylabel="Up to this value [%]", ylim=(0, 102))
    axes.legend(loc="best")
    (_plain_ticks if column == "cores" else _time_ticks)(axes.xaxis)
    return pl.DataFrame(drawn)


def _common_cores(axes: Axes, analysis: Analysis) -> pl.DataFrame:
    common = pl.DataFrame(analysis.report["common_cores"]).sort("cores")
    axes.bar(range(len(common)), common["percent"], tick_label=list(map(number, common["cores"])), color=BLUE)
    axes.set(xlabel="The commonest numbers of cores", ylabel="Jobs [%]")
    return common.select("cores", "jobs", "percent")


def _applications(axes: Axes, analysis: Analysis) -> pl.DataFrame:
    common = pl.DataFrame(analysis.report["applications"])
    axes.bar(common["application"].cast(pl.String), common["percent"], color=BLUE)
    axes.set(xlabel="The commonest applications", ylabel="Jobs [%]", xlim=(-0.6, max(3, len(common)) - 0.4))
    return common.select("application", "jobs", "percent")


def _application_run_times(axes: Axes, analysis: Analysis) -> pl.DataFrame | None:
    timed = [row["application"] for row in analysis.report["applications"] if row["median_run_time_s"]]
    if not timed:
        _nothing(axes, "No job ends.")
        return None
    times = [analysis.jobs.filter(application=each)["run_time_s"].drop_nulls().to_numpy() for each in timed]
    axes.boxplot(times, tick_labels=timed, whis=(5, 95), showfliers=False, medianprops={"color": ORANGE})
    axes.set(yscale="log", xlabel="The commonest applications", ylabel="Run time")
    _time_ticks(axes.yaxis)
    boxes = {f"run_time_s_p{p}": [np.percentile(each, p) for each in times] for p in (5, 25, 50, 75, 95)}
    return pl.DataFrame({"application": timed, **boxes})


def _cores_and_run_time(axes: Axes, analysis: Analysis) -> pl.DataFrame | None:
    points = analysis.jobs.select("cores", "run_time_s").drop_nulls().to_numpy().T
    if not points.size:
        _nothing(axes, "No job ends.")
        return None
    edges = [np.geomspace(values.min() / 1.2, values.max() * 1.2, 41) for values in points]
    counts, _, _ = np.histogram2d(points[0], points[1], edges)
    shades = LogNorm(0.2, max(10, counts.max()))
    mesh = axes.pcolormesh(
        *edges, np.ma.masked_equal(counts.T, 0), norm=shades, cmap="Blues", rasterized=True
    )
    bar = axes.figure.colorbar(mesh, label="Jobs")
    bar.ax.set_ylim(bottom=1)
    _plain_ticks(bar.ax.yaxis)
    if len(outliers := analysis.outliers.head(_MOST_MARKS)):
        axes.plot(*outliers.select("cores", "run_time_s"), "x", color=ORANGE, markersize=3)
    axes.set(xscale="log", yscale="log", xlabel="Cores", ylabel="Run time")
    _plain_ticks(axes.xaxis)
    _time_ticks(axes.yaxis)
    across, up = counts.nonzero()
    cells = {"from_cores": edges[0][across], "from_run_time_s": edges[1][up]}
    return pl.DataFrame(cells | {"jobs": counts[across, up].astype(np.int64)})


def _correlations(axes: Axes, analysis: Analysis) -> pl.DataFrame:
    rows, known = QUANTITIES | CATEGORIES, analysis.report["correlations"]
    values = np.array([[known[quantity].get(row) for quantity in QUANTITIES] for row in rows], np.float64)
    axes.pcolormesh(values, cmap="PuOr_r", vmin=-1, vmax=1, edgecolors="white")
    for (row, column), value in np.ndenumerate(values):
        text, colour = "-" if np.isnan(value) else f"{value:.2f}", "white" if abs(value) > 0.6 else "black"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour)
    axes.set_xticks(
        np.arange(len(QUANTITIES)) + 0.5, [name.replace("l t", "l\nt") for name in QUANTITIES.values()]
    )
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows.values())
    axes.invert_yaxis()
    axes.grid(False)
    columns = {f"correlation_with_{name}": values[:, at] for at, name in enumerate(QUANTITIES)}
    return pl.DataFrame({"of": list(rows), **columns}, nan_to_null=True)


PLOTS = (
    Plot(
        "arrivals",
        "Arrivals",
        "Each bar is a sum over all the days that were analysed.",
        (_by_hour, _by_weekday),
    ),
    Plot(
        "bursts",
        "Bursts",
        "The further the right-hand curve is above 1, the more the jobs bunch at that scale of time.",
        (_over_time, _dispersion),
    ),
    Plot(
        "cores",
        "Cores",
        "Of all the tasks of a job. Work is cores times run time.",
        (partial(_cumulative, "cores"), _common_cores),
    ),
    Plot(
        "times",
        "Run times and inter-arrival times",
        "A gap of 0 is drawn at half a second.",
        (partial(_cumulative, "run_time_s"), partial(_cumulative, "inter_arrival_s")),
    ),
    Plot(
        "applications",
        "Applications",
        "A box holds the middle half of the run times, and its whiskers the middle nine tenths.",
        (_applications, _application_run_times),
    ),
    Plot(
        "correlations",
        "Correlations and outliers",
        "Crosses are the jobs that DBSCAN removed. The first three rows on the right are Spearman's rank "
        "correlations. The others are correlation ratios, from 0 (no bearing) to 1 (it decides the value).",
        (_cores_and_run_time, _correlations),
    ),
)
