"""The three ways to fill a profile. Each replaces one section of it, and keeps the rest."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from hire.common.errors import HireError, MissingRequirement
from hire.common.limits import LIMITED
from hire.common.platforms import missing_linux
from hire.profiler import grid, pressure, stressors
from hire.profiler.fitting import check_fitting, missing_for_fitting
from hire.profiler.history import read_history
from hire.profiler.injection import inject
from hire.profiler.learning import learn
from hire.profiler.running import Command, Metric, Progress, run_well
from hire.profiler.surface import fit_surface
from hire.scheduler.profiles.profile import Profile

BRIEF_S = 0.1
GLANCE_S = 0.25
CROWDED = 0.2


class Study(NamedTuple):
    """A profile, and what the user should know about how it was measured."""

    profile: Profile
    missing: Mapping[str, MissingRequirement] = {}
    """The resources that had to be left out."""
    notes: tuple[str, ...] = ()


def missing_for_profiling() -> dict[str, MissingRequirement | None]:
    linux = missing_linux("measuring a program")
    limits = {} if linux else grid.missing_for_limits()
    measuring = linux or missing_for_fitting()
    return {
        "hire profile": measuring,
        **{f"hire profile, {resource} limits": linux or limits.get(resource) for resource in LIMITED},
        "hire profile --pressure": linux or stressors.missing_for_stress() or measuring,
        "hire profile --history": missing_for_fitting(),
    }


def _brevity(seconds: float) -> list[str]:
    """A note if runs of this length are too short to measure well."""
    note = f"A run takes only {seconds * 1000:.0f} ms, so the figures are rough; give the program more work."
    return [note] if seconds < BRIEF_S else []


def _crowding() -> list[str]:
    """A note if the CPU is busy after the runs, when the load cannot be ours."""
    share = psutil.cpu_percent(GLANCE_S) / 100
    note = f"Other programs keep {share:.0%} of the CPU busy, which distorts the figures."
    return [note] if share > CROWDED else []


def under_limits(
    base: Profile, program: Command, levels: grid.Grid, repeats: int, progress: Progress
) -> Study:
    check_fitting()
    with grid.bench(program, levels, progress) as bench:
        grid.explore(bench, levels, repeats)
    progress("Fitting")
    studied = [resource for resource in levels if resource not in bench.missing]
    surface = fit_surface(bench.trials, studied, f"limits on {stressors.machine()}")
    notes = [f"A run with no limit takes {bench.seconds:.3g} s.", *_brevity(bench.seconds), *_crowding()]
    if "network" in studied:
        notes.append(
            "The network is the loopback of the program's own namespace, where it reaches nothing else."
        )
    if surface.uses.get("disk") and not bench.controls.homes["disk"].v2:
        notes.append("Control groups v1 limit reads and direct or synced writes, but not buffered ones.")
    missing = {str(resource): lack for resource, lack in bench.missing.items()}
    return Study(base.model_copy(update={"surface": surface}), missing, tuple(notes))


def under_pressure(base: Profile, program: Command, repeats: int, progress: Progress) -> Study:
    program.check()
    check_fitting()
    if lack := stressors.missing_for_stress():
        raise HireError(str(lack))
    progress("Warming up")
    _, first = run_well(program)
    with pressure.calibrate(progress) as calibration:
        samples = inject(program, calibration, repeats, progress=progress)
    progress("Fitting")
    interference = learn(samples, f"stress-ng on {stressors.machine()}")
    profile = base.model_copy(update={"interference": interference})
    return Study(profile, calibration.missing, (*_brevity(first.seconds), *_crowding()))


def from_history(base: Profile, path: Path, metric: Metric | None) -> Study:
    check_fitting()
    samples, knows_exerts, notes = read_history(path, metric)
    if not knows_exerts and base.interference:
        samples = samples._replace(exerts=base.interference.exerts, cores=base.interference.cores)
    elif not knows_exerts:
        notes.append("With no own-cpu column, the program is taken to exert pressure on the CPU alone.")
    interference = learn(samples, f"{len(samples.slowdowns):,} rows of {path.name}")
    return Study(base.model_copy(update={"interference": interference}), notes=tuple(notes))
