"""Writes an analysis as one HTML page that loads nothing, with each figure as PDF and CSV beside it."""

from pathlib import Path

from hire.common.charts import COLUMN_INCHES, paper_style
from hire.common.output import writing
from hire.sim.report import unlisted
from hire.sim.report.folder import replacing_folder
from hire.sim.report.render import finish, render_page, write_csv, write_pdf
from hire.sim.workload.analysis import Analysis
from hire.sim.workload.plots import PLOTS
from hire.sim.workload.summary import facts, tables

PAGE = "workload.html"


def write_analysis(analysis: Analysis, title: str, out: Path) -> Path:
    """`out` is a directory, or else the page alone. Returns the page."""
    if out.suffix.lower() in (".html", ".htm"):
        with writing(out) as file:
            file.write(_page(analysis, title, None))
        return out
    with replacing_folder(out, PAGE, unlisted.of_workload) as scratch:
        (scratch / PAGE).write_text(_page(analysis, title, scratch), "utf-8", "replace")
        outliers = analysis.outliers.select("job", "arrival_s", "cores", "run_time_s")
        write_csv(outliers, scratch / "workload-outliers.csv")
    return out / PAGE


def _page(analysis: Analysis, title: str, folder: Path | None) -> str:
    plots = [plot for plot in PLOTS if plot.name != "applications" or analysis.report["applications"]]
    images = {}
    with paper_style():
        for plot in plots:
            figure, numbers = plot.draw(analysis)
            images[plot] = finish(figure, analysis.report["synthetic"])
            if folder:
                write_pdf(figure, plot.title, folder / f"workload-{plot.name}.pdf")
                write_csv(numbers, folder / f"workload-{plot.name}.csv")
    texts = {"summary": facts(analysis.report), "tables": tables(analysis.report)}
    return render_page(
        "workload.html", title=title, images=images, inches=2 * COLUMN_INCHES, linked=bool(folder), **texts
    )
