"""The built-in `training` workload: data-parallel jobs that sum their gradients in every step.

The models and widths are those of MINA's simulator (Dong et al., INFOCOM 2025). The lengths are our own.
"""

import math

import numpy as np
import polars as pl

from hire.common.errors import InputError
from hire.sim.traces.rows import shaped, traffic
from hire.sim.traces.trace import GROUPS
from hire.topologies.graph import Topology

MODELS = pl.DataFrame(
    [
        ("vit-base", 57, 14, 346),
        ("bert-base", 81, 33, 438),
        ("opt-125m", 91, 42, 501),
        ("vit-large", 142, 40, 1217),
        ("opt-350m", 219, 76, 1325),
        ("bert-large", 222, 80, 1341),
        ("opt-1.3b", 762, 253, 5263),
    ],
    schema=["model", "step_ms", "first_bucket_ms", "gradient_mb"],
    orient="row",
)
WIDTHS = {1: 10.9, 2: 9.7, 4: 16.4, 8: 23.3, 16: 23.9, 32: 13.3, 48: 2.1, 64: 0.3, 128: 0.1}
"""Per cent of the jobs, by their servers."""
SHORTEST_MS, LONGEST_MS = 60_000, 1_800_000
"""Of a job's computing. Its logarithm is uniform between them."""
BUSY = 0.4
"""The share of the servers that the jobs' computing alone would fill, at load 1."""
HOUR_MS = 3_600_000
MOST_JOBS = 2_000_000
SERVICE = "sharp"


def training_jobs(
    topology: Topology, seed: int, load: float, start: int, duration: int | None
) -> pl.DataFrame:
    """In the schema `GROUPS`: Poisson arrivals, for an hour by default. A task takes a whole server."""
    servers, server = len(topology.servers), topology.server_types[0]
    widths = np.array([width for width in WIDTHS if width <= servers])
    shares = np.array([WIDTHS[width] for width in widths]) / sum(WIDTHS[width] for width in widths)
    mean_ms = (LONGEST_MS - SHORTEST_MS) / math.log(LONGEST_MS / SHORTEST_MS)
    gap_ms = widths @ shares * mean_ms / (load * BUSY * servers)
    duration = duration or HOUR_MS
    if (expected := duration / gap_ms) > MOST_JOBS:
        raise InputError(f"that is about {expected:,.0f} training jobs, and the limit is {MOST_JOBS:,}")
    # [job, draw]. A longer run begins with the same jobs.
    draws = np.random.default_rng(seed).random((round(1.1 * expected) + 100, 4))
    gaps = -gap_ms * np.log1p(-draws[:, 0])
    jobs = MODELS[(draws[:, 1] * len(MODELS)).astype(np.int64)].with_columns(
        after=gaps.cumsum() - gaps[0],
        tasks=widths[shares.cumsum()[:-1].searchsorted(draws[:, 2])],
        length_ms=SHORTEST_MS * (LONGEST_MS / SHORTEST_MS) ** draws[:, 3],
    )
    steps = (pl.col("length_ms") / pl.col("step_ms")).round().cast(pl.Int64)
    return shaped(
        jobs.filter(pl.col("after") <= duration),
        GROUPS,
        job=pl.format("{}-{}", "model", pl.int_range(1, pl.len() + 1)),
        group=pl.lit("workers"),
        arrival=start + pl.col("after").round(),
        duration=steps * pl.col("step_ms"),
        cpu=pl.lit(server.cpu),
        mem=pl.lit(server.mem),
        gpu=pl.lit(server.gpu),
        gang=pl.lit(True),
        traffic=traffic(
            pattern=pl.lit("allreduce"),
            steps=steps,
            bytes=pl.col("gradient_mb") * 10**6,
            overlap=1 - pl.col("first_bucket_ms") / pl.col("step_ms"),
            service=pl.when(pl.col("tasks") > 1).then(pl.lit(SERVICE)),
        ),
    )
