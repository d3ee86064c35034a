"""Finds results, and sorts them into experiments: sets of runs that may be drawn together."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import NamedTuple

from hire.common.errors import InputError
from hire.sim.config import SimConfig
from hire.sim.report.style import EQUAL_TERMS, TESTBED, legend_rank
from hire.sim.results.store import RUN_FILE, Result, load_result
from hire.sim.sweep.store import Stamp, read_stamp

_VARIED = {
    "policy",
    "options",
    "policy_flags",
    "fit_load",
    "equal_terms",
    "switches",
    "mu",
    "seed",
}
_MOST_NAMED = 3


class GridCell(NamedTuple):
    """A run's place in an experiment."""

    policy: str
    """With its options, and a remark if it ran on equal terms or on the testbed."""
    switches: str
    mu: float
    seed: int


@dataclass(frozen=True)
class StoredRun:
    """A result that was found on disk."""

    result: Result
    stamp: Stamp | None
    """None for a result of `hire sim`."""
    made_at: float

    @property
    def on_testbed(self) -> bool:
        return "testbed" in self.result.summary

    @property
    def cell(self) -> GridCell:
        config = self.result.config
        options = "".join(f", {key}={value}" for key, value in sorted(config.options.items()))
        label = Path(config.policy).name + options + EQUAL_TERMS * config.equal_terms
        return GridCell(label + TESTBED * self.on_testbed, config.switches, config.mu, config.seed)


@dataclass
class Experiment:
    """Runs that differ only in policy, switch set-up, mu and seed, and so are drawn together."""

    settings: dict[str, str]
    """What its runs share, in words."""
    runs: dict[GridCell, StoredRun]
    notes: list[str] = field(default_factory=list)
    apart: list[str] = field(default_factory=list)
    """The settings in which another experiment of the report differs."""

    @property
    def synthetic(self) -> bool:
        return any(run.result.summary["synthetic"] for run in self.runs.values())

    @property
    def policies(self) -> list[str]:
        return sorted({cell.policy for cell in self.runs}, key=legend_rank)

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
        return ", ".join([self.settings["topology"], self.settings["workload"], *self.apart])


def load_experiments(directories: Sequence[Path]) -> tuple[list[Experiment], list[str]]:
    """The experiments, the largest first, and notes on what could not be read."""
    runs, faults = [], []
    for folder in dict.fromkeys(found for directory in directories for found in _result_folders(directory)):
        try:
            runs.append(_load(folder))
        except InputError as error:
            faults.append(str(error))
    if not runs:
        raise InputError(faults[0])
    alike: dict[tuple[object, ...], list[StoredRun]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.on_testbed):
        # A testbed has a start-up time of its own, so its run goes beside those simulated with any.
        beside = [kind for kind in alike if run.on_testbed and _without_start_up(kind) == _kind(run)]
        for kind in beside or [_kind(run)]:
            alike[kind].append(run)
    experiments = [_experiment(part) for group in alike.values() for part in _by_input(group)]
    for experiment in experiments:
        experiment.apart = [
            f"{name} {value}"
            for name, value in experiment.settings.items()
            if name not in ("topology", "workload")
            and any(other.settings.get(name) != value for other in experiments)
        ]
    notes = [f"Left out, as unreadable: {_first_few(faults)}."] if faults else []
    if len(experiments) > 1:
        notes.append(f"The runs have {len(experiments)} unlike configurations, and each is drawn apart.")
    return sorted(experiments, key=lambda experiment: -len(experiment.runs)), notes


def _result_folders(directory: Path) -> list[Path]:
    if not directory.is_dir():
        raise InputError(f"{directory}: {'not a directory' if directory.exists() else 'no such directory'}")
    found = []
    for folder, below, files in os.walk(directory):
        below[:] = [name for name in below if not name.startswith(".")]
        if RUN_FILE in files:
            found.append(Path(folder).resolve())
    if not found:
        raise InputError(f"{directory}: holds no result of hire sweep or hire sim --out")
    return sorted(found)


def _load(folder: Path) -> StoredRun:
    result, stamp = load_result(folder), read_stamp(folder)
    if not isinstance(result.summary, dict) or not {"synthetic", "tasks"} <= result.summary.keys():
        raise InputError(f"{folder / RUN_FILE}: not a result of hire sim")
    return StoredRun(result, stamp, stamp.wanted_at if stamp else (folder / RUN_FILE).stat().st_mtime)


