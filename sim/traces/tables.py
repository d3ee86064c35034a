"""Delimited text: finding its separator and header, and reading its columns by name."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from hire.sim.traces.files import Text

_SAMPLE = 40
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_EMPTY = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", r"\n")


@dataclass(frozen=True)
class TableLayout:
    """What the first lines of a delimited file show of its form."""

    separator: str
    skip: int
    """The lines before the first row: titles, comments and the header."""
    header: tuple[str, ...]
    """In lower case, with underscores. Empty if there is none."""
    width: int
    kinds: Counter[str]
    """The first rows, a letter a cell: n for a number, t for text, - for nothing."""

    def mostly(self, pattern: str) -> bool:
        fitting = sum(rows for kinds, rows in self.kinds.items() if re.fullmatch(pattern, kinds))
        return fitting > 0 and 2 * fitting >= self.kinds.total()


def _kinds(cells: Sequence[str]) -> str:
    letters = ("-" if cell.lower() in _EMPTY else "n" if _NUMBER.fullmatch(cell) else "t" for cell in cells)
    return "".join(letters).rstrip("-")


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip("# ").lower())


def find_layout(text: Text) -> TableLayout:
    lines = [line[:2000] for line in text.head.split("\n", _SAMPLE)[:_SAMPLE]]
    separator = max(",;\t", key="".join(lines).count)
    rows = {
        number: [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
        for number, line in enumerate(lines)
    }
    rows = {number: cells for number, cells in rows.items() if sum(map(bool, cells)) > 3}
    skip = min(rows, default=0)
    names = rows.get(skip, [])
    if "n" not in _kinds(names) or names == [str(number) for number in range(len(names))]:
        rows.pop(skip, None)
        return _layout(separator, skip + 1, tuple(map(_column_name, names)), list(rows.values()))
    return _layout(separator, skip, (), list(rows.values()))


def _layout(separator: str, skip: int, header: tuple[str, ...], rows: list[list[str]]) -> TableLayout:
    width = len(header) or max(Counter(map(len, rows)).most_common(1), default=(0,))[0]
    return TableLayout(separator, skip, header, width, Counter(map(_kinds, rows)))


@dataclass(frozen=True)
class Columns:
    """The columns of one kind of table, and the reader for it."""

    names: tuple[str, ...]
    """In the order of a file without a header."""
    numbers: tuple[str, ...]
    optional: tuple[str, ...] = ()

    def recognises(self, _: Text, layout: TableLayout) -> bool:
        """Whether the header names at least two thirds of the required columns."""
        return len(self.missing_in(layout)) <= (len(self.names) - len(self.optional)) // 3

    def missing_in(self, layout: TableLayout) -> list[str]:
        return [name for name in self.names if name not in (*self.optional, *layout.header)]

    def read(self, text: Text, layout: TableLayout) -> Iterator[pl.DataFrame]:
        """A block of rows at a time, with their `line`. An empty cell is null."""
        positions = self._positions(text, layout)
        width = max(layout.width, max(positions.values()) + 1)
        for line, block in text.blocks(layout.skip):
            cells = _cells(text, block, line, layout.separator, width)
            absent = {name: pl.lit(None, pl.String) for name in self.names if name not in positions}
            table = cells.select("line", **{name: f"c{at}" for name, at in positions.items()}, **absent)
            if layout.header:  # files joined end to end repeat it
                name, at = next((name, at) for name, at in positions.items() if name in self.numbers)
                table = table.filter(pl.col(name).str.to_lowercase().ne_missing(layout.header[at]))
            yield table.with_columns(self._number(text, table, name, layout) for name in self.numbers)

    def _positions(self, text: Text, layout: TableLayout) -> dict[str, int]:
        if not self.missing_in(layout):
            return {name: layout.header.index(name) for name in self.names if name in layout.header}
        misplaced = any(
            name in self.names and self.names.index(name) != at for at, name in enumerate(layout.header)
        )
        if misplaced or 0 < len(layout.header) < len(self.names):
            raise text.error(f"the header lacks {', '.join(self.missing_in(layout))}", layout.skip)
        if layout.width < len(self.names):
            raise text.error(f"it has {layout.width} columns, and should have these: {', '.join(self.names)}")
        return {name: at for at, name in enumerate(self.names)}

    def _number(self, text: Text, table: pl.DataFrame, name: str, layout: TableLayout) -> pl.Series:
        cells, example = table[name], "1234.5"
        if layout.separator == ";" and re.search(r"\d,\d", text.head):
            # Beside decimal commas a point separates thousands, so it must not pass for a decimal one.
            cells, example = cells.str.replace_many({",": ".", ".": "'"}), "1234,5"
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() > cells.null_count():
            wrong = table.filter(numbers.is_null() & ~cells.str.to_lowercase().is_in(_EMPTY))
            for line, cell in wrong.select("line", name).head(1).rows():
                raise text.error(
                    f"{name} should be a plain number such as {example}, not {cell[:40]!r}", line
                )
        return numbers.fill_nan(None)


def _cells(text: Text, block: str, first_line: int, separator: str, width: int) -> pl.DataFrame:
    """Columns c0, c1 and so on, without empty rows and comments."""
    names = [f"c{at}" for at in range(width + 1)]
    try:
        cells = pl.read_csv(
            f"{separator.join(names)}\n{block}".encode(),
            separator=separator,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError:
        raise text.error('it is not valid CSV; look for a stray "') from None
    cells = cells.select(pl.all().str.strip_chars().replace("", None)).with_row_index("line", first_line)
    cells = cells.filter(pl.any_horizontal(pl.col(names).is_not_null()))
    if "#" in block:
        cells = cells.filter(~pl.col("c0").str.starts_with("#").fill_null(False))
    for line in cells.filter(pl.col(names[-1]).is_not_null())["line"].head(1):
        raise text.error(f"this row has more than the {width} columns of the others", line)
    return cells
