"""The entry point: wires up the commands and turns errors into one message and an exit status."""

import sys

import typer

from hire.topologies.errors import HireError, InputError

app = typer.Typer(
    help="HIRE schedules servers and programmable switches together, live or in simulation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def main() -> None:
    try:
        app(prog_name="hire")
    except (InputError, HireError) as error:
        print(f"hire: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
