"""The findings and the three tables that open a report, for the page and for LaTeX."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from hire.sim.report.axis import Axis
from hire.sim.report.experiments import Experiment
from hire.sim.report.figures import FINISHED, MEASURES
from hire.sim.report.layout import SETUP_NAMES
from hire.sim.report.measures import Measure, against_baseline, along_axis
from hire.sim.report.numbers import MINUS, OVER, TIMES, Cell, difference_text, digits_for, mean_text
from hire.sim.report.verdicts import Verdict, direction

_ARROWS = {"higher": " ↑", "lower": " ↓", None: ""}
_MOST_NAMED = 3
_ALIKE = 0.95
"""Counts of finished jobs are alike if the least is this share of the most."""
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"${char}$" for char in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "µ": r"$\mu$",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    TIMES: r"$\times$",
    OVER: r"$\div$",
    MINUS: "$-$",
}


class Entry(NamedTuple):
    """One cell of a table."""

    text: str
    mark: Literal["good", "bad", ""] = ""
    """Bold if good, and italic if bad."""


class Row(NamedTuple):
    measure: Measure
    entries: list[Entry]

    @property
    def name(self) -> str:
        return self.measure.label + _ARROWS[self.measure.better]


class Table(NamedTuple):
    """A row for each measure, at the focus of the axis."""

    name: str
    title: str
    caption: str
    headings: list[str]
    setups: Mapping[str, list[Row]]
    """By the title of the switch set-up."""

    def latex(self, conditions: str) -> str:
        """A `tabular` to be input into a float. It needs the package booktabs."""
        width, align = len(self.headings), "l" if self.name == "verdicts" else "r"
        lines = [f"% {' '.join(text.split())}" for text in (conditions, self.caption, "Needs booktabs.")]
        lines += [f"\\begin{{tabular}}{{l{align * (width - 1)}}}", r"\toprule"]
        lines.append(" & ".join(map(_latex, self.headings)) + r" \\")
        for setup, rows in self.setups.items():
            lines.append(r"\midrule")
            if len(self.setups) > 1:
                lines.append(f"\\multicolumn{{{width}}}{{l}}{{\\emph{{{setup}}}}} \\\\")
            for row in rows:
                lines.append(
                    " & ".join([_latex(row.name), *(_latex(*each) for each in row.entries)]) + r" \\"
                )
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _latex(text: str, mark: str = "") -> str:
    text = re.sub(r"\s+", " ", text).translate(str.maketrans(_LATEX))
    return {"good": f"\\textbf{{{text}}}", "bad": f"\\textit{{{text}}}"}.get(mark, text)


def findings(experiment: Experiment, verdicts: Sequence[Verdict]) -> dict[str, list[str]]:
    """For each switch set-up: who wins what at the axis's focus, in a few sentences."""
    found = {}
    for setup in experiment.setups:
        said: dict[tuple[int, str], list[str]] = defaultdict(list)
        for verdict in verdicts:
            if (verdict.switches, verdict.level) == (setup, experiment.axis.focus):
                rank, opening, item = _finding(verdict)
                said[rank, opening].append(item)
        if order := sorted(said, key=lambda key: (key[0], -len(said[key]))):
            found[SETUP_NAMES[setup]] = [f"{key[1]} {'; '.join(said[key])}." for key in order]
            found[SETUP_NAMES[setup]] += _unequal_finishes(experiment, setup)
    return found


def _unequal_finishes(experiment: Experiment, setup: str) -> list[str]:
    """A policy that leaves long jobs unfinished has a flow time that looks better than it is."""
    cells = along_axis(experiment, FINISHED).filter(switches=setup, level=experiment.axis.focus)
    counts = sorted(row for row in cells["mean", "policy"].rows() if row[1] in experiment.rivals)
    if not counts or counts[0][0] >= _ALIKE * counts[-1][0]:
        return []
    (fewest, slow), (most, fast) = counts[0], counts[-1]
    return [
        f"Take care with the times and slowdowns of jobs. They count only finished jobs, and {slow} "
        f"finished {fewest:,.1f} where {fast} finished {most:,.1f}."
    ]


def _finding(verdict: Verdict) -> tuple[int, str, str]:
    """The rank and the opening of its sentence, and its own part."""
    measure, lead = verdict.measure, verdict.leads[0]
    name = measure.name[0].lower() + measure.name[1:].replace(",", "")
    if verdict.outcome == "within noise":
        return 2, f"{verdict.best} is ahead, but within the noise, on", name
    if verdict.outcome == "tie":
        return 3, "The best are tied on", name
    if lead["mean"] is not None:
        name += f" ({difference_text({**lead, 'margin': None}, measure, unit=True)} against {lead['policy']})"
    if verdict.outcome == "clear":
        return 0, f"{verdict.best} wins, beyond the noise, on", name
    return 1, f"{verdict.best} is ahead, with too few seeds to judge the noise, on", name


def tables(experiment: Experiment, verdicts: Sequence[Verdict]) -> list[Table]:
    """Those that have a row."""
    at = experiment.axis.at(experiment.axis.focus)
    made = [_verdicts(experiment, verdicts, at), _means(experiment, verdicts, at), _paired(experiment, at)]
    return [table for table in made if table.setups]


def _by_setup(rows: Iterator[tuple[str, Row]]) -> dict[str, list[Row]]:
    setups: dict[str, list[Row]] = defaultdict(list)
    for setup, row in sorted(rows, key=lambda pair: pair[0]):
        setups[SETUP_NAMES[setup]].append(row)
    return dict(setups)


