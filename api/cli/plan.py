"""`hire plan` and `hire replay`: the live scheduler with no switch involved."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from hire.cli import options, tables
from hire.common.errors import HireError, InputError
from hire.common.units import counted
from hire.scheduler.defaults import DEFAULT_POLICY


def plan(
    requests: Annotated[list[Path], typer.Argument(metavar="REQUEST", help="YAML or JSON files.")],
    topology: Annotated[str, options.TOPOLOGY] = "fat-tree:4",
    compstore: options.CompStoreFile = None,
    policy: options.PolicyName = DEFAULT_POLICY,
    option: options.PolicyOptions = None,
    switches: options.Switches = "homogeneous",
    seed: options.Seed = 0,
    preset: options.PresetName = None,
    explain: Annotated[bool, typer.Option("--explain", help="Also say why, as `hire explain` does.")] = False,
    as_json: options.AsJson = False,
) -> None:
    """Place requests in the order given, each until it settles."""
    from hire.planning import planned
    from hire.scheduler.live import explanation, report

    # What a user's policy prints must not mix with the report.
    with redirect_stdout(sys.stderr):
        scheduler = planned(
            requests, topology, compstore, options.policy_choice(policy, option), switches, seed, preset
        )
    document = report.report(scheduler)
    shown = [*tables.report(document)]
    if explain:
        document["requests"] = [
            explanation.explain(scheduler, ticket) for ticket in scheduler.requests.values()
        ]
        shown += [part for request in document["requests"] for part in ("", *tables.explanation(request))]
    options.show(as_json, document, shown)


def replay(
    recording: Annotated[Path, typer.Argument(metavar="FILE", help="What `hire up --record` wrote.")],
    as_json: options.AsJson = False,
) -> None:
    """Play a recorded live run in simulated time, and check that every round places the same."""
    from hire.scheduler.live import recording as recordings
    from hire.scheduler.live import report

    try:
        with recording.open(encoding="utf-8-sig", errors="replace") as lines, redirect_stdout(sys.stderr):
            played = recordings.replay(lines)
    except OSError as error:
        raise InputError(f"{recording}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{recording}: {error}") from None
    document = report.report(played.scheduler)
    document |= {"rounds": played.rounds, "placements": played.placements, "differences": played.differences}
    document |= {
        "moves": played.moves,
        "changed_policies": played.changed_policies,
        "unchecked_rounds": played.unchecked_rounds,
    }
    counts = {"round": played.rounds, "placement": played.placements, "move": played.moves}
    if played.unchecked_rounds < played.rounds:
        counts["difference"] = len(played.differences)
    verdict = [", ".join(counted(number, noun) for noun, number in counts.items()) + "."]
    changed = f"the policy {' and '.join(played.changed_policies)} has changed since this was recorded"
    if played.unchecked_rounds:
        taken = counted(played.unchecked_rounds, "round")
        verdict.append(
            f"Note: {changed}, so the decisions of {taken} are shown as recorded, and not checked."
        )
    elif played.changed_policies:
        verdict.append(f"Note: {changed}.")
    options.show(as_json, document, [*tables.report(document), "", *verdict])
    if played.differences:
        first = f"the replay differs from the recording, first at line {played.differences[0]['line']}"
        raise HireError(f"{first}; {changed}" if played.changed_policies else first)
