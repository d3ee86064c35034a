"""Writes a report: the page, and a PDF and a CSV file for each figure."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hire.common.errors import InputError
from hire.sim.report.experiments import Experiment, load_experiments
from hire.sim.report.figures import CHAPTERS, FigureSpec
from hire.sim.report.measures import every_run
from hire.sim.report.page import GENERATOR, Drawing, PageSection, page
from hire.sim.report.render import finish, paper_style, write_csv, write_pdf

PAGE = "index.html"
RUNS = "runs"
_SPECS = [spec for specs in CHAPTERS.values() for spec in specs]
_OUR_FILES = re.compile(rf"(\d+-)?({'|'.join([RUNS, *(spec.name for spec in _SPECS)])})\.(pdf|csv|png)")


def write_report(
    directories: Sequence[Path], out: Path, png: bool = False, progress: Callable[[float], None] | None = None
) -> dict[str, Any]:
    """Returns what `hire report --json` prints. An earlier report in `out` is replaced only on success."""
    experiments, notes = load_experiments(directories)
    sections = []
    with _replacing(out) as scratch, paper_style():
        for index, experiment in enumerate(experiments):
            prefix = f"{index + 1}-" if len(experiments) > 1 else ""
            write_csv(every_run(experiment), scratch / f"{prefix}{RUNS}.csv")
            drawings: dict[FigureSpec, Drawing] = {}
            for spec in _SPECS:
                drawings[spec] = _draw(experiment, spec, scratch / f"{prefix}{spec.name}", png)
                if progress:
                    progress((index + len(drawings) / len(_SPECS)) / len(experiments))
            sections.append(PageSection(experiment, drawings))
        (scratch / PAGE).write_text(page(sections, notes), "utf-8", "replace")
    described = [_describe(*section, out) for section in sections]
    return {"page": str(out / PAGE), "notes": notes, "experiments": described}


def _draw(experiment: Experiment, spec: FigureSpec, stem: Path, png: bool) -> Drawing:
    table = spec.table(experiment)
    if table.is_empty():
        return Drawing(stem.name)
    write_csv(table.with_columns(synthetic=experiment.synthetic), stem.with_suffix(".csv"))
    figure = spec.draw(experiment, table)
    svg = finish(figure, experiment.synthetic)
    write_pdf(figure, spec.title, stem.with_suffix(".pdf"))
    if png:
        figure.savefig(stem.with_suffix(".png"))
    return Drawing(stem.name, svg, figure.get_figwidth())


def _describe(experiment: Experiment, drawings: Mapping[FigureSpec, Drawing], out: Path) -> dict[str, object]:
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
            spec.name: {kind: str(out / f"{drawing.stem}.{kind}") for kind in ("pdf", "csv")}
            for spec, drawing in drawings.items()
            if drawing.svg
        },
    }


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
