"""How every chart looks: sized for a two-column paper, in fonts that publishers take."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style

COLUMN_INCHES = 3.4
SETTINGS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "legend.fontsize": 7.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "lines.markersize": 4.2,
    "lines.markeredgewidth": 0.8,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "legend.columnspacing": 1.2,
    "text.parse_math": False,  # A name may have a dollar sign.
    "pdf.fonttype": 42,  # Publishers refuse Type 3.
    "svg.hashsalt": "hire",
    "savefig.dpi": 160,
}


@contextmanager
def paper_style() -> Iterator[None]:
    """Figures drawn inside look the same for everyone, whatever their matplotlibrc says."""
    with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield
