"""Measures `hire-plus` against `hire` and the offline bound. benchmarks/plus_report.py prints the tables.

    python benchmarks/plus.py THIRD.csv RESULTS [PART...]

benchmarks/inputs.py makes THIRD. Each run is kept as a file in the directory RESULTS and is not repeated, so
the measurement can be stopped and resumed. The parts are windows, estimates, ideas, curve, tight, small and
hour; the default is all of them.
"""

import json
import sys
from collections.abc import Callable, Iterator
from itertools import product
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from hire.common.errors import HireError
from hire.scheduler.framework.policy import Policy
from hire.scheduler.policies.hire_plus import HirePlus
from hire.sim import run
from hire.sim.bounds import composites as bound
from hire.sim.bounds import optimum
from hire.sim.config import SimConfig
from hire.sim.results.store import load_result

SEEDS = range(5)
SETUPS = ("homogeneous", "random2")
WINDOWS = ["check point", *(f"window {number}" for number in range(2, 7))]
CHECK_POINT, SMALL, TIGHT = WINDOWS[0], "small", "too few servers"
HOUR = "hour 27"
SIZES = {"under 10": 0, "10 to 100": 10, "100 to 1,000": 100, "1,000 and more": 1000}
"""Each class of composite, with its least switch-seconds."""
CURVE = {"requests": 0, "objective 0.1": 0.1, "balanced": 0.3, "objective 0.6": 0.6, "switch-seconds": 1}
ESTIMATES = {"wrong estimates": 2, "no estimates": "none"}
IDEAS = {
    "the price": lambda: HirePlus(price=0),
    "its horizon": lambda: tuned(HirePlus(), "admission.pricing", horizon=1e6),
    "rarity": lambda: tuned(HirePlus(), "admission.pricing", rarity=0),
    "placing by scarcity": lambda: tuned(HirePlus(), "admission.pricing", scarcity=0),
    "waiting": lambda: tuned(HirePlus(), "admission", patience_ms=0),
    "placing by hops": lambda: HirePlus(locality=False),
    "sharing contexts": lambda: tuned(HirePlus(), "admission.pricing", context=0),
}
"""Each idea of the policy, with a maker of the policy that leaves it out."""
FLOORS = range(50, 100, 2)
"""Shares of the switch-seconds at which the bound's own curve is taken."""


class PlusRun(NamedTuple):
    data: str
    variant: str
    switches: str
    seed: int


def runs(part: str) -> Iterator[PlusRun]:
    """Seed by seed, so that an unfinished measurement still compares like with like."""
    main = ["hire", "balanced", "requests", "bound"]
    data, variants = {
        "windows": (WINDOWS, main),
        "estimates": (WINDOWS, list(ESTIMATES)),
        "ideas": ([CHECK_POINT], list(IDEAS)),
        "curve": ([CHECK_POINT], list(CURVE)),
        "tight": ([TIGHT], ["hire", "balanced"]),
        "small": ([SMALL], [*main, "optimum"]),
        "hour": ([HOUR], [*main, *ESTIMATES]),
    }[part]
    for seed, name, variant, switches in product(SEEDS, data, variants, SETUPS):
        yield PlusRun(name, variant, switches, seed)


def config_of(this: PlusRun, trace: Path) -> SimConfig:
    if this.data == HOUR:
        data = {"topology": "fat-tree:26", "start": "27h", "duration": "1h"}
    elif this.data == TIGHT:
        data = {"trace": trace, "topology": "fat-tree:6", "start": 0, "duration": 300}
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


def tuned(policy: Policy, part: str, **values: float) -> Policy:
    for name, value in values.items():
        setattr(attrgetter(part)(policy), name, value)
    return policy


def simulated(config: SimConfig, policy: Callable[[], Policy] | None) -> dict[str, Any]:
    config = config.model_copy(update={"policy": policy()}) if policy else config
    with TemporaryDirectory() as scratch:
        summary = run.simulate(config, Path(scratch, "run"))
        result = load_result(Path(scratch, "run"))
        composites = result.scan("composites").collect()
        stages = result.scan("samples").select(pl.col("switch_stages").mean()).collect().item()
    size = np.digitize(composites["switch_ms"] / 1000, list(SIZES.values())) - 1
    sizes = {name: composites["served"].filter(size == n).mean() for n, name in enumerate(SIZES)}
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
    return simulated(config, IDEAS.get(this.variant))


def file_of(this: PlusRun, results: Path) -> Path:
    return results / ("_".join(map(str, this)).replace(",", "").replace(" ", "-") + ".json")


def main(trace: Path, results: Path, parts: list[str]) -> None:
    results.mkdir(parents=True, exist_ok=True)
    for part in parts or ["windows", "estimates", "ideas", "curve", "tight", "small", "hour"]:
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
