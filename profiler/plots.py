"""A profile as one figure: a row for its surface, and a row for its slowdown."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from hire.common.limits import LIMITED, Limited
from hire.common.types import Floats
from hire.profiler.surface import predict, ranking
from hire.scheduler.profiles.profile import SHARED, Profile, Surface

BLUE, ORANGE = "#0072B2", "#D55E00"
UNITS: dict[Limited, tuple[str, float]] = {
    "cpu": ("CPU limit, cores", 1),
    "memory": ("Memory limit, MB", 1e6),
    "disk": ("Disk limit, MB/s", 1e6),
    "network": ("Network limit, MB/s", 1e6),
}


def _span(surface: Surface, resource: Limited, points: int) -> Floats:
    """Limits to plot, from nearly nothing to past the highest that was tried."""
    highest = max(trial.limits.get(resource, 0) for trial in surface.trials)
    return np.linspace(0.01, 1.1, points) * highest


def _one_limit(axes: Axes, surface: Surface, resource: Limited) -> None:
    label, unit = UNITS[resource]
    limits = _span(surface, resource, 200)
    axes.plot(
        limits / unit, predict(surface, [{resource: limit} for limit in limits]), color=BLUE, label="Fitted"
    )
    alone = [trial for trial in surface.trials if trial.limits.keys() == {resource}]
    for finished, marker, name in ((True, ".", "Measured"), (False, "x", "Did not finish")):
        if runs := [trial for trial in alone if (trial.outcome == "done") == finished]:
            at = [trial.limits[resource] / unit for trial in runs]
            axes.plot(
                at, [trial.performance for trial in runs], marker, color=ORANGE, label=name, clip_on=False
            )
    axes.set(xlabel=label, ylabel="Performance", xlim=(0, None), ylim=(0, max(1.15, axes.get_ylim()[1])))
    axes.legend(frameon=False, fontsize="small")


def _two_limits(axes: Axes, surface: Surface, across: Limited, up: Limited) -> None:
    xs, ys = _span(surface, across, 60), _span(surface, up, 60)
    heights = predict(surface, [{across: x, up: y} for y in ys for x in xs]).reshape(len(ys), len(xs))
    bands = axes.contourf(xs / UNITS[across][1], ys / UNITS[up][1], heights, np.linspace(0, 1, 11))
    axes.figure.colorbar(bands, ax=axes, label="Performance")
    axes.set(xlabel=UNITS[across][0], ylabel=UNITS[up][0])


def _varied(surface: Surface) -> list[Limited]:
    """The resources that were limited in some trial, the most sensitive first."""
    tried = {name for name in LIMITED for trial in surface.trials if name in trial.limits}
    return [rank.resource for rank in ranking(surface) if rank.resource in tried]


def _surface_row(row: SubFigure, surface: Surface) -> None:
    varied = _varied(surface)
    panels = row.subplots(1, len(varied) + (len(varied) > 1), squeeze=False)[0]
    for axes, resource in zip(panels, varied, strict=False):
        _one_limit(axes, surface, resource)
    if len(varied) > 1:
        _two_limits(panels[-1], surface, *varied[:2])


def _slowdown_row(row: SubFigure, profile: Profile) -> None:
    curves, fit, exerts = row.subplots(1, 3)
    pressures, measured = profile.observations
    for name, alone, reach in zip(SHARED, np.eye(len(SHARED)), pressures.max(axis=0), strict=True):
        if reach:
            levels = np.linspace(0, reach, 100)
            curves.plot(levels, profile.slowdown(np.outer(levels, alone)), label=name)
    curves.set(xlabel="Pressure on one resource", ylabel="Fitted slowdown", xlim=(0, 1))
    curves.legend(frameon=False, fontsize="small")
    fit.axline((1, 1), slope=1, color="0.7", linewidth=1)
    fit.plot(profile.slowdown(pressures), measured, ".", color=ORANGE)
    fit.set(xlabel="Fitted slowdown", ylabel="Measured slowdown")
    exerts.barh(SHARED[::-1], profile.exerts[::-1], color=BLUE)
    exerts.set(xlabel="Pressure that it exerts", xlim=(0, 1))


def draw(profile: Profile) -> Figure:
    surface = profile.surface if profile.surface and _varied(profile.surface) else None
    count = max((surface is not None) + profile.interferes, 1)
    figure = Figure((12, 0.3 + 2.9 * count), layout="constrained", dpi=110)
    figure.suptitle(profile.name)
    rows = figure.subfigures(count, 1, squeeze=False)[:, 0]
    if surface:
        _surface_row(rows[0], surface)
    if profile.interferes:
        _slowdown_row(rows[-1], profile)
    return figure
