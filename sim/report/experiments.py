"""Sorts results into experiments: sets of runs that may be drawn together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import NamedTuple, TypeVar

from hire.common.documents import fold
from hire.common.errors import InputError, unknown
from hire.sim.report.axis import OPTION, Axis, Level
from hire.sim.report.stored import StoredRun, find_runs
from hire.sim.report.style import EQUAL_TERMS, TESTBED, legend_rank
from hire.sim.results.store import Result

T = TypeVar("T")
_SHAPE_THE_INPUT = {"topology", "workload", "format", "start", "duration", "preset", "compstore", "profile"}
"""Along these, the number of tasks or the content of the input files may change."""
_MOST_NAMED = 3


class GridCell(NamedTuple):
    """A run's place in an experiment."""

    policy: str
    """With its options, and a remark if it ran on equal terms or on the testbed."""
    switches: str
    mu: float
    level: str
    """Its value on the experiment's axis."""
    seed: int


@dataclass
class Experiment:
    """Runs that differ only in policy, switch set-up, seed and along one axis, and so are drawn together."""

    settings: dict[str, str]
    """What its runs share, in words."""
    axis: Axis
    runs: dict[GridCell, StoredRun]
    """The run of a policy that lacks the axis's option stands at each of its values."""
    notes: list[str] = field(default_factory=list)
    apart: list[str] = field(default_factory=list)
    """The settings in which another experiment of the report differs."""
    baseline: str | None = None
    """The policy that the others are compared with. None if there are no others."""

    @property
    def size(self) -> int:
        return len(set(map(id, self.runs.values())))

    @property
    def synthetic(self) -> bool:
        return any(run.result.summary["synthetic"] for run in self.runs.values())

    @property
    def policies(self) -> list[str]:
        return sorted({cell.policy for cell in self.runs}, key=legend_rank)

    @property
    def rivals(self) -> list[str]:
        """The policies that are compared. A testbed's run is not compared with a simulated one."""
        return [policy for policy in self.policies if not policy.endswith(TESTBED)] or self.policies

    @property
    def setups(self) -> list[str]:
        return sorted({cell.switches for cell in self.runs})

    @property
    def mus(self) -> list[float]:
        return sorted({cell.mu for cell in self.runs})

    @property
    def seeds(self) -> list[int]:
        return sorted({cell.seed for cell in self.runs})

    @property
    def twins(self) -> dict[GridCell, tuple[Result, Result]]:
        """The simulated and the measured result, for each cell that has both."""
        measured = {cell: self.runs.get(cell._replace(policy=cell.policy + TESTBED)) for cell in self.runs}
        return {cell: (self.runs[cell].result, run.result) for cell, run in measured.items() if run}

    @property
    def title(self) -> str:
        shared = [self.settings[name] for name in ("topology", "workload") if name != self.axis.name]
        return ", ".join([*shared, *self.apart, *[f"against {self.axis.word}"] * (self.axis.name != "mu")])


class _Member(NamedTuple):
    """A run, with what decides which others it may stand beside."""

    run: StoredRun
    settings: dict[str, Level]
    content: Hashable
    """Tells input files of one name apart."""


def load_experiments(
    directories: Sequence[Path],
    baseline: str | None = None,
    against: str | None = None,
    at: str | None = None,
) -> tuple[list[Experiment], list[str]]:
    """The experiments, the largest first, and notes on what could not be read."""
    runs, faults = find_runs(directories)
    members = list(_members(runs))
    parts = _parts(members, against and _axis_named(against, members))
    experiments = sorted((_experiment(*part) for part in parts), key=lambda experiment: -experiment.size)
    for experiment in experiments:
        experiment.apart = [
            f"{name} {value}"
            for name, value in experiment.settings.items()
            if name not in ("topology", "workload", experiment.axis.name)
            and any(other.settings.get(name) != value for other in experiments)
        ]
    _choose_baselines(experiments, baseline)
    if at is not None:
        _focus(experiments, at)
    notes = [f"Left out, as unreadable: {first_few(faults)}."] if faults else []
    if len(experiments) > 1:
        notes.append(f"The runs have {len(experiments)} unlike configurations, and each is drawn apart.")
    return experiments, notes


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _members(runs: list[StoredRun]) -> Iterator[_Member]:
    """A trace is known by its name and its tasks, since its folder differs between machines."""
    alike: dict[tuple[object, ...], list[StoredRun]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.on_testbed):
        # The tasks of a synthetic workload depend on the seed.
        tasks = None if run.result.summary["synthetic"] else run.result.summary["tasks"]
        kind = (tasks, _shared(run.settings, "mu", "start-up"))
        # A testbed has a start-up time of its own, so its run goes beside those simulated with any.
        beside = [other for other in alike if run.on_testbed and other[:2] == kind]
        for key in beside or [(*kind, run.settings["start-up"])]:
            alike[key].append(run)
    for (tasks, *_), group in alike.items():
        start_up = {"start-up": group[0].settings["start-up"]}
        # Only a sweep records the content of its files. The other runs join it, unless it has several.
        digests = {run.stamp.inputs for run in group if run.stamp}
        usual = digests.pop() if len(digests) == 1 else None
        for run in group:
            yield _Member(run, run.settings | start_up, (tasks, run.stamp.inputs if run.stamp else usual))


