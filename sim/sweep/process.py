"""The process of one run: `python -m hire.sim.sweep.process SCRATCH`, with its order on standard input."""

import pickle
import socket
import sys
import time
import traceback
from pathlib import Path

from hire.common.errors import HireError, InputError
from hire.common.processes import exit_with_parent
from hire.sim.run import simulate
from hire.sim.sweep.estimate import EstimateReady, Pilot
from hire.sim.sweep.identity import mismatch
from hire.sim.sweep.task import PROGRESS, RESULT, VERDICT, RunRequest, RunVerdict

_PROGRESS_EVERY_S = 0.5


def _carry_out(order: RunRequest, scratch: Path) -> RunVerdict:
    if reason := mismatch([order.config], order.identity):
        return RunVerdict(f"on {socket.gethostname()}, {reason}")
    pilot = Pilot(order.config) if order.pilot else None
    told_at = 0.0

    def progress(share: float) -> None:
        nonlocal told_at
        if pilot:
            pilot.reached(share)
        if time.monotonic() - told_at > _PROGRESS_EVERY_S:
            told_at = time.monotonic()
            (scratch / PROGRESS).write_text(f"{share:.4f}")

    try:
        simulate(order.config, scratch / RESULT, progress)
    except EstimateReady as foretold:
        return RunVerdict(extra_s=foretold.extra_s)
    return RunVerdict()


def main(scratch: Path) -> None:
    order = pickle.load(sys.stdin.buffer)
    exit_with_parent()
    try:
        verdict = _carry_out(order, scratch)
    except HireError as error:
        verdict = RunVerdict(str(error), bad_input=isinstance(error, InputError))
    except Exception as error:  # A user's policy may raise anything.
        traceback.print_exc()
        verdict = RunVerdict(f"{type(error).__name__}: {error}")
    (scratch / VERDICT).write_bytes(pickle.dumps(verdict))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
