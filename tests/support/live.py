"""Helpers for tests that run real processes."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
SMALL_SWITCH = ROOT / "tests/support/data/small-switch.yaml"
RACK_SERVICES = ROOT / "tests/support/data/rack-services.yaml"
HIRE = [str(Path(sys.executable).with_name("hire"))]

SWITCHES = ["builtin", pytest.param("bmv2", marks=pytest.mark.bmv2)]
SETUPS = [
    pytest.param(("builtin", "local"), id="builtin-local"),
    pytest.param(("builtin", "mininet"), id="builtin-mininet", marks=pytest.mark.mininet),
    pytest.param(("bmv2", "local"), id="bmv2-local", marks=pytest.mark.bmv2),
    pytest.param(("bmv2", "mininet"), id="bmv2-mininet", marks=[pytest.mark.bmv2, pytest.mark.mininet]),
]


def hire(*arguments, status=0, **options):
    done = subprocess.run(
        [*HIRE, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def hire_json(*arguments, **options):
    return json.loads(hire(*arguments, "--json", **options).stdout)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)
    return outcome


def one(name, template, implementations, **more):
    """A request with one composite, `x`."""
    return {
        "name": name,
        "composites": {"x": {"template": template, "implementations": implementations, **more}},
    }


def job(name, command, **parameters):
    """A request whose one composite, `x`, runs a command."""
    return one(name, "server", {"server": {"command": command, **parameters}})


def processes_with(variable):
    """The living processes whose environment has this `NAME=value`, which children inherit."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if os.fsencode(variable) in (entry / "environ").read_bytes().split(b"\0"):
                found.append(int(entry.name))
        except OSError:
            continue
    return found
