"""A CSV of monitoring history: in each row, the pressure on a program and how well it did."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hire.common.errors import InputError, unknown
from hire.common.types import Floats
from hire.common.units import format_size
from hire.profiler.learning import FOLDS, IDLE, Samples, cost_alone
from hire.profiler.running import Metric
from hire.scheduler.profiles.profile import SHARED, Pressure

MAX_BYTES = 100_000_000
LEAST_ROWS = 20
TITLE_ROWS = 20

_EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_PER_CENT = {"%", "pct", "percent"}
_DECORATION = _PER_CENT | {"pressure", "share", "usage", "util", "utilisation", "utilization"}
_SPELLINGS = {name.replace("-", ""): name for name in SHARED} | {
    "llc": "cache",
    "membw": "memory-bandwidth",
    "memorybw": "memory-bandwidth",
    "membandwidth": "memory-bandwidth",
    "io": "disk",
    "diskio": "disk",
    "net": "network",
}
_NO_SAMPLE = re.compile(r"#(?![\w/]+[!?]$|n/a$)|(grand )?(total|sum|mean|average)\b", re.IGNORECASE)
"""Starts a comment or a row of totals. A spreadsheet's error, such as `#DIV/0!`, is no comment."""
_DECIMAL = re.compile(r"\d*\.\d+%?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")
_COST = re.compile(r"slowdown|latency|duration|(run|response) ?time")
_RATE = re.compile(r"throughput|\b(qps|rps|tps|ops)\b")


class MonitoringHistory(NamedTuple):
    """The samples in a monitoring CSV, and notes for the user on how it was read."""

    samples: Samples
    knows_exerts: bool
    """Whether the file gave the program's own use."""
    notes: list[str]


class _Column(NamedTuple):
    heading: str
    numbers: Floats
    """NaN where the cell is empty."""
    per_cent: bool


def _words(heading: str) -> list[str]:
    return re.findall(r"[^\W_]+|%", heading.lower())


def _resource(heading: str) -> str | None:
    """`Mem BW (%)` is `memory-bandwidth`, and `own_cpu` is `own-cpu`."""
    name = "".join(word for word in _words(heading) if word not in _DECORATION)
    resource = _SPELLINGS.get(name.removeprefix("own"))
    return resource and ("own-" if name.startswith("own") else "") + resource


class _Table:
    """A CSV file as rows of text, without its titles, comments and totals."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise self.error(f"larger than the limit of {format_size(MAX_BYTES)}")
        if "\0" in text:
            raise self.error("not a UTF-8 text file; save it as CSV UTF-8")
        lines = text.split("\n")
        self.separator, start, self.header = self._find_header(lines)
        self.rows = [
            (line, cells)
            for line, cells in self._rows(lines, self.separator)
            if line > start and cells != self.header and not _NO_SAMPLE.match(cells[0])
        ]
        for line, cells in self.rows:
            if any(cells[len(self.header) :]):
                raise self.error(f"this row has more than the header's {len(self.header)} columns", line)

    @cached_property
    def _has_points(self) -> bool:
        """Whether some cell is a number with a decimal point."""
        return any(_DECIMAL.fullmatch(cell) for _, cells in self.rows for cell in cells)

    @cached_property
    def _has_decimal_commas(self) -> bool:
        numbers = (cell for _, cells in self.rows for cell in cells if re.fullmatch(r"\d*,\d+%?", cell))
        return self.separator != "," and not all(map(_THOUSANDS.fullmatch, numbers))

    def error(self, cause: str, line: int | None = None) -> InputError:
        return InputError(f"{self.path}:{line}: {cause}" if line else f"{self.path}: {cause}")

    def _rows(self, lines: Sequence[str], separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    yield reader.line_num, cells
        except csv.Error:
            raise self.error('it is not valid CSV; look for a stray "', reader.line_num) from None

    def _find_header(self, lines: Sequence[str]) -> tuple[str, int, list[str]]:
        """The separator, line and cells of the header. It may be a comment, if no other line is one."""
        headers = [
            (separator, line, cells)
            for separator in ",;\t"
            for line, cells in islice(self._rows(lines[: 2 * TITLE_ROWS], separator), TITLE_ROWS)
            if sum(map(bool, cells)) > 1 and any(_resource(cell) in SHARED for cell in cells)
        ]
        if headers:
            return min(headers, key=lambda header: header[2][0].startswith("#"))
        raise self.error(
            f"no header names a pressure; it needs a column for some of {', '.join(SHARED)}, and one for "
            "slowdown, latency or throughput, separated by commas, semicolons or tabs"
        )

    def column(self, at: int) -> _Column:
        heading = self.header[at]
        texts = [cells[at] if at < len(cells) else "" for _, cells in self.rows]
        decimal_comma = self.separator != "," and any("," in text for text in texts)
        dotted = [text.replace(".", ",") for text in texts if "." in text]
        if dotted and self._has_decimal_commas and all(map(_THOUSANDS.fullmatch, dotted)):
            raise self.error(
                f"the points of {heading!r} may separate thousands; save its numbers without them"
            )
        if (
            decimal_comma
            and self._has_points
            and all(_THOUSANDS.fullmatch(text) for text in texts if "," in text)
        ):
            raise self.error(
                f"the commas of {heading!r} may separate thousands; save its numbers without them"
            )
        numbers = np.full(len(texts), np.nan)
        for row, text in enumerate(texts):
            if text.lower() not in _EMPTY:
                numbers[row] = self._number(text, decimal_comma, heading, self.rows[row][0])
        if texts and np.isnan(numbers).all():
            raise self.error(f"the column {heading!r} is empty")
        marked = _PER_CENT.intersection(_words(heading)) or any(text.endswith("%") for text in texts)
        return _Column(heading, numbers, bool(marked))

    def _number(self, text: str, decimal_comma: bool, heading: str, line: int) -> float:
        plain = text.removesuffix("%")
        try:
            # Beside decimal commas a point separates thousands, so it must not pass for a decimal one.
            number = float(plain.replace(".", "'").replace(",", ".") if decimal_comma else plain)
        except ValueError:
            number = math.nan
        if not 0 <= number < 1e15:
            example = "1234,5" if decimal_comma else "1234.5"
            raise self.error(
                f"{heading} should be a plain number from 0 up, such as {example}, not {text[:40]!r}", line
            )
        return number


def _shares(table: _Table) -> dict[str, Floats]:
    """Each resource's column, as fractions of the whole machine."""
    columns: dict[str, _Column] = {}
    for at, heading in enumerate(table.header):
        if name := _resource(heading):
            if name in columns:
                raise table.error(f"{columns[name].heading!r} and {heading!r} are both the column of {name}")
            columns[name] = table.column(at)
    highest = {name: np.nanmax(column.numbers, initial=0) for name, column in columns.items()}
    bare = [name for name, column in columns.items() if not column.per_cent and highest[name]]
    # One stray value must not rescale a whole column.
    all_per_cent = all(np.sum(columns[name].numbers > 2) > 1 for name in bare)
    shares = {}
    for name, (heading, numbers, per_cent) in columns.items():
        shares[name] = numbers / 100 if per_cent or all_per_cent else numbers
        for row in np.flatnonzero(shares[name] > 1)[:1]:
            hint = "" if per_cent or highest[name] > 100 else f"; if it is in per cent, call it '{heading} %'"
            cause = f"{heading} should be a share of the whole machine, not {numbers[row]:g}{hint}"
            raise table.error(cause, table.rows[row][0])
    return shares


