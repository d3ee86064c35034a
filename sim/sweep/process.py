"""The process of one run: `python -m hire.sim.sweep.process SCRATCH PARENT_PID`. Its order is in SCRATCH."""

import os
import pickle
import socket
import sys
import time
import traceback
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import hire.common.own_process  # noqa: F401
from hire.common.errors import HireError, InputError, InputWarning
from hire.common.processes import exit_with_parent
from hire.sim.run import simulate
from hire.sim.sweep.estimate import EstimateReady, Pilot
from hire.sim.sweep.identity import mismatch
from hire.sim.sweep.task import ORDER, PROGRESS, RESULT, VERDICT, RunRequest, RunVerdict

_PROGRESS_EVERY_S = 0.5


def _with_sent_policy(order: RunRequest, scratch: Path) -> RunRequest:
    """Runs the copy that came along, unless this machine has the same files at the same path."""
    policy = Path(order.config.policy)
    if all(_holds(policy.parent / name, content) for name, content in order.policy_files.items()):
        return order
    folder = scratch / "policy"
    for name, content in order.policy_files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    os.chdir(folder)  # so that the result names the policy as mine.py, and not by a scratch path
    identity = replace(order.identity, policies={policy.name: order.identity.policies[order.config.policy]})
    return replace(order, config=order.config.model_copy(update={"policy": policy.name}), identity=identity)


def _holds(path: Path, content: bytes) -> bool:
    return os.access(path, os.R_OK) and path.is_file() and path.read_bytes() == content


def _carry_out(order: RunRequest, scratch: Path) -> RunVerdict:
    order = _with_sent_policy(order, scratch)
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


def _collect_input_warnings() -> list[str]:
    """The list grows as they come. They are for the user, who reads no run's log unasked."""
    told: list[str] = []
    show = warnings.showwarning

    def collect(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if category is InputWarning:
            told.append(str(message))
        else:
            show(message, category, *place)

    warnings.showwarning = collect  # type: ignore[assignment]
    return told


def main(scratch: Path, parent_pid: int) -> None:
    exit_with_parent(parent_pid)
    order = pickle.loads((scratch / ORDER).read_bytes())
    told = _collect_input_warnings()
    try:
        verdict = _carry_out(order, scratch)
    except Exception as error:  # A user's policy may raise anything, in its constructor too.
        cause = error.__cause__ if isinstance(error, HireError) else error
        if cause is None:
            verdict = RunVerdict(str(error), bad_input=isinstance(error, InputError))
        else:
            traceback.print_exc()
            verdict = RunVerdict(f"{type(cause).__name__}: {cause}")
    (scratch / VERDICT).write_bytes(pickle.dumps(replace(verdict, input_warnings=tuple(told))))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]))
