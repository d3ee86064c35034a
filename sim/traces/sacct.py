"""Reads what Slurm's `sacct` prints, with separators (`--parsable2`) or in aligned columns."""

import csv
import re
from collections.abc import Callable, Iterator

import polars as pl

from hire.common.units import CORE, GPU
from hire.sim.traces.base import Calendar, Log, TraceFormat
from hire.sim.traces.files import Text
from hire.sim.traces.rows import LATEST_S, MOST_TASKS, UNKNOWN_MEMORY, first_fault, milliseconds, shaped
from hire.sim.traces.tables import TableLayout

COMMAND = "sacct --allusers --allocations --parsable2 --format=JobID,User,Submit,Start,End,AllocTRES"
FIELDS = {
    "job": ("JobID", "JobIDRaw"),
    "submit": ("Submit",),
    "start": ("Start",),
    "end": ("End",),
    "elapsed": ("ElapsedRaw", "Elapsed"),
    "state": ("State",),
    "tres": ("AllocTRES", "ReqTRES"),
    "cpus": ("AllocCPUS", "NCPUS", "ReqCPUS"),
    "nodes": ("AllocNodes", "NNodes", "ReqNodes"),
    "memory": ("ReqMem",),
    "user": ("User", "UID", "Account"),
}
"""What is read, each from the first of sacct's fields that the file has."""
_OTHER_FIELDS = ("JobName", "Partition", "ExitCode")
_NO_VALUE = ("", "unknown", "none", "invalid")
_WAITING, _RUNNING = ("PENDING", "PD"), ("RUNNING", "R", "SUSPENDED", "S")
_DAY_S = 86_400
_MIB = 2**20
_POWERS = {unit: 1024.0**power for power, unit in enumerate("KMGTP", 1)}


def _header(text: Text) -> tuple[int, str] | None:
    """Its line's number, from 1, and its text. A command line that names the fields is not one."""
    known = {name.lower() for names in (*FIELDS.values(), _OTHER_FIELDS) for name in names}
    for number, line in enumerate(text.head.split("\n", 20)[:20], 1):
        words = set(re.findall(r"\w+", line.lower()))
        if words & {"jobid", "jobidraw"} and len(words & known) > 2 and "sacct" not in words:
            return number, line
    return None


def _is_sacct(text: Text, _: TableLayout) -> bool:
    return _header(text) is not None


def _splitter(header: str, below: str) -> Callable[[str], list[str]]:
    """Aligned columns are as wide as the dashes below their headings. sacct itself quotes nothing."""
    if re.fullmatch(r"-+( +-+)+ *", below):
        spans = [slice(*dashes.span()) for dashes in re.finditer("-+", below)]
        return lambda line: [line[span] for span in spans]
    if (separator := max("|,;\t", key=header.count)) == "|":
        return lambda line: line.split("|")
    return lambda line: next(csv.reader([line], delimiter=separator), [])


def _tables(text: Text) -> Iterator[pl.DataFrame]:
    """The `FIELDS` of the jobs' own rows, as text, with their `line` and whether they are `whole`."""
    if not (header := _header(text)):
        raise text.error(f"it needs sacct's header. This prints what is needed: {COMMAND}")
    split = _splitter(header[1], f"{text.head}\n".split("\n")[header[0]])
    headings = [heading.strip() for heading in split(header[1])]
    positions = _positions(text, headings, header[0])
    for first, block in text.blocks(skip=header[0]):
        rows = [
            (
                number,
                len(cells) == len(headings),
                *(cells[at] if at < len(cells) else "" for at in positions.values()),
            )
            for number, line in enumerate(block.split("\n"), first)
            if re.search(r"\d", line) and not line.startswith("#") and (cells := split(line))
        ]
        schema = {"line": pl.Int64(), "whole": pl.Boolean()} | dict.fromkeys(positions, pl.String())
        cell = pl.col(*positions).str.strip_chars()
        table = pl.DataFrame(rows, schema, orient="row").with_columns(cell)
        # A step, such as 12.batch, is a part of its job.
        table = table.filter(~pl.col("job").str.contains(".", literal=True))
        for name in positions.keys() - {"user", "state"}:
            for line, value in table.filter(pl.col(name).str.ends_with("+")).select("line", name)[:1].rows():
                cut = f"{headings[positions[name]]} is cut short, as {value!r}"
                raise text.error(f"{cut}; run sacct with --parsable2", line)
        yield table.with_columns(
            *(pl.when(~pl.col(name).str.to_lowercase().is_in(_NO_VALUE)).then(name) for name in positions),
            **{name: pl.lit(None, pl.String) for name in FIELDS.keys() - positions},
        ).with_columns(_presence(positions))


