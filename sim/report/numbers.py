"""Means and intervals as text. A cell has `mean`, `low`, `high` and `margin`."""

import math
from collections.abc import Mapping
from typing import Any

from hire.sim.report.measures import Measure

Cell = Mapping[str, Any]
TIMES, OVER, MINUS = "\N{MULTIPLICATION SIGN}", "\N{DIVISION SIGN}", "\N{MINUS SIGN}"
_MOST_DIGITS = 4
"""A summary's figures have no more."""


def plus_minus(cell: Cell, digits: int) -> str:
    margin = "" if cell["margin"] is None else f" ±{cell['margin']:,.{digits}f}"
    return f"{cell['mean']:,.{digits}f}{margin}"


def mean_text(cell: Cell, measure: Measure, digits: int) -> str:
    """The margin of a geometric mean is a factor."""
    if not measure.logarithmic or cell["margin"] is None:
        return plus_minus(cell, digits)
    return f"{cell['mean']:,.{digits}f} {TIMES}{OVER}{cell['margin']:,.1f}"


def difference_text(cell: Cell, measure: Measure, unit: bool = False) -> str:
    """Such as "+3.3 [2.3, 4.3]", or a ratio with its interval."""
    digits = digits_for(cell["mean"], 2 if measure.logarithmic else measure.digits)

    def text(key: str, sign: str = "") -> str:
        return f"{cell[key]:{sign}z,.{digits}f}".replace("-", MINUS)

    mean = TIMES + text("mean") if measure.logarithmic else text("mean", "+")
    if unit and measure.unit and not measure.logarithmic:
        mean += f" {measure.difference_unit}"
    return mean if cell["margin"] is None else f"{mean} [{text('low')}, {text('high')}]"


def digits_for(number: float, least: int) -> int:
    """Enough decimals that a number which is not 0 does not read as 0."""
    return max(least, min(_MOST_DIGITS, -math.floor(math.log10(abs(number))))) if number else least
