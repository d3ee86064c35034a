"""`hire profile`: how a program's performance depends on its limits and on its neighbours."""

import re
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hire.cli import options
from hire.cli.options import flag
from hire.cli.tables import table
from hire.common.documents import PlacedError, validate
from hire.common.errors import InputError
from hire.common.types import Json
from hire.common.units import parse_duration

if TYPE_CHECKING:
    from hire.scheduler.profiles.profile import Profile

MOST_LEVELS = 50

# For each way to use the command, the flags that mean nothing to it.
_RUNNING = ("--grid", "--repeats", "--timeout", "--pressure")
_UNUSED = {
    "--pressure": ("--grid",),
    "--history": ("a command", *_RUNNING),
    "--from": (*_RUNNING, "--latency", "--throughput"),
}


def profile(
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND", show_default=False)] = None,
    grid: Annotated[
        list[str] | None,
        flag("cpu=0.5,1", "Limit only this resource, at these levels or automatic ones. Repeatable."),
    ] = None,
    predict: Annotated[
        list[str] | None, flag("cpu=0.5,disk=20MB/s", "Predict performance under these limits. Repeatable.")
    ] = None,
    pressure: Annotated[
        bool,
        typer.Option("--pressure", help="Learn the slowdown beside stress-ng, instead of trying limits."),
    ] = False,
    history: Annotated[Path | None, flag("CSV", "Learn the slowdown from monitoring; run nothing.")] = None,
    base: Annotated[
        str | None, flag("PROFILE", "Show this file or built-in profile, or add to it.", "--from")
    ] = None,
    throughput: Annotated[
        str | None, flag("PATTERN", "Performance is the number printed after this; or a column of the CSV.")
    ] = None,
    latency: Annotated[str | None, flag("PATTERN", "The same, for a number that is better when low.")] = None,
    repeats: Annotated[
        int | None, typer.Option(min=1, max=20, metavar="N", help="Runs of each setting. Default: 2.")
    ] = None,
    timeout: Annotated[
        str | None, flag("TIME", "For one run. Default: 5m, and under limits ten times the usual.")
    ] = None,
    name: Annotated[str | None, flag("NAME", "Default: that of --out, or of the command.", "--name")] = None,
    latency_critical: Annotated[
        bool, typer.Option("--latency-critical", help="Mark the program as one to protect.")
    ] = False,
    out: Annotated[Path | None, flag("FILE", "Save the profile as YAML; JSON if it ends so.")] = None,
    plot: Annotated[Path | None, flag("FILE", "Draw it as PNG, PDF or SVG.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure a program's sensitivity to CPU, memory, disk and network, or its slowdown beside others."""
    from hire.common.limits import LIMITED, parse_levels, parse_limits
    from hire.profiler import files, studies
    from hire.profiler.report import report
    from hire.profiler.running import Command, Metric
    from hire.scheduler.profiles.profile import load_profile

    ways = {"a command": command, "--pressure": pressure, "--history": history, "--from": base}
    for_runs = {"--grid": grid, "--repeats": repeats, "--timeout": timeout}
    _check_flags({**ways, **for_runs, "--latency": latency, "--throughput": throughput})
    files.check_outputs(out, plot, history)
    levels = options.parsed("--grid", ",".join(grid or LIMITED), parse_levels)
    if any(len(each) > MOST_LEVELS for each in levels.values()):
        raise InputError(f"--grid: a resource can have at most {MOST_LEVELS} levels")
    points = [options.parsed("--predict", text, parse_limits) for text in predict or ()]
    timeout_s = options.parsed("--timeout", timeout, parse_duration) / 1000 if timeout else None
    if timeout_s == 0:
        raise InputError("--timeout: should be more than 0")
    metric = Metric(pattern, bool(throughput)) if (pattern := throughput or latency) else None
    program = Command(tuple(command or ()), metric, timeout_s)
    start = load_profile(base) if base else _blank(out or history or Path(program.command[0]), str(program))
    start = _renamed(start, name).model_copy(update={"latency_critical": True} if latency_critical else {})

    limiting = bool(command) and not pressure
    files.check_nothing_is_lost(out, start, "interference" if limiting else "surface")
    if command:
        program.check()
        if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # so that a closed terminal cleans up too
            signal.signal(signal.SIGHUP, signal.default_int_handler)
    known = levels if limiting else start.surface.uses if start.surface else {}
    for resource in (resource for point in points for resource in point if resource not in known):
        raise InputError(f"--predict: the program is not measured under limits on {resource}")

    with options.progress.status("Starting") as status:
        if history:
            study = studies.from_history(start, history, metric)
        elif pressure:
            study = studies.under_pressure(start, program, repeats or 2, status.update)
        elif limiting:
            study = studies.under_limits(start, program, levels, repeats or 2, status.update)
        else:
            study = studies.Study(start)
    files.save(study.profile, out, plot)
    found = report(study, points) | {"out": out and str(out), "plot": plot and str(plot)}
    options.show(as_json, found, _summary(found))


def _check_flags(given: dict[str, object]) -> None:
    if not any(given[way] for way in ("a command", "--history", "--from")):
        raise InputError("give a command, as in `hire profile -- gzip -c FILE`, or --history, or --from")
    if given["--latency"] and given["--throughput"]:
        raise InputError("give --latency or --throughput, not both")
    way = next(way for way in ("--history", "a command", "--from") if given[way])
    way = "--pressure" if way == "a command" and given["--pressure"] else way
    for extra in filter(given.get, _UNUSED.get(way, ())):
        raise InputError(
            f"{extra} needs a command" if way == "--from" else f"give {way} or {extra}, not both"
        )


def _blank(namesake: Path, about: str) -> "Profile":
    from hire.scheduler.profiles.profile import Profile

    name = re.sub(r"[^\w.\-]+", "-", namesake.stem, flags=re.ASCII).strip(".-")[:63]
    return Profile(name=name or "program", about=about.encode(errors="replace").decode())


def _renamed(start: "Profile", name: str | None) -> "Profile":
    try:
        return start.model_copy(update={"name": validate(type(start), {"name": name or start.name}).name})
    except PlacedError as error:
        raise InputError(f"--name: {error.cause}") from None


def _surface_summary(surface: Json) -> Iterator[object]:
    from hire.common.limits import show

    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in surface["outcomes"].items())
    yield f"\nFrom {surface['source']}; runs: {outcomes}"
    rows = [
        (
            place,
            rank["resource"],
            *(show(rank["resource"], rank[key]) if rank[key] else "none" for key in ("uses", "needs")),
            f"{rank['sensitivity']:.2f}",
        )
        for place, rank in enumerate(surface["ranking"], 1)
    ]
    yield table("Rank", "Resource", "Uses", "Needs for 90%", "Sensitivity", rows=rows)
    if surface["error"] is not None:
        yield f"Cross-validated error of performance: {surface['error']:.3f}"
    if surface["noise"] is not None:
        yield f"Noise of the runs with no limit: {surface['noise']:.3f}"


def _interference_summary(interference: Json) -> Iterator[object]:
    from hire.profiler.report import PRESSURES

    yield f"\nFrom {interference['source']}; slowdown under pressure on one resource"
    rows = [
        (
            resource,
            *([f"{factor:.2f}" for factor in interference["slowdown"].get(resource, {}).values()] or "----"),
            f"{exerts:.0%}",
        )
        for resource, exerts in interference["exerts"].items()
    ]
    yield table("Resource", *(f"At {level:.0%}" for level in PRESSURES), "It exerts", rows=rows)
    if errors := interference["errors"]:
        scores = ", ".join(f"{model.replace('_', ' ')} {error:.1%}" for model, error in errors.items())
        yield f"Cross-validated error: {scores}. Chosen: {interference['model']}"


def _summary(found: Json) -> Iterator[object]:
    from hire.common.limits import show_limits

    critical = " (latency-critical)" if found["latency_critical"] else ""
    yield f"{found['name']}{critical}: {found['about']}".removesuffix(": ")
    if found["surface"]:
        yield from _surface_summary(found["surface"])
    for each in found["predictions"]:
        caveat = ", below the limits tried" if each["extrapolated"] else ""
        yield f"Predicted performance with {show_limits(each['limits'])}: {each['performance']:.2f}{caveat}"
    if found["interference"]:
        yield from _interference_summary(found["interference"])
    remarks = [
        *(
            f"Not applied, {name}: {lack['problem']}\n  fix: {lack['fix']}"
            for name, lack in found["not_applied"].items()
        ),
        *found["notes"],
        *(f"Wrote {found[key]}" for key in ("out", "plot") if found[key]),
    ]
    if remarks:
        yield "\n" + "\n".join(remarks)
