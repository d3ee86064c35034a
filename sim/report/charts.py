"""The kinds of chart. Each draws a table of means and intervals, with a panel for each switch set-up."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from polars import col

from hire.common.types import Floats
from hire.sim.report.experiments import Experiment
from hire.sim.report.measures import RESOURCES, Measure
from hire.sim.report.style import BY_MU, COLUMN_INCHES, LineStyle, policy_styles

SETUP_NAMES = {"homogeneous": "Homogeneous switches", "random2": "Two random services a switch"}
_RESOURCE_NAMES = dict(zip(RESOURCES, ("Stages", "SRAM", "Recirculation"), strict=True))
_PANEL_INCHES = 2.3
_ROW_INCHES = 0.19
_MOST_MARKERS = 6
_MOST_LARGE_MARKERS = 10
_LONGEST_LABEL = 32
_SHADES = LinearSegmentedColormap.from_list("served", ["#ffffff", "#cfe2f3", "#4f9bd0"])
"""The shades of a table's cells, all light enough for black text."""


def curves(experiment: Experiment, table: pl.DataFrame, measure: Measure) -> Figure:
    """A measure against mu. A missing point breaks its line."""
    mus = pl.DataFrame({"mu": table["mu"].unique().sort()})
    if len(mus) == 1:
        return _dots(experiment, table, measure)
    styles = _styles(experiment, table)
    figure = _figure(table, _PANEL_INCHES, styles)
    x = 100 * mus["mu"].to_numpy()
    nudges = (np.arange(len(styles)) - (len(styles) - 1) / 2) * np.diff(x).min() / 35
    for axes, panel in _panels(figure, table):
        _fit(axes, "y", table, measure)
        with_bars = _bands_would_blur(axes, table)
        for nudge, (policy, style) in zip(nudges, styles.items(), strict=True):
            line = mus.join(panel.filter(policy=policy), "mu", "left", maintain_order="left")
            if with_bars:
                _barred_line(axes, x + nudge, line, style)
            else:
                _banded_line(axes, x, line, style, None)
        if len(mus) > _MOST_LARGE_MARKERS:
            for drawn in axes.lines:
                drawn.set(markersize=2.8, markeredgewidth=0.6)
        elif np.diff(x).min() > np.ptp(x) / 12:
            axes.set_xticks(x, [f"{mu:g}" for mu in x])
        axes.set(xlabel="Jobs that ask for INC, µ [%]", ylabel=measure.label)
        axes.label_outer()
    return figure


def latency(experiment: Experiment, table: pl.DataFrame) -> Figure:
    styles = _styles(experiment, table)
    figure = _figure(table, _PANEL_INCHES, styles)
    for axes, panel in _panels(figure, table):
        _distributions(
            axes, {style: _above_zero(panel).filter(policy=name) for name, style in styles.items()}
        )
        axes.set(xlabel=f"Placement latency at {_mu(table)}", ylabel="Share that wait longer")
        _tail_scale(axes, table)
        axes.label_outer()
    return figure


def solver(experiment: Experiment, table: pl.DataFrame) -> Figure:
    """The distribution above, and its tail below."""
    mus = table["mu"].unique().sort().to_list()
    styles = dict(zip(mus, BY_MU[-len(mus) :], strict=True))
    figure = _figure(
        table, 1.75 * _PANEL_INCHES, {f"µ = {100 * mu:g} %": style for mu, style in styles.items()}
    )
    panels = _by_setup(table)
    grid = figure.subplots(2, len(panels), sharex=True, sharey="row", squeeze=False)
    for (title, tail), above, below in zip(panels, *grid, strict=True):
        within = tail.with_columns(mean=1 - col("mean"), low=1 - col("high"), high=1 - col("low"))
        for axes, shares in ((above, within), (below, _above_zero(tail))):
            _distributions(axes, {style: shares.filter(mu=mu) for mu, style in styles.items()})
        above.set(title=title, ylabel="Share within this time")
        below.set(xlabel=f"Solver time of {_short(table['policy'][0])}", ylabel="Share that take longer")
        _tail_scale(below, table)
        above.label_outer()
        below.label_outer()
    return figure


def violins(experiment: Experiment, table: pl.DataFrame) -> Figure:
    """A row of panels for each set-up, and a column for each resource."""
    styles = _styles(experiment, table)
    panels = _by_setup(table)
    height = 0.3 + len(panels) * (0.45 + 1.15 * _ROW_INCHES * len(styles))
    figure = Figure((2 * COLUMN_INCHES, height), layout="constrained")
    grid = figure.subplots(len(panels), len(RESOURCES), sharex=True, sharey=True, squeeze=False)
    for (title, panel), row in zip(panels, grid, strict=True):
        for resource, axes in zip(RESOURCES, row, strict=True):
            for place, (policy, style) in enumerate(styles.items()):
                if len(loads := panel.filter(policy=policy, resource=resource)):
                    _violin(axes, place, loads, style)
            _name_rows(axes, list(styles))
            axes.set(xlim=(-2, 102), xlabel=f"{_RESOURCE_NAMES[resource]} in use [%]")
            axes.label_outer()
        row[1].set_title(f"{title}, {_mu(table)}")
    return figure


