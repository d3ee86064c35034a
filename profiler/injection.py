"""Measuring a program's slowdown under injected pressure: each resource at several levels, and mixes."""

import random
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import combinations

import numpy as np

from hire.profiler import stressors
from hire.profiler.learning import Samples
from hire.profiler.pressure import Calibration
from hire.profiler.running import ANYWHERE, Command, Progress, RunEnvironment, run_well, usual_speed
from hire.scheduler.profiles.profile import Pressure

LEVELS = (0.25, 0.5, 0.75, 1.0)
MIXED_LEVELS = ((0.5, 0.5), (0.25, 0.5), (0.5, 0.25))
MIXES = 6
SOLO_EVERY = 3


def conditions(resources: Sequence[str]) -> list[dict[str, float]]:
    pairs = list(combinations(resources, 2))
    mixes = [
        dict(zip(pair, MIXED_LEVELS[at % len(MIXED_LEVELS)], strict=True))
        for at, pair in enumerate(random.Random(0).sample(pairs, min(MIXES, len(pairs))))
    ]
    return [{resource: level} for resource in resources for level in LEVELS] + mixes


def inject(
    program: Command,
    calibration: Calibration,
    repeats: int = 2,
    around: RunEnvironment = ANYWHERE,
    progress: Progress = lambda _: None,
) -> Samples:
    """Each run is compared with the nearest runs alone, so that a drift of the machine is not a slowdown."""
    settings = conditions(list(calibration.workers))
    order = random.Random(0).sample(list(range(len(settings))) * repeats, len(settings) * repeats)
    solos, runs, speeds = {}, [], []
    for turn, setting in enumerate(order):
        said = ", ".join(f"{resource} {level:.0%}" for resource, level in settings[setting].items())
        progress(f"Run {turn + 1} of {len(order)}: pressure on {said}")
        if turn % SOLO_EVERY == 0:
            solos[turn], done = run_well(program, around)
            runs.append(done)
        with ExitStack() as pressures:
            for resource, level in settings[setting].items():
                pressures.enter_context(stressors.pressing(resource, level, calibration.scratch))
            time.sleep(stressors.SETTLE_S)
            speeds.append(run_well(program, around)[0])
    alone = [usual_speed(solos, turn) for turn in range(len(order))]
    progress("Measuring the pressure that it exerts")
    uses = {name: statistics.median(done.uses[name] for done in runs) for name in runs[0].uses}
    width, exerts = calibration.of_program(program, around, uses)
    vectors = [
        sum(level * calibration.of_stressor(name) for name, level in each.items()) for each in settings
    ]
    return Samples(
        np.array(vectors)[order].clip(0, 1),
        np.array(alone) / speeds,
        np.array(order),
        Pressure.of(exerts.round(3)),
        width,
    )
