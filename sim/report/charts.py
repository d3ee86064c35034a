"""The charts of distributions and of tables, with a panel for each switch set-up."""

import math
from collections.abc import Mapping

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from polars import col

from hire.common.charts import COLUMN_INCHES
from hire.sim.report.experiments import Experiment
from hire.sim.report.layout import (
    PANEL_INCHES,
    ROW_INCHES,
    banded_line,
    by_setup,
    dot,
    log_ticks,
    name_rows,
    new_figure,
    setup_panels,
    shortened,
    styles_in,
    where,
)
from hire.sim.report.measures import RESOURCES
from hire.sim.report.numbers import plus_minus
from hire.sim.report.style import BY_LEVEL, LineStyle

_RESOURCE_NAMES = dict(zip(RESOURCES, ("Stages", "SRAM", "Recirculation"), strict=True))
_MOST_MARKERS = 6
_SHADES = LinearSegmentedColormap.from_list("served", ["#ffffff", "#cfe2f3", "#4f9bd0"])
"""The shades of a table's cells, all light enough for black text."""


def latency(experiment: Experiment, table: pl.DataFrame) -> Figure:
    styles = styles_in(experiment, table)
    figure = new_figure(table, PANEL_INCHES, styles)
    for axes, panel in setup_panels(figure, table):
        _distributions(
            axes, {style: _above_zero(panel).filter(policy=name) for name, style in styles.items()}
        )
        axes.set(xlabel=f"Placement latency at {where(experiment, table)}", ylabel="Share that wait longer")
        _tail_scale(axes, table)
        axes.label_outer()
    return figure


def solver(experiment: Experiment, table: pl.DataFrame) -> Figure:
    """The distribution above, and its tail below."""
    levels = [level for level in experiment.axis.levels if level in table["level"]]
    styles = dict(zip(levels, BY_LEVEL[-len(levels) :], strict=True))
    legend = {experiment.axis.at(level): style for level, style in styles.items()}
    figure = new_figure(table, 1.75 * PANEL_INCHES, legend)
    panels = by_setup(table)
    grid = figure.subplots(2, len(panels), sharex=True, sharey="row", squeeze=False)
    for (title, tail), above, below in zip(panels, *grid, strict=True):
        within = tail.with_columns(mean=1 - col("mean"), low=1 - col("high"), high=1 - col("low"))
        for axes, shares in ((above, within), (below, _above_zero(tail))):
            _distributions(axes, {style: shares.filter(level=level) for level, style in styles.items()})
        above.set(title=title, ylabel="Share within this time")
        below.set(xlabel=f"Solver time of {shortened(table['policy'][0])}", ylabel="Share that take longer")
        _tail_scale(below, table)
        above.label_outer()
        below.label_outer()
    return figure


def violins(experiment: Experiment, table: pl.DataFrame) -> Figure:
    """A row of panels for each set-up, and a column for each resource."""
    styles = styles_in(experiment, table)
    panels = by_setup(table)
    height = 0.3 + len(panels) * (0.45 + 1.15 * ROW_INCHES * len(styles))
    figure = Figure((2 * COLUMN_INCHES, height), layout="constrained")
    grid = figure.subplots(len(panels), len(RESOURCES), sharex=True, sharey=True, squeeze=False)
    for (title, panel), row in zip(panels, grid, strict=True):
        for resource, axes in zip(RESOURCES, row, strict=True):
            for place, (policy, style) in enumerate(styles.items()):
                if len(loads := panel.filter(policy=policy, resource=resource)):
                    _violin(axes, place, loads, style)
            name_rows(axes, list(styles))
            axes.set(xlim=(-2, 102), xlabel=f"{_RESOURCE_NAMES[resource]} in use [%]")
            axes.label_outer()
        row[1].set_title(f"{title}, {where(experiment, table)}")
    return figure


