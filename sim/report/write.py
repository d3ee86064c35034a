"""Writes a report: the page, its tables as LaTeX, and a PDF and a CSV file for each figure."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from hire.common.charts import paper_style
from hire.common.errors import InputError
from hire.sim.report import unlisted
from hire.sim.report.experiments import Experiment, load_experiments
from hire.sim.report.figures import MEASURES, SPECS, FigureSpec
from hire.sim.report.folder import replacing_folder
from hire.sim.report.measures import every_run, for_export
from hire.sim.report.page import Drawing, PageSection, omissions, page
from hire.sim.report.render import finish, write_csv, write_pdf
from hire.sim.report.tables import tables
from hire.sim.report.verdicts import verdicts_on

PAGE = "index.html"


def write_report(
    directories: Sequence[Path],
    out: Path,
    png: bool = False,
    progress: Callable[[float], None] | None = None,
    baseline: str | None = None,
    against: str | None = None,
    at: str | None = None,
) -> dict[str, Any]:
    """Returns what `hire report --json` prints. An earlier report in `out` is replaced only on success."""
    experiments, notes = load_experiments(directories, baseline, against, at)
    if out.suffix.lower() in (".html", ".pdf", ".csv"):
        raise InputError(f"{out}: --out names a directory, which gets {PAGE} and the figures' files")
    specs = [each for spec in SPECS for each in (spec, spec.paired) if each]
    sections = []
    with replacing_folder(out, PAGE, unlisted.of_report) as scratch, paper_style():
        for index, experiment in enumerate(experiments):
            prefix = f"{index + 1}-" if len(experiments) > 1 else ""
            drawings: dict[str, Drawing] = {}
            for done, spec in enumerate(specs, 1):
                if drawing := _draw(experiment, spec, scratch / f"{prefix}{spec.name}", png):
                    drawings[spec.name] = drawing
                if progress:
                    progress((index + done / len(specs)) / len(experiments))
            verdicts = [verdict for measure in MEASURES for verdict in verdicts_on(experiment, measure)]
            sections.append(PageSection(experiment, prefix, verdicts, tables(experiment, verdicts), drawings))
            _write_tables(sections[-1], scratch)
        text = page(sections, notes, ["pdf", "csv", *["png"] * png])
        (scratch / PAGE).write_text(text, "utf-8", "replace")
    described = [_describe(section, out) for section in sections]
    return {"page": str(out / PAGE), "notes": notes, "experiments": described}


def _draw(experiment: Experiment, spec: FigureSpec, stem: Path, png: bool) -> Drawing | None:
    table = spec.table(experiment)
    if table.is_empty():
        return None
    _export(experiment, table, stem.with_suffix(".csv"))
    figure = spec.draw(experiment, table)
    svg = finish(figure, experiment.synthetic)
    write_pdf(figure, spec.title, stem.with_suffix(".pdf"))
    if png:
        figure.savefig(stem.with_suffix(".png"))
    return Drawing(svg, figure.get_figwidth(), list(omissions(experiment, spec, table)))


def _export(experiment: Experiment, table: pl.DataFrame, path: Path) -> None:
    write_csv(for_export(experiment, table).with_columns(synthetic=experiment.synthetic), path)


def _write_tables(section: PageSection, folder: Path) -> None:
    experiment, prefix = section.experiment, section.prefix
    write_csv(for_export(experiment, every_run(experiment)), folder / f"{prefix}runs.csv")
    if records := [verdict.record() for verdict in section.verdicts]:
        _export(experiment, pl.DataFrame(records, infer_schema_length=None), folder / f"{prefix}verdicts.csv")
    conditions = "; ".join(f"{name} {value}" for name, value in section.facts().items())
    for table in section.tables:
        text = table.latex(f"{table.title}. {conditions}.")
        (folder / f"{prefix}{table.name}.tex").write_text(text, "utf-8", "replace")


def _describe(section: PageSection, out: Path) -> dict[str, object]:
    experiment, prefix = section.experiment, section.prefix
    axis, findings = experiment.axis, section.findings()
    return {
        "title": experiment.title,
        "settings": experiment.settings,
        "synthetic": experiment.synthetic,
        "runs": experiment.size,
        "policies": experiment.policies,
        "switches": experiment.setups,
        "mu": experiment.mus,
        "seeds": experiment.seeds,
        "against": axis.name,
        "levels": axis.levels,
        "at": axis.focus,
        "baseline": experiment.baseline,
        "findings": [
            line
            for setup, sentences in findings.items()
            for line in (f"{setup}, at {axis.at(axis.focus)}:", *(f"  {each}" for each in sentences))
        ],
        "verdicts": [verdict.record() for verdict in section.verdicts],
        "notes": experiment.notes,
        "tables": {table.name: str(out / f"{prefix}{table.name}.tex") for table in section.tables},
        "figures": {
            name: {kind: str(out / f"{prefix}{name}.{kind}") for kind in ("pdf", "csv")}
            for name in section.drawings
        },
    }
