"""Prints the tables of docs/hire-plus.md from the runs that benchmarks/plus.py kept, and draws its figure.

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

COUNT, SECONDS = "served_composites", "served_switch_seconds"
SETUP_NAMES = dict(zip(SETUPS, ("homogeneous", "two-random"), strict=True))
REFUSED_AT_MOST = dict(zip(SETUPS, (0.5, 0.7), strict=True))
"""Of what `hire` refuses, when the objective is requests."""

Row = list[str]


class Variant(list[dict[str, Any]]):
    """Its runs on one data set and set-up."""

    def __call__(self, figure: str) -> float:
        return mean(run[figure] for run in self)

    @property
    def refused(self) -> float:
        return 100 - self(COUNT)


class Results:
    def __init__(self, directory: Path) -> None:
        self._runs: dict[tuple[str, str, str], dict[int, dict[str, Any]]] = {}
        for file in sorted(directory.glob("*.json")):
            run = json.loads(file.read_text())
            self._runs.setdefault((run["data"], run["switches"], run["variant"]), {})[run["seed"]] = run

    def of(self, data: str, switches: str, *variants: str) -> list[Variant]:
        by_seed = [self._runs.get((data, switches, variant), {}) for variant in variants]
        seeds = sorted(set.intersection(*map(set, by_seed)))
        return [Variant(runs[seed] for seed in seeds) for runs in by_seed]

    def each(self, *variants: str) -> Iterator[tuple[Row, str, list[Variant]]]:
        """For each set-up and data set that was measured: its labels, the set-up, and the variants."""
        for switches, data in product(SETUPS, [*WINDOWS, HOUR]):
            if all(found := self.of(data, switches, *variants)):
                yield [SETUP_NAMES[switches], data, str(len(found[0]))], switches, found


def table(title: str, heads: Sequence[str], rows: Iterable[Row]) -> None:
    print(f"\n{title}\n")
    for row in (heads, ["---"] * len(heads), *rows):
        print("|", " | ".join(row), "|")


def against(theirs: float, ours: float, met: bool, digits: int = 1) -> str:
    """A missed target is in bold."""
    return f"{theirs:.{digits}f} → " + ("{}" if met else "**{}**").format(f"{ours:.{digits}f}")


def targets(results: Results) -> Iterator[Row]:
    for labels, _, (hire, plus) in results.each("hire", "balanced"):
        latency_share = 0.25 if labels[1] == CHECK_POINT else 1
        yield [
            *labels,
            against(hire.refused, plus.refused, plus.refused <= 0.75 * hire.refused),
            against(hire(SECONDS), plus(SECONDS), plus(SECONDS) >= 0.95 * hire(SECONDS)),
            against(hire("killed_tasks"), plus("killed_tasks"), not plus("killed_tasks")),
            against(hire("mean_hops"), plus("mean_hops"), plus("mean_hops") <= 0.7 * hire("mean_hops"), 2),
            against(hire("p99") / 1000, plus("p99") / 1000, plus("p99") <= latency_share * hire("p99"), 2),
            against(hire("cpu_s"), plus("cpu_s"), plus("cpu_s") <= hire("cpu_s")),
        ]


def counting_requests(results: Results) -> Iterator[Row]:
    for labels, switches, (hire, plus) in results.each("hire", "requests"):
        target = REFUSED_AT_MOST[switches] * hire.refused
        refused = against(hire.refused, plus.refused, plus.refused <= target, 2)
        others = (
            against(hire(SECONDS), plus(SECONDS), True),
            against(hire("p99") / 1000, plus("p99") / 1000, True),
        )
        yield [*labels, refused, f"{target:.2f}", *others]


def gaps(results: Results) -> Iterator[Row]:
    for labels, _, (bound, *policies) in results.each("bound", "hire", "balanced", "requests"):
        short = [f"{bound(COUNT) - policy(COUNT):.1f}" for policy in policies]
        yield [*labels, f"{bound(COUNT):.1f}", *short, f"{bound('at_floor'):.1f}", f"{bound(SECONDS):.1f}"]


def small_cases(results: Results) -> Iterator[Row]:
    for switches in SETUPS:
        if all(variants := results.of(SMALL, switches, "optimum", "bound", "hire", "balanced")):
            served = (f"{variant(COUNT):.1f}" for variant in variants)
            yield [SETUP_NAMES[switches], str(len(variants[0])), f"{variants[0]('composites'):.0f}", *served]


def estimates(results: Results) -> Iterator[Row]:
    for labels, _, (hire, wrong, none) in results.each("hire", *ESTIMATES):

        def cell(plus: Variant, refused: float, hops: float, hire: Variant = hire) -> str:
            """The targets are shares of `hire`'s figures."""
            parts = [
                (f"{plus.refused:.1f}", plus.refused <= refused * hire.refused),
                (f"{plus(SECONDS):.1f}", plus(SECONDS) >= 0.95 * hire(SECONDS)),
                (f"{plus('mean_hops'):.2f}", plus("mean_hops") <= hops * hire("mean_hops")),
                (f"{plus('p99') / 1000:.1f}", plus("p99") <= hire("p99")),
            ]
            return "; ".join(text if met else f"**{text}**" for text, met in parts)

        yield [*labels, cell(hire, 1, 1), cell(wrong, 0.75, 0.7), cell(none, 1, 1)]