def _performance_column(table: _Table, metric: Metric | None) -> tuple[int, bool]:
    """The position of the performance column, and whether more is better."""
    names = [" ".join(_words(heading)) for heading in table.header]
    if metric:
        if (wanted := " ".join(_words(metric.pattern))) not in names:
            raise table.error(unknown("column", metric.pattern, table.header))
        return names.index(wanted), metric.higher_is_better
    found = [at for at, name in enumerate(names) if _COST.search(name) or _RATE.search(name)]
    found = [at for at in found if names[at] == "slowdown"] or found
    if len(found) != 1:
        which = " or ".join(repr(table.header[at]) for at in found) or "no column"
        raise table.error(f"{which} looks like the performance; name it with --latency or --throughput")
    return found[0], not _COST.search(names[found[0]])


def _exerts(shares: dict[str, Floats]) -> Pressure | None:
    """The pressure of copies on all the cores: own use of each resource / own use of the CPU."""
    rows = np.column_stack(np.broadcast_arrays(*(shares.get(f"own-{name}", 0.0) for name in SHARED)))
    own = rows[~np.isnan(rows).any(axis=1)].sum(axis=0)
    return Pressure.of((own / own[0]).clip(0, 1).round(3)) if own[0] else None


def read_history(path: Path, metric: Metric | None = None) -> MonitoringHistory:
    """`metric` names the column of performance, where the header leaves a doubt."""
    try:
        table = _Table(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    shares = _shares(table)
    at, higher_is_better = _performance_column(table, metric)
    heading, measured, per_cent = table.column(at)
    pressures = np.column_stack([shares.get(name, np.zeros(len(measured))) for name in SHARED])
    usable = (measured > 0) & ~np.isnan(pressures).any(axis=1)
    if usable.sum() < LEAST_ROWS:
        raise table.error(f"it has {usable.sum()} complete rows, and learning needs {LEAST_ROWS}")
    pressures, costs = pressures[usable], measured[usable] ** (-1 if higher_is_better else 1)
    if np.ptp(pressures, axis=0).max() < IDLE:
        raise table.error("the pressure never changes, so its effect cannot be learned")
    notes = [
        f"Read {len(costs):,} rows of {heading!r} against {', '.join(n for n in SHARED if n in shares)}."
    ]
    if _words(heading)[:1] != ["slowdown"]:
        alone = cost_alone(pressures, costs)
        costs = costs / alone
        notes.append(f"With no pressure it is estimated at {alone ** (-1 if higher_is_better else 1):.4g}.")
    elif per_cent:
        raise table.error(f"{heading} should be a factor such as 1.25, not a per cent")
    if not usable.all():
        notes.append(f"Skipped {np.sum(~usable):,} rows with an empty cell or a performance of 0.")
    if ignored := [
        name for other, name in enumerate(table.header) if name and other != at and not _resource(name)
    ]:
        notes.append(f"Ignored the columns {', '.join(map(repr, ignored))}.")
    stretches = np.arange(len(costs)) * FOLDS // len(costs)
    exerts = _exerts(shares)
    return MonitoringHistory(
        Samples(pressures, costs, stretches, exerts or Pressure(cpu=1)), exerts is not None, notes
    )
