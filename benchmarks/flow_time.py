"""The figures of docs/flow-time.md.

    python benchmarks/flow_time.py DATA RESULTS [PART...]

DATA is the folder that benchmarks/inputs.py wrote. The parts are overload, hour, yarn, bound, fairness, ideas
and faults. Each run's result is kept in the folder RESULTS and is not made again. It prints a table for each
part, and draws RESULTS/flow-time.png.
"""

import json
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from plus import tuned
from reporting import table
from scipy import stats

from hire.common.charts import COLUMN_INCHES, SETTINGS
from hire.scheduler.policies.flow_time import FlowTime
from hire.sim import run
from hire.sim.bounds.flow_time import least_mean_flow_time
from hire.sim.config import SimConfig

FAIRNESS = (0, 0.2, 0.5, 1)
FAULTS = {"slow": 0.05, "failures": 4}
SEEDS = range(5)
RIVALS = ("sjf", "flow-time", "hire-plus")
CASES = {
    "overload": ("checkpoint.csv", "leaf-spine:4,2,5"),
    "check point": ("checkpoint.csv", "fat-tree:8"),
    "hour, k = 8": ("hour.csv.gz", "fat-tree:8"),
    "hour, k = 10": ("hour.csv.gz", "fat-tree:10"),
}
HOURS = [case for case in CASES if case.startswith("hour")]


class FlowTimeRun(NamedTuple):
    case: str
    label: str
    flags: dict[str, Any] = {}  # noqa: RUF012
    tuning: tuple[str, dict[str, float]] | None = None
    """A part of `flow-time`, and attributes to set on it."""
    seed: int = 0


PARTS = {
    "overload": [FlowTimeRun("overload", name, {"policy": name}, seed=n) for name in RIVALS for n in SEEDS],
    "hour": [FlowTimeRun(case, name, {"policy": name}) for name in RIVALS[::-1] for case in HOURS],
    "yarn": [FlowTimeRun(case, "yarn", {"policy": "yarn"}) for case in HOURS],
    "fairness": [FlowTimeRun("overload", f"fairness {value:g}", {"fairness": value}) for value in FAIRNESS],
    "ideas": [
        FlowTimeRun("overload", "flow-time"),
        FlowTimeRun("overload", "exact estimates", {"estimates": "exact"}),
        FlowTimeRun("overload", "no prices", tuning=("placer", {"lookahead": 0})),
        FlowTimeRun("overload", "no probes", tuning=("order", {"probes": False})),
    ],
    "faults": [
        FlowTimeRun("check point", "flow-time"),
        FlowTimeRun("check point", "faults", FAULTS),
        FlowTimeRun("check point", "faults, no copies", FAULTS, ("speculation", {"copies": False})),
        FlowTimeRun(
            "check point",
            "faults, no copies, no server avoided",
            FAULTS,
            ("speculation", {"copies": False, "shun_ms": 0}),
        ),
    ],
}


def config_of(this: FlowTimeRun, data: Path) -> SimConfig:
    usual = {"preset": "paper", "mu": 0, "estimates": "none", "policy": "flow-time", "seed": this.seed}
    trace, topology = CASES[this.case]
    return SimConfig(trace=data / trace, topology=topology, **usual | this.flags)


def measure(this: FlowTimeRun, data: Path, results: Path) -> dict[str, Any]:
    file = results / (re.sub(r"[ ,=]+", "-", f"{this.case} {this.label} {this.seed}") + ".json")
    if not file.exists():
        config = config_of(this, data)
        policy = tuned(FlowTime(), this.tuning[0], **this.tuning[1]) if this.tuning else config.policy
        file.write_text(json.dumps(run.simulate(config.model_copy(update={"policy": policy}))))
    summary = json.loads(file.read_text())
    assert summary["job_states"]["finished"] == summary["jobs"]
    return summary


def figures(summary: dict[str, Any]) -> dict[str, float]:
    return {
        "Mean flow time, s": summary["mean_flow_time_s"],
        **{f"Slowdown, {size}": summary["job_slowdown"][size] for size in ("small", "largest", "max")},
        **{f"Jain, {of}": summary[f"jain_{of}"] or math.nan for of in ("jobs", "tenants")},
        "Hops": summary["mean_hops"],
        "Copies": summary["copies"],
        "Lost tasks": summary["lost_tasks"],
        "CPU, s": summary["cpu_s"],
    }


def mean_of(values: Sequence[float]) -> str:
    """With its 95 % interval, by Student's t, if the values differ."""
    margin = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1) if len(set(values)) > 1 else 0
    return f"{fmean(values):.2f}" + (f" ± {margin:.2f}" if margin else "")


def report(part: str, summaries: list[dict[str, Any]]) -> None:
    """A row for each case and label, over its seeds."""
    runs: dict[tuple[str, str], list[dict[str, float]]] = {}
    for this, summary in zip(PARTS[part], summaries, strict=True):
        runs.setdefault((this.case, this.label), []).append(figures(summary))
    headings = list(figures(summaries[0]))
    rows = ([*key, *(mean_of([one[h] for one in each]) for h in headings)] for key, each in runs.items())
    table(part, ["Case", "Run", *headings], rows)
    for case in (case for case, label in runs if label == "hire-plus"):
        times = ([one["Mean flow time, s"] for one in runs[case, name]] for name in RIVALS)
        ratios = [ours / min(others) for *others, ours in zip(*times, strict=True)]
        print(f"\n{case}: hire-plus over the better of the others, seed by seed: {mean_of(ratios)}")


def draw(summaries: list[dict[str, Any]], file: Path) -> None:
    panels = {
        "Mean flow time [s]": {"all jobs": [s["mean_flow_time_s"] for s in summaries]},
        "Jain's index": {f"between {of}": [s[f"jain_{of}"] for s in summaries] for of in ("tenants", "jobs")},
        "Mean slowdown": {
            f"{size} jobs": [s["job_slowdown"][size] for s in summaries] for size in ("largest", "small")
        },
    }
    with matplotlib.rc_context(SETTINGS):
        figure = Figure((2 * COLUMN_INCHES, 2.2), layout="constrained")
        for axes, (label, lines) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
            for (name, values), style in zip(lines.items(), ("o-", "s--"), strict=False):
                axes.plot(FAIRNESS, values, style, label=name)
            axes.set(xlabel="--fairness", ylabel=label, ylim=(0, 1.1 * max(map(max, lines.values()))))
            axes.legend()
        figure.savefig(file)


def main(data: Path, results: Path, parts: list[str]) -> None:
    results.mkdir(parents=True, exist_ok=True)
    for part in parts or (*PARTS, "bound"):
        if part == "bound":
            configs = {case: config_of(FlowTimeRun(case, part), data) for case in HOURS}
            bounds = ([case, f"{least_mean_flow_time(config):.1f}"] for case, config in configs.items())
            table(part, ["Case", "Mean flow time, s"], bounds)
            continue
        summaries = [measure(this, data, results) for this in PARTS[part]]
        report(part, summaries)
        if part == "fairness":
            draw(summaries, results / "flow-time.png")


if __name__ == "__main__":
    if len(sys.argv) < 3 or not {*PARTS, "bound"} >= set(sys.argv[3:]):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
