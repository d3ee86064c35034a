"""The figures of docs/flow-time.md.

    python benchmarks/flow_time.py DATA RESULTS [PART...]

DATA is the folder that benchmarks/inputs.py wrote. The parts are hour, yarn, hire-plus, fairness, prices and
faults. Each run's result is kept in the folder RESULTS and is not made again. It prints a table for each
part, and draws RESULTS/flow-time.png.
"""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure
from plus import tuned
from reporting import table

from hire.scheduler.defaults import DEFAULT_FAIRNESS
from hire.scheduler.policies.flow_time import FlowTime
from hire.sim import run
from hire.sim.bounds.flow_time import least_mean_flow_time
from hire.sim.config import SimConfig
from hire.sim.report.style import COLUMN_INCHES, SETTINGS

FAIRNESS = (0, 0.2, 0.5, 1)
FAULTS = {"slow": 0.05, "failures": 4}


class FlowTimeRun(NamedTuple):
    whole: bool
    """The hour, rather than every third job of it."""
    k: int
    label: str
    flags: dict[str, Any] = {}  # noqa: RUF012
    tuning: tuple[str, dict[str, float]] | None = None
    """A part of the policy, and attributes to set on it."""


PARTS = {
    "hour": [
        FlowTimeRun(True, k, label, flags)
        for label, flags in (("flow-time", {}), ("flow-time, exact estimates", {"estimates": "exact"}))
        for k in (8, 10)
    ],
    "yarn": [FlowTimeRun(True, k, "yarn", {"policy": "yarn"}) for k in (8, 10)],
    "hire-plus": [FlowTimeRun(True, k, "hire-plus", {"policy": "hire-plus"}) for k in (8, 10)],
    "fairness": [
        FlowTimeRun(
            True, 8, "flow-time" if value == DEFAULT_FAIRNESS else f"fairness {value:g}", {"fairness": value}
        )
        for value in FAIRNESS
    ],
    "prices": [
        FlowTimeRun(True, 8, "flow-time"),
        FlowTimeRun(True, 8, "no prices", tuning=("placer", {"lookahead": 0})),
    ],
    "faults": [
        FlowTimeRun(False, 8, "flow-time"),
        FlowTimeRun(False, 8, "faults", FAULTS),
        FlowTimeRun(False, 8, "faults, no copies", FAULTS, ("speculation", {"copies": False})),
        FlowTimeRun(
            False,
            8,
            "faults, no copies, no server avoided",
            FAULTS,
            ("speculation", {"copies": False, "shun_ms": 0}),
        ),
    ],
}


def measure(this: FlowTimeRun, trace: Path, results: Path) -> dict[str, Any]:
    usual = {"preset": "paper", "mu": 0, "estimates": "none", "policy": "flow-time"}
    config = SimConfig(trace=trace, topology=f"fat-tree:{this.k}", **usual | this.flags)
    stem = f"{'hour' if this.whole else 'third'}-{this.k}"
    file = results / f"{stem}-{this.label.replace(',', '').replace(' ', '-')}.json"
    if not file.exists():
        policy = tuned(FlowTime(), this.tuning[0], **this.tuning[1]) if this.tuning else config.policy
        file.write_text(json.dumps(run.simulate(config.model_copy(update={"policy": policy}))))
    if not (bound := results / f"{stem}-bound.json").exists():
        bound.write_text(json.dumps(least_mean_flow_time(config)))
    return json.loads(file.read_text()) | {"bound_s": json.loads(bound.read_text())}


def figures(this: FlowTimeRun, summary: dict[str, Any]) -> dict[str, object]:
    assert summary["job_states"]["finished"] == summary["jobs"]
    flow, slowdown = summary["mean_flow_time_s"], summary["job_slowdown"]
    return {
        "k": this.k,
        "Run": this.label,
        "Mean flow time, s": f"{flow:.1f}",
        "Bound, s": f"{summary['bound_s']:.1f}",
        "Over the bound, %": f"{100 * (flow / summary['bound_s'] - 1):.1f}",
        **{f"Slowdown, {size}": f"{slowdown[size]:.2f}" for size in ("small", "largest", "max")},
        **{f"Jain, {of}": f"{summary[f'jain_{of}'] or float('nan'):.2f}" for of in ("jobs", "tenants")},
        "Copies": f"{summary['copies']:,}",
        "Lost tasks": f"{summary['lost_tasks']:,}",
        "CPU, s": f"{summary['cpu_s']:.0f}",
    }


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
    hour, third = data / "hour.csv.gz", data / "third.csv"
    for part in parts or PARTS:
        summaries = [measure(this, hour if this.whole else third, results) for this in PARTS[part]]
        rows = list(map(figures, PARTS[part], summaries))
        table(part, list(rows[0]), (list(row.values()) for row in rows))
        if part == "fairness":
            draw(summaries, results / "flow-time.png")


if __name__ == "__main__":
    if len(sys.argv) < 3 or not PARTS.keys() >= set(sys.argv[3:]):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
