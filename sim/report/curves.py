"""A measure along an experiment's axis: its means, and each policy's paired difference from the baseline."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from hire.common.types import Floats
from hire.sim.report.axis import Axis
from hire.sim.report.experiments import Experiment
from hire.sim.report.layout import (
    PANEL_INCHES,
    ROW_INCHES,
    banded_line,
    dot,
    log_ticks,
    name_rows,
    new_figure,
    setup_panels,
    shortened,
    styles_in,
    where,
)
from hire.sim.report.measures import Measure
from hire.sim.report.render import footnote
from hire.sim.report.style import LineStyle

_MOST_LARGE_MARKERS = 10
_MOST_LEVELS_FOR_BARS = 3
_REACH = 2
"""How far beyond the means an axis follows an unusually wide interval, in multiples of their spread."""
_CHARACTERS_IN_A_ROW = 44
"""Of the ticks under one panel."""


def means(experiment: Experiment, table: pl.DataFrame, measure: Measure) -> Figure:
    return _chart(experiment, table, measure.label, measure.logarithmic, None)


def differences(experiment: Experiment, table: pl.DataFrame, measure: Measure) -> Figure:
    baseline = shortened(table["baseline"][0], 24)
    if measure.logarithmic:
        return _chart(experiment, table, f"{measure.name},\nratio to {baseline}", True, 1)
    unit = f" [{measure.difference_unit}]" * bool(measure.unit)
    return _chart(experiment, table, f"{measure.name},\nminus {baseline}{unit}", False, 0)


def _chart(
    experiment: Experiment, table: pl.DataFrame, label: str, ratios: bool, par: float | None
) -> Figure:
    """`par` is the baseline's own value. With one level there is no curve, so each policy has a row."""
    styles, single = styles_in(experiment, table), table["level"].n_unique() == 1
    if single:
        figure = new_figure(table, 0.95 + ROW_INCHES * len(styles), {})
    else:
        dashes = {k: s if experiment.axis.numeric else s._replace(dash="") for k, s in styles.items()}
        figure = new_figure(table, PANEL_INCHES, styles := dashes)
    for axes, panel in setup_panels(figure, table):
        _fit(axes, "x" if single else "y", table, ratios, par)
        if single:
            for place, (policy, style) in enumerate(styles.items()):
                dot(axes, place, panel.filter(policy=policy), style)
            name_rows(axes, list(styles))
            axes.set_xlabel(f"{label} at {where(experiment, table)}")
        else:
            _lines(axes, experiment.axis, table, panel, styles)
            axes.set(xlabel=experiment.axis.label, ylabel=label)
        if par is not None:
            (axes.axvline if single else axes.axhline)(par, color="0.25", linewidth=0.7, zorder=1)
        axes.label_outer()
    if sum(_mark_cut_bars(axes, single) for axes in figure.axes):
        footnote(figure, "An arrow marks an interval that runs on")
    return figure


def _mark_cut_bars(axes: Axes, across: bool) -> int:
    """Puts an arrow wherever an interval leaves the chart, and counts them."""
    side, arrows = 0 if across else 1, 0
    bottom, top = axes.get_xlim() if across else axes.get_ylim()
    for bars in (each for each in axes.collections if isinstance(each, LineCollection)):
        for low, high in (segment for segment in bars.get_segments() if len(segment) == 2):
            for end, limit, marker in ((low, bottom, "<v"), (high, top, ">^")):
                if not bottom <= end[side] <= top:
                    x, y = (limit, end[1]) if across else (end[0], limit)
                    axes.scatter(
                        x, y, 14, marker=marker[side], color=bars.get_edgecolor(), linewidths=0, clip_on=False
                    )
                    arrows += 1
    return arrows


def _lines(
    axes: Axes, axis: Axis, table: pl.DataFrame, panel: pl.DataFrame, styles: Mapping[str, LineStyle]
) -> None:
    """A missing point breaks its line. Lines with bars are set slightly apart."""
    drawn = set(table["level"])
    places = {level: x for level, x in zip(axis.levels, axis.positions(), strict=True) if level in drawn}
    levels = pl.DataFrame({"level": list(places)})
    scaled = _horizontal_scale(axes, axis, places)
    unscaled = axes.xaxis.get_transform().inverted().transform
    with_bars = not axis.numeric or len(places) <= _MOST_LEVELS_FOR_BARS or _bands_would_blur(axes, table)
    step = np.diff(scaled).min() * min(0.035 if axis.numeric else 0.12, 0.6 / len(styles))
    for place, (policy, style) in enumerate(styles.items()):
        line = levels.join(panel.filter(policy=policy), "level", "left", maintain_order="left")
        if with_bars:
            x = unscaled(scaled + (place - (len(styles) - 1) / 2) * step)
            mean, low, high = line.select("mean", "low", "high").to_numpy().T
            axes.vlines(x, low, high, color=style.colour, alpha=0.55, linewidth=0.7)
            axes.plot(x, mean, **style.line())
        else:
            banded_line(axes, np.array(list(places.values())), line, style, None)
    for each in axes.lines if len(places) > _MOST_LARGE_MARKERS else ():
        each.set(markersize=2.8, markeredgewidth=0.6)


