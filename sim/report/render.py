"""Turns figures, tables and templates into files, for `hire report` and `hire workload analyze`."""

import base64
from io import BytesIO
from pathlib import Path

import jinja2
import polars as pl
import polars.selectors as cs
from matplotlib.figure import Figure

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


def footnote(figure: Figure, text: str) -> None:
    """Adds to the small print at the bottom right."""
    text = ". ".join(filter(None, (figure.get_supxlabel(), text)))
    figure.supxlabel(text, x=0.995, ha="right", size=6.5, color="0.35")


def finish(figure: Figure, synthetic: bool) -> bytes:
    """Marks a figure of a synthetic workload, fixes its layout for all later formats, and returns its SVG."""
    if synthetic:
        footnote(figure, "Synthetic workload")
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
