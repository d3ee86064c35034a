"""Reads and writes the Standard Workload Format of the Parallel Workloads Archive."""

import re
from collections.abc import Iterable, Iterator
from typing import IO

import polars as pl

from hire.common.units import CORE
from hire.sim.traces.base import FIRST_MONDAY, Calendar, Log, TraceFormat
from hire.sim.traces.files import Text
from hire.sim.traces.rows import (
    LATEST_S,
    MOST_TASKS,
    UNKNOWN_MEMORY,
    cores,
    first_fault,
    milliseconds,
    shaped,
)
from hire.sim.traces.tables import TableLayout

FIELDS = (
    "job",
    "submit time",
    "wait time",
    "run time",
    "processors",
    "cpu time",
    "memory",
    "requested processors",
    "requested time",
    "requested memory",
    "status",
    "user",
    "group",
    "application",
    "queue",
    "partition",
    "preceding job",
    "think time",
)
SYNTHETIC = "; Note: Synthetic, drawn by hire workload generate"
_ROW = re.compile(rf"^[ \t]*\d+(?:[ \t]+[-+]?[\d.]+){{{len(FIELDS) - 1},}}[ \t]*$", re.MULTILINE)
_PARTS_OF_A_JOB = (2, 4)
_KB = 1024
_MOST_KB = 10**11


def _is_swf(text: Text, _: TableLayout) -> bool:
    return bool(_ROW.search(text.head) or re.search(r"^;\s*(Version|MaxJobs):", text.head, re.MULTILINE))


def _header(text: Text, key: str, value: str = r"-?\d{1,11}") -> str | None:
    """A remark may follow the value, as the sizes of the partitions do in `MaxProcs: 128 (32 96)`."""
    line = re.search(rf"^[ \t]*[;#]+[ \t]*{key}[ \t]*[:=][ \t]*(\S.*)", text.head, re.M | re.I)
    found = line and re.fullmatch(rf"({value})(\s*|\s*[(;#].*|\s+[^\d\s].*)", line[1])
    if line and not found:
        text.warn(f"{key} is ignored, since {line[1][:40]!r} is not a plain whole number")
    return found[1] if found else None


def _calendar(text: Text) -> Calendar | None:
    if (start := _header(text, "UnixStartTime")) is None or int(start) < 0:
        return None
    zone, offset = _header(text, "TimeZoneString", r"\S+"), int(_header(text, "TimeZone") or 0)
    try:
        pl.Series([0]).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(zone or "UTC")
    except pl.exceptions.PolarsError:
        text.warn(f"the time zone {zone!r} is unknown, so local time is taken as UTC{offset / 3600:+g}")
        zone = None
    return Calendar(int(start), zone, offset)


def _known(used: str, requested: str) -> pl.Expr:
    return pl.coalesce(pl.when(pl.col(field) > 0).then(field) for field in (used, requested))