def _horizontal_scale(axes: Axes, axis: Axis, places: Mapping[str, float]) -> Floats:
    """Sets the scale and the ticks. Returns where the levels lie on that scale."""
    x = np.array(list(places.values()), np.float64)
    if axis.name != "mu" and axis.numeric and len(x) > 2 and x[0] > 0 and x[-1] > 5 * x[0]:
        evenness = [np.diff(each).min() / np.ptp(each) for each in (x, np.log(x))]
        axes.set_xscale("log" if evenness[1] > evenness[0] else "linear")
        axes.xaxis.set_minor_locator(NullLocator())
    scaled: Floats = axes.xaxis.get_transform().transform(x)
    ticks = [shortened(axis.tick(level), 24) for level in places]
    room = _CHARACTERS_IN_A_ROW / (max(map(len, ticks)) + 1)
    if not axis.numeric:
        slant = {"rotation": 20, "ha": "right"} if len(x) > room else {}
        axes.set_xticks(x, ticks, minor=False, **slant)
        axes.set_xlim(-0.5 + x[0], x[-1] + 0.5)
    elif axis.name != "mu" or np.diff(x).min() > np.ptp(x) / 12:
        kept = [0]
        for at in range(1, len(x)):
            kept += [at] * bool(scaled[at] - scaled[kept[-1]] >= np.ptp(scaled) / room)
        axes.set_xticks(x[kept], [ticks[at] for at in kept])
    return scaled


def _bands_would_blur(axes: Axes, table: pl.DataFrame) -> bool:
    """Whether the bands together would cover the chart, leave it or have gaps, or lines overlap."""
    scale = axes.yaxis.get_transform().transform
    bottom, top = scale(np.array(axes.get_ylim()))
    low, high = (scale(table[end].drop_nulls().to_numpy()) for end in ("low", "high"))
    points = [np.sort(scale(point["mean"].to_numpy())) for _, point in table.group_by("switches", "level")]
    hidden = sum(bool((np.diff(point) < (top - bottom) / 50).any()) for point in points)
    cut = (low < bottom).any() or (high > top).any() or 0 < len(low) < len(table)
    return bool(cut or (high - low).sum() > (top - bottom) * len(points) or hidden > len(points) / 2)


def _fit(axes: Axes, side: str, table: pl.DataFrame, ratios: bool, par: float | None) -> None:
    """The range holds the intervals and `par`, and little else, so that small differences show.

    Only an interval that is far wider than most, and would flatten the curves, runs off the chart.
    """
    scale, unscale = (np.log, np.exp) if ratios else (np.asarray, np.asarray)
    mean, low, high = scale(table.select("mean", "low", "high").to_numpy().T)
    centres = np.append(mean, [] if par is None else scale(par))
    widths = np.nan_to_num(high - low)
    usual = np.median(widths[widths > 0]) if widths.any() else 0
    reach = max(_REACH * np.ptp(centres), 1.5 * usual)
    ends = np.concatenate([centres, low, high]).clip(centres.min() - reach, centres.max() + reach)
    bottom, top, axis = (
        float(unscale(np.nanmin(ends))),
        float(unscale(np.nanmax(ends))),
        getattr(axes, f"{side}axis"),
    )
    if ratios and top > 10 * bottom > 0:
        margin = (top / bottom) ** 0.05
        axes.set(**{f"{side}scale": "log", f"{side}lim": (bottom / margin, top * margin)})
        log_ticks(axis, lambda value: f"{value:,.10g}" if 1e-3 <= value < 1e6 else f"{value:.0e}")
    else:
        margin = 0.05 * (top - bottom or abs(top) or 1)
        axes.set(**{f"{side}lim": (bottom - margin, top + margin)})
        axis.set_major_locator(MaxNLocator(5 if side == "x" else 6, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(lambda value, _: f"{round(value, 9):z,.10g}".replace("-", "\N{MINUS SIGN}"))
