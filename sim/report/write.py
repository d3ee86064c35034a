"""Writes a report: the page, and a PDF and a CSV file for each figure."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib.style
import polars as pl
import polars.selectors as cs

from hire.common.errors import InputError
from hire.sim.report.experiments import Experiment, load_experiments
from hire.sim.report.figures import CHAPTERS, FigureSpec
from hire.sim.report.measures import every_run
from hire.sim.report.page import GENERATOR, Drawing, page
from hire.sim.report.style import SETTINGS

PAGE = "index.html"
RUNS = "runs"
_SPECS = [spec for specs in CHAPTERS.values() for spec in specs]
_OUR_FILES = re.compile(rf"(\d+-)?({'|'.join([RUNS, *(spec.name for spec in _SPECS)])})\.(pdf|csv|png)")
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def write_report(
    directories: Sequence[Path], out: Path, png: bool = False, progress: Callable[[float], None] | None = None
) -> dict[str, Any]:
    """Returns what `hire report --json` prints. An earlier report in `out` is replaced only on success."""
    experiments, notes = load_experiments(directories)
    sections, described = [], []
    with _replacing(out) as scratch, _paper_style():
        for index, experiment in enumerate(experiments):
            prefix = f"{index + 1}-" if len(experiments) > 1 else ""
            write_csv(every_run(experiment), scratch / f"{prefix}{RUNS}.csv")
            drawings: dict[FigureSpec, Drawing] = {}
            for spec in _SPECS:
                drawings[spec] = _draw(experiment, spec, scratch / f"{prefix}{spec.name}", png)
                if progress:
                    progress((index + len(drawings) / len(_SPECS)) / len(experiments))
            chapters = {title: [drawings[spec] for spec in specs] for title, specs in CHAPTERS.items()}
            sections.append((experiment, chapters))
            described.append(_describe(experiment, list(drawings.values()), out))
        (scratch / PAGE).write_text(page(sections, notes), "utf-8", "replace")
    return {"page": str(out / PAGE), "notes": notes, "experiments": described}


def write_csv(table: pl.DataFrame, path: Path) -> None:
    """A spreadsheet would run text that starts like a formula, so such text gains an apostrophe."""
    texts = cs.string().str.replace(_FORMULA, "'$1")
    table.with_columns(texts, cs.float().round_sig_figs(8)).write_csv(path)


def _draw(experiment: Experiment, spec: FigureSpec, stem: Path, png: bool) -> Drawing:
    table = spec.table(experiment)
    if table.is_empty():
        return Drawing(spec, stem.name, None)
    write_csv(table.with_columns(synthetic=experiment.synthetic), stem.with_suffix(".csv"))
    figure = spec.draw(experiment, table)
    if experiment.synthetic:
        figure.supxlabel("Synthetic workload", x=0.995, ha="right", size=6.5, color="0.35")
    svg = BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    figure.set_layout_engine("none")  # The layout is found once, and is then the same in each format.
    figure.savefig(stem.with_suffix(".pdf"), metadata={"Title": spec.title, "CreationDate": None})
    if png:
        figure.savefig(stem.with_suffix(".png"))
    return Drawing(spec, stem.name, svg.getvalue(), figure.get_figwidth())


def _describe(experiment: Experiment, drawings: Sequence[Drawing], out: Path) -> dict[str, object]:
    return {
        "title": experiment.title,
        "settings": experiment.settings,
        "synthetic": experiment.synthetic,
        "runs": len(experiment.runs),
        "policies": experiment.policies,
        "switches": experiment.setups,
        "mu": experiment.mus,
        "seeds": experiment.seeds,
        "notes": experiment.notes,
        "figures": {
            drawing.spec.name: {kind: str(out / f"{drawing.stem}.{kind}") for kind in ("pdf", "csv")}
            for drawing in drawings
            if drawing.svg
        },
    }


@contextmanager
def _paper_style() -> Iterator[None]:
    """The same figures for everyone, whatever their matplotlibrc says."""
    with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@contextmanager
def _replacing(out: Path) -> Iterator[Path]:
    """A scratch directory whose files move to `out` at the end, in place of an earlier report's."""
    try:
        if out.suffix.lower() in (".html", ".pdf", ".csv"):
            raise InputError(f"{out}: --out names a directory, which gets {PAGE} and the figures' files")
        earlier = (out / PAGE).exists()
        if earlier and GENERATOR.encode() not in (out / PAGE).read_bytes():
            raise InputError(f"{out / PAGE} is not a report, and would be lost; choose another --out")
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".hire-partial-", dir=out) as scratch:
            yield Path(scratch)
            for stale in out.iterdir():
                if earlier and _OUR_FILES.fullmatch(stale.name):
                    stale.unlink()
            for file in Path(scratch).iterdir():
                file.replace(out / file.name)
    except OSError as error:
        raise InputError(f"{out}: cannot write the report there: {error.strerror or error}") from None
