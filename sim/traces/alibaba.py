"""Reads Alibaba's cluster-trace-v2018: `batch_task`, `container_meta` and `machine_meta`."""

from collections.abc import Iterator

import polars as pl

from hire.sim.traces.base import Log, TraceFormat
from hire.sim.traces.files import Text
from hire.sim.traces.rows import LATEST_S, MOST_TASKS, first_fault, milliseconds, shaped
from hire.sim.traces.tables import Columns, find_layout
from hire.sim.traces.totals import without_totals
from hire.topologies.machines import ServerType

BATCH_TASK = Columns(
    (
        "task_name",
        "instance_num",
        "job_name",
        "task_type",
        "status",
        "start_time",
        "end_time",
        "plan_cpu",
        "plan_mem",
    ),
    numbers=("instance_num", "start_time", "end_time", "plan_cpu", "plan_mem"),
    optional=("task_type", "status"),
    aliases={
        "task_name": ("task", "task_id", "name"),
        "instance_num": ("inst_num", "instances", "num_instances", "instance_count", "n"),
        "job_name": ("job", "job_id"),
        "task_type": ("type",),
        "status": ("state", "task_status"),
        "start_time": ("start", "start_timestamp", "from"),
        "end_time": ("end", "end_timestamp", "to"),
        "plan_cpu": ("cpu",),
        "plan_mem": ("mem", "memory", "plan_memory"),
    },
)
CONTAINER_META = Columns(
    ("container_id", "machine_id", "time_stamp", "app_du", "status", "cpu_request", "cpu_limit", "mem_size"),
    numbers=("time_stamp", "cpu_request", "mem_size"),
    optional=("machine_id", "cpu_limit"),
    aliases={
        "container_id": ("container",),
        "machine_id": ("machine",),
        "time_stamp": ("time",),
        "app_du": ("app", "deploy_unit"),
        "status": ("state",),
        "mem_size": ("mem", "memory"),
    },
)
MACHINE_META = Columns(
    ("machine_id", "time_stamp", "failure_domain_1", "failure_domain_2", "cpu_num", "mem_size", "status"),
    numbers=("cpu_num",),
    optional=("time_stamp", "failure_domain_1", "failure_domain_2", "mem_size", "status"),
    aliases={
        "machine_id": ("machine",),
        "time_stamp": ("time",),
        "failure_domain_1": ("disaster_level_1",),
        "failure_domain_2": ("disaster_level_2",),
        "cpu_num": ("cpus", "cores"),
        "mem_size": ("mem", "memory"),
        "status": ("state",),
    },
)
MACHINE = ServerType()
"""What the trace's demands are shares of: 9600 is its CPU, and 100 its memory."""
NAME_LIMIT = 50
"""The trace cuts names here, so the last number of such a name may be incomplete."""


def _demand(cpu: str, mem: str) -> dict[str, pl.Expr]:
    return {
        "cpu": (pl.col(cpu) * MACHINE.cpu / 9600).round().clip(1),
        "mem": (pl.col(mem) * MACHINE.mem / 100).round().clip(1),
    }


def _usable_demand(cpu: str, mem: str) -> dict[str, pl.Expr]:
    return {
        "no usable cpu": pl.col(cpu).is_between(0, 9600, closed="right"),
        "no usable memory": pl.col(mem).is_between(0, 100, closed="right"),
    }


def _duration(start: pl.Expr, end: pl.Expr) -> pl.Expr:
    """The trace counts whole seconds, so 0 stands for anything under one."""
    return milliseconds((end - start).clip(1))


def _read_batch_tasks(text: Text, log: Log, paper: bool) -> Iterator[pl.DataFrame]:
    """Groups keep their whole task names, from which `_with_links` takes their parents."""
    start, end = pl.col("start_time"), pl.col("end_time")
    endless = (end == 0) & paper
    fault = first_fault(
        {
            "no name": pl.col("job_name").is_not_null() & pl.col("task_name").is_not_null(),
            "never started": start.is_between(0, LATEST_S, closed="right"),
            "never ended": endless | end.is_between(0, LATEST_S, closed="right"),
            "ends before it starts": endless | (end >= start),
            "no instance count": pl.col("instance_num").is_between(1, MOST_TASKS),
            **_usable_demand("plan_cpu", "plan_mem"),
        }
    )
    for table in BATCH_TASK.read(text, find_layout(text)):
        yield shaped(
            table,
            job=pl.col("job_name").fill_null(""),
            group="task_name",
            arrival=milliseconds(start),
            duration=pl.when(~endless).then(_duration(start, end)),
            tasks="instance_num",
            application=pl.col("task_type").cast(pl.Float64, strict=False).clip(-1, MOST_TASKS).fill_null(-1),
            **_demand("plan_cpu", "plan_mem"),
            fault=fault,
        )


