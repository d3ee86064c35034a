"""`hire example`: copies one of the examples that are installed with HIRE."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from hire.cli import options
from hire.common.documents import choice
from hire.common.errors import InputError
from hire.demo.examples import EXAMPLES


def example(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Without it, all are listed.")] = None,
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Where to put it. Default: a new folder NAME.")
    ] = None,
) -> None:
    """Copy an example into a folder, and say how to run it. No file is overwritten."""
    if name is None:
        table = Table(box=None, show_header=False, pad_edge=False)
        for each, listed in EXAMPLES.items():
            table.add_row(each, listed.about)
        options.console.print(table)
        return
    name = choice("example", name, list(EXAMPLES))
    chosen, folder = EXAMPLES[name], folder or Path(name)
    copies = {folder / relative: source for relative, source in chosen.files().items()}
    if taken := [copy for copy in copies if copy.exists() or copy.is_symlink()]:
        raise InputError(f"{taken[0]} exists; name another folder: hire example {name} DIR")
    try:
        for copy, source in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
    except OSError as error:
        raise InputError(f"{folder}: cannot write there: {error.strerror}") from None
    steps = [f"cd {shlex.quote(str(folder))}", *chosen.commands]
    options.show(
        False, None, [*(f"Wrote {copy}" for copy in copies), "\nRun it with:", *(f"  {s}" for s in steps)]
    )
