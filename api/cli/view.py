"""`hire view`: the live page's view of a run that is over."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from hire.cli import options
from hire.common.errors import InputError
from hire.common.units import counted, parse_duration


def view(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A recording, or a result of `hire sim`.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path("view.html"),
    start: Annotated[
        str | None, options.flag("TIME", "Of a result: show from this time of the trace.")
    ] = None,
    duration: Annotated[str | None, options.flag("TIME", "Of a result: show only so long.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a recording or a simulated run as one HTML file, with the live page's view and timeline."""
    from hire.view import document

    start_ms, duration_ms = (
        None if given is None else options.parsed(flag, given, parse_duration)
        for flag, given in (("--start", start), ("--duration", duration))
    )
    document.check_target(out)
    if path.is_dir():
        from hire.view.simulated import simulated_run

        run = simulated_run(path, start_ms, duration_ms)
    elif start or duration:
        raise InputError("--start and --duration are for a result of `hire sim`; a recording is shown whole")
    else:
        from hire.view.recorded import recorded_run

        # What a user's policy prints must not mix with the report.
        with redirect_stdout(sys.stderr):
            run = recorded_run(path)
    document.write(run, out)
    report = {"page": str(out), "moments": len(run.moments), "note": run.note or None}
    options.show(
        as_json, report, filter(None, (run.note, f"Wrote {out}, with {counted(len(run.moments), 'moment')}."))
    )