def _shared(settings: dict[str, Level], *but: str) -> tuple[tuple[str, str], ...]:
    return tuple((k, v.text) for k, v in settings.items() if k not in but and not k.startswith(OPTION))


def _varying(members: Sequence[_Member]) -> list[str]:
    levels = {(name, level.text) for member in members for name, level in member.settings.items()}
    return [group[0][0] for group in _grouped(sorted(levels), lambda pair: pair[0]) if len(group) > 1]


def _axis_named(text: str, members: Sequence[_Member]) -> str:
    names = {name.removeprefix(OPTION): name for name in _varying(members)}
    if (word := "workload" if fold(text) == "trace" else str(fold(text))) not in names:
        choices = f"they vary {', '.join(names)}" if names else "they vary no flag or option"
        raise InputError(f"--against: these runs do not vary {text!r}; {choices}")
    return names[word]


def _parts(members: list[_Member], against: str | None) -> Iterator[tuple[str, list[_Member]]]:
    """Each experiment's axis and runs. The setting with the most values is taken first, and mu on a tie."""
    while True:
        curves = {name: _curves(members, name, name == against) for name in _varying(members)}
        sizes = {name: max(_values(part, name) for part in parts) for name, parts in curves.items() if parts}
        if not sizes:
            break
        axis = max(sizes, key=lambda name: (name == against, sizes[name], name == "mu"))
        yield from ((axis, part) for part in curves[axis])
        taken = {id(member) for part in curves[axis] for member in part}
        members = [member for member in members if id(member) not in taken]
    yield from (("mu", part) for part in _grouped(members, lambda m: (m.content, _shared(m.settings))))


def _curves(members: list[_Member], axis: str, asked_for: bool) -> list[list[_Member]]:
    """The sets of runs that are alike but for their several values of `axis`."""

    def kind(member: _Member) -> Hashable:
        config = member.run.result.config
        fitted = axis in ("topology", "compstore") and config.fit_load and config.load == 1
        content = None if axis in _SHAPE_THE_INPUT else member.content
        return content, _shared(member.settings, axis, *["load"] * fitted)

    def is_curve(part: list[_Member]) -> bool:
        points = {(m.settings[axis], m.content) for m in part if axis in m.settings}
        # An option that is no number gives each of its values a line.
        drawn = asked_for or not axis.startswith(OPTION) or all(v.number is not None for v, _ in points)
        return drawn and 1 < _values(part, axis) == len(points)

    return list(filter(is_curve, _grouped(members, kind)))


def _values(members: list[_Member], axis: str) -> int:
    return len({member.settings[axis].text for member in members if axis in member.settings})


def _label(run: StoredRun, axis: str) -> str:
    config = run.result.config
    options = "".join(f", {k}={v}" for k, v in sorted(config.options.items()) if OPTION + k != axis)
    return Path(config.policy).name + options + EQUAL_TERMS * config.equal_terms + TESTBED * run.on_testbed


def _experiment(name: str, members: list[_Member]) -> Experiment:
    axis = Axis.of(name, {member.settings[name] for member in members if name in member.settings})
    along = {_label(member.run, name) for member in members if name in member.settings}
    latest: dict[GridCell, StoredRun] = {}
    for run, settings, _ in sorted(members, key=lambda member: member.run.made_at):
        config, label = run.result.config, _label(run, name)
        if name not in settings and label in along:
            label += f", default {axis.word}"
        for level in [settings[name].text] if name in settings else axis.levels:
            latest[GridCell(label, config.switches, config.mu, level, config.seed)] = run
    place = {level: at for at, level in enumerate(axis.levels)}
    cells = sorted(latest, key=lambda cell: (cell.policy, cell.switches, place[cell.level], cell.seed))
    experiment = Experiment(_in_words(members, axis), axis, {cell: latest[cell] for cell in cells})
    experiment.notes += _remarks(experiment, superseded=len(members) - experiment.size)
    return experiment