def _with_links(groups: pl.DataFrame, log: Log, paper: bool) -> pl.DataFrame:
    """`J5_2_4` becomes group 5, linked from 2 and 4. The paper keeps only a link from `J4`."""
    groups, name = _without_repeats(groups, log), pl.col("group")
    parts = groups.select(
        "job",
        name.str.extract_groups(r"^(?<letters>[A-Za-z]+)(?<number>\d+)(?<tail>(?:_\d+)*)").struct.unnest(),
        cut=(name.str.len_chars() >= NAME_LIMIT) & name.str.contains(r"_\d+$"),
    )
    letters, tail = pl.col("letters").str.to_uppercase(), pl.col("tail")
    parts = parts.with_columns(
        letters, tail=pl.when("cut").then(tail.str.replace(r"_\d+$", "")).otherwise(tail)
    )
    last = pl.struct("job", "letters", number=tail.str.extract(r"(\d+)$")).hash()
    kept = last.is_in(pl.struct("job", "letters", "number").hash().implode()) & (tail != "")
    parents = pl.when(kept).then(tail.str.extract_all(r"\d+$")) if paper else tail.str.extract_all(r"\d+")
    links = parts.select("number", parents=parents.fill_null([]), paper_keeps_link=kept.fill_null(False))
    return groups.with_columns(
        links["parents"], links["paper_keeps_link"], group=pl.coalesce(links["number"], name)
    )


def _without_repeats(groups: pl.DataFrame, log: Log) -> pl.DataFrame:
    first = groups.select(pl.struct("job", "group").hash().is_first_distinct()).to_series()
    if repeats := len(first) - int(first.sum()):
        log.skipped["repeated task"] += repeats
    return groups.filter(first)


def _read_containers(text: Text, log: Log, paper: bool) -> Iterator[pl.DataFrame]:
    """An application is a job, and each of its containers, of which the file has several rows, a group."""
    time, status = pl.col("time_stamp"), pl.col("status").str.to_lowercase()
    for events in _whole(CONTAINER_META, text):
        containers = (
            events.sort("time_stamp", maintain_order=True, nulls_last=True)
            .group_by(pl.col("app_du").fill_null(""), "container_id", maintain_order=True)
            .agg(
                pl.col("cpu_request", "mem_size").first(),
                seen=time.min(),
                started=time.filter(status.is_in(["started", "allocated"])).min(),
                restarted=time.filter(status == "started").max(),
                stopped=time.filter(status == "stopped").max(),
                rows=pl.len(),
            )
        )
        yield _container_groups(containers, paper)


def _container_groups(containers: pl.DataFrame, paper: bool) -> pl.DataFrame:
    start = pl.coalesce(
        "started", pl.col("started").min().over("app_du"), pl.col("seen").min().over("app_du")
    )
    runs_again = (pl.col("restarted") > pl.col("stopped")).fill_null(False) & (not paper)
    end = pl.when(~runs_again).then("stopped")
    fault = first_fault(
        {
            "no name": (pl.col("app_du") != "") & pl.col("container_id").is_not_null(),
            "never started": start.is_between(0, LATEST_S),
            "ends before it starts": end.is_null() | end.is_between(start, LATEST_S),
            **_usable_demand("cpu_request", "mem_size"),
        }
    )
    return shaped(
        containers,
        job="app_du",
        group="container_id",
        high_priority=pl.lit(True),
        resident=start.min().over("app_du") == 0,
        arrival=milliseconds(start),
        duration=_duration(start, end),
        tasks=pl.lit(1),
        **_demand("cpu_request", "mem_size"),
        rows="rows",
        fault=fault,
    )


def _read_machines(text: Text, log: Log, paper: bool) -> list[pl.DataFrame]:
    """The file holds no jobs, and gives only the cluster's cores."""
    by_machine: dict[str, float] = {}
    for events in _whole(MACHINE_META, text):
        for line, machine, cores in events.select("line", "machine_id", "cpu_num").rows():
            if machine and 0 < (cores or 0) <= MOST_TASKS:
                by_machine[machine] = cores
            else:
                text.warn("rows with no machine_id or no usable cpu_num are left out", line)
    log.cores = sum(by_machine.values()) or None
    return []


def _whole(columns: Columns, text: Text) -> list[pl.DataFrame]:
    """The file as one table, or none if it has no rows."""
    blocks = list(
        without_totals(text, columns.read(text, find_layout(text)), columns.names[0], columns.numbers)
    )
    return blocks and [pl.concat(blocks)]


FORMATS = (
    TraceFormat(
        "batch-task", _read_batch_tasks, BATCH_TASK.recognises, "t[n-]..[t-]nn[n-]{0,2}", finish=_with_links
    ),
    TraceFormat("container-meta", _read_containers, CONTAINER_META.recognises, "t.nt[t-][n-]{0,3}"),
    TraceFormat("machine-meta", _read_machines, MACHINE_META.recognises, "tn..nnt"),
)
