"""Writes an analysis as one HTML page that loads nothing, with a PDF of each figure and the outliers."""

import base64
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files
from io import BytesIO
from pathlib import Path

import matplotlib.style

from hire.sim.report.style import SETTINGS
from hire.sim.report.write import write_csv
from hire.sim.traces.files import replacing, writing
from hire.sim.workload.analysis import Analysis
from hire.sim.workload.plots import PLOTS, Plot
from hire.sim.workload.summary import TextTable, facts, tables

PAGE = "workload.html"


def write_analysis(analysis: Analysis, title: str, out: Path) -> Path:
    """`out` is a directory, or else the page alone. Returns the page."""
    alone = out.suffix.lower() in (".html", ".htm")
    page = out if alone else out / PAGE
    plots = [plot for plot in PLOTS if plot.name != "applications" or analysis.report["applications"]]
    images = {}
    with matplotlib.style.context(["default", SETTINGS]):
        for plot in plots:
            figure, svg = plot.draw(analysis), BytesIO()
            figure.savefig(svg, format="svg", metadata={"Date": None})
            images[plot] = svg.getvalue()
            if not alone:
                with replacing(out / f"workload-{plot.name}.pdf") as draft:
                    figure.savefig(draft, metadata={"Title": plot.title, "CreationDate": None})
    if not alone:
        with replacing(out / "workload-outliers.csv") as draft:
            write_csv(analysis.outliers.select("job", "arrival_s", "cores", "run_time_s"), draft)
    with writing(page) as file:
        file.write("\n".join(_page(analysis, title, images)))
    return page


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _page(analysis: Analysis, title: str, images: dict[Plot, bytes]) -> Iterator[str]:
    style = files("hire.sim.report").joinpath("page.css").read_text("utf-8")
    yield '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"{_each('title', [title])}<style>{style} .wide {{ margin: 1.5rem 0; }}</style></head><body>"
    yield _each("h1", [title])
    yield "<dl>"
    yield from (_each("dt", [name]) + _each("dd", [text]) for name, text in facts(analysis.report))
    yield "</dl>"
    yield from map(_table, tables(analysis.report))
    for plot, svg in images.items():
        yield f"<figure><figcaption>{_each('h4', [plot.title])}{escape(plot.caption)}</figcaption>"
        source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
        yield f'<img alt="Chart: {escape(plot.title)}" width="900" src="{source}"></figure>'
    yield "</body></html>\n"


def _table(table: TextTable) -> str:
    rows = "".join(f"<tr>{_each('th', row[:1])}{_each('td', row[1:])}</tr>" for row in table.rows)
    head = f"<thead><tr>{_each('th', table.headings)}</tr></thead>"
    return f'<div class="wide"><table>{head}<tbody>{rows}</tbody></table></div>'
