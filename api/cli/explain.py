"""`hire explain`: of a live request, or of a job of a simulated run."""

from pathlib import Path
from typing import Annotated

import typer

from hire.cli import options, tables
from hire.common.platforms import missing_unix, require


def explain(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A request, or with --result a job.")],
    result: Annotated[Path | None, options.flag("DIR", "What `hire sim --detail --out` wrote.")] = None,
    state: options.StateFolder = options.DEFAULT_STATE,
    as_json: options.AsJson = False,
) -> None:
    """Say why a request or a simulated job went where it did, waits, or fell back to servers."""
    if result is not None:
        _explain_job(name, result, as_json)
        return
    require("explain", missing_unix())
    from hire.controlplane.daemon.remote import Remote

    document = Remote(state).explain(name)
    options.show(as_json, document, tables.explanation(document))


def _explain_job(job: str, result: Path, as_json: bool) -> None:
    from hire.sim.results.store import load_result
    from hire.sim.results.story import job_story, seconds

    story = job_story(load_result(result), job)
    rows = [(f"+{seconds(e['time_ms'] - story['arrival_ms'])}", e["text"]) for e in story["events"]]
    events = ["", tables.table("After its arrival", "Event", rows=rows)] if rows else []
    options.show(as_json, story, [*story["summary"], *events])