def _presence(positions: dict[str, int]) -> list[pl.Expr]:
    """`started` and `ended`: false only if the file has that field, and no time in it."""
    return [
        (pl.col(name).is_not_null() | (name not in positions)).alias(f"{name}ed") for name in ("start", "end")
    ]


def _positions(text: Text, headings: list[str], line: int) -> dict[str, int]:
    at = {heading.lower(): position for position, heading in enumerate(headings)}
    positions = {
        name: found[0]
        for name, fields in FIELDS.items()
        if (found := [at[field.lower()] for field in fields if field.lower() in at])
    }
    needs = {
        "JobID": "job" in positions,
        "Submit": "submit" in positions,
        "Elapsed or Start and End": "elapsed" in positions or {"start", "end"} <= positions.keys(),
        "AllocTRES or AllocCPUS": "tres" in positions or "cpus" in positions,
    }
    if lacking := [name for name, met in needs.items() if not met]:
        raise text.error(
            f"the header lacks {'; '.join(lacking)}. This prints what is needed: {COMMAND}", line
        )
    if unread := [name for at, name in enumerate(headings) if name and at not in positions.values()]:
        text.warn(f"these fields are ignored: {', '.join(unread)[:200]}")
    return positions


def _time(name: str) -> pl.Expr:
    """Seconds since 1970, on the cluster's own clock."""
    cell = pl.col(name).str.replace(" ", "T")
    stamp = cell.str.to_datetime("%Y-%m-%dT%H:%M:%S", strict=False).dt.epoch("s")
    return pl.coalesce(stamp, cell.str.extract(r"^(\d{9,10})$").cast(pl.Int64))


def _elapsed() -> pl.Expr:
    """Seconds, from `[days-][hours:]minutes:seconds` or a plain number."""
    parts = pl.col("elapsed").str.extract_groups(r"^(?:(?:(\d+)-)?(?:(\d+):)?(\d+):)?(\d+(?:\.\d+)?)$")
    days, hours, minutes, seconds = (parts.struct[position].cast(pl.Float64) for position in range(4))
    return _DAY_S * days.fill_null(0) + 3600 * hours.fill_null(0) + 60 * minutes.fill_null(0) + seconds


def _amount(cell: pl.Expr, bare: float = 1) -> pl.Expr:
    """Such as `1.50G`, in powers of 1,024. `bare` is the unit of a number that has none."""
    parts = cell.str.to_uppercase().str.extract_groups(r"^(\d+(?:\.\d+)?)([KMGTP])?[CN?]?$")
    unit = parts.struct[1].replace_strict(_POWERS, default=bare, return_dtype=pl.Float64)
    return parts.struct[0].cast(pl.Float64) * unit


def _tres(name: str, bare: float = 1) -> pl.Expr:
    return _amount(pl.col("tres").str.extract(rf"(?i)(?:^|,){name}=([^,]+)"), bare)


def _parsed(text: Text, table: pl.DataFrame) -> pl.DataFrame:
    """Times in seconds, and the whole job's `cpus`, `nodes`, `gpus` and `memory` in bytes."""
    stamp = "such as 2024-03-01T09:30:00, as sacct prints it without SLURM_TIME_FORMAT"
    values = {name: (_time(name), stamp) for name in ("submit", "start", "end")}
    values["elapsed"] = _elapsed(), "such as 1-02:30:00"
    values["memory"] = _amount(pl.col("memory"), _MIB), "such as 4G"
    values |= {name: (_amount(pl.col(name)), "a number") for name in ("cpus", "nodes")}
    for name, (value, example) in values.items():
        wrong = table.filter("whole", pl.col(name).is_not_null(), value.is_null())
        for line, cell in wrong.select("line", name)[:1].rows():
            raise text.error(f"{FIELDS[name][-1]} should be {example}, not {cell[:40]!r}", line)
    cpus, nodes = (pl.coalesce(_tres(name[:-1]), values[name][0]) for name in ("cpus", "nodes"))
    # Before Slurm 21.08, ReqMem ends in c if it is for each CPU, and in n for each node.
    each = pl.col("memory").str.to_lowercase().str.tail(1)
    times = pl.when(each == "c").then(cpus).when(each == "n").then(nodes.fill_null(1)).otherwise(1)
    return table.with_columns(
        **{name: value for name, (value, _) in values.items()}
        | {
            "cpus": cpus,
            "nodes": nodes,
            "memory": pl.coalesce(_tres("mem", _MIB), values["memory"][0] * times),
            "gpus": pl.coalesce(_tres("gres/gpu"), _tres("gres/gpu:[^,=]+"), 0),
        }
    )


