"""What the report's page shows. templates/report.html lays it out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from hire.sim.report.experiments import Experiment, first_few
from hire.sim.report.figures import CHAPTERS, MEASURES, FigureSpec
from hire.sim.report.render import render_page
from hire.sim.report.tables import Table, findings
from hire.sim.report.verdicts import Verdict

GENERATOR = '<meta name="generator" content="hire report">'


class Drawing(NamedTuple):
    """One figure, as it was drawn for one experiment."""

    svg: bytes
    inches: float
    omissions: list[str]


class PageSection(NamedTuple):
    """The part of the page that is about one experiment."""

    experiment: Experiment
    prefix: str
    """Of its files' names."""
    verdicts: Sequence[Verdict]
    tables: Sequence[Table]
    drawings: Mapping[str, Drawing]
    """By the figure's name. One for which the runs gave nothing to draw is left out."""

    def facts(self) -> dict[str, str]:
        experiment = self.experiment
        return experiment.settings | {
            "runs": f"{experiment.size:,}",
            "mu": ", ".join(f"{mu:g}" for mu in experiment.mus),
            "seeds": ", ".join(map(str, experiment.seeds)),
            "HIRE": ", ".join(sorted({str(run.result.hire_version) for run in experiment.runs.values()})),
        }

    def findings(self) -> dict[str, list[str]]:
        return findings(self.experiment, self.verdicts)


def omissions(experiment: Experiment, spec: FigureSpec, table: pl.DataFrame) -> Iterator[str]:
    """What the experiment has and the figure's table lacks."""
    if absent := [policy for policy in experiment.policies if policy not in table["policy"]]:
        yield f"Not drawn ({spec.omits}): {'; '.join(absent)}."
    if spec.measure is None:
        return
    axis, drawn = (
        experiment.axis,
        {row[:3]: row[3] for row in table["policy", "switches", "level", "seeds"].rows()},
    )
    ran = Counter((cell.policy, cell.switches, cell.level) for cell in experiment.runs)
    if empty := [level for level in axis.levels if level not in table["level"]]:
        yield f"Nothing to measure at {first_few([axis.at(level) for level in empty])}."
    points = [point for point in ran if point[0] not in absent and point[2] not in empty]
    if short := sum(drawn.get(point, 0) < ran[point] for point in points):
        yield f"At {short} of {len(points)} points, some seeds had nothing to measure."


def page(sections: Sequence[PageSection], notes: Sequence[str], formats: Sequence[str]) -> str:
    """`formats` are the suffixes of each figure's files."""
    fixed = {"title": "HIRE report", "generator": GENERATOR, "chapters": CHAPTERS, "figure_of": MEASURES}
    return render_page("report.html", sections=sections, notes=notes, formats=formats, **fixed)
