"""A run's result on disk: Parquet tables and `run.json`. docs/simulator.md explains each column."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import polars as pl

from hire.common.errors import HireError, InputError, unknown
from hire.sim.config import SimConfig
from hire.sim.results import notebook

FORMAT_VERSION = 1
RUN_FILE = "run.json"
"""Written last, so a directory that has it holds a whole result."""
ROWS_IN_MEMORY = 20_000

TableName = Literal[
    "jobs",
    "composites",
    "groups",
    "samples",
    "rounds",
    "traffic",
    "links",
    "moves",
    "tasks",
    "reasons",
    "faults",
]
_RESOURCES = ("stages", "sram", "recirculation")
SCHEMAS: Mapping[TableName, pl.Schema] = {
    "jobs": pl.Schema(
        {
            "job": pl.String,
            "high_priority": pl.Boolean,
            "arrival_ms": pl.Int64,
            "end_ms": pl.Int64,
            "state": pl.String,
            "reason": pl.String,
            "fully_placed": pl.Boolean,
            "tasks": pl.Int64,
            "composites": pl.Int64,
            "served": pl.Int64,
            "tenant": pl.String,
            "server_ms": pl.Float64,
            "alone_ms": pl.Float64,
        }
    ),
    "composites": pl.Schema(
        {
            "job": pl.String,
            "composite": pl.String,
            "service": pl.String,
            "arrival_ms": pl.Int64,
            "switch_tasks": pl.Int64,
            "switch_ms": pl.Int64,
            "served": pl.Boolean,
            "given_up": pl.Boolean,
            "inc_ms": pl.Int64,
        }
    ),
    "groups": pl.Schema(
        {
            "job": pl.String,
            "group": pl.String,
            "flavor": pl.String,
            "on_switches": pl.Boolean,
            "dead": pl.Boolean,
            "arrival_ms": pl.Int64,
            "duration_ms": pl.Int64,
            "tasks": pl.Int64,
            "started": pl.Int64,
            "killed": pl.Int64,
            "latency_ms": pl.Int64,
            "detour": pl.Int64,
            "links": pl.Int64,
            "hops": pl.Float64,
            "copies": pl.Int64,
            "lost": pl.Int64,
            "run_ms": pl.Float64,
            "slowdown": pl.Float64,
        }
    ),
    "samples": pl.Schema(
        {"time_ms": pl.Int64, "pending_jobs": pl.Int64, "server_cpu": pl.Float64, "server_mem": pl.Float64}
        | {f"{kind}_{resource}": pl.Float64 for kind in ("switch", "active") for resource in _RESOURCES}
        | {"jain_tenants": pl.Float64}
    ),
    "rounds": pl.Schema(
        {
            "time_ms": pl.Int64,
            "pending_jobs": pl.Int64,
            "placed": pl.Int64,
            "think_ms": pl.Int64,
            "wall_ms": pl.Float64,
            "solver_ms": pl.Float64,
        }
    ),
    "traffic": pl.Schema(
        {
            "job": pl.String,
            "group": pl.String,
            "pattern": pl.String,
            "flavor": pl.String,
            "arrival_ms": pl.Int64,
            "start_ms": pl.Float64,
            "end_ms": pl.Float64,
            "steps": pl.Int64,
            "compute_ms": pl.Float64,
            "communication_ms": pl.Float64,
            "averaged": pl.Boolean,
        }
    ),
    "links": pl.Schema(
        {"time_ms": pl.Int64, "length_ms": pl.Int64, "tier": pl.String, "bytes": pl.Float64}
        | dict.fromkeys(("mean_load", "busiest_load", "peak_load"), pl.Float64)
    ),
    "moves": pl.Schema(
        {"time_ms": pl.Int64} | dict.fromkeys(("job", "composite", "source", "target", "reason"), pl.String)
    ),
}
_OF_GROUP = dict.fromkeys(("job", "composite", "flavor", "group"), pl.String)
DETAIL_SCHEMAS: Mapping[TableName, pl.Schema] = {
    "tasks": pl.Schema(
        _OF_GROUP
        | {"on_switches": pl.Boolean, "machine": pl.String}
        | dict.fromkeys(("tasks", "start_ms", "end_ms"), pl.Int64)
        | dict.fromkeys(("fate", "need", "terms"), pl.String)
    ),
    "reasons": pl.Schema({"time_ms": pl.Int64} | _OF_GROUP | {"event": pl.String, "reason": pl.String}),
    "faults": pl.Schema({"time_ms": pl.Int64, "kind": pl.String, "machine": pl.String, "failed": pl.Boolean}),
}
"""Only a run with `detail` has these."""
_ALL_SCHEMAS = {**SCHEMAS, **DETAIL_SCHEMAS}
_ADDED_WITH = {"traffic": "network", "links": "network", "moves": "moves"}
"""The tables that older results lack, each with a key that their summaries lack too."""


class Tables:
    """A result while it is being made. It takes rows as they come, and keeps few of them in memory."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._rows: dict[TableName, list[tuple[object, ...]]] = {name: [] for name in _ALL_SCHEMAS}
        self._parts: dict[TableName, list[Path]] = {name: [] for name in _ALL_SCHEMAS}

    def add(self, name: TableName, row: tuple[object, ...]) -> None:
        rows = self._rows[name]
        rows.append(row)
        if len(rows) >= ROWS_IN_MEMORY:
            self._spill(name)

    def extend(self, name: TableName, table: pl.DataFrame) -> None:
        """Many rows at once, with their columns in any order."""
        part = self._scratch / f"{name}-{len(self._parts[name])}.part"
        table.select(_ALL_SCHEMAS[name].names()).cast(_ALL_SCHEMAS[name]).write_parquet(
            part, compression="lz4"
        )
        self._parts[name].append(part)

    def scan(self, name: TableName) -> pl.LazyFrame:
        if self._rows[name] or not self._parts[name]:
            self._spill(name)
        return pl.scan_parquet(self._parts[name], glob=False, hive_partitioning=False)

    def publish(
        self, out: Path, run: Mapping[str, object], summary: Mapping[str, object], detail: bool = False
    ) -> None:
        """Replace the result in `out`. `run` says how it came about, and goes into every file."""
        run = {"version": FORMAT_VERSION, **run}
        names = _ALL_SCHEMAS if detail else SCHEMAS
        files = [self._scratch / f"{name}.parquet" for name in names]
        for name, file in zip(names, files, strict=True):
            self.scan(name).sink_parquet(file, metadata={"hire": json.dumps(run)})
        files.append(self._scratch / RUN_FILE)
        files[-1].write_text(json.dumps({**run, "summary": summary}, indent=2) + "\n")
        with suppress(InputError):
            for name in DETAIL_SCHEMAS if load_result(out).detailed else ():
                (out / f"{name}.parquet").unlink(missing_ok=True)
        (out / RUN_FILE).unlink(missing_ok=True)
        for file in files:
            file.replace(out / file.name)

    def _spill(self, name: TableName) -> None:
        self.extend(name, pl.DataFrame(self._rows[name], _ALL_SCHEMAS[name], orient="row"))
        self._rows[name].clear()


