"""The controller's process. `daemon/process.py` starts it."""

import argparse
import asyncio
import os
import pickle
import sys
from dataclasses import replace
from pathlib import Path

import hire.common.own_process  # noqa: F401
from hire.common.errors import HireError
from hire.common.processes import report_start
from hire.controlplane.daemon.assembly import Options
from hire.controlplane.daemon.serve import serve
from hire.controlplane.daemon.state_folder import StateFolder
from hire.controlplane.timing import Timing


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("description", "state", "--compstore", "--program", "--record"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--give-up-after", type=float, default=Timing.give_up_after, help="seconds")
    parser.add_argument("--exit-with-parent", action="store_true", help="end when standard input does")
    parser.add_argument("--policy-timeout", type=float, default=Options.policy_timeout)
    parser.add_argument("--trust-journal", action="store_true")
    parser.add_argument("--take-over", action="store_true")
    parser.add_argument("--allow-tcp-commands", action="store_true")
    parser.add_argument("--held", action="store_true", help="start once standard input gives a byte")
    given = parser.parse_args()
    if given.held and not os.read(sys.stdin.fileno(), 1):
        return
    state = StateFolder(given.state)
    try:
        options = Options.from_flags(
            given.compstore,
            pickle.loads(state.policy.read_bytes()),
            given.program,
            given.record,
            given.give_up_after,
        )
        options = replace(
            options,
            policy_timeout=given.policy_timeout,
            trust_journal=given.trust_journal,
            take_over=given.take_over,
            allow_tcp_commands=given.allow_tcp_commands,
        )
        with state.sole_use():
            asyncio.run(
                serve(given.description, state, options, given.port, given.exit_with_parent, report_start)
            )
    except HireError as error:
        print(error, file=sys.stderr)
        report_start(error)
        sys.exit(1)


main()
