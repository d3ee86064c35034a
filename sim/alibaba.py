"""Reads `batch_task` of Alibaba's cluster-trace-v2018."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from hire.sim.trace import GROUPS, Trace, window
from hire.topologies.errors import InputError
from hire.topologies.loader import Preset
from hire.topologies.machines import ServerType

COLUMNS = ("group", "tasks", "job", "type", "status", "start", "end", "cpu", "mem")
NUMBERS = ("tasks", "start", "end", "cpu", "mem")
MACHINE = ServerType()
"""What the trace's demands are shares of: 9600 is its CPU, and 100 its memory."""
NAME_LIMIT = 50
"""The trace cuts names here, so the last number of such a name may be incomplete."""


def read_batch_tasks(
    paths: Sequence[Path], start: int | None, duration: int | None, preset: Preset | None
) -> Trace:
    rows = pl.concat(map(_rows, paths)).with_columns(fault=_fault().drop_nulls().first().over("job"))
    faulty = rows.filter(pl.col("fault").is_not_null())
    groups, start = window(_groups(rows.filter(pl.col("fault").is_null()), preset), start, duration)
    return Trace(groups, start, dict(sorted(faulty["fault"].value_counts().rows())), faulty["job"].n_unique())


def _rows(path: Path) -> pl.DataFrame:
    try:
        with path.open("rb") as file:
            rows = pl.read_csv(file, has_header=False, infer_schema=False)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path}: not a CSV file: {str(error).splitlines()[0]}") from None
    if rows.width != len(COLUMNS):
        raise InputError(f"{path}: batch_task has {len(COLUMNS)} columns, and this file has {rows.width}")
    rows.columns = list(COLUMNS)
    return rows.filter(pl.col("group").str.to_lowercase() != "task_name").with_columns(
        pl.col(NUMBERS).cast(pl.Float64, strict=False).fill_nan(None)
    )


def _fault() -> pl.Expr:
    """Why a row, and so its whole job, cannot be used."""
    faults = {
        "no instance count": ~pl.col("tasks").is_between(1, 1e9),
        "no usable cpu": ~pl.col("cpu").is_between(0, 9600, closed="right"),
        "no usable memory": ~pl.col("mem").is_between(0, 100, closed="right"),
        "never started": ~pl.col("start").is_between(0, 1e9, closed="right"),
        "never ended": ~pl.col("end").is_between(pl.col("start"), 1e9),
    }
    return pl.coalesce(
        pl.when(wrong.fill_null(True)).then(pl.lit(reason)) for reason, wrong in faults.items()
    )


def _groups(rows: pl.DataFrame, preset: Preset | None) -> pl.DataFrame:
    """`J5_2_4` is task 5, linked from 2 and 4. The paper keeps only the link from `J4`."""
    parts = pl.col("group").str.extract_groups(r"^([A-Za-z]+)(\d+)((?:_\d+)*)")
    letters, number, tail = (parts.struct[i] for i in range(3))
    cut = (pl.col("group").str.len_chars() >= NAME_LIMIT) & ~pl.col("group").str.ends_with("_")
    before = pl.when(cut).then(tail.str.replace(r"_\d+$", "")).otherwise(tail).str.extract_all(r"\d+")
    if preset == "paper":
        name, parents = letters + number, pl.concat_list(letters + before.list.last()).list.drop_nulls()
    else:
        name, parents = number, before
    return rows.select(
        "job",
        group=name.fill_null(pl.col("group")),
        high_priority=False,
        resident=False,
        arrival=pl.col("start") * 1000,
        duration=(pl.col("end") - pl.col("start")).clip(1) * 1000,
        tasks="tasks",
        cpu=(pl.col("cpu") * MACHINE.cpu / 9600).round(),
        mem=(pl.col("mem") * MACHINE.mem / 100).round(),
        parents=parents.fill_null([]),
    ).cast(GROUPS)