def _without_start_up(kind: tuple[object, ...]) -> tuple[object, ...]:
    return tuple(part for part in kind if not (isinstance(part, tuple) and part[0] == "start-up"))


def _kind(run: StoredRun) -> tuple[object, ...]:
    """A key that the runs of one experiment share.

    A trace is known by its name and its tasks, since its folder differs between machines. The tasks of a
    synthetic workload depend on the seed, and are left out.
    """
    summary = run.result.summary
    return None if summary["synthetic"] else summary["tasks"], *_settings(run).items()


def _settings(run: StoredRun) -> dict[str, str]:
    config = run.result.config
    files = " and ".join(path.name for path in config.trace)
    if run.result.summary["synthetic"]:
        files = f"the synthetic workload {files}" if files else "the built-in synthetic workload"
    words = {"topology": Path(config.topology).name, "workload": files}
    used = config.model_dump(exclude={"topology", "trace", *_VARIED})
    used["load"] = run.result.summary.get("load", config.load)
    for name, value in used.items():
        if name == "profile" and value:
            words[name] = ", ".join(Path(profile).name for profile in value)
        elif value != SimConfig.model_fields[name].default:
            text = (
                _time(value)
                if name in ("start", "duration", "warm_up", "fault_time", "think_time", "start_up")
                else Path(str(value)).name
            )
            words[name.replace("_", "-")] = text
    return words


def _time(seconds: float) -> str:
    unit, length = next(
        ((u, n) for u, n in (("h", 3600), ("min", 60)) if seconds % n == 0 < seconds), ("s", 1)
    )
    return f"{seconds / length:.10g} {unit}"


def _by_input(runs: list[StoredRun]) -> list[list[StoredRun]]:
    """Splits runs whose input files have one name but different content, which only a sweep records."""
    parts: dict[str | None, list[StoredRun]] = defaultdict(list)
    for run in runs:
        parts[run.stamp.inputs if run.stamp else None].append(run)
    return [runs] if len(parts.keys() - {None}) <= 1 else list(parts.values())


def _experiment(runs: list[StoredRun]) -> Experiment:
    latest = {run.cell: run for run in sorted(runs, key=lambda run: run.made_at)}
    experiment = Experiment(_settings(runs[0]), dict(sorted(latest.items())))
    experiment.notes += _remarks(experiment, superseded=len(runs) - len(latest))
    return experiment


def _remarks(experiment: Experiment, superseded: int) -> Iterator[str]:
    if experiment.synthetic:
        yield "The workload is synthetic: these figures do not come from a real trace."
    testbeds = (run.result.summary.get("testbed") for run in experiment.runs.values())
    if setups := sorted({"switch {switch}, net {net}".format_map(each) for each in testbeds if each}):
        yield f"Runs marked{TESTBED} were measured on packets ({'; '.join(setups)}). Others are simulated."
    if len(experiment.seeds) == 1:
        yield "There is one seed, so there are no confidence bands."
    whole = list(product(experiment.policies, experiment.setups, experiment.mus, experiment.seeds))
    missing = [
        "{}, {}, mu {:g}, seed {}".format(*cell) for cell in whole if GridCell(*cell) not in experiment.runs
    ]
    if missing:
        yield f"Missing: {len(missing):,} of the grid's {len(whole):,} runs ({_first_few(missing)})."
    if superseded:
        yield f"Earlier results of the same runs, left out: {superseded:,}."
    yield from _mixed_code(list(experiment.runs.values()))


def _mixed_code(runs: list[StoredRun]) -> Iterator[str]:
    stamps = [(run.result.config.policy, run.stamp) for run in runs if run.stamp]
    releases = {run.result.hire_version for run in runs}
    if len(releases) > 1 or len({stamp.code for _, stamp in stamps}) > 1:
        yield "These runs come from more than one version of HIRE or of its libraries."
    codes: dict[str, set[str]] = defaultdict(set)
    for policy, stamp in stamps:
        codes[policy].add(stamp.policy_code)
    for policy, versions in codes.items():
        if len(versions) > 1:
            yield f"The runs of {policy} come from more than one version of its code."


def _first_few(items: Sequence[str]) -> str:
    more = f"; and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return "; ".join(items[:_MOST_NAMED]) + more
