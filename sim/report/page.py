"""What the report's page shows. templates/report.html lays it out."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hire.sim.report.charts import SETUP_NAMES, plus_minus
from hire.sim.report.experiments import Experiment
from hire.sim.report.figures import CHAPTERS, HEADLINES, FigureSpec
from hire.sim.report.measures import against_mu
from hire.sim.report.render import render_page

GENERATOR = '<meta name="generator" content="hire report">'


class Drawing(NamedTuple):
    """One figure, as it was drawn for one experiment."""

    stem: str
    """The name of its files, without the suffix."""
    svg: bytes | None = None
    """None if the runs gave nothing to draw."""
    inches: float = 0


class PageSection(NamedTuple):
    """The part of the page that is about one experiment."""

    experiment: Experiment
    drawings: Mapping[FigureSpec, Drawing]

    def facts(self) -> dict[str, str]:
        experiment = self.experiment
        return experiment.settings | {
            "runs": f"{len(experiment.runs):,}",
            "mu": ", ".join(f"{mu:g}" for mu in experiment.mus),
            "seeds": ", ".join(map(str, experiment.seeds)),
            "HIRE": ", ".join(sorted({str(run.result.hire_version) for run in experiment.runs.values()})),
        }

    def headlines(self) -> dict[str, list[list[str]]]:
        """For each switch set-up, a row for each policy: its name, and `HEADLINES` at the highest mu."""
        experiment, texts = self.experiment, {}
        for measure, digits in HEADLINES.items():
            show = _times_or_over if measure.logarithmic else plus_minus
            for cell in against_mu(experiment, measure).filter(mu=experiment.mus[-1]).iter_rows(named=True):
                texts[measure, cell["switches"], cell["policy"]] = show(cell, digits)
        return {
            SETUP_NAMES[setup]: [
                [policy, *(texts.get((measure, setup, policy), "-") for measure in HEADLINES)]
                for policy in experiment.policies
            ]
            for setup in experiment.setups
        }


def page(sections: Sequence[PageSection], notes: Sequence[str]) -> str:
    columns = ["Policy", *(measure.label for measure in HEADLINES)]
    fixed = {"title": "HIRE report", "generator": GENERATOR, "chapters": CHAPTERS, "columns": columns}
    return render_page("report.html", sections=sections, notes=notes, **fixed)


def _times_or_over(cell: Mapping[str, Any], digits: int) -> str:
    """A geometric mean and its interval, which is a factor."""
    factor = "" if cell["high"] is None else f" \N{MULTIPLICATION SIGN}\N{DIVISION SIGN}{cell['margin']:,.1f}"
    return f"{cell['mean']:,.{digits}f}{factor}"
