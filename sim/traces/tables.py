"""Delimited text: finding its separator and header, and reading its columns by name."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from hire.sim.traces.files import Text
from hire.sim.traces.headings import ALIKE, is_nameless, only_count, resemblance, spelling

_SAMPLE = 40
_NUMBER = re.compile(r"[-+]?[\d.,]*\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_THOUSANDS = r"^[1-9]\d{0,2}\.\d{3}$"
_DECIMAL_POINT = re.compile(r"""(^|;)[ "]*(0\.\d+|\d{4,}\.\d+|\d*\.(\d\d?|\d{4,}))[ "]*(;|$)""", re.MULTILINE)
"""A cell whose point cannot separate thousands."""
_EMPTY = ("", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "-", r"\n")


@dataclass(frozen=True)
class TableLayout:
    """What the first lines of a delimited file show of its form."""

    separator: str
    skip: int
    """The lines before the first row: titles, comments and the header."""
    header: tuple[str, ...]
    """As it is written. Empty if there is none, or if it only counts the columns."""
    width: int
    first: int
    """The position of the first column after any nameless ones of row numbers."""
    kinds: Counter[str]
    """The first rows, a letter a cell: n for a number, t for text, - for nothing."""

    def mostly(self, pattern: str) -> bool:
        fitting = sum(rows for kinds, rows in self.kinds.items() if re.fullmatch(pattern, kinds))
        return fitting > 0 and 2 * fitting >= self.kinds.total()


def _kinds(cells: Sequence[str]) -> str:
    letters = ("-" if cell.lower() in _EMPTY else "n" if _NUMBER.fullmatch(cell) else "t" for cell in cells)
    return "".join(letters).rstrip("-")


def find_layout(text: Text) -> TableLayout:
    lines = [line[:2000] for line in text.head.split("\n", _SAMPLE)[:_SAMPLE]]
    separator = max(
        ",;\t|", key=lambda mark: sum(line.count(mark) > 2 and line.count(mark) for line in lines)
    )
    rows = {
        number: [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
        for number, line in enumerate(lines)
    }
    rows = {number: cells for number, cells in rows.items() if sum(map(bool, cells)) > 3}
    comments = {number for number, cells in rows.items() if cells[0].startswith("#")}
    top = next((at for at in rows if at not in comments and not _is_header(rows[at])), _SAMPLE)
    body = [cells for at, cells in rows.items() if at >= top and at not in comments]
    # Above the first row, the header is the line with the most cells. It is a comment only if all are.
    at = max(
        (at for at in rows if at < top and _is_header(rows[at])),
        key=lambda at: (at not in comments, sum(map(bool, rows[at])), at if at in comments else -at),
        default=None,
    )
    if at is None:
        width = max(Counter(map(len, body)).most_common(1), default=(0,))[0]
        return TableLayout(separator, top if body else 0, (), width, 0, Counter(map(_kinds, body)))
    header, first = rows[at], _first_named(rows[at])
    kinds = Counter(_kinds(cells[first:]) for cells in body)
    named = () if only_count(header[first:]) else tuple(header)
    return TableLayout(separator, at + 1, named, len(header), first, kinds)


def _first_named(headings: Sequence[str]) -> int:
    return next((at for at, heading in enumerate(headings) if not is_nameless(heading)), 0)


def _is_header(cells: Sequence[str]) -> bool:
    return "n" not in _kinds(cells) or only_count(cells[_first_named(cells) :])


@dataclass(frozen=True)
class Columns:
    """The columns of one kind of table, and the reader for it."""

    names: tuple[str, ...]
    """In the order of a file without a header."""
    numbers: tuple[str, ...]
    optional: tuple[str, ...] = ()
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Other headings that are read as a column. They do not tell the format."""
    near: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Words that suggest a column but do not give its unit or meaning, and so are refused."""
    needs_header: bool = False

    @property
    def required(self) -> list[str]:
        return [name for name in self.names if name not in self.optional]

    def recognises(self, _: Text, layout: TableLayout) -> bool:
        """Whether the header names at least two thirds of the required columns."""
        required = set(map(spelling, self.required))
        return len(required.difference(map(spelling, layout.header))) <= len(required) // 3

    def read(self, text: Text, layout: TableLayout) -> Iterator[pl.DataFrame]:
        """A block of rows at a time, with their `line`. An empty cell is null."""
        positions = self._by_name(text, layout) if layout.header else self._by_order(text, layout)
        width = max(layout.width, max(positions.values()) + 1)
        unread = [at for at in range(layout.first, width) if at not in positions.values()]
        for line, block in text.blocks(layout.skip):
            cells = _cells(text, block, line, layout.separator, width)
            for at in unread:
                if cells[f"c{at}"].count():
                    named = layout.header and not is_nameless(layout.header[at])
                    which = repr(layout.header[at][:40]) if named else f"{at + 1}, which has no name,"
                    text.warn(f"column {which} is ignored")
            absent = {name: pl.lit(None, pl.String) for name in self.names if name not in positions}
            table = cells.select("line", **{name: f"c{at}" for name, at in positions.items()}, **absent)
            if layout.header:  # files joined end to end repeat it
                name, at = next((name, at) for name, at in positions.items() if name in self.numbers)
                table = table.filter(pl.col(name).str.to_lowercase().ne_missing(layout.header[at].lower()))
            yield table.with_columns(self._number(text, table, name, layout) for name in self.numbers)

    def _by_order(self, text: Text, layout: TableLayout) -> dict[str, int]:
        if self.needs_header:
            raise text.error(f"it needs a header, with at least {', '.join(self.required)}")
        if (width := layout.width - layout.first) < len(self.names):
            raise text.error(f"it has {width} columns, and should have these: {', '.join(self.names)}")
        return {name: at for at, name in enumerate(self.names, layout.first)}

    def _by_name(self, text: Text, layout: TableLayout) -> dict[str, int]:
        """Refuses a header that lacks a required column, or seems to misspell an absent one."""
        spelt = [spelling(heading) for heading in layout.header]
        positions: dict[str, int] = {}
        for name in self.names:
            exact = [at for at, word in enumerate(spelt) if word == spelling(name)]
            aliases = set(map(spelling, self.aliases.get(name, ())))
            found = exact or [at for at, word in enumerate(spelt) if word in aliases]
            if len(found) > 1:
                raise text.error(f"columns {found[0] + 1} and {found[1] + 1} are both {name}", layout.skip)
            if found:
                positions[name] = found[0]
        absent = [name for name in self.names if name not in positions]
        others = [heading for at, heading in enumerate(layout.header) if at not in positions.values()]
        faults = [
            f"unknown column {heading[:40]!r}, did you mean {meant!r}?"
            for heading in others
            if (meant := self._meant(heading, absent))
        ]
        if missing := [name for name in absent if name not in self.optional]:
            unread = ", ".join(repr(heading[:40]) for heading in others if not is_nameless(heading))
            instead = f", and has {unread[:200]}" if unread and not faults else ""
            faults.insert(0, f"the header lacks {', '.join(missing)}{instead}.")
        if faults:
            raise text.error(f"{' '.join(faults)} The columns are {', '.join(self.names)}", layout.skip)
        return positions

    def _meant(self, heading: str, absent: Sequence[str]) -> str | None:
        """The absent column that the heading resembles most, if any."""
        scores = {name: resemblance(heading, (name, *self.near.get(name, ()))) for name in absent}
        return max((name for name in scores if scores[name] >= ALIKE), key=scores.__getitem__, default=None)

    def _number(self, text: Text, table: pl.DataFrame, name: str, layout: TableLayout) -> pl.Series:
        cells, example = table[name], "1234.5"
        if layout.separator == ";" and re.search(r"\d,\d", text.head):
            # Beside decimal commas a point separates thousands, so it must not pass for a decimal one.
            cells, example = cells.str.replace_many({",": ".", ".": "'"}), "1234,5"
        elif layout.separator == ";" and not _DECIMAL_POINT.search(text.head):
            for line, cell in table.filter(cells.str.contains(_THOUSANDS)).select("line", name)[:1].rows():
                either = f"{cell.replace('.', '')} or {cell.replace('.', ',')}"
                raise text.error(f"the point of {name} {cell} may separate thousands; write {either}", line)
        numbers = cells.cast(pl.Float64, strict=False).fill_nan(None)
        if numbers.null_count() > cells.null_count():
            words = table.filter(numbers.is_null() & cells.is_not_null()).select("line", name)
            for line, cell in words.filter(~pl.col(name).str.to_lowercase().is_in(_EMPTY))[:1].rows():
                raise text.error(
                    f"{name} should be a plain number such as {example}, not {cell[:40]!r}", line
                )
            line, cell = words.row(0)
            text.warn(f"{cell!r} in {name} is read as an empty cell", line)
        return numbers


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
        comment = pl.col("c0").str.starts_with("#").fill_null(False)
        for line in cells.filter(pl.col("c0").str.contains(r"^#\S") & pl.col("c3").is_not_null())["line"][:1]:
            text.warn("a row that starts with # is a comment, and is left out", line)
        cells = cells.filter(~comment)
    for line in cells.filter(pl.col(names[-1]).is_not_null())["line"].head(1):
        raise text.error(f"this row has more than the {width} columns of the others", line)
    return cells
