"""Commands that work with a running controller."""

from pathlib import Path
from typing import Annotated

import typer

from hire.cli import options, tables
from hire.common.errors import InputError
from hire.common.units import parse_duration
from hire.controlplane.daemon.remote import Remote

Name = Annotated[str, typer.Argument(metavar="NAME", help="A request.")]
Composite = Annotated[str, typer.Argument(metavar="REQUEST/COMPOSITE")]


def submit(
    requests: Annotated[list[Path], typer.Argument(metavar="REQUEST", help="YAML or JSON files.")],
    wait: Annotated[str, typer.Option(metavar="TIME", help="How long to wait for each to settle.")] = "30s",
    state: options.StateFolder = options.DEFAULT_STATE,
    as_json: options.AsJson = False,
) -> None:
    """Hand requests to the controller. If one of the files is bad, none is submitted."""
    remote, seconds = Remote(state), options.parsed("--wait", wait, parse_duration) / 1000
    sources: dict[str, Path] = {}
    for path in requests:
        other = sources.setdefault(remote.check(path)["name"], path)
        if other.read_bytes() != path.read_bytes():
            raise InputError(f"{path}: its request has the same name as that of {other}")
    document = {"requests": [remote.submit(path, seconds) for path in sources.values()]}
    options.show(as_json, document, tables.report(document))


def cancel(
    names: Annotated[list[str], typer.Argument(metavar="NAME", help="Requests.")],
    state: options.StateFolder = options.DEFAULT_STATE,
    as_json: options.AsJson = False,
) -> None:
    """Remove requests and free all that they hold."""
    remote, names = Remote(state), list(dict.fromkeys(names))
    for name in names:
        remote.request(name)
    for name in names:
        remote.cancel(name)
    options.show(as_json, {"cancelled": names}, [f"Cancelled {', '.join(names)}."])


def status(state: options.StateFolder = options.DEFAULT_STATE, as_json: options.AsJson = False) -> None:
    """Show the requests, the ledger, and what each instance really uses."""
    document = Remote(state).status()
    options.show(as_json, document, tables.report(document))


def drain(
    switch: Annotated[str, typer.Argument(metavar="SWITCH")],
    undo: Annotated[bool, typer.Option("--undo", help="Let it take instances again.")] = False,
    state: options.StateFolder = options.DEFAULT_STATE,
    as_json: options.AsJson = False,
) -> None:
    """Move every instance off a switch, with its data, and keep new ones off it."""
    remote = Remote(state)
    remote.drain(switch, not undo)
    document = remote.status(wait=60)
    options.show(as_json, document, tables.report(document))


def dump(
    composite: Composite, state: options.StateFolder = options.DEFAULT_STATE, as_json: options.AsJson = False
) -> None:
    """Read an instance's records from its switches."""
    document = Remote(state).dump(composite)

    def text(digits: str) -> str:
        raw = bytes.fromhex(digits).rstrip(b"\0")
        return raw.decode() if raw.isascii() and raw.decode().isprintable() else f"0x{raw.hex()}"

    rows = [
        (switch, record.get("slot", "summary"), text(record["key"]), text(record["value"]), record["version"])
        for switch, held in document["switches"].items()
        for record in (held["summary"], *held["records"])
    ]
    options.show(as_json, document, [tables.table("Switch", "Slot", "Key", "Value", "Version", rows=rows)])


def give_up(
    composite: Composite, state: options.StateFolder = options.DEFAULT_STATE, as_json: options.AsJson = False
) -> None:
    """Stop waiting for the silent machines that may hold a composite's data. It restarts without that."""
    Remote(state).give_up(composite)
    options.show(as_json, {"given_up": composite}, [f"{composite} no longer waits for its data."])


def reset(
    composite: Composite, state: options.StateFolder = options.DEFAULT_STATE, as_json: options.AsJson = False
) -> None:
    """Clear an instance's records on its switches. What its servers hold stays."""
    Remote(state).reset(composite)
    options.show(as_json, {"reset": composite}, [f"Reset {composite}."])
