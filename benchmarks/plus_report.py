"""Prints the full tables of the runs that benchmarks/plus.py kept, and draws docs/hire-plus.md's figure.

    python benchmarks/plus_report.py RESULTS [FIGURE.png]

A figure is the mean over the seeds that all the variants beside it have.
"""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any

from matplotlib.figure import Figure
from plus import CHECK_POINT, CURVE, ESTIMATES, FLOORS, HOUR, IDEAS, SETUPS, SIZES, SMALL, TIGHT, WINDOWS
from reporting import table

COUNT, SECONDS = "served_composites", "served_switch_seconds"
MEASURES = {
    "Refused, %": lambda run: 100 - run[COUNT],
    "Switch-seconds served, %": lambda run: run[SECONDS],
    "Killed, %": lambda run: run["killed_tasks"],
    "Hops": lambda run: run["mean_hops"],
    "Latency p90, s": lambda run: run["p90"] / 1000,
    "Latency p99, s": lambda run: run["p99"] / 1000,
    "Flow time, s": lambda run: run["mean_flow_time_s"],
    "Stages reserved, %": lambda run: run["stages"],
    "CPU, s": lambda run: run["cpu_s"],
}
POLICIES = ("hire", "balanced", "requests")
"""`hire`, and `hire-plus` with two objectives."""

Row = list[str]


class Variant(list[dict[str, Any]]):
    """The runs of one variant on one input and switch set-up. Calling it gives a figure's mean."""

    def __call__(self, figure: str) -> float:
        return mean(run[figure] for run in self)


class Results:
    """The runs in a directory, by input, switch set-up, variant and seed."""

    def __init__(self, directory: Path) -> None:
        self._runs: dict[tuple[str, str, str], dict[int, dict[str, Any]]] = {}
        for file in sorted(directory.glob("*.json")):
            run = json.loads(file.read_text())
            self._runs.setdefault((run["data"], run["switches"], run["variant"]), {})[run["seed"]] = run

    def of(self, data: str, switches: str, *variants: str) -> list[Variant]:
        by_seed = [self._runs.get((data, switches, variant), {}) for variant in variants]
        seeds = sorted(set.intersection(*map(set, by_seed)))
        return [Variant(runs[seed] for seed in seeds) for runs in by_seed]

    def each(self, inputs: Sequence[str], *variants: str) -> Iterator[tuple[Row, list[Variant]]]:
        """The labels and the variants, for each set-up and input on which they were all measured."""
        for switches, data in product(SETUPS, inputs):
            if all(found := self.of(data, switches, *variants)):
                yield [switches, data, str(len(found[0]))], found


def compared(results: Results, inputs: Sequence[str], *variants: str) -> Iterator[Row]:
    for labels, found in results.each(inputs, *variants):
        for name, runs in zip(variants, found, strict=True):
            figures = (f"{mean(map(measure, runs)):.2f}" for measure in MEASURES.values())
            yield [*labels, f"without {name}" if name in IDEAS else name, *figures]


def against_the_bound(results: Results) -> Iterator[Row]:
    for labels, (bound, *policies) in results.each([*WINDOWS, HOUR], "bound", *POLICIES):
        short = [f"{bound(COUNT) - policy(COUNT):.1f}" for policy in policies]
        yield [*labels, f"{bound(COUNT):.1f}", *short, f"{bound(SECONDS):.1f}"]


def against_the_optimum(results: Results) -> Iterator[Row]:
    for labels, variants in results.each([SMALL], "optimum", "bound", "hire", "balanced"):
        yield [*labels, f"{variants[0]('composites'):.0f}", *(f"{each(COUNT):.1f}" for each in variants)]


def who_is_served(results: Results, inputs: Sequence[str]) -> Iterator[Row]:
    columns = [
        [run for data in inputs for run in results.of(data, switches, *POLICIES)[which]]
        for switches, which in product(SETUPS, range(len(POLICIES)))
    ]
    if not all(columns):
        return
    for service in columns[0][0]["services"]:
        yield [service, *(known_mean(r["services"][service][COUNT] for r in runs) for runs in columns)]
    for size in SIZES:
        yield [f"{size} switch-s", *(known_mean((r["sizes"][size] for r in runs), 100) for runs in columns)]


def known_mean(values: Iterable[float | None], scale: float = 1) -> str:
    """A run with no composite of a kind has no share of them."""
    known = [value for value in values if value is not None]
    return f"{scale * mean(known):.0f}" if known else "-"


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for axes, switches in zip(figure.subplots(1, 2), SETUPS, strict=True):
        hire, bound, *ours = results.of(CHECK_POINT, switches, "hire", "bound", *CURVE)
        ceiling = [mean(point) for point in zip(*(run["curve"] for run in bound), strict=False)]
        axes.plot(FLOORS[: len(ceiling)], ceiling, "--", color="gray", label="offline bound")
        axes.plot([v(SECONDS) for v in ours], [v(COUNT) for v in ours], "o-", label="hire-plus, by objective")
        for objective, variant in zip(CURVE.values(), ours, strict=True):
            point = (variant(SECONDS), variant(COUNT))
            axes.annotate(f"{objective:g}", point, xytext=(5, 4), textcoords="offset points", fontsize=9)
        axes.plot(hire(SECONDS), hire(COUNT), "s", color="tab:red", label="hire")
        axes.set(title=switches, xlabel="Switch-seconds served, %", ylabel="Composites served, %")
        axes.grid(alpha=0.3)
    figure.axes[0].legend(loc="lower left")
    figure.savefig(path, dpi=110)


def main(results: Results) -> None:
    labels = ["Switches", "Input", "Seeds"]
    comparisons = {
        "hire, and hire-plus by objective": ([*WINDOWS, HOUR], *POLICIES),
        "Every objective": ([CHECK_POINT], *CURVE),
        "Durations wrong by up to a factor of 2, or not stated": ([*WINDOWS, HOUR], "hire", *ESTIMATES),
        "Each idea left out": ([CHECK_POINT], "balanced", *IDEAS),
        "The first 300 s at k = 6": ([TIGHT], "hire", "balanced"),
    }
    for title, compare in comparisons.items():
        table(title, [*labels, "Variant", *MEASURES], compared(results, *compare))
    policies = [f"{switches}, {policy}" for switches, policy in product(SETUPS, POLICIES)]
    for name, inputs in (("the six windows", WINDOWS), (HOUR, [HOUR])):
        table(f"Composites served in {name}, %", ["", *policies], who_is_served(results, inputs))
    short = [f"{policy} short by" for policy in POLICIES]
    table(
        "Composites served against the offline bound, %",
        [*labels, "Bound", *short, "Bound on switch-seconds"],
        against_the_bound(results),
    )
    table(
        "Composites served in 40 s at mu = 0.12 on leaf-spine:4,2,8, where the optimum was proved, %",
        [*labels, "Composites", "Optimum", "Bound", "hire", "hire-plus"],
        against_the_optimum(results),
    )


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    kept = Results(Path(sys.argv[1]))
    main(kept)
    if len(sys.argv) == 3:
        draw(kept, Path(sys.argv[2]))