def services(experiment: Experiment, table: pl.DataFrame, label: str) -> Figure:
    """Policies against services, with a shade and a number in each cell."""
    policies, names = list(_styles(experiment, table)), table["service"].unique().sort().to_list()
    panels = _by_setup(table)
    size = (max(COLUMN_INCHES, 1.2 + 0.62 * len(names)), len(panels) * (0.55 + _ROW_INCHES * len(policies)))
    figure = Figure(size, layout="constrained")
    for (title, panel), (axes,) in zip(panels, figure.subplots(len(panels), squeeze=False), strict=True):
        shares = np.full((len(policies), len(names)), np.nan)
        for cell in panel.iter_rows(named=True):
            y, x = policies.index(cell["policy"]), names.index(cell["service"])
            shares[y, x] = cell["mean"]
            axes.text(x, y, plus_minus(cell, 0), ha="center", va="center", size=7)
        edges = (np.arange(count + 1) - 0.5 for count in (len(names), len(policies)))
        axes.pcolormesh(*edges, shares, cmap=_SHADES, vmin=0, vmax=100, edgecolors="white", linewidth=0.5)
        axes.set_xticks(range(len(names)), [_short(name, 11) for name in names], size=7)
        _name_rows(axes, policies)
        axes.set(title=f"{label}. {title}, {_mu(table)}", frame_on=False)
        axes.tick_params(length=0)
        axes.grid(False)
    return figure


def against_testbed(experiment: Experiment, table: pl.DataFrame) -> Figure:
    """A point for each job. The legend has each policy's mean error."""
    styles = _styles(experiment, table)
    errors = dict(table.group_by("policy").agg(col("error").mean()).rows())
    legend = {f"{_short(name, 25)}: {100 * errors[name]:.0f} %": style for name, style in styles.items()}
    figure = _figure(table, 1.3 * _PANEL_INCHES, {k: style._replace(dash="") for k, style in legend.items()})
    top = 1.05 * table.select(pl.max_horizontal("simulated_s", "testbed_s").max()).item()
    for axes, panel in _panels(figure, table):
        axes.plot([0, top], [0, top], color="0.6", linewidth=0.6)
        for policy, style in styles.items():
            jobs = panel.filter(policy=policy)
            axes.plot(jobs["testbed_s"], jobs["simulated_s"], **style._replace(dash="").line(), alpha=0.8)
        axes.set(xlabel="Measured on the testbed [s]", ylabel="Simulated [s]", xlim=(0, top), ylim=(0, top))
        axes.label_outer()
    return figure


def plus_minus(cell: Mapping[str, Any], digits: int) -> str:
    margin = "" if cell["margin"] is None else f" ±{cell['margin']:,.{digits}f}"
    return f"{cell['mean']:,.{digits}f}{margin}"


def _dots(experiment: Experiment, table: pl.DataFrame, measure: Measure) -> Figure:
    """With one mu there is no curve, so each policy has a row."""
    styles = _styles(experiment, table)
    figure = _figure(table, 0.8 + _ROW_INCHES * len(styles), {})
    for axes, panel in _panels(figure, table):
        for place, (policy, style) in enumerate(styles.items()):
            _dot(axes, place, panel.filter(policy=policy), style)
        _name_rows(axes, list(styles))
        axes.set_xlabel(f"{measure.label} at {_mu(table)}")
        _fit(axes, "x", table, measure)
        axes.label_outer()
    return figure


def _dot(axes: Axes, place: int, point: pl.DataFrame, style: LineStyle) -> None:
    for mean, low, high in point.select("mean", "low", "high").to_numpy():
        axes.plot([low, high], [place, place], color=style.colour)
        axes.plot(mean, place, **style.line(), clip_on=False)


def _violin(axes: Axes, place: int, loads: pl.DataFrame, style: LineStyle) -> None:
    """Evenly spaced percentiles have the same density as the samples that they come from."""
    percentiles = loads["mean"].to_numpy()
    levels = np.linspace(percentiles[0], percentiles[-1], 40)
    width = max(float(percentiles.std()) / 3, 0.5)
    density = np.exp(-0.5 * ((levels[:, None] - percentiles) / width) ** 2).sum(axis=1)
    half = 0.42 * density / density.max()
    axes.fill_between(levels, place - half, place + half, color=style.colour, alpha=0.3, linewidth=0)
    _dot(axes, place, loads.filter(percentile=50), style)


