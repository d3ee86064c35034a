"""Turns figures, tables and templates into files, for `hire report` and `hire workload analyze`."""

import base64
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import jinja2
import matplotlib.style
import polars as pl
import polars.selectors as cs
from matplotlib.figure import Figure

from hire.sim.report.style import SETTINGS

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    trim_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.filters["base64"] = lambda data: base64.b64encode(data).decode()


def render_page(template: str, **values: object) -> str:
    """A page from templates/, with every value escaped."""
    return _TEMPLATES.get_template(template).render(values)


@contextmanager
def paper_style() -> Iterator[None]:
    """Figures drawn inside look the same for everyone, whatever their matplotlibrc says."""
    with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def finish(figure: Figure, synthetic: bool) -> bytes:
    """Marks a figure of a synthetic workload, fixes its layout for all later formats, and returns its SVG."""
    if synthetic:
        figure.supxlabel("Synthetic workload", x=0.995, ha="right", size=6.5, color="0.35")
    svg = BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")
    return svg.getvalue()


def write_pdf(figure: Figure, title: str, path: Path) -> None:
    figure.savefig(path, metadata={"Title": title, "CreationDate": None})


def write_csv(table: pl.DataFrame, path: Path) -> None:
    """A spreadsheet would run text that starts like a formula, so such text gains an apostrophe."""
    texts = cs.string().str.replace(_FORMULA, "'$1")
    table.with_columns(texts, cs.float().round_sig_figs(8)).write_csv(path)