@contextmanager
def scratch_tables(out: Path | None) -> Iterator[Tables]:
    """Tables that vanish afterwards, unless they are published to `out`."""
    try:
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
        scratch = TemporaryDirectory(prefix=".hire-partial-", dir=out)
    except OSError as error:
        raise InputError(f"{out or error.filename}: cannot write a result there: {error.strerror}") from None
    try:
        with scratch as path:
            yield Tables(Path(path).absolute())
    except OSError as error:
        raise HireError(f"could not write the result: {error}") from None


@dataclass(frozen=True)
class Result:
    """A finished run, as it was written."""

    directory: Path
    config: SimConfig
    hire_version: str
    measured_from_ms: int
    """The end of the warm-up, in trace time."""
    summary: Mapping[str, Any]

    @property
    def detailed(self) -> bool:
        return self.config.detail

    @property
    def tables(self) -> list[TableName]:
        return list(_ALL_SCHEMAS if self.detailed else SCHEMAS)

    @property
    def figures(self) -> dict[str, Any]:
        """The summary, with dots between the levels of a key."""
        return _flat(self.summary)

    def scan(self, name: TableName) -> pl.LazyFrame:
        if name not in self.tables:
            detail = f"only a run with --detail has the table {name}"
            raise InputError(detail if name in DETAIL_SCHEMAS else unknown("table", name, self.tables))
        path = self.directory.absolute() / f"{name}.parquet"
        if name in _ADDED_WITH and _ADDED_WITH[name] not in self.summary:
            return SCHEMAS[name].to_frame().lazy()
        table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        if name == "composites" and "moves" not in self.summary:
            return table.with_columns(inc_ms=pl.col("switch_ms") * pl.col("served"))
        return table

    def read(
        self, name: TableName, query: Callable[[pl.LazyFrame], pl.LazyFrame] = pl.LazyFrame.lazy
    ) -> pl.DataFrame:
        """`scan` and collect, with a plain error for a damaged file."""
        try:
            return query(self.scan(name)).collect()
        except (OSError, pl.exceptions.PolarsError):
            cause = "missing or damaged; remove the run, or let its sweep make it again"
            raise InputError(f"{self.directory / name}.parquet: {cause}") from None

    def to_pandas(self, name: TableName = "jobs") -> Any:
        """One table, as a pandas DataFrame."""
        return notebook.as_pandas(self.read(name))

    def __repr__(self) -> str:
        return f"<Result in {self.directory}: {self._title()}>"

    def _repr_html_(self) -> str:
        rows: dict[str, int] = {
            n: self.read(n, lambda table: table.select(pl.len())).item() for n in self.tables
        }
        return notebook.as_html(self._title(), self.figures, rows)

    def _title(self) -> str:
        config = self.config
        source = ", ".join(path.name for path in config.trace) or "a synthetic workload"
        settings = f"{config.topology}, {config.switches}, mu {config.mu:g}, seed {config.seed}"
        return f"{config.policy} on {source}: {settings}"


def _flat(summary: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in summary.items():
        if key == "flavors" and isinstance(value, list):
            value = {f"{each['pattern']}.{each['flavor']}": each for each in value}
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def load_result(directory: str | Path) -> Result:
    path = Path(directory) / RUN_FILE
    try:
        run = json.loads(path.read_bytes())
        if (version := run["version"]) == FORMAT_VERSION:
            config = SimConfig.model_validate({"policy_flags": []} | run["config"])
            return Result(path.parent, config, run["hire_version"], run["measured_from_ms"], run["summary"])
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path}: not a result of hire sim") from None
    raise InputError(f"{path}: its format is version {version}, and this HIRE reads version {FORMAT_VERSION}")
