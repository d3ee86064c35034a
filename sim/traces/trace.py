"""A trace: the task groups of a workload as one table, before any INC is added."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import polars as pl

if TYPE_CHECKING:
    from hire.sim.models.requests import TimedRequest

GROUPS = pl.Schema(
    {
        "job": pl.String(),
        "group": pl.String(),  # unique within its job
        "high_priority": pl.Boolean(),  # the same for a whole job
        "resident": pl.Boolean(),  # the job already runs when the window opens, so it gets no INC
        "arrival": pl.Int64(),  # ms of trace time; a job arrives with its earliest group
        "duration": pl.Int64(),  # ms, at least 1; null for a group that never ends
        "tasks": pl.Int64(),  # at least 1
        "cpu": pl.Int64(),  # of one task, in thousandths of a core
        "mem": pl.Int64(),  # of one task, in bytes
        "parents": pl.List(pl.String()),  # groups of the same job that link to it; others are ignored
        "tenant": pl.String(),  # that of a job's first group owns it; null if the trace does not say
        "gpu": pl.Int64(),  # of one task, in thousandths of a GPU
        "gpu_models": pl.String(),  # those that will do, separated by |; null for any
        "gang": pl.Boolean(),  # its tasks begin together
        "traffic": pl.String(),  # what `rows.traffic` makes; null if it states none, as in most traces
    }
)


@dataclass(frozen=True)
class Trace:
    groups: pl.DataFrame
    """In the schema `GROUPS`: the whole of each job that arrives in the window. Row order breaks ties."""
    start: int
    """Where the window opens, in ms of trace time. No group arrives before it."""
    skipped: Mapping[str, int] = field(default_factory=dict)
    """Rows that could not be used, by reason."""
    skipped_jobs: int = 0
    synthetic: bool = False
    requests: Mapping[str, "TimedRequest"] = field(default_factory=dict)
    """The jobs that come from request files. Their rows only count them and set their order."""
