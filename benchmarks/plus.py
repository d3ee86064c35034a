"""Measures `hire-plus` against `hire` and the offline bound. benchmarks/plus_report.py prints the tables.

    python benchmarks/plus.py THIRD.csv RESULTS [PART...]

benchmarks/inputs.py makes THIRD. Each run is kept as a file in the directory RESULTS and is not repeated, so
the measurement can be stopped and resumed. The parts are windows, estimates, ideas, curve, small and
hour; the default is all of them.
"""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import polars as pl

from hire.common.errors import HireError
from hire.sim import run
from hire.sim.bounds import composites as bound
from hire.sim.bounds import optimum
from hire.sim.config import SimConfig
from hire.sim.results.store import load_result

SEEDS = range(5)
SETUPS = ("homogeneous", "random2")
WINDOWS = ["check point", *(f"window {number}" for number in range(2, 7))]
CHECK_POINT, SMALL = WINDOWS[0], "small"
HOUR = "hour 27"
SIZES = {"under 10": 0, "10 to 100": 10, "100 to 1,000": 100, "1,000 and more": 1000}
"""Each class of composite, with its least switch-seconds."""
CURVE = {"requests": 0, "objective 0.1": 0.1, "balanced": 0.3, "switch-seconds": 1}
ESTIMATES = {"wrong estimates": 2, "no estimates": "none"}
IDEAS = {
    "moves": {"elastic": False},
    "the flow": {"admission.award": lambda *_: None},
    "stepping aside": {"displacement.Displacement._step_aside": lambda *_: None},
    "moves down": {"displacement.Displacement._move_down": lambda *_: None},
    "sizes in a loss": {"displacement.SIZE_POWER": 0},
    "keeping what lasts": {"worth.LASTING_S": 1e9, "objective": 0.91},
    "scarcity": {"booking.SCARCITY_COST": 0, "booking.WASTE_COST": 0},
    "sharing contexts": {"booking.CONTEXT_COST": 0},
    "sizes by load": {"worth.STEEPNESS": 0},
}
"""Each idea of the policy, with the option or the name in scheduler/plugins/ that leaves it out."""
FLOORS = range(50, 100, 2)
"""Shares of the switch-seconds at which the bound's own curve is taken."""


class PlusRun(NamedTuple):
    data: str
    variant: str
    switches: str
    seed: int


def runs(part: str) -> Iterator[PlusRun]:
    """Seed by seed, so that an unfinished measurement still compares like with like."""
    main = ["hire", "balanced", "bound"]
    data, variants = {
        "windows": (WINDOWS, main),
        "estimates": (WINDOWS, ["no estimates"]),
        "ideas": ([CHECK_POINT], list(IDEAS)),
        "curve": ([CHECK_POINT], [*CURVE, "wrong estimates"]),
        "small": ([SMALL], [*main, "optimum"]),
        "hour": ([HOUR], ["hire", "balanced"]),
    }[part]
    for seed, name, variant, switches in product(SEEDS, data, variants, SETUPS):
        yield PlusRun(name, variant, switches, seed)


def config_of(this: PlusRun, trace: Path) -> SimConfig:
    if this.data == HOUR:
        data = {"topology": "fat-tree:26", "start": "27h", "duration": "1h"}
    elif this.data == SMALL:
        data = {"trace": trace, "topology": "leaf-spine:4,2,8", "start": 0, "duration": 40, "mu": 0.12}
    else:
        # A window includes its end, so the next opens a millisecond later.
        start = 600 * WINDOWS.index(this.data)
        data = {"trace": trace, "topology": "fat-tree:8", "start": start and start + 0.001, "duration": 600}
    return SimConfig(
        **data,
        preset="paper",
        switches=this.switches,
        seed=this.seed,
        policy="hire" if this.variant == "hire" else "hire-plus",
        objective=CURVE.get(this.variant, "balanced"),
        estimates=ESTIMATES.get(this.variant, "exact"),
    )


def simulated(config: SimConfig, changes: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in changes.items() if "." not in name}
    config = config.model_copy(update={"options": options, "policy_flags": []} if options else {})
    with TemporaryDirectory() as scratch, ExitStack() as patches:
        for name in changes.keys() - options:
            patches.enter_context(patch(f"hire.scheduler.plugins.{name}", changes[name]))
        summary = run.simulate(config, Path(scratch, "run"))
        result = load_result(Path(scratch, "run"))
        composites = result.scan("composites").collect()
        stages = result.scan("samples").select(pl.col("switch_stages").mean()).collect().item()
    size = np.digitize(composites["switch_ms"] / 1000, list(SIZES.values())) - 1
    sizes = {name: composites["served"].filter(size == n).mean() for n, name in enumerate(SIZES)}
    end_ms = 1000 * (config.start or 0) + (config.duration_ms or 0)
    within = np.minimum(
        (end_ms - composites["arrival_ms"]) * composites["switch_tasks"], composites["switch_ms"]
    )
    summary["within_window"] = 100 * np.average(
        composites["inc_ms"] / composites["switch_ms"], weights=within
    )
    return summary | summary["latency_ms"] | {"sizes": sizes, "stages": stages}


def bounds(config: SimConfig, with_curve: bool) -> dict[str, Any]:
    relaxation = bound.Relaxation(bound.problem_of(config))
    most = relaxation.most_switch_seconds()
    return {
        "served_composites": relaxation.most_composites(),
        "served_switch_seconds": most,
        "curve": [relaxation.most_composites(share) for share in FLOORS if with_curve and share < most],
    }


def measure(this: PlusRun, trace: Path) -> dict[str, Any]:
    config = config_of(this, trace)
    if this.variant == "optimum":
        problem = bound.problem_of(config)
        served = 100 * optimum.most_composites(problem) / len(problem.needs)
        return {"served_composites": served, "composites": len(problem.needs)}
    if this.variant == "bound":
        return bounds(config, with_curve=this.data == CHECK_POINT)
    return simulated(config, IDEAS.get(this.variant, {}))


def file_of(this: PlusRun, results: Path) -> Path:
    return results / ("_".join(map(str, this)).replace(",", "").replace(" ", "-") + ".json")


def main(trace: Path, results: Path, parts: list[str]) -> None:
    results.mkdir(parents=True, exist_ok=True)
    for part in parts or ["windows", "estimates", "ideas", "curve", "small", "hour"]:
        for this in runs(part):
            if (file := file_of(this, results)).exists():
                continue
            print(*this, sep=", ", flush=True)
            try:
                file.write_text(json.dumps(this._asdict() | measure(this, trace)))
            except HireError as error:
                print(f"  left out: {error}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