def shares(results: Results, data: Sequence[str]) -> Iterator[Row]:
    columns = [
        [run for name in data for run in results.of(name, switches, "hire", "balanced", "requests")[which]]
        for switches in SETUPS
        for which in range(3)
    ]
    if not all(columns):
        return
    for service in columns[0][0]["services"]:
        yield [service, *(f"{mean(r['services'][service][COUNT] for r in runs):.0f}" for runs in columns)]
    for size in SIZES:
        yield [f"{size} switch-s", *(f"{100 * mean(r['sizes'][size] for r in runs):.0f}" for runs in columns)]


def ideas(results: Results) -> Iterator[Row]:
    by_setup = [results.of(CHECK_POINT, switches, "balanced", *IDEAS) for switches in SETUPS]
    for idea, *variants in zip(("balanced", *IDEAS), *by_setup, strict=True):
        if all(variants):
            cells = (
                f"{v.refused:.1f}; {v(SECONDS):.1f}; {v('mean_hops'):.2f}; "
                f"{v('p99') / 1000:.2f}; {v('stages'):.1f}"
                for v in variants
            )
            yield ["nothing" if idea == "balanced" else idea, *cells]


def tight(results: Results) -> Iterator[Row]:
    names = {
        "hire": "`hire`",
        "balanced": "`hire-plus`",
        "headroom on servers": "`hire-plus` without headroom",
    }
    variants = results.of(TIGHT, SETUPS[0], *names)
    for name, v in zip(names.values(), variants, strict=True):
        if v:
            times = (v("p90") / 1000, v("p99") / 1000, v("mean_flow_time_s"))
            yield [name, f"{v.refused:.1f}", f"{v('mean_hops'):.2f}", *(f"{time:.1f}" for time in times)]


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
        axes.set(
            title=SETUP_NAMES[switches], xlabel="Switch-seconds served, %", ylabel="Composites served, %"
        )
        axes.grid(alpha=0.3)
    figure.axes[0].legend(loc="lower left")
    figure.savefig(path, dpi=110)


def main(results: Results) -> None:
    labels = ["Switches", "Data", "Seeds"]
    figures = "refused; switch-s; hops; p99"
    measures = ["Refused, %", "Switch-s, %", "Killed, %", "Hops", "p99, s", "CPU, s"]
    table("Targets", [*labels, *measures], targets(results))
    table(
        "Counting requests",
        [*labels, measures[0], "Target", measures[1], measures[4]],
        counting_requests(results),
    )
    short = ["`hire` short by", "`balanced` short by", "`requests` short by"]
    table("Bound", [*labels, "Bound", *short, "Bound at 95 %", "Most switch-s"], gaps(results))
    table(
        "Small",
        ["Switches", "Seeds", "Composites", "Optimum", "Relaxation", "`hire`", "`hire-plus`"],
        small_cases(results),
    )
    table(f"Estimates: {figures}", [*labels, "`hire`", "Wrong by up to 2", "None"], estimates(results))
    policies = [f"{SETUP_NAMES[s]}: {v}" for s in SETUPS for v in ("`hire`", "`balanced`", "`requests`")]
    table("Shares, real hour", ["", *policies], shares(results, WINDOWS))
    table("Shares, hour 27", ["", *policies], shares(results, [HOUR]))
    table(f"Ideas: {figures}; stages", ["Left out", *SETUP_NAMES.values()], ideas(results))
    table("Too few servers", ["", measures[0], "Hops", "p90, s", "p99, s", "Flow time, s"], tight(results))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    kept = Results(Path(sys.argv[1]))
    main(kept)
    if len(sys.argv) == 3:
        draw(kept, Path(sys.argv[2]))
