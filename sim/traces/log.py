"""Reads trace files into one table: only the jobs of a window, each whole, and none with a faulty row."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from hire.common.errors import InputError
from hire.sim.traces.base import Log, TraceFormat
from hire.sim.traces.files import Text, open_texts
from hire.sim.traces.formats import tell_format
from hire.sim.traces.rows import ROWS

LARGE_BLOCK = 100_000
"""A block of this many rows waits compressed, at about a tenth of its size."""


def read_log(
    paths: Sequence[Path],
    format: str | None = None,
    start: int | None = None,
    duration: int | None = None,
    paper: bool = False,
) -> Log:
    """The jobs that arrive from `start` to `duration` later, both included, and the services then running."""
    log = Log()
    blocks: dict[TraceFormat, list[pl.LazyFrame]] = defaultdict(list)
    for path in paths:
        with open_texts(path) as texts:
            for text in texts:
                kind = tell_format(text, format)
                for block in _read(text, kind, log, paper):
                    log.rows += int(block["rows"].sum())
                    blocks[kind].append(_put_aside(block))
    sound = {kind: _without_faulty_jobs(pl.concat(tables), log) for kind, tables in blocks.items()}
    first, last = _span(list(sound.values()), paths, log)
    log.start = first if start is None else start
    end = last if duration is None else log.start + duration
    for kind, rows in sound.items():
        groups = _in_window(_near_window(rows, log.start, end), log.start, end)
        if kind.finish:
            groups = kind.finish(groups, log, paper)
        log.groups = log.groups.vstack(_uniquely_named(groups))
    if log.groups.is_empty():
        raise InputError(
            f"no job arrives in that window: the trace's arrivals run from {first / 1000:,.0f} s "
            f"to {last / 1000:,.0f} s"
        )
    return log


def _read(text: Text, format: TraceFormat, log: Log, paper: bool) -> Iterator[pl.DataFrame]:
    """Blocks in the schema `UNCHECKED`. Job 7 of the second SWF file, for example, becomes `2:7`."""
    log.formats.append(format.name)
    number = log.formats.count(format.name)
    job = pl.format("{}:{}", number, "job") if format.local_job_names and number > 1 else pl.col("job")
    return (block.with_columns(job=job) for block in format.read(text, log, paper))


def _put_aside(block: pl.DataFrame) -> pl.LazyFrame:
    """Holds a block until the window is known, compressed if it is large."""
    if len(block) < LARGE_BLOCK:
        return block.lazy()
    compressed = io.BytesIO()
    block.write_parquet(compressed, compression="lz4")
    return pl.scan_parquet(compressed.getvalue())


def _collect(query: pl.LazyFrame) -> pl.DataFrame:
    return query.collect(engine="streaming")


def _without_faulty_jobs(rows: pl.LazyFrame, log: Log) -> pl.LazyFrame:
    """A job's rows, wherever they stand in the file, all count for the first fault among them."""
    faults = _collect(rows.select("job", "fault").drop_nulls("fault")).unique("job", keep="first")
    if faults.is_empty():
        return rows
    faulty = pl.col("job").is_in(faults["job"].implode())
    lost = _collect(rows.select("job", "rows").filter(faulty)).join(faults, on="job")
    log.skipped.update(dict(lost.group_by("fault").agg(pl.col("rows").sum()).sort("fault").rows()))
    log.skipped_jobs += len(faults)
    return rows.filter(~faulty)


def _span(tables: list[pl.LazyFrame], paths: Sequence[Path], log: Log) -> tuple[int, int]:
    """The first arrival and the last."""
    if tables:
        arrival = pl.col("arrival")
        first, last = _collect(pl.concat(tables).select(first=arrival.min(), last=arrival.max())).row(0)
        if first is not None:
            return first, last
    if set(log.formats) == {"machine-meta"}:
        cause = "this is Alibaba's machine_meta, which holds no jobs; add batch_task or container_meta"
    elif log.skipped:
        cause = "no row can be used: " + ", ".join(f"{why} ({rows:,})" for why, rows in log.skipped.items())
    else:
        cause = "there are no jobs in it"
    raise InputError(f"{', '.join(map(str, paths))}: {cause}")


def _is_service() -> pl.Expr:
    return pl.col("high_priority") | pl.col("resident")


def _near_window(rows: pl.LazyFrame, start: int, end: int) -> pl.DataFrame:
    """Every row of each job that might belong in the window. Only these are ever held uncompressed."""
    arrival = pl.col("arrival")
    jobs = _collect(rows.filter((arrival <= end) & ((arrival >= start) | _is_service())).select("job"))["job"]
    return _collect(rows.filter(pl.col("job").is_in(jobs.implode())).select(ROWS.names()))


def _in_window(groups: pl.DataFrame, start: int, end: int) -> pl.DataFrame:
    """A service that began earlier becomes resident, with what is left of it. A batch job is left out."""
    arrival, duration = pl.col("arrival"), pl.col("duration")
    of_job = groups.select(arrival.min().over("job"), pl.col("high_priority", "resident").any().over("job"))
    earlier = of_job["arrival"] < start
    groups = groups.with_columns(of_job["high_priority"], resident=of_job["resident"] | earlier)
    service = of_job["high_priority"] | of_job["resident"]
    groups = groups.filter((of_job["arrival"] <= end) & (service | ~earlier))
    left = duration - (start - arrival).clip(0)
    return groups.with_columns(arrival=arrival.clip(start), duration=left).filter(duration.fill_null(1) > 0)


def _uniquely_named(groups: pl.DataFrame) -> pl.DataFrame:
    """Links lead to the first group of a name."""
    first = pl.struct("job", "group").hash().is_first_distinct()
    renamed = pl.format("{}@{}", "group", pl.int_range(pl.len()))
    return groups.with_columns(group=pl.when(first).then("group").otherwise(renamed))
