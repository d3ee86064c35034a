"""The controller's process. `process.py` starts it."""

import argparse
import asyncio
import json
import sys
from contextlib import suppress
from pathlib import Path

from hire.common.errors import HireError, InputError
from hire.controlplane.daemon.assembly import Options
from hire.controlplane.daemon.serve import serve
from hire.controlplane.daemon.state_folder import StateFolder


def _tell_parent(**outcome: object) -> None:
    with suppress(BrokenPipeError):
        print(json.dumps(outcome), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("description", "state", "--compstore", "--program", "--record"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--policy")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--tied", action="store_true", help="end when standard input does")
    given = parser.parse_args()
    state = StateFolder(given.state)
    try:
        options = Options.from_flags(given.compstore, given.policy, given.program, given.record)
        with state.sole_use():
            asyncio.run(serve(given.description, state, options, given.port, given.tied, _tell_parent))
    except (InputError, HireError) as error:
        print(error, file=sys.stderr)
        _tell_parent(error=str(error), bad_input=isinstance(error, InputError))
        sys.exit(1)


main()