def _in_words(members: list[_Member], axis: Axis) -> dict[str, str]:
    """The settings that are not at their defaults, each with all its values."""
    words = {}
    for name, _ in _shared(members[0].settings, *["mu"] * (axis.name == "mu")):
        levels = {member.settings[name] for member in members}
        if not all(level.default for level in levels):
            words[name] = ", ".join(Axis.of(name, levels).levels)
    return words | ({} if axis.name == "mu" else {axis.name: ", ".join(axis.levels)})


def _choose_baselines(experiments: list[Experiment], wanted: str | None) -> None:
    """`wanted` is a policy's label, or else what the label of only one policy starts with."""
    found = False
    for experiment in experiments:
        rivals, named = experiment.rivals, []
        if wanted is not None:
            word = fold(Path(wanted).name)
            named = [policy for policy in rivals if fold(policy) == word]
            named = named or [policy for policy in rivals if fold(policy.partition(", ")[0]) == word]
            if len(named) > 1:
                raise InputError(f"--baseline: name one of {'; '.join(map(repr, named))}")
            found |= bool(named)
        if len(rivals) > 1:
            experiment.baseline = (named or rivals)[0]
            if wanted is not None and not named:
                experiment.notes.append(f"{wanted} did not run here, so the baseline is {rivals[0]}.")
    if wanted is not None and not found:
        known = dict.fromkeys(policy for experiment in experiments for policy in experiment.rivals)
        raise InputError(f"--baseline: {unknown('policy', wanted, known)}")


def _focus(experiments: list[Experiment], at: str) -> None:
    """An experiment that lacks the value keeps its highest."""
    focused = [experiment.axis.focused(at) for experiment in experiments]
    if not any(focused):
        axis = experiments[0].axis
        raise InputError(f"--at: no run has {axis.name} {at}; choose from {', '.join(axis.levels)}")
    for experiment, axis_there in zip(experiments, focused, strict=True):
        experiment.axis = axis_there or experiment.axis


def _remarks(experiment: Experiment, superseded: int) -> Iterator[str]:
    if experiment.synthetic:
        yield "The workload is synthetic: these figures do not come from a real trace."
    testbeds = (run.result.summary.get("testbed") for run in experiment.runs.values())
    if setups := sorted({"switch {switch}, net {net}".format_map(each) for each in testbeds if each}):
        yield f"Runs marked{TESTBED} were measured on packets ({'; '.join(setups)}). Others are simulated."
    if len(experiment.seeds) == 1:
        yield "There is one seed, so there are no confidence bands."
    axis, present = experiment.axis, {(c.policy, c.switches, c.level, c.seed) for c in experiment.runs}
    if flat := sorted({c.policy for c, run in experiment.runs.items() if axis.name not in run.settings}):
        yield f"Run without the {axis.name}, and so the same at each of its values: {'; '.join(flat)}."
    whole = list(product(experiment.policies, experiment.setups, axis.levels, experiment.seeds))
    missing = [
        f"{policy}, {switches}, {axis.name} {level}, seed {seed}"
        for policy, switches, level, seed in whole
        if (policy, switches, level, seed) not in present
    ]
    if missing:
        yield f"Missing: {len(missing):,} of the grid's {len(whole):,} runs ({first_few(missing)})."
    if superseded:
        yield f"Earlier results of the same runs, left out: {superseded:,}."
    yield from _mixed_code(list(experiment.runs.values()))


def _mixed_code(runs: list[StoredRun]) -> Iterator[str]:
    stamps = [(Path(run.result.config.policy).name, run.stamp) for run in runs if run.stamp]
    releases = {run.result.hire_version for run in runs}
    if len(releases) > 1 or len({stamp.code for _, stamp in stamps}) > 1:
        yield "These runs come from more than one version of HIRE or of its libraries."
    codes: dict[str, set[str]] = defaultdict(set)
    for policy, stamp in stamps:
        codes[policy].add(stamp.policy_code)
    for policy, versions in codes.items():
        if len(versions) > 1:
            yield f"The runs of {policy} come from more than one version of its code."


def first_few(items: Sequence[str]) -> str:
    more = f"; and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return "; ".join(items[:_MOST_NAMED]) + more
