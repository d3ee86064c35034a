"""Tells the rows of totals that a spreadsheet adds from jobs that happen to have such a name."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from hire.sim.traces.files import Text

_LABEL = r"(?i)^((.* )?(sub-?)?totals?( .*)?|sum|summe|gesamt|totale|totaal|average|mean)\s*:?$"


def without_totals(
    text: Text, tables: Iterable[pl.DataFrame], name: str, numbers: Sequence[str]
) -> Iterator[pl.DataFrame]:
    """A total has a label in the column `name`, and its `numbers` sum up all rows above or the last few."""
    above = dict.fromkeys(numbers, 0.0)
    labelled = pl.col(name).str.contains(_LABEL).fill_null(False)
    section = labelled.shift(fill_value=False).cum_sum()

    def sums_up(column: str) -> pl.Expr:
        value, running = pl.col(column), pl.when(labelled).then(0).otherwise(column).fill_null(0).cum_sum()
        sums = running + above[column], running.over(section)
        return pl.any_horizontal(value.is_null(), *(value.is_close(each, rel_tol=1e-6) for each in sums))

    for table in tables:
        if table.select(labelled.any()).item():
            table = table.with_columns(total=labelled & pl.all_horizontal(map(sums_up, numbers)))
            firsts = table.filter(labelled).unique("total", keep="first", maintain_order=True)
            for line, label, total in firsts.select("line", name, "total").rows():
                if total:
                    text.warn(f"the row {label[:40]!r} sums up others, so such rows are left out", line)
                else:
                    text.warn(f"{label[:40]!r} is read as a name; delete the row if it is a summary", line)
            table = table.filter(~pl.col("total"))
        sums = table.filter(~labelled).select(numbers).sum().row(0, named=True)
        above = {column: above[column] + sums[column] for column in numbers}
        yield table
