"""What the charts share: a panel for each switch set-up, the legend, ticks, and lines with intervals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from hire.common.charts import COLUMN_INCHES
from hire.common.types import Floats
from hire.sim.report.experiments import Experiment
from hire.sim.report.style import LineStyle, policy_styles

SETUP_NAMES = {"homogeneous": "Homogeneous switches", "random2": "Two random services a switch"}
PANEL_INCHES = 2.3
ROW_INCHES = 0.19
_LONGEST_LABEL = 32


def dot(axes: Axes, place: int, point: pl.DataFrame, style: LineStyle) -> None:
    for mean, low, high in point.select("mean", "low", "high").to_numpy():
        axes.hlines(place, low, high, color=style.colour)
        axes.plot(mean, place, **style.line(), clip_on=False)


def banded_line(
    axes: Axes, x: Floats, line: pl.DataFrame, style: LineStyle, marks: tuple[int, int] | None
) -> None:
    mean, low, high = line.select("mean", "low", "high").to_numpy().T
    axes.fill_between(x, low, high, color=style.colour, alpha=0.12, linewidth=0)
    axes.plot(x, mean, markevery=marks, **style.line())


def log_ticks(axis: Any, text: Any) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1,) if high > 30 * low else (1, 2, 5), numticks=6))
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))
    axis.set_minor_formatter(NullFormatter())


def new_figure(table: pl.DataFrame, height: float, legend: Mapping[str, LineStyle]) -> Figure:
    panels = table["switches"].n_unique()
    labels = [shortened(label) for label in legend]
    entry_inches = 0.45 + 0.055 * max(map(len, labels), default=0)
    columns = max(1, int(panels * COLUMN_INCHES / entry_inches))
    height += 0.17 * math.ceil(len(labels) / columns)
    figure = Figure((panels * COLUMN_INCHES, height), layout="constrained")
    if legend:
        handles = [Line2D([], [], **style.line()) for style in legend.values()]
        figure.legend(handles, labels, loc="outside upper center", ncols=columns)
    return figure


def setup_panels(figure: Figure, table: pl.DataFrame) -> Iterator[tuple[Axes, pl.DataFrame]]:
    panels = by_setup(table)
    (row,) = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)
    for axes, (title, panel) in zip(row, panels, strict=True):
        axes.set_title(title)
        yield axes, panel


def by_setup(table: pl.DataFrame) -> list[tuple[str, pl.DataFrame]]:
    """The title and the rows of each switch set-up."""
    return [(SETUP_NAMES[setup], table.filter(switches=setup)) for setup in sorted(set(table["switches"]))]


def styles_in(experiment: Experiment, table: pl.DataFrame) -> dict[str, LineStyle]:
    drawn = set(table["policy"])
    return {policy: style for policy, style in policy_styles(experiment.policies).items() if policy in drawn}


def name_rows(axes: Axes, policies: Sequence[str]) -> None:
    axes.set_yticks(range(len(policies)), [shortened(policy) for policy in policies])
    axes.set_ylim(len(policies) - 0.5, -0.5)


def shortened(label: str, most: int = _LONGEST_LABEL) -> str:
    """Cut in the middle, since labels tend to differ in their last option."""
    return label if len(label) <= most else f"{label[: most // 2]}…{label[most // 2 + 1 - most :]}"


def where(experiment: Experiment, table: pl.DataFrame) -> str:
    """The level of a table that has only one."""
    return experiment.axis.at(table["level"][0])
