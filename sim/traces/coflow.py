"""Reads the Coflow-Benchmark's format, in which Facebook's shuffles are published."""

import re
from collections.abc import Iterator

import polars as pl

from hire.sim.traces.base import Log, TraceFormat
from hire.sim.traces.files import Text
from hire.sim.traces.rows import LATEST_S, UNKNOWN_MEMORY, shaped, traffic
from hire.sim.traces.tables import TableLayout

_MB = 10**6
_NUMBER = r"\d{1,13}(?:\.\d*)?"
_ROW = re.compile(
    rf"\s*(\S+)\s+({_NUMBER})((?:\s+\d{{1,9}}){{3,}})((?:\s+\d{{1,9}}:{_NUMBER})+)\s*", re.ASCII
)
_SIZES = re.compile(r"\s*(\d{1,9})\s+(\d{1,9})\s*", re.ASCII)
_SHUFFLES = pl.Schema(
    {
        "job": pl.String(),
        "arrival": pl.Int64(),
        "senders": pl.List(pl.Int64()),
        "receivers": pl.List(pl.Int64()),
        "received": pl.List(pl.Float64()),
    }
)


def _is_coflow(text: Text, _: TableLayout) -> bool:
    return any(map(_ROW.fullmatch, text.head.split("\n", 10)[:10]))


def _lines(text: Text) -> Iterator[tuple[int, str]]:
    for first, block in text.blocks():
        for number, line in enumerate(block.split("\n"), first):
            if line.strip() and not line.lstrip().startswith("#"):
                yield number, line


def _read(text: Text, log: Log, paper: bool) -> Iterator[pl.DataFrame]:
    """A shuffle is a job that does no computing, with a task at each port that it uses."""
    ports = stated = None
    shuffles: list[tuple[object, ...]] = []
    for number, line in _lines(text):
        if ports is None and not shuffles and (sizes := _SIZES.fullmatch(line)):
            ports, stated = map(int, sizes.groups())
        else:
            shuffles.append(_shuffle(text, number, line, ports))
    if stated not in (None, len(shuffles)):
        text.warn(f"its first line announces {stated:,} shuffles, and it has {len(shuffles):,}")
    name = pl.col("job")
    yield shaped(
        pl.DataFrame(shuffles, _SHUFFLES, orient="row"),
        job=pl.when(name.is_first_distinct()).then(name).otherwise(pl.format("{}@{}", name, pl.row_index())),
        group=pl.lit("shuffle"),
        duration=pl.lit(1),
        tasks=pl.col("senders").list.set_union("receivers").list.len(),
        cpu=pl.lit(1),
        mem=pl.lit(UNKNOWN_MEMORY),
        gang=pl.lit(True),
        traffic=traffic(
            pattern=pl.lit("shuffle"), **{name: pl.col(name) for name in ("senders", "receivers", "received")}
        ),
    )


def _shuffle(text: Text, number: int, line: str, ports: int | None) -> tuple[object, ...]:
    """A row of `_SHUFFLES`."""
    if not (row := _ROW.fullmatch(line)) or float(row[2]) > 1000 * LATEST_S:
        raise text.error(
            "a shuffle should be: its id, its arrival in ms, the number of mappers, the port of each, "
            "the number of reducers, and port:MB for each",
            number,
        )
    mappers, *senders, reducers = map(int, row[3].split())
    pairs = [pair.split(":") for pair in row[4].split()]
    for role, count, listed in (("mappers", mappers, senders), ("reducers", reducers, pairs)):
        if count != len(listed):
            raise text.error(f"it announces {count} {role}, and lists {len(listed)}", number)
    receivers = [int(port) for port, _ in pairs]
    if ports is not None and (highest := max(senders + receivers)) >= ports:
        raise text.error(f"there is no port {highest}: the first line gives {ports}, counted from 0", number)
    return row[1], round(float(row[2])), senders, receivers, [float(size) * _MB for _, size in pairs]


FORMAT = TraceFormat("coflow", _read, _is_coflow, local_job_names=True)
