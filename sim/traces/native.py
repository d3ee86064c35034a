"""Reads and writes HIRE's own form of a trace: CSV, with a header and a row for each task group."""

import re
import warnings
from collections.abc import Iterable, Iterator
from typing import IO

import polars as pl

from hire.common.errors import InputWarning
from hire.common.units import CORE, GPU
from hire.scheduler.model.traffic import MOST_STEPS, PATTERNS
from hire.sim.traces.base import Log, TraceFormat
from hire.sim.traces.files import Text
from hire.sim.traces.rows import (
    LATEST_S,
    MOST_TASKS,
    UNKNOWN_MEMORY,
    first_fault,
    milliseconds,
    shaped,
    traffic,
)
from hire.sim.traces.tables import Columns, find_layout
from hire.sim.traces.totals import without_totals

VERSION = "1"
SYNTHETIC = f"# hire-trace {VERSION} synthetic"
_OPTIONAL = (
    "group",
    "tasks",
    "mem_gb",
    "parents",
    "priority",
    "resident",
    "parallel",
    "application",
    "tenant",
    "gpus",
    *("pattern", "steps", "bytes", "overlap", "service", "servers"),
)
TABLE = Columns(
    ("job", "arrival_s", "duration_s", "cores", *_OPTIONAL),
    numbers=(
        *("arrival_s", "duration_s", "cores", "tasks", "mem_gb", "application", "gpus"),
        *("steps", "bytes", "overlap", "servers"),
    ),
    optional=_OPTIONAL,
    near={
        "arrival_s": ("arrival", "submit", "start"),
        "duration_s": ("duration", "runtime"),
        "cores": ("cpu", "processors"),
        "tasks": ("instances", "replicas"),
        "mem_gb": ("memory", "ram"),
        "parents": ("depends", "dependencies", "deps"),
        "steps": ("iterations",),
    },
    needs_header=True,
)
_GB = 10**9
_YES, _NO = ("true", "yes", "1", "1.0"), ("false", "no", "0", "0.0")


def _read(text: Text, log: Log, paper: bool) -> Iterator[pl.DataFrame]:
    log.synthetic |= SYNTHETIC in text.head
    if (version := re.search(r"# hire-trace (\w+)", text.head)) and version[1] != VERSION:
        raise text.error(f"this trace has version {version[1]}, and this HIRE reads version {VERSION}")
    tasks, duration = pl.col("tasks").fill_null(1), pl.col("duration_s")
    mem = (pl.col("mem_gb") * _GB).round().fill_null(UNKNOWN_MEMORY)
    fault = first_fault(
        {
            "no name": pl.col("job").is_not_null(),
            "no arrival": pl.col("arrival_s").is_between(0, LATEST_S),
            "no usable duration": duration.is_null() | duration.is_between(0, LATEST_S),
            "no task count": tasks.is_between(1, MOST_TASKS) & (tasks % 1 == 0),
            "no usable cpu": pl.col("cores").is_between(0, 10**4, closed="right"),
            "no usable memory": mem.is_between(0, 10**5 * _GB),
            "no usable gpus": pl.col("gpus").fill_null(0).is_between(0, 10**4),
        }
    )
    for table in without_totals(text, TABLE.read(text, find_layout(text)), "job", TABLE.numbers):
        yield shaped(
            table,
            job=pl.col("job").fill_null(""),
            group=pl.coalesce(_names("group"), pl.format("line{}", "line")),
            high_priority=_either(text, table, "priority", ("high",), ("low",)),
            resident=_either(text, table, "resident", _YES, _NO),
            parallel=_either(text, table, "parallel", _YES, _NO),
            arrival=milliseconds(pl.col("arrival_s")),
            duration=milliseconds(duration).clip(1),
            tasks=tasks,
            cpu=(pl.col("cores") * CORE).round().clip(1),
            mem=mem.clip(1),
            gpu=(pl.col("gpus").fill_null(0) * GPU).round(6).ceil(),
            gang=pl.col("pattern").is_not_null(),
            traffic=_traffic(text, table),
            parents=_names("parents").str.extract_all(r"\S+").fill_null([]),
            tenant=_names("tenant"),
            paper_keeps_link=pl.col("parents").is_not_null(),
            application=pl.col("application").clip(-1, MOST_TASKS).fill_null(-1),
            fault=fault,
        )


