"""The grid and the fit, on made-up programs whose run time is a formula."""

import math
import random

import numpy as np
import pytest

from hire.common.errors import InputError
from hire.common.limits import LIMITED
from hire.profiler import grid, plots
from hire.profiler.running import Command, Measurement
from hire.profiler.surface import fit_surface, predict, ranking
from hire.scheduler.profiles.profile import Profile


def hog(limits):
    """Seconds, CPU seconds and disk bytes. It dies below 80 MB."""
    if limits.get("memory", math.inf) < 80e6:
        return None
    return max(1, 0.9 / limits.get("cpu", math.inf)), 0.9, 0


def thrasher(limits):
    """It reads from the disk only what its memory does not hold."""
    missed = 4 * max(100e6 - limits.get("memory", math.inf), 0)
    seconds = 1 + missed / min(limits.get("disk", math.inf), 200e6)
    return max(seconds, 0.5 / limits.get("cpu", math.inf)), 0.5, missed


def explored(formula, levels=grid.WHOLE_GRID, missing=()):
    class MadeUp(grid.LimitBench):
        def _attempt(self, program, limits):
            if not formula(limits):
                return grid.LimitedRun(limits, "killed", Measurement(-9, 1, {}, ""), 0)
            seconds, cpu, disk = formula(limits)
            uses = {"cpu": cpu / seconds, "memory": 100e6, "disk": disk / seconds, "network": 0}
            return grid.LimitedRun(limits, "done", Measurement(0, seconds, uses, ""), 1 / seconds)

    bench = MadeUp(Command(("true",)), None, print, dict.fromkeys(missing))
    grid.explore(bench, levels, repeats=1)
    return fit_surface(bench.trials, [name for name in levels if name not in missing])


def test_a_cliff_is_found_and_an_unused_resource_costs_no_run():
    surface = explored(hog)
    assert {name for trial in surface.trials for name in trial.limits} == {"cpu", "memory"}
    points = [{"memory": 76e6}, {"memory": 81e6}, {"cpu": 0.36, "disk": 1e4}, {"cpu": 0.09}, {}]
    assert predict(surface, points) == pytest.approx([0, 1, 0.4, 0.1, 1], abs=0.02)
    assert [(rank.resource, rank.needs) for rank in ranking(surface)] == [
        ("cpu", pytest.approx(0.81, rel=0.05)),
        ("memory", pytest.approx(80e6, rel=0.02)),
        ("disk", 0),
        ("network", 0),
    ]


def test_the_disk_matters_only_when_memory_is_short():
    surface = explored(thrasher)
    draw = random.Random(0)
    spans = {"cpu": (0.15, 1), "memory": (20e6, 120e6), "disk": (40e6, 200e6)}
    points = [{name: draw.uniform(*span) for name, span in spans.items()} for _ in range(100)]
    truth = np.array([1 / thrasher(point)[0] for point in points])
    assert np.mean(abs(predict(surface, points) - truth)) < 0.03 < np.std(truth) / 4
    assert 0 < surface.error < 0.05
    assert predict(surface, [{"disk": 1e6}]) == pytest.approx([1])


def test_given_levels_are_the_only_ones_and_a_lacking_limit_is_not_predicted():
    surface = explored(hog, {"cpu": [0.3, 0.6], "memory": []}, missing=["memory"])
    assert sorted(trial.limits["cpu"] for trial in surface.trials if trial.limits) == [0.3, 0.6]
    for name in set(LIMITED) - {"cpu"}:
        with pytest.raises(InputError, match=f"no limit on {name}"):
            predict(surface, [{name: 1e6}])


def test_the_plot_names_what_matters_most_in_fonts_that_publishers_take(tmp_path):
    profile = Profile(name="db", surface=explored(thrasher))
    (legend,) = plots.draw(profile).subfigs[0].legends
    assert legend.get_title().get_text() == "db depends most on CPU, then memory"
    plots.write_plot(profile, tmp_path / "db.pdf")
    pdf = (tmp_path / "db.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