def shaded_table(
    experiment: Experiment, table: pl.DataFrame, column: str, label: str, digits: int = 0
) -> Figure:
    """Policies against the values of `column`, with a shade and a number in each cell."""
    policies, names = list(styles_in(experiment, table)), table[column].unique(maintain_order=True).to_list()
    names = sorted(names) if column == "service" else names
    panels = by_setup(table)
    size = (
        max(COLUMN_INCHES, 1.2 + (0.62 + 0.2 * digits) * len(names)),
        len(panels) * (0.7 + ROW_INCHES * len(policies)),
    )
    figure = Figure(size, layout="constrained")
    for (title, panel), (axes,) in zip(panels, figure.subplots(len(panels), squeeze=False), strict=True):
        shares = np.full((len(policies), len(names)), np.nan)
        for cell in panel.iter_rows(named=True):
            y, x = policies.index(cell["policy"]), names.index(cell[column])
            shares[y, x] = cell["mean"]
            axes.text(x, y, plus_minus(cell, digits), ha="center", va="center", size=7)
        edges = (np.arange(count + 1) - 0.5 for count in (len(names), len(policies)))
        axes.pcolormesh(*edges, shares, cmap=_SHADES, vmin=0, vmax=100, edgecolors="white", linewidth=0.5)
        axes.set_xticks(range(len(names)), [shortened(name, 11) for name in names], size=7)
        name_rows(axes, policies)
        axes.set(title=f"{label}\n{title}, {where(experiment, table)}", frame_on=False)
        axes.tick_params(length=0)
        axes.grid(False)
    return figure


def against_testbed(experiment: Experiment, table: pl.DataFrame) -> Figure:
    """A point for each job. The legend has each policy's mean error."""
    styles = styles_in(experiment, table)
    errors = dict(table.group_by("policy").agg(col("error").mean()).rows())
    legend = {f"{shortened(name, 25)}: {100 * errors[name]:.0f} %": style for name, style in styles.items()}
    figure = new_figure(
        table, 1.3 * PANEL_INCHES, {k: style._replace(dash="") for k, style in legend.items()}
    )
    top = 1.05 * table.select(pl.max_horizontal("simulated_s", "testbed_s").max()).item()
    for axes, panel in setup_panels(figure, table):
        axes.plot([0, top], [0, top], color="0.6", linewidth=0.6)
        for policy, style in styles.items():
            jobs = panel.filter(policy=policy)
            axes.plot(jobs["testbed_s"], jobs["simulated_s"], **style._replace(dash="").line(), alpha=0.8)
        axes.set(xlabel="Measured on the testbed [s]", ylabel="Simulated [s]", xlim=(0, top), ylim=(0, top))
        axes.label_outer()
    return figure


def _violin(axes: Axes, place: int, loads: pl.DataFrame, style: LineStyle) -> None:
    """Evenly spaced percentiles have the same density as the samples that they come from."""
    percentiles = loads["mean"].to_numpy()
    levels = np.linspace(percentiles[0], percentiles[-1], 40)
    width = max(float(percentiles.std()) / 3, 0.5)
    density = np.exp(-0.5 * ((levels[:, None] - percentiles) / width) ** 2).sum(axis=1)
    half = 0.42 * density / density.max()
    axes.fill_between(levels, place - half, place + half, color=style.colour, alpha=0.3, linewidth=0)
    dot(axes, place, loads.filter(percentile=50), style)


def _distributions(axes: Axes, lines: Mapping[LineStyle, pl.DataFrame]) -> None:
    for place, (style, line) in enumerate(lines.items()):
        step = max(1, math.ceil(len(line) / _MOST_MARKERS))
        banded_line(axes, line["ms"].to_numpy(), line, style, (place * step // len(lines), step))
    axes.set_xscale("log")
    log_ticks(axes.xaxis, _time_text)


def _above_zero(tails: pl.DataFrame) -> pl.DataFrame:
    """Drops each lower end that is 0: on a logarithmic axis, such a band would flood the chart."""
    return tails.with_columns(low=pl.when(col("low") > 0).then("low"))


def _tail_scale(axes: Axes, table: pl.DataFrame) -> None:
    least = table.select(col("mean").filter(col("mean") > 0).min()).item()
    axes.set(yscale="log", ylim=(min(least, 0.1) / 1.2, 1.3))
    log_ticks(axes.yaxis, "{:g}".format)


def _time_text(ms: float) -> str:
    return f"{ms:g} ms" if ms < 1000 else f"{ms / 1000:,.10g} s"
