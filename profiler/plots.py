"""A profile as one figure: a row for its surface, and a row for its slowdown."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from hire.common.charts import COLUMN_INCHES, paper_style
from hire.common.limits import LIMITED, Limited
from hire.common.types import Floats
from hire.profiler.surface import GOOD, Rank, predict, ranking
from hire.scheduler.profiles.profile import SHARED, Profile, Surface

BLUE, ORANGE = "#0072B2", "#D55E00"
UNITS: dict[Limited, tuple[str, str, float]] = {
    "cpu": ("CPU", "cores", 1),
    "memory": ("Memory", "MB", 1e6),
    "disk": ("Disk", "MB/s", 1e6),
    "network": ("Network", "MB/s", 1e6),
}
_LOOKS = [
    ("#000000", "o", "-"),
    (BLUE, "s", "--"),
    (ORANGE, "^", "-."),
    ("#009E73", "D", ":"),
    ("#CC79A7", "v", "-"),
    ("#E69F00", "P", "--"),
]
"""A colour, a marker and a dash for each shared resource."""
_ROW_INCHES = 2.3
_LEAST_SLOWDOWN = 1.02
"""No resource is said to slow a program by less."""


def _label(resource: Limited) -> str:
    return "{} limit [{}]".format(*UNITS[resource])


def _span(surface: Surface, resource: Limited, points: int) -> Floats:
    """Limits to plot, from nearly nothing to past the highest that was tried."""
    highest = max(trial.limits.get(resource, 0) for trial in surface.trials)
    return np.linspace(0.01, 1.1, points) * highest


def _one_limit(axes: Axes, surface: Surface, rank: Rank) -> None:
    resource, (_, unit, scale) = rank.resource, UNITS[rank.resource]
    limits = _span(surface, resource, 200)
    fitted = predict(surface, [{resource: limit} for limit in limits])
    axes.plot(limits / scale, fitted, color=BLUE, label="Fitted")
    axes.axhline(GOOD, color="0.45", linestyle=":", linewidth=0.7, label=f"{GOOD:.0%} of full speed")
    alone = [trial for trial in surface.trials if trial.limits.keys() == {resource}]
    for finished, marker, label in ((True, ".", "Measured"), (False, "x", "Did not finish")):
        if runs := [trial for trial in alone if (trial.outcome == "done") == finished]:
            at = [trial.limits[resource] / scale for trial in runs]
            axes.plot(
                at, [trial.performance for trial in runs], marker, color=ORANGE, label=label, clip_on=False
            )
    axes.set(xlabel=_label(resource), ylabel="Performance", xlim=(0, None))
    axes.set_title(f"Needs {rank.needs / scale:,.4g} {unit}" if rank.needs else "No effect alone", size=8)


def _two_limits(axes: Axes, surface: Surface, across: Limited, up: Limited) -> None:
    """Its contours are labelled, so that it reads in grey."""
    xs, ys = _span(surface, across, 60), _span(surface, up, 60)
    heights = predict(surface, [{across: x, up: y} for y in ys for x in xs]).reshape(len(ys), len(xs))
    grid = xs / UNITS[across][2], ys / UNITS[up][2], heights
    axes.contourf(*grid, [0, 0.25, 0.5, 0.75, GOOD, 1], cmap="Blues", vmax=2, extend="max")
    axes.clabel(axes.contour(*grid, [0.25, 0.5, 0.75, GOOD], colors="black", linewidths=0.5), fontsize=7)
    axes.set(xlabel=_label(across), ylabel=_label(up))
    axes.set_title("Performance", size=8)
    axes.grid(False)


def _varied(surface: Surface) -> list[Rank]:
    """The resources that were limited in some trial, the most sensitive first."""
    tried = {name for name in LIMITED for trial in surface.trials if name in trial.limits}
    return [rank for rank in ranking(surface) if rank.resource in tried]


def _heading(row: SubFigure, text: str, drawn: list[Axes]) -> None:
    """The legend stands above the panels, where no curve can cross it."""
    lines: dict[str, Line2D] = {str(line.get_label()): line for axes in drawn for line in axes.lines}
    named = {label: line for label, line in lines.items() if not label.startswith("_")}
    title = {"weight": "bold", "size": 8.5}
    row.legend(
        named.values(), named, loc="outside upper center", ncols=6, title=text, title_fontproperties=title
    )


def _surface_rows(varied: list[Rank]) -> int:
    return 1 if len(varied) <= 3 else 2


def _surface_row(row: SubFigure, surface: Surface, name: str) -> None:
    varied = _varied(surface)
    count, rows = len(varied) + (len(varied) > 1), _surface_rows(varied)
    panels = [row.add_subplot(rows, -(-count // rows), place + 1) for place in range(count)]
    curves = panels[: len(varied)]
    for axes, rank in zip(curves, varied, strict=True):
        _one_limit(axes, surface, rank)
    top = max(1.15, *(axes.get_ylim()[1] for axes in curves))
    for axes in curves:
        axes.set_ylim(0, top)
    if len(varied) > 1:
        _two_limits(panels[-1], surface, varied[0].resource, varied[1].resource)
    needed = [UNITS[rank.resource][0] for rank in varied if rank.needs]
    needed = [word if word == "CPU" else word.lower() for word in needed]
    if len(varied) > 1 and needed:
        text = f"{name} depends most on {', then '.join(needed)}"
    else:
        text = f"{name} under a limit" if needed else f"No limit that was tried slows {name}"
    _heading(row, text, curves)


def _slowdown_row(row: SubFigure, profile: Profile) -> None:
    curves, fit, exerts = row.subplots(1, 3)
    pressures, measured = profile.observations
    worst = {}
    for place, (name, reach) in enumerate(zip(SHARED, pressures.max(axis=0), strict=True)):
        if reach:
            levels, (colour, marker, dash) = np.linspace(0, reach, 100), _LOOKS[place % len(_LOOKS)]
            slowdowns = profile.slowdown(np.outer(levels, np.eye(len(SHARED))[place]))
            marks = {"marker": marker, "markevery": (9 + 6 * place, 30), "markersize": 3.5}
            curves.plot(levels, slowdowns, color=colour, linestyle=dash, label=name, **marks)
            worst[name] = float(slowdowns.max())
    curves.set(xlabel="Pressure on one resource", ylabel="Fitted slowdown", xlim=(0, 1))
    fit.axline((1, 1), slope=1, color="0.7", linewidth=0.7)
    fit.plot(profile.slowdown(pressures), measured, ".", color=ORANGE)
    fit.set(xlabel="Fitted slowdown", ylabel="Measured slowdown")
    exerts.barh(SHARED[::-1], profile.exerts[::-1], color=BLUE)
    exerts.set(xlabel="Pressure that it exerts", xlim=(0, 1))
    most = max(worst, key=worst.__getitem__, default="")
    text = f"Pressure on one resource hardly slows {profile.name}"
    if worst.get(most, 1) >= _LEAST_SLOWDOWN:
        text = f"Neighbours slow {profile.name} most through {most}: up to {worst[most]:.2f} times"
    _heading(row, text, [curves])


def draw(profile: Profile) -> Figure:
    surface = profile.surface if profile.surface and _varied(profile.surface) else None
    heights = [0.5 + 0.8 * _ROW_INCHES * _surface_rows(_varied(surface))] if surface else []
    heights += [_ROW_INCHES] * (profile.interferes or not heights)
    figure = Figure((2 * COLUMN_INCHES, sum(heights)), layout="constrained")
    rows = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
    if surface:
        _surface_row(rows[0], surface, profile.name)
    if profile.interferes:
        _slowdown_row(rows[-1], profile)
    elif not surface:
        figure.suptitle(f"Nothing was varied for {profile.name}")
    return figure


def write_plot(profile: Profile, path: Path) -> None:
    with paper_style():
        draw(profile).savefig(path, dpi=200)
