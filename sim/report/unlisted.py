"""The files beside a page that has no manifest, as version 0.1.0 wrote it. Name and content must both fit."""

import re
from collections.abc import Iterator
from pathlib import Path

_REPORT = '<meta name="generator" content="hire report">'
_WORKLOAD = ('<img alt="Chart: Arrivals" width="900"', '<img alt="Chart: Correlations and outliers"')
_PLOTS = ("arrivals", "bursts", "cores", "times", "applications", "correlations")
_CHART = re.compile(r'<small>([\w\-]+)\.pdf, \1\.csv</small></figcaption>\s*<img alt="[^"]*" width="(\d+)"')
_PNG_PIXELS = 160 / 132
"""A PNG's width over that of its chart on the page."""


def of_report(folder: Path, page: str) -> Iterator[str]:
    if _REPORT not in page:
        return
    yield "index.html"
    parts = re.findall(r'<section id="part-(\d+)">', page)
    for runs in [f"{part}-runs.csv" for part in parts] if len(parts) > 1 else ["runs.csv"]:
        if re.match(rb"policy,.*,directory\b", _content(folder / runs)):
            yield runs
    for stem, width in _CHART.findall(page):
        if _is_our_pdf(folder / f"{stem}.pdf"):
            yield f"{stem}.pdf"
        if re.match(rb".*,synthetic\n", _content(folder / f"{stem}.csv")):
            yield f"{stem}.csv"
        png = _content(folder / f"{stem}.png")
        if b"Matplotlib" in png and abs(int.from_bytes(png[16:20]) - int(width) * _PNG_PIXELS) < 2:
            yield f"{stem}.png"


def of_workload(folder: Path, page: str) -> Iterator[str]:
    """A plot counts even if the page lacks it: that version left an earlier trace's behind."""
    if not all(mark in page for mark in _WORKLOAD):
        return
    yield "workload.html"
    yield from (name for plot in _PLOTS if _is_our_pdf(folder / (name := f"workload-{plot}.pdf")))
    if _content(folder / "workload-outliers.csv").startswith(b"job,arrival_s,cores,run_time_s\n"):
        yield "workload-outliers.csv"


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _is_our_pdf(file: Path) -> bool:
    """Matplotlib dates a PDF unless it is told not to, and so does any editor."""
    content = _content(file)
    return (
        b"Matplotlib" in content and b"/Title" in content and not re.search(rb"/(Creation|Mod)Date", content)
    )
