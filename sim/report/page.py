"""The HTML page. It has no script and loads nothing, and every text is escaped as it is put in."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from hire.sim.report.charts import SETUP_NAMES, plus_minus
from hire.sim.report.experiments import Experiment
from hire.sim.report.figures import HEADLINES, FigureSpec
from hire.sim.report.measures import against_mu

GENERATOR = '<meta name="generator" content="hire report">'
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_PIXELS_AN_INCH = 132


@dataclass(frozen=True)
class Drawing:
    spec: FigureSpec
    stem: str
    """Of its files."""
    svg: bytes | None
    """None if the runs gave nothing to draw."""
    inches: float = 0


Chapters = Mapping[str, Sequence[Drawing]]


def page(sections: Sequence[tuple[Experiment, Chapters]], notes: Sequence[str]) -> str:
    parts = [
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
        GENERATOR,
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>HIRE report</title><style>{Path(__file__).with_name('page.css').read_text()}</style>",
        "</head><body><h1>HIRE report</h1>",
        "<p>INC is in-network computing, and µ the share of jobs that ask for it. A line is a mean over "
        "seeds. A band, a bar, a ± or a factor (&times;&divide;) is its 95&nbsp;% confidence interval.</p>",
        *_notes(notes),
    ]
    if len(sections) > 1:
        links = (
            f'<li><a href="#part-{number}">{escape(experiment.title)}</a></li>'
            for number, (experiment, _) in enumerate(sections, 1)
        )
        parts += ["<nav><ol>", *links, "</ol></nav>"]
    for number, (experiment, chapters) in enumerate(sections, 1):
        title = f"{number}. " * (len(sections) > 1) + experiment.title
        parts += [
            f'<section id="part-{number}">',
            _tag("h2", title),
            *_section(experiment, chapters),
            "</section>",
        ]
    return "\n".join([*parts, "</body></html>\n"])


def _section(experiment: Experiment, chapters: Chapters) -> Iterator[str]:
    yield from _notes(experiment.notes)
    facts = experiment.settings | {
        "runs": f"{len(experiment.runs):,}",
        "mu": ", ".join(f"{mu:g}" for mu in experiment.mus),
        "seeds": ", ".join(map(str, experiment.seeds)),
        "HIRE": ", ".join(sorted({str(run.result.hire_version) for run in experiment.runs.values()})),
    }
    yield f"<dl>{''.join(_tag('dt', name) + _tag('dd', value) for name, value in facts.items())}</dl>"
    yield from _headlines(experiment)
    for title, drawings in chapters.items():
        yield _tag("h3", title)
        for drawing in drawings:
            yield from _figure(drawing)


def _headlines(experiment: Experiment) -> Iterator[str]:
    top = experiment.mus[-1]
    texts = {
        (measure, cell["switches"], cell["policy"]): (_span if measure.logarithmic else plus_minus)(
            cell, digits
        )
        for measure, digits in HEADLINES.items()
        for cell in against_mu(experiment, measure).filter(mu=top).iter_rows(named=True)
    }
    yield _tag("h3", f"At µ = {100 * top:g} %")
    yield '<div class="wide"><table><thead><tr><th>Policy</th>'
    yield from (_tag("th", measure.label) for measure in HEADLINES)
    yield "</tr></thead><tbody>"
    for setup in experiment.setups:
        yield f'<tr class="setup"><th colspan="{len(HEADLINES) + 1}">{SETUP_NAMES[setup]}</th></tr>'
        for policy in experiment.policies:
            cells = "".join(_tag("td", texts.get((measure, setup, policy), "-")) for measure in HEADLINES)
            yield f"<tr>{_tag('th', policy)}{cells}</tr>"
    yield "</tbody></table></div>"


def _span(cell: Mapping[str, Any], digits: int) -> str:
    """The interval of a geometric mean is a factor."""
    factor = "" if cell["high"] is None else f" \N{MULTIPLICATION SIGN}\N{DIVISION SIGN}{cell['margin']:,.1f}"
    return f"{cell['mean']:,.{digits}f}{factor}"


def _figure(drawing: Drawing) -> Iterator[str]:
    spec = drawing.spec
    yield f'<figure id="{drawing.stem}"><figcaption>{_tag("h4", spec.title)}'
    if drawing.svg is None:
        yield "These runs have nothing to measure here.</figcaption></figure>"
        return
    yield f"{escape(spec.caption)} <small>{drawing.stem}.pdf, {drawing.stem}.csv</small></figcaption>"
    source = f"data:image/svg+xml;base64,{base64.b64encode(drawing.svg).decode()}"
    width = round(drawing.inches * _PIXELS_AN_INCH)
    yield f'<img alt="Chart: {escape(spec.title)}" width="{width}" src="{source}"></figure>'


def _notes(notes: Sequence[str]) -> Iterator[str]:
    return (f'<p class="note">{escape(note)}</p>' for note in notes)


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"
