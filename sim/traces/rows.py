"""What every reader makes of its file, and the rules that they share."""

from collections.abc import Mapping, Sequence

import polars as pl

from hire.common.units import CORE
from hire.sim.traces.trace import GROUPS
from hire.topologies.machines import ServerType

ROWS = pl.Schema(
    GROUPS
    | {
        "parallel": pl.Boolean(),  # its tasks are the processors of one job, still to be packed into servers
        "application": pl.Int64(),  # a number from SWF; -1 if unknown
        "paper_keeps_link": pl.Boolean(),  # the published cleaning leaves it a parent
    }
)
UNCHECKED = pl.Schema(
    ROWS
    | {
        "rows": pl.Int64(),  # of the file
        "fault": pl.String(),  # why it cannot be used, and so neither can its job; null if it can
    }
)
LATEST_S = 10**10
MOST_TASKS = 10**9
UNKNOWN_MEMORY = 10**6
"""What a task gets if its log does not say: too little to matter."""
_USUAL: dict[str, object] = {
    "high_priority": False,
    "resident": False,
    "parents": [],
    "tenant": None,
    "gpu": 0,
    "gpu_models": None,
    "gang": False,
    "traffic": None,
    "parallel": False,
    "application": -1,
    "paper_keeps_link": False,
    "rows": 1,
    "fault": None,
}


def shaped(table: pl.DataFrame, schema: pl.Schema = UNCHECKED, /, **columns: pl.Expr | str) -> pl.DataFrame:
    """Those columns, and the usual value in the others. A number that does not fit becomes null."""
    if table.is_empty():
        return schema.to_frame()
    usual = {name: pl.lit(value, schema[name]) for name, value in _USUAL.items() if name in schema}
    return table.with_columns(**usual | columns).select(schema.names()).cast(schema, strict=False)


def first_fault(requirements: Mapping[str, pl.Expr]) -> pl.Expr:
    """The name of the first requirement that a row does not meet. An empty cell meets none."""
    return pl.coalesce(
        pl.when(~met.fill_null(False)).then(pl.lit(reason)) for reason, met in requirements.items()
    )


def traffic(**fields: pl.Expr) -> pl.Expr:
    """The column `traffic`: the fields of a `Traffic`, `service` and `servers`, as JSON. Null if all are."""
    stated = pl.any_horizontal(field.is_not_null() for field in fields.values())
    return pl.when(stated).then(
        pl.struct(field.alias(name) for name, field in fields.items()).struct.json_encode()
    )


def milliseconds(seconds: pl.Expr) -> pl.Expr:
    return (seconds * 1000).round()


def packed(groups: pl.DataFrame, servers: Sequence[ServerType], gangs: bool = True) -> pl.DataFrame:
    """In the schema `GROUPS`. A parallel job becomes as few equal tasks as fit the roomiest server.

    With `gangs`, those start together.
    """
    processors, demand = pl.col("tasks"), ("cpu", "mem", "gpu")
    a_server = pl.max_horizontal(
        pl.min_horizontal(
            pl.when(pl.col(name) > 0).then(getattr(server, name) // pl.col(name)) for name in demand
        )
        for server in servers
    ).clip(1)
    tasks = pl.when("parallel").then((processors + a_server - 1) // a_server).otherwise(processors)
    return (
        groups.with_columns(
            (pl.col(demand) * (processors / tasks)).round(),
            tasks=tasks,
            gang=pl.col("gang") | (pl.col("parallel") & (tasks > 1) & gangs),
        )
        .select(GROUPS.names())
        .cast(GROUPS)
    )


def cores() -> pl.Expr:
    """Of all the tasks of a group."""
    return pl.col("tasks") * (pl.col("cpu") / CORE)
