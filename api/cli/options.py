"""Flags that several commands share, and how a command prints."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from rich.console import Console

from hire.common.documents import fold
from hire.common.errors import InputError

if TYPE_CHECKING:
    from rich.progress import Progress

    from hire.scheduler.framework.loading import PolicyChoice
    from hire.topologies.speeds import Shaping

T = TypeVar("T")


def flag(metavar: str, help: str, *names: str) -> Any:
    """An option that takes a value, and whose help states its default if it has one."""
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
CompStoreFile = Annotated[
    Path | None,
    typer.Option("--compstore", metavar="FILE", help="Templates, services and switch types to add."),
]
TOPOLOGY = typer.Option(
    "--topology", metavar="T", help="fat-tree:K, leaf-spine:LEAVES,SPINES,HOSTS, a ready name or a file."
)
Bandwidth = Annotated[
    str | None,
    flag("RATE", "Of each link, such as 5Mbit. Default: the topology's, or no limit.", "--bandwidth"),
]
Oversubscription = Annotated[
    str | None,
    flag("RATIO", "A rack's bandwidth to its servers over that of its uplinks.", "--oversubscription"),
]
Delay = Annotated[str | None, flag("TIME", "Of each link, one way, such as 2ms.", "--delay")]
PolicyName = Annotated[
    str,
    typer.Option(
        "--policy", metavar="NAME|FILE", help="One of `hire policies`, or mine.py, or mine.py:Class."
    ),
]
PolicyOptions = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="KEY=VALUE", help="An option of the policy; repeatable."),
]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Fixes every random draw.")]
Switches = Annotated[
    str, typer.Option(metavar="homogeneous|random2", help="With random2, each switch supports two services.")
]
PresetName = Annotated[
    str | None, typer.Option("--preset", metavar="paper", help="Take the published simulator's figures.")
]

StateFolder = Annotated[
    Path,
    typer.Option(
        "--state", metavar="DIR", envvar="HIRE_STATE", help="Holds the journal and the API's socket."
    ),
]
SwitchKind = Annotated[str, typer.Option("--switch", metavar="auto|bmv2|builtin", help="The switch.")]
NetKind = Annotated[str, typer.Option("--net", metavar="auto|mininet|local", help="The network.")]
ProgramFolder = Annotated[
    Path | None, typer.Option("--program", metavar="DIR", help="What `hire build` made.")
]
PcapFolder = Annotated[
    Path | None, typer.Option("--pcap", metavar="DIR", help="Capture each switch's packets.")
]

DEFAULT_STATE = Path(".hire")

console = Console(markup=False, highlight=False, emoji=False)
"""Prints users' text as text."""
progress = Console(stderr=True, markup=False, highlight=False, emoji=False)
"""Its live displays appear only on a terminal."""


def progress_bar() -> "Progress":
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    return Progress(
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TextColumn("{task.description}", markup=False),
        console=progress,
        transient=True,
        redirect_stdout=False,
        disable=not progress.is_terminal,
    )


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2, allow_nan=False), flush=True)


def show(as_json: bool, report: object, parts: Iterable[object]) -> None:
    """Prints the report itself, or else the parts, which say the same to a person."""
    if as_json:
        print_json(report)
    else:
        for part in parts:
            console.print(part, soft_wrap=isinstance(part, str))


def key_values(pairs: Iterable[str] | None, flag: str = "--option") -> dict[str, str]:
    """Of a repeatable flag."""
    given: dict[str, str] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{flag}: write KEY=VALUE, not {pair!r}")
        if (key := str(fold(key))) in given:
            raise InputError(f"{flag}: {key} is given twice")
        given[key] = value
    return given


def policy_choice(policy: str, pairs: Iterable[str] | None) -> "PolicyChoice":
    from hire.scheduler.framework.loading import PolicyChoice

    return PolicyChoice(policy, key_values(pairs))


def shaping(bandwidth: str | None, oversubscription: str | None, delay: str | None) -> "Shaping":
    """Of the flags with these names, for `Topology.shaped`."""
    from hire.topologies.speeds import Shaping

    try:
        return Shaping.from_flags(bandwidth, oversubscription, delay)
    except InputError as error:
        raise InputError(f"--{error}") from None


def chart_file(path: Path) -> Path:
    """Of `--chart`."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf") or path.is_dir():
        raise InputError(f"--chart: name a .png, .svg or .pdf file, not {path}")
    return path


def parsed(flag: str, value: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(value)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None
