"""The network's part of a run's figures."""

from collections.abc import Callable

import polars as pl
from polars import col

from hire.sim.results.metrics import Figures, rounded
from hire.sim.results.store import TableName


def network_figures(scan: Callable[[TableName], pl.LazyFrame], measured_from_ms: int) -> Figures:
    """Of the exchanges that arrived after the warm-up and finished, and of the links after it."""
    done = scan("traffic").filter(col("arrival_ms") >= measured_from_ms).drop_nulls("end_ms")
    run_ms = col("end_ms") - col("start_ms")
    times = {
        "finished": pl.len(),
        "mean_completion_s": (col("end_ms") - col("arrival_ms")).mean() / 1000,
        "mean_run_s": run_ms.mean() / 1000,
        "mean_compute_s": col("compute_ms").mean() / 1000,
        "mean_communication_s": col("communication_ms").mean() / 1000,
    }
    flavors = done.group_by("pattern", "flavor").agg(**times).sort("pattern", "flavor").collect()
    tiers = (
        scan("links")
        .filter(col("time_ms") >= measured_from_ms)
        .group_by("tier", maintain_order=True)
        .agg(
            col("bytes").sum().round_sig_figs(9),
            (col("mean_load") * col("length_ms")).sum() / col("length_ms").sum().clip(1),
            col("busiest_load", "peak_load").max(),
        )
        .collect()
    )
    return rounded(done.select(**times).collect().row(0, named=True)) | {
        "flavors": list(map(rounded, flavors.to_dicts())),
        "tiers": {row.pop("tier"): rounded(row) for row in tiers.to_dicts()},
    }
