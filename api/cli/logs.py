"""`hire logs`: what a request's containers have printed."""

import sys
from typing import Annotated

import typer

from hire.cli import options
from hire.common.errors import InputError
from hire.common.types import Json
from hire.common.units import format_size
from hire.controlplane.daemon.remote import Remote


def labelled(status: Json, composite: str = "") -> bool:
    """Whether lines must say whose they are, because the request or composite has several containers."""
    chosen = (each for name, each in status["composites"].items() if composite in ("", name))
    return sum(len(each["containers"]) for each in chosen) > 1


def print_entry(entry: Json, label: bool, request: str = "") -> None:
    name = f"{request}{'/' if request else ''}{entry['composite']}[{entry['rank']}]"
    if dropped := entry["dropped_bytes"]:
        print(f"hire: {format_size(dropped)} of the log of {name} are no longer kept", file=sys.stderr)
    lines = entry["text"].removesuffix("\n").split("\n")
    text = "".join(f"{name} | {line}\n" for line in lines) if label else entry["text"]
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


def logs(
    name: Annotated[str, typer.Argument(metavar="REQUEST[/COMPOSITE]")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the request ends.")] = False,
    state: options.StateFolder = options.DEFAULT_STATE,
    as_json: options.AsJson = False,
) -> None:
    """Show what a request's containers have printed."""
    if follow and as_json:
        raise InputError("--json prints one document, so it cannot --follow")
    remote, (request, _, composite) = Remote(state), name.partition("/")
    if as_json:
        options.print_json({"entries": list(remote.logs(name))})
        return
    label = labelled(remote.request(request), composite)
    for entry in remote.logs(name, follow):
        print_entry(entry, label)
