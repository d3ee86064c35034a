"""`hire workload`: describe a trace, fit a model to it, and draw a new trace from a model."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hire.cli import options, tables
from hire.cli.options import flag
from hire.common.documents import fold
from hire.common.errors import HireWarning, InputError
from hire.common.units import parse_duration

if TYPE_CHECKING:
    from hire.sim.traces.base import Log

workload = typer.Typer(
    help="Describe a trace, fit a model to it, or draw a new trace.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Traces = Annotated[
    list[Path], typer.Argument(metavar="TRACE", help="SWF, tables of Alibaba's 2018 trace, or HIRE's CSV.")
]
TraceFormat = Annotated[str | None, flag("NAME", "Default: told from the content.", "--format")]
Start = Annotated[str | None, flag("TIME", "Take the jobs from this trace time on.")]
Duration = Annotated[str | None, flag("TIME", "Take the jobs that arrive within this time.")]
Eps = Annotated[
    float | None, flag("X", "DBSCAN's radius, in standard deviations. Default: 0.25, more for a short log.")
]
MinPoints = Annotated[int | None, flag("N", "The jobs within that radius that make a cluster. Default: 10.")]


@workload.command()
def analyze(
    traces: Traces,
    out: Annotated[
        Path | None, flag("DIR|FILE.html", "Write a page of plots; in a DIR, PDF and CSV files too.")
    ] = None,
    trace_format: TraceFormat = None,
    start: Start = None,
    duration: Duration = None,
    eps: Eps = None,
    min_points: MinPoints = None,
    keep_outliers: Annotated[bool, typer.Option("--keep-outliers", help="Remove no job.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Remove outliers, and report arrivals, bursts, cores, applications, run times and correlations."""
    from hire.sim.workload import analysis, summary

    _keep_inputs(out, traces)
    if keep_outliers and (eps is not None or min_points is not None):
        warnings.warn("--eps and --min-points have no effect with --keep-outliers", HireWarning, stacklevel=1)
    log = _read(traces, trace_format, start, duration)
    found = analysis.analyze(log, eps, min_points, keep_outliers, windowed=bool(start or duration))
    page = None
    if out is not None:
        from hire.sim.workload.page import write_analysis

        page = str(write_analysis(found, _names(traces), out))
    if as_json:
        options.print_json(found.report | {"page": page})
        return
    options.console.print(tables.facts(summary.facts(found.report)))
    for headings, rows in summary.tables(found.report):
        options.console.print("", tables.numbers(headings, rows))
    options.console.print(f"\nThe plots are in {page}" if page else "\nAdd --out DIR for the plots.")


@workload.command()
def fit(
    traces: Traces,
    out: Annotated[Path, flag("MODEL", "The YAML file to write; JSON if it ends so.")],
    trace_format: TraceFormat = None,
    start: Start = None,
    duration: Duration = None,
    drop_outliers: Annotated[
        bool, typer.Option("--drop-outliers", help="Leave out the jobs that `analyze` removes.")
    ] = False,
    eps: Eps = None,
    min_points: MinPoints = None,
    as_json: options.AsJson = False,
) -> None:
    """Learn a small, readable model of a trace."""
    from hire.sim.workload.analysis import without_outliers
    from hire.sim.workload.fit import fit_model
    from hire.sim.workload.model import save_model

    _keep_inputs(out, traces)
    if not drop_outliers and (eps is not None or min_points is not None):
        raise InputError("--eps and --min-points need --drop-outliers")
    log = _read(traces, trace_format, start, duration)
    usable = log.groups["job"].n_unique()
    if drop_outliers:
        log.groups = without_outliers(log.groups, eps, min_points)
    jobs = log.groups["job"].n_unique()
    save_model(fit_model(log, f"Fitted to {jobs:,} jobs of {_names(traces)}"), out)
    lines = [f"Skipped {rows:,} rows: {reason}" for reason, rows in log.skipped.items()]
    if drop_outliers:
        lines.append(f"Left out {usable - jobs:,} outliers")
    report = {"out": str(out), "jobs": jobs, "outliers": usable - jobs, "skipped": log.skipped}
    options.show(as_json, report, [*lines, f"The model of {jobs:,} jobs is in {out}"])


@workload.command()
def generate(
    out: Annotated[Path, flag("FILE", "SWF if it ends in .swf, else HIRE's CSV; .gz compresses.")],
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="Default: the built-in one.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=10**9, metavar="N", help="Draw this many jobs.")
    ] = None,
    start: Start = None,
    duration: Duration = None,
    load: Annotated[float, typer.Option(metavar="X", help="A factor on the rate at which jobs come.")] = 1,
    seed: options.Seed = 0,
    residents: Annotated[
        bool, typer.Option("--residents", help="Add the model's applications that never end.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Draw a synthetic trace from a model: so many jobs, or those of a stretch of time."""
    from hire.sim.workload.export import write_workload
    from hire.sim.workload.generator import WorkloadGenerator
    from hire.sim.workload.model import load_model
    from hire.sim.workload.summary import number, time_span

    _keep_inputs(out, [model] if model else [])
    if jobs and duration:
        raise InputError("give --jobs or --duration, not both")
    drawn = WorkloadGenerator(load_model(model), seed, load)
    report = write_workload(
        drawn, out, _time("--start", start), _time("--duration", duration), jobs, residents
    )
    work = f", work for {number(report['mean_busy_cores'])} cores" if report["span_s"] else ""
    line = f"{out} has {report['jobs']:,} synthetic jobs in {time_span(report['span_s'])}{work}"
    options.show(as_json, report, [line])


def _time(name: str, value: str | None) -> int | None:
    return None if value is None else options.parsed(name, value, parse_duration)


def _read(traces: Sequence[Path], trace_format: str | None, start: str | None, duration: str | None) -> "Log":
    from hire.sim.traces.formats import check_format
    from hire.sim.traces.log import read_log

    known = check_format(trace_format and str(fold(trace_format)))
    log = read_log(traces, known, _time("--start", start), _time("--duration", duration))
    if log.groups["gpu"].sum():
        warnings.warn("the column gpus is left out of analyses and models", HireWarning, stacklevel=1)
    if log.groups["traffic"].count():
        warnings.warn("traffic and services are left out of analyses and models", HireWarning, stacklevel=1)
    return log


def _names(traces: Sequence[Path]) -> str:
    return ", ".join(path.name for path in traces)


def _keep_inputs(out: Path | None, inputs: Sequence[Path]) -> None:
    if out is not None and out.is_file() and any(path.is_file() and path.samefile(out) for path in inputs):
        raise InputError(f"--out: {out} is the input, and would be lost")
