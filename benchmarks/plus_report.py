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

import polars as pl
from matplotlib.figure import Figure
from plus import CHECK_POINT, CURVE, ESTIMATES, FLOORS, HOUR, IDEAS, SETUPS, SIZES, SMALL, WINDOWS
from reporting import table

from hire.sim.report.bands import paired_over_seeds

COUNT, SHARE, BOUND = "served_composites", "inc_time_share", "served_switch_seconds"
MEASURES = {
    "INC time share, %": lambda run: run[SHARE],
    "Refused, %": lambda run: 100 - run[COUNT],
    "Killed, %": lambda run: run["killed_tasks"],
    "Hops": lambda run: run["mean_hops"],
    "Moves": lambda run: run["moves"],
    "Latency p99, s": lambda run: run["p99"] / 1000,
    "Flow time, s": lambda run: run["mean_flow_time_s"],
    "CPU, s": lambda run: run["cpu_s"],
}
POLICIES = ("hire", "balanced")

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
            yield [*labels, name, *figures]


def paired(ours: Variant, theirs: Variant, figure: str) -> str:
    """The mean difference, with half the width of its 95 % interval."""
    runs = [(name, run["seed"], run[figure]) for name, each in (("a", ours), ("b", theirs)) for run in each]
    values = pl.DataFrame(runs, ["policy", "seed", "value"], orient="row")
    mean_, margin = paired_over_seeds(values, [], "b").select("mean", "margin").row(0)
    return f"{mean_:+.1f} ± {margin or 0:.1f}"


def against_hire(results: Results, variant: str) -> Iterator[Row]:
    for labels, (hire, ours, bound) in results.each(WINDOWS, "hire", variant, "bound"):
        shares = f"{hire(SHARE):.1f}", f"{ours(SHARE):.1f}", paired(ours, hire, SHARE), f"{bound(BOUND):.1f}"
        closed = (ours(SHARE) - hire(SHARE)) / (bound(BOUND) - hire(SHARE))
        refused = f"{100 - hire(COUNT):.1f}", f"{100 - ours(COUNT):.1f}", paired(hire, ours, COUNT)
        fewer = 1 - (100 - ours(COUNT)) / (100 - hire(COUNT)), 1 - ours("mean_hops") / hire("mean_hops")
        yield [*labels, *shares, f"{100 * closed:.0f}", *refused, *(f"{100 * each:.0f}" for each in fewer)]


def ideas(results: Results) -> Iterator[Row]:
    """What each adds to the policy without it."""
    for idea in IDEAS:
        for labels, (ours, without) in results.each([CHECK_POINT], "balanced", idea):
            gains = (paired(ours, without, figure) for figure in (SHARE, "within_window", COUNT))
            yield [*labels, idea, *gains]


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
        axes.plot([v(SHARE) for v in ours], [v(COUNT) for v in ours], "o-", label="hire-plus, by objective")
        for objective, variant in zip(CURVE.values(), ours, strict=True):
            point = (variant(SHARE), variant(COUNT))
            axes.annotate(f"{objective:g}", point, xytext=(5, 4), textcoords="offset points", fontsize=9)
        axes.plot(hire(SHARE), hire(COUNT), "s", color="tab:red", label="hire")
        axes.set(title=switches, xlabel="INC time share, %", ylabel="Composites served, %")
        axes.grid(alpha=0.3)
    figure.axes[0].legend(loc="lower left")
    figure.savefig(path, dpi=110)


def main(results: Results) -> None:
    labels = ["Switches", "Input", "Seeds"]
    comparisons = {
        "hire and hire-plus": ([*WINDOWS, HOUR], *POLICIES),
        "Every objective": ([CHECK_POINT], *CURVE),
        "Durations wrong by up to a factor of 2, or not stated": ([CHECK_POINT], "hire", *ESTIMATES),
    }
    for title, compare in comparisons.items():
        table(title, [*labels, "Variant", *MEASURES], compared(results, *compare))
    policies = [f"{switches}, {policy}" for switches, policy in product(SETUPS, POLICIES)]
    for name, inputs in (("the six windows", WINDOWS), (HOUR, [HOUR])):
        table(f"Composites served in {name}, %", ["", *policies], who_is_served(results, inputs))
    shares = ["hire", "hire-plus", "Difference", "Bound", "Gap closed, %"]
    refusals = ["Refused, hire", "hire-plus", "Difference", "Fewer, %", "Fewer hops, %"]
    for variant in ("balanced", "no estimates"):
        table(f"INC time share: {variant}", [*labels, *shares, *refusals], against_hire(results, variant))
    gains = ["INC time share", "The same, up to the window's end", "Composites served"]
    table("What each idea adds, in points", [*labels, "Idea", *gains], ideas(results))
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