def _read(text: Text, log: Log, paper: bool) -> Iterator[pl.DataFrame]:
    """A job is one parallel group, with a task for each processor."""
    log.synthetic |= SYNTHETIC in text.head
    log.calendar = log.calendar or _calendar(text)
    machine_processors = int(_header(text, "MaxProcs") or _header(text, "MaxNodes") or 0)
    log.cores = log.cores or (machine_processors if machine_processors > 0 else None)
    jobs = pl.concat(_fields(text, line, block) for line, block in text.blocks())
    # A job that was checkpointed has a row for each part, and usually one that sums them up.
    part = pl.col("status").is_between(*_PARTS_OF_A_JOB).fill_null(False)
    processors, memory = _known("processors", "requested processors"), _known("memory", "requested memory")
    fault = first_fault(
        {
            "row cut short": pl.col(FIELDS[-1]).is_not_null(),
            "part of a job": ~(part & pl.col("job").is_in(pl.col("job").filter(~part).implode())),
            "no submit time": pl.col("submit time").is_between(0, LATEST_S),
            "no run time": pl.col("run time").is_between(0, LATEST_S),
            "no processor count": processors.is_between(1, MOST_TASKS),
        }
    )
    number = pl.col("job").cast(pl.Int64, strict=False).fill_null(0)
    yield shaped(
        jobs.with_columns(fault=fault),
        job=pl.when(pl.when(~part).then(number).is_first_distinct() & ~part)
        .then(number)
        .otherwise(pl.format("{}@{}", number, "line")),
        group=pl.lit("job"),
        arrival=milliseconds(pl.col("submit time")),
        duration=milliseconds(pl.col("run time").clip(1)),
        tasks=processors.ceil(),
        cpu=pl.lit(CORE),
        mem=(memory.clip(1, _MOST_KB) * _KB).fill_null(UNKNOWN_MEMORY),
        tenant=pl.when(pl.col("user") >= 0).then(
            pl.format("user{}", pl.col("user").cast(pl.Int64, strict=False))
        ),
        parallel=pl.lit(True),
        application=pl.col("application").clip(-1, MOST_TASKS),
        fault="fault",
    )


def _fields(text: Text, first_line: int, block: str) -> pl.DataFrame:
    lines = pl.DataFrame({"text": block.split("\n")}).with_row_index("line", first_line)
    cells = lines.select("line", cells=pl.col("text").str.replace(r"[;#].*", "").str.extract_all(r"\S+"))
    cells = cells.filter(pl.col("cells").list.len() > 0)
    for line in cells.filter(pl.col("cells").list.len() > len(FIELDS))["line"].head(1):
        text.warn(f"the fields after SWF's {len(FIELDS)} are ignored", line)
    columns = {name: pl.col("cells").list.get(at, null_on_oob=True) for at, name in enumerate(FIELDS)}
    words = cells.select("line", **columns)
    numbers = words.with_columns(pl.col(FIELDS).cast(pl.Float64, strict=False))
    for name in FIELDS:
        wrong = words.filter(numbers[name].is_null() & words[name].is_not_null())
        for line, word in wrong.select("line", name).head(1).rows():
            raise text.error(f"the {name} field should be a number (-1 if unknown), not {word[:40]!r}", line)
    return numbers.fill_nan(-1)


def write_swf(periods: Iterable[pl.DataFrame], file: IO[str], from_a_monday: bool) -> None:
    """A row a job. One of several groups takes all their cores, for as long as makes the same work."""
    file.write(f"; Version: 2.2\n{SYNTHETIC}\n")
    if from_a_monday:
        file.write(f"; UnixStartTime: {FIRST_MONDAY}\n; TimeZone: 0\n; TimeZoneString: UTC\n")
    written = 0
    for groups in periods:
        jobs = groups.group_by("job", maintain_order=True).agg(
            pl.col("arrival").min(),
            pl.col("application").first(),
            processors=cores().sum().ceil(),
            core_ms=(cores() * pl.col("duration")).sum(),
            bytes=(pl.col("tasks") * pl.col("mem").cast(pl.Float64)).sum(),
        )
        memory = pl.col("bytes") / pl.col("processors")
        known = {
            "job": pl.int_range(pl.len()) + written + 1,
            "submit time": pl.col("arrival") // 1000,
            "run time": (pl.col("core_ms") / pl.col("processors") / 1000).round().clip(1),
            "processors": pl.col("processors"),
            "memory": pl.when(memory != UNKNOWN_MEMORY).then((memory / _KB).ceil()).otherwise(-1),
            "requested processors": pl.col("processors"),
            "status": pl.lit(1),
            "application": pl.col("application"),
        }
        rows = jobs.select(**{name: known.get(name, pl.lit(-1)).cast(pl.Int64) for name in FIELDS})
        file.write(rows.write_csv(include_header=False, separator=" "))
        written += len(jobs)


FORMAT = TraceFormat("swf", _read, _is_swf, local_job_names=True)
