"""Wires up the commands and turns errors into one message and an exit status."""

import os
import pkgutil
import signal
import sys
import warnings
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

import typer

from hire.cli import workload
from hire.common.errors import HireError, HireWarning, InputError
from hire.common.platforms import missing_unix, require

_usual_format = warnings.formatwarning

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("hire-inc"))
        raise typer.Exit


@app.callback()
def hire(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """HIRE schedules servers and programmable switches together, live or in simulation."""


COMMANDS = {
    "demo": "demo:demo",
    "bench": "bench:bench",
    "example": "example:example",
    "doctor": "machine:doctor",
    "plan": "plan:plan",
    "sim": "sim:sim",
    "policies": "policies:policies",
    "sweep": "sweep:sweep",
    "report": "sweep:report",
    "profile": "profile:profile",
    "run": "run:run",
    "up": "up:up",
    "down": "up:down",
    "submit": "requests:submit",
    "cancel": "requests:cancel",
    "status": "requests:status",
    "page": "up:page",
    "logs": "logs:logs",
    "explain": "explain:explain",
    "drain": "requests:drain",
    "dump": "requests:dump",
    "reset": "requests:reset",
    "give-up": "requests:give_up",
    "exec": "hosts:run_on_host",
    "redis": "redis:redis",
    "shell": "hosts:shell",
    "prompt": "hosts:prompt",
    "fault": "hosts:fault",
    "net": "net:net",
    "switch": "net:switch",
    "compile": "net:compile_sources",
    "replay": "plan:replay",
    "view": "view:view",
    "build": "machine:build",
}
"""Each command's module in `hire.cli`, and its function."""
PORTABLE = (
    "example",
    "doctor",
    "plan",
    "sim",
    "policies",
    "sweep",
    "report",
    "profile",
    "replay",
    "explain",
    "view",
)
"""These run on any system. The others' modules are not even loaded without Unix."""


def _refusal(name: str) -> Callable[[], None]:
    def refuse() -> None:
        """Not on this system: it needs Linux or macOS."""
        require(name, missing_unix())

    return refuse


for name, command in COMMANDS.items():
    if name in PORTABLE or not missing_unix():
        app.command(name)(pkgutil.resolve_name(f"hire.cli.{command}"))
    else:
        any_arguments = {"allow_extra_args": True, "ignore_unknown_options": True}
        app.command(name, context_settings=any_arguments)(_refusal(name))
app.add_typer(workload.workload, name="workload")


def _format_warning(message: Warning | str, category: type[Warning], *place: Any) -> str:
    return (
        f"hire: {message}\n"
        if issubclass(category, HireWarning)
        else _usual_format(message, category, *place)
    )


def main() -> None:
    warnings.formatwarning = _format_warning  # type: ignore[assignment]
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # So that being told to end cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="hire")
    except (InputError, HireError) as error:
        print(f"hire: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except PermissionError as error:
        sys.exit(f"hire: {error.filename}: {error.strerror}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