def _few(policies: Sequence[str]) -> str:
    if len(policies) > _MOST_NAMED:
        return f"{', '.join(policies[: _MOST_NAMED - 1])} and {len(policies) - _MOST_NAMED + 1} more"
    return ", ".join(policies)


def _wins(axis: Axis, along: Sequence[Verdict]) -> Iterator[str]:
    """Where on the axis each policy wins beyond the noise."""
    for policy in dict.fromkeys(verdict.best for verdict in along if verdict.outcome == "clear"):
        won = [
            axis.at(v.level).partition(" = ")[2] for v in along if (v.best, v.outcome) == (policy, "clear")
        ]
        where = ", ".join(won) if len(won) <= _MOST_NAMED else f"{len(won)} of {len(along)} values"
        yield f"{policy} at {'all' if len(won) == len(axis.levels) else where}"


def _verdicts(experiment: Experiment, verdicts: Sequence[Verdict], at: str) -> Table:
    axis = experiment.axis

    def row(verdict: Verdict) -> Row:
        measure, lead, outcome = verdict.measure, verdict.leads[0], verdict.outcome
        digits = digits_for(max(cell["mean"] for cell in verdict.ranked), measure.digits)
        best, second = (f"{c['policy']}: {c['mean']:,.{digits}f}" for c in verdict.ranked[:2])
        answer = {
            "clear": "Yes",
            "within noise": "No"
            if len(verdict.unbeaten) == len(verdict.leads)
            else f"Not against {_few(verdict.unbeaten)}",
            "tie": "All are equal"
            if len(verdict.tied) == len(verdict.ranked)
            else f"Tied: {_few(verdict.tied)}",
            "untested": "Too few seeds",
        }[outcome]
        mark: Literal["good", ""] = "good" if outcome == "clear" else ""
        margin = (
            "-" if lead["mean"] is None or outcome == "tie" else difference_text(lead, measure, unit=True)
        )
        entries = [Entry(best, mark), Entry(second), Entry(margin), Entry(answer, mark)]
        if len(axis.levels) > 1:
            along = [v for v in verdicts if (v.measure, v.switches) == (measure, verdict.switches)]
            entries.append(Entry("; ".join(_wins(axis, along)) or "-"))
        return Row(measure, entries)

    caption = (
        "The lead is the best policy's difference from the runner-up, seed by seed, with its 95 % interval. "
        "It is beyond the noise if no such interval, against any other policy, reaches 0, or 1 for a ratio."
    )
    headings = ["Measure", "Best", "Runner-up", "Lead", "Beyond the noise"]
    headings += [f"Wins, by {axis.word}"] * (len(axis.levels) > 1)
    rows = ((verdict.switches, row(verdict)) for verdict in verdicts if verdict.level == axis.focus)
    return Table("verdicts", f"Who wins at {at}", caption, headings, _by_setup(rows))


def _matrix(
    experiment: Experiment,
    policies: Sequence[str],
    cells_of: Callable[[Measure], Sequence[Cell]],
    entry: Callable[[Cell, Measure, int], Entry],
) -> Iterator[tuple[str, Row]]:
    """A column for each policy. `entry` is also given the decimals that suit the row."""
    for measure in MEASURES:
        in_focus = [cell for cell in cells_of(measure) if cell["level"] == experiment.axis.focus]
        for setup in experiment.setups:
            if cells := {cell["policy"]: cell for cell in in_focus if cell["switches"] == setup}:
                digits = digits_for(max(cell["mean"] for cell in cells.values()), measure.digits)
                entries = [entry(cells[p], measure, digits) if p in cells else Entry("-") for p in policies]
                yield setup, Row(measure, entries)


def _means(experiment: Experiment, verdicts: Sequence[Verdict], at: str) -> Table:
    best = {(v.measure, v.switches, v.level): v.tied for v in verdicts if len(v.tied) < len(v.ranked)}

    def entry(cell: Cell, measure: Measure, digits: int) -> Entry:
        leads = cell["policy"] in best.get((measure, cell["switches"], cell["level"]), ())
        return Entry(mean_text(cell, measure, digits), "good" if leads else "")

    caption = (
        f"Means over seeds, with their 95 % intervals; {TIMES}{OVER} marks a factor. The best is bold. "
        "These intervals include how seeds differ, so two may overlap although one policy is ahead in every "
        "seed."
    )
    rows = _matrix(experiment, experiment.policies, lambda m: along_axis(experiment, m).to_dicts(), entry)
    return Table("means", f"Each policy at {at}", caption, ["Measure", *experiment.policies], _by_setup(rows))


def _paired(experiment: Experiment, at: str) -> Table:
    def entry(cell: Cell, measure: Measure, _: int) -> Entry:
        marks: tuple[Literal["good", "bad", ""], ...] = ("", "good", "bad")
        return Entry(difference_text(cell, measure), marks[direction(cell, measure)])

    baseline = experiment.baseline
    others = [policy for policy in experiment.rivals if policy != baseline]
    caption = (
        f"Each policy less {baseline}, seed by seed, with the 95 % interval; {TIMES} marks a ratio. "
        f"Bold is better than {baseline} beyond the noise, and italic is worse."
    )
    rows = _matrix(experiment, others, lambda m: against_baseline(experiment, m).to_dicts(), entry)
    return Table("paired", f"Against {baseline} at {at}", caption, ["Measure", *others], _by_setup(rows))