def _traffic(text: Text, table: pl.DataFrame) -> pl.Expr:
    pattern, service = pl.col("pattern").str.to_lowercase(), pl.col("service").str.to_lowercase()
    steps, size, overlap, servers = map(pl.col, ("steps", "bytes", "overlap", "servers"))
    rules = [
        ("pattern", pattern.is_in(PATTERNS), f"should be {', '.join(PATTERNS[:-1])} or {PATTERNS[-1]}"),
        (
            "steps",
            steps.is_between(1, MOST_STEPS) & (steps % 1 == 0),
            "should be a whole number from 1 to 1e9",
        ),
        ("bytes", size.is_between(0, 10**15), "should be from 0 to 1e15"),
        ("overlap", overlap.is_between(0, 1), "should be a share from 0 to 1"),
        ("servers", servers.is_between(0, MOST_TASKS) & (servers % 1 == 0), "should be a whole number"),
    ]
    for name, met, rule in rules:
        for line, cell in table.filter(~met).select("line", name).head(1).rows():
            shown = repr(cell[:40]) if isinstance(cell, str) else f"{cell:g}"
            raise text.error(f"{name} {rule}, not {shown}", line)
    for name in ("bytes", "duration_s"):
        for line in table.filter(pattern.is_not_null(), pl.col(name).is_null())["line"].head(1):
            raise text.error(f"a row with a pattern needs {name}", line)
    for name, usual in (("steps", 1), ("bytes", 0), ("overlap", 0), ("servers", 0)):
        for line in table.filter(pattern.is_null(), pl.col(name) > usual)["line"].head(1):
            raise text.error(f"a row with {name} needs a pattern: {', '.join(PATTERNS)}", line)
    return traffic(
        pattern=pattern,
        service=service,
        steps=pl.when(pattern.is_not_null()).then(steps.cast(pl.Int64)),
        bytes=pl.when(pattern.is_not_null()).then(size),
        overlap=pl.when(pattern.is_not_null()).then(overlap),
        servers=pl.when(pattern.is_not_null()).then(servers.cast(pl.Int64)),
    )


def _check_parents(groups: pl.DataFrame, log: Log, paper: bool) -> pl.DataFrame:
    """A resident job is not checked: the window may have cut off the groups that had ended."""
    links = groups.filter(~pl.col("resident"), pl.col("parents").list.len() > 0).select("job", "parents")
    links = links.explode("parents", empty_as_null=False).rename({"parents": "group"})
    loose = links.join(groups.select("job", "group"), on=("job", "group"), how="anti", maintain_order="left")
    for job, parent in loose.head(1).rows():
        warnings.warn(
            f"parents that are no group of their job are ignored ({len(loose):,}), such as {parent[:40]!r} "
            f"of job {job[:40]!r}; separate several by spaces",
            InputWarning,
            stacklevel=1,
        )
    return groups


def _names(column: str) -> pl.Expr:
    """pandas saves group 1 as `1.0` in a column that has empty cells."""
    return pl.col(column).str.replace(r"^(\d+)\.0$", "$1")


def _either(text: Text, table: pl.DataFrame, name: str, yes: tuple[str, ...], no: tuple[str, ...]) -> pl.Expr:
    word = pl.col(name).str.to_lowercase()
    for line, cell in table.filter(~word.is_in(yes + no)).select("line", name).head(1).rows():
        raise text.error(f"{name} should be {yes[0]} or {no[0]}, not {cell[:40]!r}", line)
    return word.is_in(yes).fill_null(False)


def write_native(periods: Iterable[pl.DataFrame], file: IO[str]) -> None:
    """Writes the periods of a drawn workload, and marks the file as synthetic."""
    columns = {
        "job": pl.col("job"),
        "group": pl.col("group"),
        "arrival_s": pl.col("arrival") / 1000,
        "duration_s": pl.col("duration") / 1000,
        "tasks": pl.col("tasks"),
        "cores": pl.col("cpu") / CORE,
        "mem_gb": pl.col("mem") / _GB,
        "parents": pl.col("parents").list.join(" ").replace("", None),
        "priority": pl.when("high_priority").then(pl.lit("high")).otherwise(pl.lit("low")),
        "resident": pl.col("resident"),
        "parallel": pl.col("parallel"),
        "application": pl.col("application").replace(-1, None),
    }
    file.write(f"{SYNTHETIC}\n{','.join(columns)}\n")
    for groups in periods:
        table = groups.select(**columns).with_columns(pl.selectors.float().round(9))
        file.write(table.write_csv(include_header=False, float_scientific=False))


FORMAT = TraceFormat("hire", _read, TABLE.recognises, local_job_names=True, finish=_check_parents)
