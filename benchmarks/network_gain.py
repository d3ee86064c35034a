"""How much sooner training jobs finish with INC than in rings, as oversubscription grows.

    python benchmarks/network_gain.py docs/images/network.png

Each run has an hour of arrivals on 1,024 servers, and lasts until all its jobs have finished.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure
from reporting import table

from hire import SimConfig, simulate
from hire.common.charts import paper_style
from hire.sim.report.render import finish

POLICIES = ("hire-plus", "pack")
COLOURS = ("#0072B2", "#D55E00")
RATIOS = (1, 2, 4, 8)
SEEDS = range(3)
LEAF_A_RACK = "services: {sharp: {shape: tree, fan-in: 8, sram: 1MB, range: {sram: [1MB, 7MB]}}}"


def run(policy: str, mu: int, ratio: int, seed: int) -> tuple[float, float]:
    """The mean completion time in seconds, and the per cent of composites that got switches."""
    with TemporaryDirectory() as folder:
        (store := Path(folder, "compstore.yaml")).write_text(LEAF_A_RACK)
        flags = {"workload": "training", "topology": "fat-tree:16", "network": "fluid", "compstore": store}
        summary = simulate(SimConfig(policy=policy, mu=mu, oversubscription=ratio, seed=seed, **flags))
    assert summary["job_states"]["finished"] == summary["jobs"]
    return summary["mean_flow_time_s"], summary["served_composites"] or 0


def report(results: list[tuple[float, float]], picture: Path) -> None:
    # [policy, mu, ratio, seed]
    times, served = np.array(results).T.reshape(2, len(POLICIES), 2, len(RATIOS), len(SEEDS))
    sooner = 100 * (1 - times[:, 1] / times[:, 0])
    rows = []
    for (p, name), (r, ratio) in product(enumerate(POLICIES), enumerate(RATIOS)):
        gains = sooner[p, r]
        figures = (
            *times[p, :, r].mean(axis=1),
            gains.mean(),
            gains.min(),
            gains.max(),
            served[p, 1, r].mean(),
        )
        rows.append([name, ratio, *(f"{figure:,.0f}" for figure in figures)])
    headings = ["Rings, s", "INC, s", "Sooner, %", "Worst seed", "Best seed", "Served, %"]
    table("Mean completion time", ["Policy", "Oversubscription", *headings], rows)
    with paper_style():
        draw(times.mean(axis=3), sooner[0].mean(axis=1)).savefig(picture)


def draw(times: np.ndarray, sooner: np.ndarray) -> Figure:
    """`times` is [policy, mu, ratio], and `sooner` [ratio] that of the first policy."""
    figure = Figure((5.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for (p, name), mu in product(enumerate(POLICIES), (0, 1)):
        style = {"color": COLOURS[p], "marker": "os"[p], "markerfacecolor": COLOURS[p] if mu else "white"}
        axes.plot(
            RATIOS, times[p, mu], "-" if mu else "--", label=f"{name}, {'INC' if mu else 'rings'}", **style
        )
    for ratio, time, share in zip(RATIOS, times[0, 1], sooner, strict=True):
        note = {"xytext": (12, -14), "textcoords": "offset points", "ha": "center", "color": COLOURS[0]}
        axes.annotate(f"{share:.0f} % sooner", (ratio, time), **note)
    axes.set(xscale="log", yscale="log", xlabel="Oversubscription", ylabel="Mean completion time, s")
    axes.set_xticks(RATIOS, map(str, RATIOS))
    axes.set_yticks(ticks := [500, 1000, 2000, 5000, 10_000, 20_000], [f"{tick:,}" for tick in ticks])
    axes.set(xlim=(0.85, 11), ylim=(0.65 * times.min(), 1.2 * times.max()))
    axes.minorticks_off()
    axes.legend()
    finish(figure, synthetic=True)
    return figure


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with ProcessPoolExecutor() as pool:
        cells = product(POLICIES, (0, 1), RATIOS, SEEDS)
        report(list(pool.map(run, *zip(*cells, strict=True))), Path(sys.argv[1]))
