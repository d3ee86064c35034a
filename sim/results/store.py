"""A run's result on disk: Parquet tables and `run.json`. docs/simulator.md explains each column."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import polars as pl

from hire.common.errors import HireError, InputError
from hire.sim.config import SimConfig

FORMAT_VERSION = 1
RUN_FILE = "run.json"
"""Written last, so a directory that has it holds a whole result."""
ROWS_IN_MEMORY = 20_000

TableName = Literal["jobs", "composites", "groups", "samples", "rounds", "traffic", "links", "moves"]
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
_ADDED_WITH = {"traffic": "network", "links": "network", "moves": "moves"}
"""The tables that older results lack, each with a key that their summaries lack too."""


class Tables:
    """A result while it is being made. It takes rows as they come, and keeps few of them in memory."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._rows: dict[TableName, list[tuple[object, ...]]] = {name: [] for name in SCHEMAS}
        self._parts: dict[TableName, list[Path]] = {name: [] for name in SCHEMAS}

    def add(self, name: TableName, row: tuple[object, ...]) -> None:
        rows = self._rows[name]
        rows.append(row)
        if len(rows) >= ROWS_IN_MEMORY:
            self._spill(name)

    def extend(self, name: TableName, table: pl.DataFrame) -> None:
        """Many rows at once, with their columns in any order."""
        part = self._scratch / f"{name}-{len(self._parts[name])}.part"
        table.select(SCHEMAS[name].names()).cast(SCHEMAS[name]).write_parquet(part, compression="lz4")
        self._parts[name].append(part)

    def scan(self, name: TableName) -> pl.LazyFrame:
        if self._rows[name] or not self._parts[name]:
            self._spill(name)
        return pl.scan_parquet(self._parts[name], glob=False, hive_partitioning=False)

    def publish(self, out: Path, run: Mapping[str, object], summary: Mapping[str, object]) -> None:
        """Replace the result in `out`. `run` says how it came about, and goes into every file."""
        run = {"version": FORMAT_VERSION, **run}
        files = [self._scratch / f"{name}.parquet" for name in SCHEMAS]
        for name, file in zip(SCHEMAS, files, strict=True):
            self.scan(name).sink_parquet(file, metadata={"hire": json.dumps(run)})
        files.append(self._scratch / RUN_FILE)
        files[-1].write_text(json.dumps({**run, "summary": summary}, indent=2) + "\n")
        (out / RUN_FILE).unlink(missing_ok=True)
        for file in files:
            file.replace(out / file.name)

    def _spill(self, name: TableName) -> None:
        self.extend(name, pl.DataFrame(self._rows[name], SCHEMAS[name], orient="row"))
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

    def scan(self, name: TableName) -> pl.LazyFrame:
        path = self.directory.absolute() / f"{name}.parquet"
        if _ADDED_WITH.get(name, "jobs") not in self.summary:
            return SCHEMAS[name].to_frame().lazy()
        table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        if name == "composites" and "moves" not in self.summary:
            return table.with_columns(inc_ms=pl.col("switch_ms") * pl.col("served"))
        return table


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
