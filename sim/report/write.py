"""Writes a report: the page, and a PDF and a CSV file for each figure."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hire.common.errors import InputError
from hire.sim.report import unlisted
from hire.sim.report.experiments import Experiment, load_experiments
from hire.sim.report.figures import CHAPTERS, FigureSpec
from hire.sim.report.folder import replacing_folder
from hire.sim.report.measures import every_run
from hire.sim.report.page import Drawing, PageSection, page
from hire.sim.report.render import finish, paper_style, write_csv, write_pdf

PAGE = "index.html"
RUNS = "runs"
_SPECS = [spec for specs in CHAPTERS.values() for spec in specs]


def write_report(
    directories: Sequence[Path], out: Path, png: bool = False, progress: Callable[[float], None] | None = None
) -> dict[str, Any]:
    """Returns what `hire report --json` prints. An earlier report in `out` is replaced only on success."""
    experiments, notes = load_experiments(directories)
    if out.suffix.lower() in (".html", ".pdf", ".csv"):
        raise InputError(f"{out}: --out names a directory, which gets {PAGE} and the figures' files")
    sections = []
    with replacing_folder(out, PAGE, unlisted.of_report) as scratch, paper_style():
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
