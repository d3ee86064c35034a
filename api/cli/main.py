"""The entry point: wires up the commands and turns errors into one message and an exit status."""

import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from hire.cli import demo, hosts, machine, plan, profile, requests, sim, sweep, up, workload
from hire.common.errors import HireError, InputError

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


COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.demo,
    "doctor": machine.doctor,
    "plan": plan.plan,
    "sim": sim.sim,
    "sweep": sweep.sweep,
    "report": sweep.report,
    "profile": profile.profile,
    "up": up.up,
    "down": up.down,
    "submit": requests.submit,
    "cancel": requests.cancel,
    "status": requests.status,
    "explain": requests.explain,
    "drain": requests.drain,
    "dump": requests.dump,
    "reset": requests.reset,
    "exec": hosts.run_on_host,
    "shell": hosts.shell,
    "prompt": hosts.prompt,
    "fault": hosts.fault,
    "replay": plan.replay,
    "build": machine.build,
}
for name, command in COMMANDS.items():
    app.command(name)(command)
app.add_typer(workload.workload, name="workload")


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # So that being told to end cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="hire")
    except (InputError, HireError) as error:
        print(f"hire: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
