"""`hire view`: the live page's view of a run that is over."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from hire.cli import options
from hire.common.units import counted


def view(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A recording.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path("view.html"),
    as_json: options.AsJson = False,
) -> None:
    """Write a recording as one HTML file, with the live page's view and timeline."""
    from hire.view import document
    from hire.view.recorded import recorded_run

    document.check_target(out)
    # What a user's policy prints must not mix with the report.
    with redirect_stdout(sys.stderr):
        run = recorded_run(path)
    document.write(run, out)
    report = {"page": str(out), "moments": len(run.moments), "note": run.note or None}
    options.show(
        as_json, report, filter(None, (run.note, f"Wrote {out}, with {counted(len(run.moments), 'moment')}."))
    )
