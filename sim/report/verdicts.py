"""Who wins each measure, by how much, and whether that exceeds the noise between seeds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl
from polars import col

from hire.sim.report.bands import paired_over_seeds
from hire.sim.report.experiments import Experiment
from hire.sim.report.measures import Measure, along_axis, values_of
from hire.sim.report.numbers import Cell

Outcome = Literal["clear", "within noise", "tie", "untested"]
"""`untested`: the best and a rival share fewer than two seeds."""


@dataclass(frozen=True)
class Verdict:
    """On one measure, for one switch set-up and one level of the axis."""

    measure: Measure
    switches: str
    level: str
    ranked: Sequence[Cell]
    """Each policy's mean and interval, the best first. There are at least two."""
    leads: Sequence[Cell]
    """The best's paired difference from each of the others, in the same order."""

    @property
    def best(self) -> str:
        return str(self.ranked[0]["policy"])

    @property
    def unbeaten(self) -> list[str]:
        """The others that the best does not beat beyond the noise."""
        return [lead["policy"] for lead in self.leads if direction(lead, self.measure) <= 0]

    @property
    def tied(self) -> list[str]:
        """The policies that have the best mean."""
        return [cell["policy"] for cell in self.ranked if cell["mean"] == self.ranked[0]["mean"]]

    @property
    def outcome(self) -> Outcome:
        if len(self.tied) > 1:
            return "tie"
        if any(lead["margin"] is None for lead in self.leads):
            return "untested"
        return "within noise" if self.unbeaten else "clear"

    def record(self) -> dict[str, Any]:
        return {
            "measure": self.measure.key,
            "better": self.measure.better,
            "switches": self.switches,
            "level": self.level,
            "best": self.best,
            "best_mean": self.ranked[0]["mean"],
            "runner_up": self.ranked[1]["policy"],
            "runner_up_mean": self.ranked[1]["mean"],
            "ratio": self.measure.logarithmic,
            "lead": self.leads[0]["mean"],
            **{key: self.leads[0][key] for key in ("low", "high", "seeds")},
            "outcome": self.outcome,
        }


def direction(difference: Cell, measure: Measure) -> int:
    """1 if the whole interval of a paired difference is on the better side, -1 on the worse, and else 0."""
    if difference["margin"] is None or measure.better is None:
        return 0
    par = 1 if measure.logarithmic else 0
    side = int(round(difference["low"], 9) > par) - int(round(difference["high"], 9) < par)
    return side if measure.better == "higher" else -side


def verdicts_on(experiment: Experiment, measure: Measure) -> Iterator[Verdict]:
    """For each set-up and level at which two policies or more have a value."""
    if measure.better is None:
        return
    point, rival = ["switches", "level"], col("policy").is_in(experiment.rivals)
    values = values_of(experiment, measure).filter(rival)
    means = along_axis(experiment, measure).filter(rival).with_columns(col("mean").round(9))
    order = {policy: place for place, policy in enumerate(experiment.rivals)}
    sign = -1 if measure.better == "higher" else 1
    leads: dict[str, dict[tuple[str, ...], Cell]] = {}
    for (switches, level), cells in means.group_by(point, maintain_order=True):
        ranked = sorted(cells.to_dicts(), key=lambda cell: (sign * cell["mean"], order[cell["policy"]]))
        if (best := ranked[0]["policy"]) not in leads:
            leads[best] = _leads_of(best, values, measure)
        unpaired = {**dict.fromkeys(("mean", "low", "high", "margin")), "seeds": 0}
        own = [
            leads[best].get((cell["policy"], switches, level), unpaired | {"policy": cell["policy"]})
            for cell in ranked[1:]
        ]
        if own:
            yield Verdict(measure, switches, level, ranked, own)


def _leads_of(best: str, values: pl.DataFrame, measure: Measure) -> dict[tuple[str, ...], Cell]:
    """By policy, set-up and level: the best less that policy, or over it."""
    behind = paired_over_seeds(values, ["switches", "level"], best, measure.logarithmic)
    mean, low, high = (1 / col(c) if measure.logarithmic else -col(c) for c in ("mean", "high", "low"))
    ahead = behind.with_columns(mean=mean, low=low, high=high)
    return {(cell["policy"], cell["switches"], cell["level"]): cell for cell in ahead.to_dicts()}