def _read(text: Text, log: Log, paper: bool) -> Iterator[pl.DataFrame]:
    """A job is a gang with a task for each node or, if its nodes are not known, a parallel job."""
    tables = [_parsed(text, table) for table in _tables(text)]
    if not tables or (jobs := pl.concat(tables)).is_empty():
        return
    first = jobs.select(pl.col("submit").min()).item()
    if not log.calendar and first is not None:
        log.calendar = Calendar(first - first % _DAY_S, None, 0)
    origin = log.calendar.unix_start if log.calendar else 0
    if first is not None and first < origin:
        raise text.error("it begins before the day on which the first trace does; give the earliest first")
    state = pl.col("state").str.to_uppercase().str.extract(r"^(\w+)").fill_null("")
    seconds = pl.coalesce("elapsed", pl.col("end") - pl.col("start"))
    # Older versions give a job that was cancelled in the queue a start, equal to its end.
    cancelled_unrun = state.str.starts_with("CA") & (seconds == 0).fill_null(False)
    fault = first_fault(
        {
            "wrong number of fields": pl.col("whole"),
            "no submit time": pl.col("submit").is_not_null(),
            "never started": pl.col("started") & ~state.is_in(_WAITING) & ~cancelled_unrun,
            "never ended": pl.col("ended") & ~state.is_in(_RUNNING),
            "no run time": seconds.is_between(0, LATEST_S),
            "no processor count": pl.col("cpus").is_between(1, MOST_TASKS),
            "no usable memory": pl.col("memory").fill_null(0) < 10**18,
            "no usable gpus": pl.col("gpus") < MOST_TASKS,
        }
    )
    by_node = pl.col("nodes").is_between(1, "cpus").fill_null(False)
    tasks = pl.when(by_node).then("nodes").otherwise("cpus").ceil()
    yield shaped(
        jobs.with_columns(fault=fault),
        # A job that still ran in one month's file has finished in the next, and only that row is dropped.
        job=pl.when(pl.col("fault").is_null())
        .then("job")
        .otherwise(pl.format("{}@{}", "job", "line"))
        .fill_null(""),
        group=pl.lit("job"),
        arrival=milliseconds(pl.col("submit") - origin),
        duration=milliseconds(seconds.clip(1)),
        tasks=tasks,
        cpu=(pl.col("cpus") * CORE / tasks).round(),
        mem=(pl.col("memory") / tasks).round().clip(UNKNOWN_MEMORY).fill_null(UNKNOWN_MEMORY),
        gpu=(pl.col("gpus") * GPU / tasks).round(),
        tenant="user",
        gang=by_node & (tasks > 1),
        parallel=~by_node,
        fault="fault",
    )


def _each_run_once(groups: pl.DataFrame, log: Log, paper: bool) -> pl.DataFrame:
    """Files that overlap repeat a job. A job that was requeued has a new submit time, and is a new job."""
    runs, job = groups.unique(["job", "arrival"], keep="last", maintain_order=True), pl.col("job")
    if repeats := len(groups) - len(runs):
        log.skipped["repeated job"] += repeats
    again = pl.format("{}@{}", job, pl.int_range(pl.len()).over(job) + 1)
    return runs.with_columns(job=pl.when(job.is_first_distinct()).then(job).otherwise(again))


FORMAT = TraceFormat("sacct", _read, _is_sacct, finish=_each_run_once)