def _distributions(axes: Axes, lines: Mapping[LineStyle, pl.DataFrame]) -> None:
    for place, (style, line) in enumerate(lines.items()):
        step = max(1, math.ceil(len(line) / _MOST_MARKERS))
        _banded_line(axes, line["ms"].to_numpy(), line, style, (place * step // len(lines), step))
    axes.set_xscale("log")
    _log_ticks(axes.xaxis, _time_text)


def _banded_line(
    axes: Axes, x: Floats, line: pl.DataFrame, style: LineStyle, marks: tuple[int, int] | None
) -> None:
    mean, low, high = line.select("mean", "low", "high").to_numpy().T
    axes.fill_between(x, low, high, color=style.colour, alpha=0.12, linewidth=0)
    axes.plot(x, mean, markevery=marks, **style.line())


def _barred_line(axes: Axes, x: Floats, line: pl.DataFrame, style: LineStyle) -> None:
    mean, low, high = line.select("mean", "low", "high").to_numpy().T
    axes.vlines(x, low, high, color=style.colour, alpha=0.45, linewidth=0.6)
    axes.plot(x, mean, **style.line())


def _bands_would_blur(axes: Axes, table: pl.DataFrame) -> bool:
    """Whether the bands, laid side by side, would cover the chart one and a half times."""
    scale = axes.yaxis.get_transform().transform
    bottom, top = scale(np.array(axes.get_ylim()))
    low, high = (scale(table[end].drop_nulls().to_numpy()).clip(bottom, top) for end in ("low", "high"))
    return bool((high - low).sum() > 1.5 * (top - bottom) * table.n_unique(["switches", "mu"]))


def _above_zero(tails: pl.DataFrame) -> pl.DataFrame:
    """Drops each lower end that is 0: on a logarithmic axis, such a band would flood the chart."""
    return tails.with_columns(low=pl.when(col("low") > 0).then("low"))


def _tail_scale(axes: Axes, table: pl.DataFrame) -> None:
    least = table.select(col("mean").filter(col("mean") > 0).min()).item()
    axes.set(yscale="log", ylim=(min(least, 0.1) / 1.2, 1.3))
    _log_ticks(axes.yaxis, "{:g}".format)


def _fit(axes: Axes, axis: str, table: pl.DataFrame, measure: Measure) -> None:
    """Sets an axis's range and scale. A very wide band runs off the chart, rather than flatten the curves."""
    means = table["mean"].to_numpy()
    top = min(table.select(pl.max_horizontal("high", "mean").max()).item(), 1.25 * means.max()) or 1
    if measure.logarithmic and means.min() > 0 and means.max() > 10 * means.min():
        axes.set(**{f"{axis}scale": "log", f"{axis}lim": (means.min() / 1.5, top * 1.3)})
        _log_ticks(getattr(axes, f"{axis}axis"), "{:,.10g}".format)
    else:
        lowest = table.select(pl.min_horizontal("low", "mean").min()).item()
        bottom = 0 if measure.from_zero else max(lowest, 0.8 * means.min())
        margin = 0.03 * (top - bottom or top)
        axes.set(**{f"{axis}lim": (bottom - margin, top + margin)})


def _log_ticks(axis: Any, text: Any) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 30 * low else (1, 2, 5), numticks=6))
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))
    axis.set_minor_formatter(NullFormatter())


def _time_text(ms: float) -> str:
    return f"{ms:g} ms" if ms < 1000 else f"{ms / 1000:,.10g} s"


def _figure(table: pl.DataFrame, height: float, legend: Mapping[str, LineStyle]) -> Figure:
    panels = table["switches"].n_unique()
    labels = [_short(label) for label in legend]
    entry_inches = 0.45 + 0.055 * max(map(len, labels), default=0)
    columns = max(1, int(panels * COLUMN_INCHES / entry_inches))
    height += 0.17 * math.ceil(len(labels) / columns)
    figure = Figure((panels * COLUMN_INCHES, height), layout="constrained")
    if legend:
        handles = [Line2D([], [], **style.line()) for style in legend.values()]
        figure.legend(handles, labels, loc="outside upper center", ncols=columns)
    return figure


def _panels(figure: Figure, table: pl.DataFrame) -> Iterator[tuple[Axes, pl.DataFrame]]:
    panels = _by_setup(table)
    (row,) = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)
    for axes, (title, panel) in zip(row, panels, strict=True):
        axes.set_title(title)
        yield axes, panel


def _by_setup(table: pl.DataFrame) -> list[tuple[str, pl.DataFrame]]:
    """The title and the rows of each switch set-up."""
    return [(SETUP_NAMES[setup], table.filter(switches=setup)) for setup in sorted(set(table["switches"]))]


def _styles(experiment: Experiment, table: pl.DataFrame) -> dict[str, LineStyle]:
    drawn = set(table["policy"])
    return {policy: style for policy, style in policy_styles(experiment.policies).items() if policy in drawn}


def _name_rows(axes: Axes, policies: Sequence[str]) -> None:
    axes.set_yticks(range(len(policies)), [_short(policy) for policy in policies])
    axes.set_ylim(len(policies) - 0.5, -0.5)


def _mu(table: pl.DataFrame) -> str:
    return f"µ = {100 * table['mu'][0]:g} %"


def _short(label: str, most: int = _LONGEST_LABEL) -> str:
    return label if len(label) <= most else f"{label[: most - 1]}…"
