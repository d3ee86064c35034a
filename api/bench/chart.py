"""The chart of a comparison, and how any chart of flavors looks and is saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hire.bench.comparison import Comparison
from hire.common.charts import COLUMN_INCHES, paper_style
from hire.common.output import replacing
from hire.common.units import significant

INC_COLOUR = "#D55E00"
SERVER_COLOUR = "#0072B2"


@contextmanager
def chart(path: Path, title: str, conditions: str, height_inches: float) -> Iterator[Figure]:
    """A figure of two columns, which is saved when the block ends."""
    with paper_style(), replacing(path) as draft:
        figure = Figure(figsize=(2 * COLUMN_INCHES, height_inches), layout="constrained")
        figure.suptitle(title, weight="bold")
        figure.supxlabel(conditions, size=7, color="0.35", wrap=True)
        yield figure
        figure.savefig(draft)


def draw_comparison(comparison: Comparison, verdict: str, conditions: str, path: Path) -> None:
    flavors = [comparison.inc, *comparison.on_servers]
    colours = [INC_COLOUR] + [SERVER_COLOUR] * len(comparison.on_servers)
    rows = np.arange(len(flavors))
    with chart(path, verdict, conditions, 1.2 + 0.45 * len(flavors)) as figure:
        rates, latencies = figure.subplots(1, 2, sharey=True)
        series = [
            (rates, "throughput", 0, 0.6, 1.0, ""),
            (latencies, "p50_ms", -0.18, 0.34, 1.0, "p50 "),
            (latencies, "p99_ms", 0.18, 0.34, 0.45, "p99 "),
        ]
        for axes, key, offset, thickness, alpha, prefix in series:
            values = [getattr(flavor, key) for flavor in flavors]
            bars = axes.barh(rows + offset, values, thickness, color=colours, alpha=alpha)
            axes.bar_label(bars, [f"{prefix}{significant(value):,g}" for value in values], padding=3)
            axes.margins(x=0.25)
            axes.grid(axis="y", visible=False)
        rates.set_yticks(rows, [flavor.flavor for flavor in flavors])
        rates.invert_yaxis()
        rates.set_xlabel(f"Throughput, {comparison.inc.unit}")
        latencies.set_xlabel("Latency of a call, ms")
