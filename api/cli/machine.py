"""`hire doctor` and `hire build`: what this machine can run, and compiling the resident program on it."""

import os
import shutil
from pathlib import Path
from typing import Annotated

import typer

from hire.cli import options
from hire.common.errors import HireError, InputError
from hire.common.platforms import missing_unix


def doctor(as_json: options.AsJson = False) -> None:
    """Say what this machine can run, and the fix for each thing that it lacks."""
    from hire.common.cgroups import missing_for_containers
    from hire.common.errors import MissingRequirement
    from hire.p4src.program import COMPILER, COMPILER_FIX, Program
    from hire.profiler.studies import missing_for_profiling
    from hire.testbed.setups import choose, missing_for_bmv2, missing_for_mininet

    lacks: dict[str, MissingRequirement | None]
    if unix := missing_unix():
        live = ("built-in switch", "--switch bmv2", "--net mininet", "hire build")
        lacks = {"simulator, plan": None, **dict.fromkeys(live, unix)}
    else:
        lacks = {
            "simulator, plan, built-in switch": None
            if Program().is_current
            else MissingRequirement("the compiled program is older than its sources", "make p4"),
            "--switch bmv2": missing_for_bmv2(),
            "--net mininet": missing_for_mininet(),
            "hire build": None
            if shutil.which(COMPILER)
            else MissingRequirement(f"{COMPILER} is not on PATH", COMPILER_FIX),
            "containers' cpu and mem": missing_for_containers(),
        }
    lacks |= missing_for_profiling()
    setup = None if unix else choose()
    checks = [
        {"name": name, "ok": lack is None, "problem": lack and lack.what, "fix": lack and lack.fix}
        for name, lack in lacks.items()
    ]
    lines = [
        f"{'no ' if lack else 'yes'}  {name}" + (f": {lack.what}\n     fix: {lack.fix}" if lack else "")
        for name, lack in lacks.items()
    ]
    report = {"switch": setup and setup.switch, "net": setup and setup.net, "checks": checks}
    options.show(as_json, report, [f"auto gives {setup}", *lines] if setup else lines)


def build(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Give this to --program afterwards.")],
    as_json: options.AsJson = False,
) -> None:
    """Compile the resident program with p4c, with the P4 of every installed service in it."""
    from hire.controlplane.lifecycle.catalogue import plugins
    from hire.p4src.program import CompileError, compile_program

    added = plugins()
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"--out: {nearest} is not a folder that can be written")
    try:
        with options.progress.status("Compiling"):
            compile_program(out, added)
    except CompileError as error:
        raise HireError(str(error)) from None
    names = [plugin.name for plugin in added]
    summary = f"Built {out}, with the built-in services" + "".join(f" and {name}" for name in names) + "."
    options.show(as_json, {"program": str(out), "services": names}, [summary])
