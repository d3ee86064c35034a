"""Writes an analysis as one HTML page that loads nothing, with a PDF of each figure and the outliers."""

from pathlib import Path

from hire.common.output import replacing, writing
from hire.sim.report.render import finish, paper_style, render_page, write_csv, write_pdf
from hire.sim.workload.analysis import Analysis
from hire.sim.workload.plots import PLOTS
from hire.sim.workload.summary import facts, tables

PAGE = "workload.html"


def write_analysis(analysis: Analysis, title: str, out: Path) -> Path:
    """`out` is a directory, or else the page alone. Returns the page."""
    alone = out.suffix.lower() in (".html", ".htm")
    page = out if alone else out / PAGE
    plots = [plot for plot in PLOTS if plot.name != "applications" or analysis.report["applications"]]
    images = {}
    with paper_style():
        for plot in plots:
            figure = plot.draw(analysis)
            images[plot] = finish(figure, analysis.report["synthetic"])
            if not alone:
                with replacing(out / f"workload-{plot.name}.pdf") as draft:
                    write_pdf(figure, plot.title, draft)
    if not alone:
        with replacing(out / "workload-outliers.csv") as draft:
            write_csv(analysis.outliers.select("job", "arrival_s", "cores", "run_time_s"), draft)
    texts = {"summary": facts(analysis.report), "tables": tables(analysis.report)}
    with writing(page) as file:
        file.write(render_page("workload.html", title=title, images=images, **texts))
    return page
