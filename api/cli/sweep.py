"""`hire sweep` and `hire report`: a grid of runs, and its figures."""

import shlex
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hire.cli import options
from hire.cli.options import flag
from hire.common.errors import HireError, InputError
from hire.common.units import counted

if TYPE_CHECKING:
    from rich.progress import Progress

    from hire.sim.sweep.grid import Grid
    from hire.sim.sweep.run import SweepRun, SweepStatus

_STATES = ("done", "reused", "failed", "pending")
_MOST_CAUSES = 10
_INTERRUPTED = 130


def sweep(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A grid file, or a shipped grid: quick, overnight or paper.")
    ],
    out: Annotated[
        Path | None, flag("DIR", "Where results go. Default: results/ and the grid's name.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=1024, metavar="N", help="Local runs at a time. Default: one a core."),
    ] = None,
    scheduler: Annotated[
        str | None, flag("ADDRESS", "Use this Dask cluster, such as tcp://HOST:8786.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Estimate the time, and write nothing.")] = False,
    again: Annotated[bool, typer.Option("--again", help="Reuse no result.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Run a grid of simulations. Stop it at any time: the same command goes on from there."""
    from hire.sim.sweep.grid import load_grid

    if scheduler and workers:
        raise InputError("--workers is for local runs; with --scheduler, the cluster's workers are used")
    grid = load_grid(file)
    out = out or Path("results", grid.name)

    from hire.sim.sweep.run import Sweep

    began = time.monotonic()
    job = Sweep(grid, out, again=again, dry_run=dry_run)
    interrupted = False
    try:
        with _stopping_cleanly(), options.progress_bar() as bar:
            job.run(scheduler, workers, _Display(bar, as_json).show)
    except KeyboardInterrupt:
        interrupted = True
    status, wall_s = job.status, time.monotonic() - began
    synthetic = not all(run.trace for run in grid.runs)
    if as_json:
        options.print_json(
            {"grid": grid.name, "out": str(out), "synthetic": synthetic} | _facts(grid, status, wall_s)
        )
    elif not dry_run or not status.count("pending"):
        counts = ", ".join(f"{status.count(state):,} {state}" for state in _STATES if status.count(state))
        _say(f"{counts} in {_duration(wall_s)}{', on a synthetic workload' if synthetic else ''}.")
        if interrupted:
            _say("Stopped." if again else "Stopped. The same command goes on from here.")
        elif status.count("done") or status.count("reused"):
            _say(f"Draw the figures with: hire report {shlex.quote(str(out))}")
    if interrupted:
        raise typer.Exit(_INTERRUPTED)
    if status.count("failed"):
        raise HireError(_failures(grid, status))


def report(
    directories: Annotated[
        list[Path], typer.Argument(metavar="DIR", help="Results of hire sweep or hire sim, at any depth.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the page and its files go.")] = Path(
        "report"
    ),
    baseline: Annotated[
        str | None,
        flag("POLICY", "Compare the others with it, seed by seed. Default: hire, or else the first."),
    ] = None,
    against: Annotated[
        str | None, flag("FLAG|OPTION", "What curves run along. Default: whatever has the most values.")
    ] = None,
    at: Annotated[
        str | None, flag("VALUE", "Where on the curves to name the winners. Default: the highest value.")
    ] = None,
    png: Annotated[bool, typer.Option("--png", help="Also write each figure as PNG.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Say which policy wins and draw the figures: one HTML page, with PDF, CSV and LaTeX files."""
    from hire.sim.report.write import write_report

    with options.progress_bar() as bar:
        task = bar.add_task("Drawing", total=1)
        written = write_report(
            directories, out, png, lambda share: bar.update(task, completed=share), baseline, against, at
        )
    lines = []
    for experiment in written["experiments"]:
        lines.append(f"{experiment['title']}: {counted(experiment['runs'], 'run')}")
        lines += [f"  {note}" for note in (*experiment["findings"], *experiment["notes"])]
    where = f"The report is {written['page']}, with a PDF and a CSV file of each figure beside it."
    options.show(as_json, written, [*lines, *written["notes"], where])


def _say(text: str) -> None:
    options.console.print(text, soft_wrap=True)


class _Display:
    """Shows a sweep's status: a bar on a terminal, and the estimate once."""

    def __init__(self, bar: "Progress", as_json: bool) -> None:
        self._bar = bar
        self._task = bar.add_task("", total=None)
        self._as_json = as_json
        self._said: set[str] = set()

    def show(self, status: "SweepStatus") -> None:
        total, pending = len(status.runs), status.count("pending")
        if status.cores == 0:
            self._once("idle", "The cluster has no workers. Waiting for one.")
        if status.estimate_s is None or status.left_s is None:
            self._bar.update(self._task, description="Timing each policy")
            return
        self._once(
            "estimate",
            f"{pending:,} of {counted(total, 'run')} to do: "
            f"about {_duration(status.estimate_s)} on {counted(status.cores or 1, 'core')}.",
        )
        failed = f", {status.count('failed'):,} failed" if status.count("failed") else ""
        self._bar.update(
            self._task,
            total=total,
            completed=total - pending + sum(status.under_way.values()),
            description=f"{total - pending:,} of {total:,} runs{failed}, {_duration(status.left_s)} left",
        )

    def _once(self, topic: str, text: str) -> None:
        if topic in self._said:
            return
        self._said.add(topic)
        if not self._as_json and not options.console.is_terminal:
            _say(text)
        elif not self._as_json or not self._bar.disable:
            self._bar.console.print(text)


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """SIGTERM counts as Ctrl-C, and a second one does not break into the clearing up."""
    stops = (signal.SIGINT, signal.SIGTERM)

    def stop(*_: object) -> None:
        for number in stops:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    handlers = {number: signal.signal(number, stop) for number in stops}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _facts(grid: "Grid", status: "SweepStatus", wall_s: float) -> dict[str, object]:
    from hire.sim.sweep.axes import AXES

    return {
        "total": len(status.runs),
        **{state: status.count(state) for state in _STATES},
        "cores": status.cores,
        "estimate_s": status.estimate_s and round(status.estimate_s, 1),
        "wall_s": round(wall_s, 1),
        "runs": [
            run.config.model_dump(include=set(AXES))
            | {"varied": grid.varied(run.config)}
            | {"state": run.state, "directory": str(run.directory), "error": run.error}
            for run in status.runs
        ],
    }


def _failures(grid: "Grid", status: "SweepStatus") -> str:
    by_cause: dict[str | None, list[SweepRun]] = {}
    for run in status.runs:
        if run.state == "failed":
            by_cause.setdefault(run.error, []).append(run)
    lines = [f"{status.count('failed'):,} of {counted(len(status.runs), 'run')} failed"]
    for cause, (run, *others) in list(by_cause.items())[:_MOST_CAUSES]:
        cell = f"{run.config.policy}, {run.config.switches}, mu {run.config.mu:g}, seed {run.config.seed}"
        cell += "".join(f", {name} {value}" for name, value in grid.varied(run.config).items() if value != {})
        more = f" and {len(others):,} more" if others else ""
        lines.append(f"  {cell}{more}: {cause}" + (f" (see {run.log})" if run.log else ""))
    return "\n".join(lines)


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"
