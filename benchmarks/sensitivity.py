"""How well `hire profile` predicts real runs. It needs root, and a machine that is otherwise idle.

    python benchmarks/sensitivity.py limits DIR [PROGRAM...]    the grid, and then limits drawn off it
    python benchmarks/sensitivity.py pressure DIR [PROGRAM...]  slowdown under stress-ng
    python benchmarks/sensitivity.py pairs DIR [PROGRAM...]     each program beside each other one
    python benchmarks/sensitivity.py report DIR                 fits what DIR holds, and prints the errors

The first three only measure. `report` also writes DIR/profiles.yaml, which are the built-in profiles.
"""

import argparse
import contextlib
import json
import random
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from profile_programs import SUBJECTS, make_inputs

from hire.common.limits import LEAST, LIMITED, Limits
from hire.common.output import document_text
from hire.profiler import files, grid, network, stressors
from hire.profiler.injection import inject
from hire.profiler.learning import Samples, learn
from hire.profiler.pressure import calibrate
from hire.profiler.running import run_well, usual_speed
from hire.profiler.surface import fit_surface, noise, predict, ranking
from hire.scheduler.profiles.profile import Pressure, Profile, Trial

UNTRIED = 20
RUNS = 3
"""Of each untried limit and each pair. Their median is the truth."""


def save(kind: str, name: str, measured: dict[str, Any]) -> None:
    Path(f"{kind}-{name}.json").write_text(json.dumps(measured | {"machine": stressors.machine()}))


def saved(kind: str) -> dict[str, Any]:
    paths = {name: Path(f"{kind}-{name}.json") for name in SUBJECTS}
    return {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}


def draw_limits(trials: Sequence[Trial], draw: random.Random) -> Limits:
    """Each resource of the grid is limited half the time, anywhere between its lowest and highest level."""
    while True:
        limits = {}
        for name in LIMITED:
            levels = [trial.limits[name] for trial in trials if name in trial.limits]
            if levels and draw.random() < 0.5:
                limits[name] = draw.uniform(max(min(levels), LEAST[name]), max(levels))
        if limits:
            return limits


def measure_limits(names: Sequence[str]) -> None:
    for name in names:
        draw = random.Random(name)
        with grid.bench(SUBJECTS[name].program) as bench:
            grid.explore(bench)
            trials = bench.trials
            for limits in [draw_limits(trials, draw) for _ in range(UNTRIED)] * RUNS:
                bench.try_limits(limits)
            untried = [trial for trial in bench.trials[len(trials) :] if trial.limits]
        runs = {"trials": trials, "untried": untried}
        save("limits", name, {key: [trial.model_dump() for trial in each] for key, each in runs.items()})


def measure_pressure(names: Sequence[str]) -> None:
    with calibrate() as calibration:
        for name in names:
            samples = inject(SUBJECTS[name].program, calibration, around=network.namespace())
            plain = samples._replace(exerts=samples.exerts.vector)._asdict()
            save("pressure", name, {key: np.asarray(value).tolist() for key, value in plain.items()})


def speed(name: str) -> float:
    return run_well(SUBJECTS[name].program, network.namespace())[0]


def measure_pairs(names: Sequence[str]) -> None:
    """Beside one copy of each program, which runs again and again."""
    for name in names:
        alone, beside = {}, {}
        for turn, (other, subject) in enumerate(SUBJECTS.items()):
            alone[turn] = speed(name)
            with stressors.neighbour(subject.program, network.namespace()):
                time.sleep(0.1)
                beside[other] = statistics.median(speed(name) for _ in range(RUNS))
        slowdowns = {other: usual_speed(alone, turn) / beside[other] for turn, other in enumerate(beside)}
        save("pairs", name, {"slowdowns": slowdowns, "cores": len(stressors.cores())})


def report_limits() -> None:
    print("| Program | Ranking | Error | Error of the mean | Error against single runs | Noise |")
    print("|---|---|---|---|---|---|")
    for name, measured in saved("limits").items():
        trials, untried = ([Trial(**trial) for trial in measured[key]] for key in ("trials", "untried"))
        surface = fit_surface(trials, LIMITED)
        runs = np.array([trial.performance for trial in untried]).reshape(RUNS, UNTRIED)
        truth = np.median(runs, axis=0)
        predicted = predict(surface, [trial.limits for trial in untried[:UNTRIED]])
        constant = np.mean([trial.performance for trial in trials if trial.limits])
        errors = [np.mean(abs(miss)) for miss in (predicted - truth, constant - truth, predicted - runs)]
        order = ", ".join(rank.resource for rank in ranking(surface) if rank.needs)
        print(f"| {name} | {order} |", *(f"{error:.3f} |" for error in (*errors, noise(surface))))


def fitted_profiles() -> dict[str, Profile]:
    profiles = {}
    for name, measured in saved("pressure").items():
        arrays = (np.array(measured[key]) for key in ("pressures", "slowdowns", "groups"))
        samples = Samples(*arrays, Pressure.of(measured["exerts"]), measured["cores"])
        profiles[name] = Profile(
            name=name,
            about=SUBJECTS[name].about,
            latency_critical=SUBJECTS[name].latency_critical,
            interference=learn(samples, f"stress-ng on {measured['machine']}"),
        )
    return profiles


def report_pairs(profiles: dict[str, Profile]) -> None:
    print("| Program | Model | Curve | Learned | Least slowdown | Worst | Error | Error of no slowdown |")
    print("|---|---|---|---|---|---|---|---|")
    errors = []
    for name, measured in saved("pairs").items():
        others = [profiles[other] for other in measured["slowdowns"]]
        pressures = [other.exerts * other.interference.cores / measured["cores"] for other in others]
        real = np.array(list(measured["slowdowns"].values()))
        errors.append(
            [np.mean(abs(guess - real) / real) for guess in (profiles[name].slowdown(pressures), 1)]
        )
        model = profiles[name].interference
        print(
            f"| {name} | {'curve' if model.curve else 'learned'} | {model.errors.curve:.1%} "
            f"| {model.errors.learned:.1%} | {real.min():.2f} | {real.max():.2f} "
            f"| {errors[-1][0]:.1%} | {errors[-1][1]:.1%} |"
        )
    if errors:
        print("| All | | | | | | {:.1%} | {:.1%} |".format(*np.mean(errors, axis=0)))


def report(_: Sequence[str]) -> None:
    profiles = fitted_profiles()
    catalogue = Path("profiles.yaml")
    text = document_text({"profiles": [files.as_data(profile) for profile in profiles.values()]}, catalogue)
    catalogue.write_text(f"# Measured and written by benchmarks/sensitivity.py.\n{text}")
    report_limits()
    print()
    report_pairs(profiles)


def main() -> None:
    steps = {"limits": measure_limits, "pressure": measure_pressure, "pairs": measure_pairs, "report": report}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=steps)
    parser.add_argument("folder", type=Path)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=", ".join(SUBJECTS))
    asked = parser.parse_args()
    asked.folder.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(asked.folder):
        make_inputs()
        steps[asked.step](asked.programs or list(SUBJECTS))


if __name__ == "__main__":
    main()
