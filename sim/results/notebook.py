"""A result in a notebook: its tables for pandas, and its figures as HTML."""

from collections.abc import Mapping
from html import escape
from typing import Any

import polars as pl


def as_pandas(table: pl.DataFrame) -> Any:
    """Polars' own conversion would need PyArrow. As there, whole numbers with nulls become floats."""
    import pandas as pd

    return pd.DataFrame({series.name: series.to_numpy(writable=True) for series in table})


def as_html(title: str, figures: Mapping[str, Any], rows: Mapping[str, int]) -> str:
    """`figures` are a flat summary, and `rows` the lengths of the tables."""
    lines = "".join(
        f'<tr><th style="text-align: left">{escape(key)}</th><td>{escape(_text(value))}</td></tr>'
        for key, value in figures.items()
        if value is not None
    )
    tables = ", ".join(f"<code>{name}</code> ({count:,})" for name, count in rows.items())
    return (
        f"<p><b>{escape(title)}</b></p>"
        f"<p>Tables for <code>to_pandas(name)</code>, with their rows: {tables}</p>"
        f'<div style="max-height: 24em; overflow-y: auto"><table>{lines}</table></div>'
    )


def _text(value: object) -> str:
    return f"{value:,}" if isinstance(value, int | float) and not isinstance(value, bool) else str(value)
