"""Commands that reach into a running testbed: its hosts, its switches and its faults."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from hire.cli import options
from hire.common.errors import HireError, InputError, unknown
from hire.common.files import cache_folder
from hire.common.types import Json

SHELL_VARIABLE = "HIRE_SHELL_PYTHON"
SHELL_PACKAGE = "p4runtime-shell==0.0.6"


def run_on_host(
    host: Annotated[str, typer.Argument(metavar="HOST")],
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND")],
    state: options.StateFolder = options.DEFAULT_STATE,
) -> None:
    """Run a program on a testbed host, where `hire.open_composite` works. Exits as the program does."""
    from hire.cluster import connect

    testbed = connect(state).testbed
    raise typer.Exit(testbed.run(host, command))


def prompt(state: options.StateFolder = options.DEFAULT_STATE) -> None:
    """Open Mininet's prompt on the running testbed."""
    from hire.cluster import connect
    from hire.testbed.prompt import run_prompt

    run_prompt(connect(state).testbed)


def fault(
    target: Annotated[
        list[str], typer.Argument(metavar="MACHINE [MACHINE]", help="One, or a link's two ends.")
    ],
    undo: Annotated[bool, typer.Option("--undo", help="Bring it back. A killed switch is empty.")] = False,
    pause: Annotated[
        bool, typer.Option("--pause", help="Only stall the switch, or the host's server tasks.")
    ] = False,
    state: options.StateFolder = options.DEFAULT_STATE,
) -> None:
    """Kill or pause a switch or a host of the testbed, or cut a link."""
    from hire.cluster import connect

    cluster, network = connect(state), _network(state)
    switches, machines = network["switches"], [*network["switches"], *network["hosts"]]
    for name in target:
        if name not in machines:
            raise InputError(unknown("machine", name, machines))
    match target:
        case [name] if pause:
            (cluster.testbed.pause_switch if name in switches else cluster.testbed.pause_tasks)(
                name, not undo
            )
        case _ if pause:
            raise InputError("--pause takes one switch or host")
        case [name]:
            (cluster.testbed.set_switch if name in switches else cluster.testbed.set_host)(name, up=undo)
        case [a, b] if any(x in switches and y in switches[x]["ports"] for x, y in ((a, b), (b, a))):
            cluster.testbed.set_link(a, b, up=undo)
        case _:
            raise InputError(f"there is no link {' - '.join(target)}")
    options.console.print(f"{' - '.join(target)} is {'up' if undo else 'paused' if pause else 'down'}.")


def shell(
    switch: Annotated[str, typer.Argument(metavar="SWITCH")],
    state: options.StateFolder = options.DEFAULT_STATE,
) -> None:
    """Open p4runtime-shell on a switch, as a backup client: it reads, and the controller stays in charge."""
    switches = _network(state)["switches"]
    if switch not in switches:
        raise InputError(unknown("switch", switch, switches))
    access, python = switches[switch], os.environ.get(SHELL_VARIABLE) or _install_shell()
    command = [python, "-m", "p4runtime_sh", f"--grpc-addr={access['address']}"]
    # Two shells on one switch need different election ids.
    command += [f"--device-id={access['device-id']}", f"--election-id=0,{os.getpid()}"]
    if tls := access.get("tls"):
        flags = {"ca": "cacert", "cert": "cert", "key": "private-key"}
        command += ["--ssl", *(f"--{flag}={tls[key]}" for key, flag in flags.items() if key in tls)]
    try:
        os.execvp(python, command)
    except OSError as error:
        raise HireError(f"{python}: {error.strerror}") from None


def _network(state: Path) -> Json:
    """Its description, from the testbed if there is one, since `hire net` has no controller to ask."""
    from hire.cluster import connect

    if (cluster := connect(state)).state.testbed.exists():
        return dict(json.loads(cluster.testbed.description.read_bytes()))
    return dict(cluster.call("GET", "/v1/network"))


def _install_shell() -> str:
    """It needs an older protobuf than OR-Tools does, so it cannot share our environment."""
    folder = cache_folder() / SHELL_PACKAGE
    python, done = str(folder / "bin" / "python"), folder / "installed"
    if not done.exists():
        print(f"Installing {SHELL_PACKAGE} in {folder}", file=sys.stderr)
        for step in (
            [sys.executable, "-m", "venv", "--clear", str(folder)],
            [python, "-m", "pip", "install", "-q", SHELL_PACKAGE],
        ):
            if subprocess.run(step, stdout=sys.stderr, check=False).returncode:
                raise HireError(
                    f"that failed; install it in an environment of its own and set {SHELL_VARIABLE}"
                )
        done.touch()
    return python
