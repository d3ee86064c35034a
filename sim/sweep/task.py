"""What a Dask worker does for a run: it starts a process, watches it, and sends the result back.

With a process to itself a run has a whole core on a threaded worker, can be stopped at once, and
inherits nothing from the run before it.
"""

import asyncio
import os
import pickle
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from hire.common.errors import HireError
from hire.common.processes import kill_tree, python_module
from hire.sim.config import SimConfig
from hire.sim.sweep.identity import Identity, mismatch

ORDER, RESULT, PROGRESS, VERDICT, OUTPUT = "order", "result", "progress", "verdict", "output.log"
"""In the scratch directory of a run."""
_POLL_S = 0.25
_MAX_OUTPUT_BYTES = 1_000_000
_ONE_CORE = dict.fromkeys(("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@dataclass(frozen=True)
class RunRequest:
    """What a worker needs to carry out one run."""

    config: SimConfig
    identity: Identity
    pilot: bool = False
    """Stop as soon as the run's time can be foretold."""
    policy_files: Mapping[str, bytes] = field(default_factory=dict)
    """For a worker that may lack them: see `files_to_send`."""


@dataclass(frozen=True)
class RunVerdict:
    """How a run ended, in the words of its own process."""

    error: str | None = None
    bad_input: bool = False
    extra_s: float = 0
    """How much longer the whole run would take than this pilot did."""
    input_warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class RunOutcome:
    """What a worker sends back for one run."""

    verdict: RunVerdict
    seconds: float = 0
    files: Mapping[str, bytes] = field(default_factory=dict)
    """Empty for a run that failed and for a pilot that stopped early."""
    output: bytes = b""


async def check_worker(configs: Sequence[SimConfig], expected: Identity, sent: Collection[str]) -> str | None:
    """Reading a large trace must not hold up the worker's heartbeats."""
    return await asyncio.to_thread(mismatch, configs, expected, sent)


def hire_run(order: RunRequest, topic: str) -> RunOutcome:
    """Raises if the process was killed, so that Dask tries again. Progress is published under `topic`."""
    from distributed import get_worker

    worker = get_worker()
    key = worker.get_current_task()

    def still_wanted(share: float) -> bool:
        worker.log_event(topic, (key, share))
        task = worker.state.tasks.get(key)
        return task is not None and task.state != "cancelled" and not worker.status.name.startswith("clos")

    with TemporaryDirectory(prefix="hire-", dir=worker.local_directory) as scratch:
        return _run_apart(order, Path(scratch), still_wanted)


def _run_apart(order: RunRequest, scratch: Path, still_wanted: Callable[[float], bool]) -> RunOutcome:
    began = time.monotonic()
    (scratch / PROGRESS).touch()
    status = _watch(order, scratch, still_wanted)
    with (scratch / OUTPUT).open("rb") as output:
        output.seek(max(0, output.seek(0, os.SEEK_END) - _MAX_OUTPUT_BYTES))
        printed = output.read()
    if status < 0:
        raise HireError(f"its process was ended ({signal.strsignal(-status)}), perhaps for lack of memory")
    if not (scratch / VERDICT).exists():
        return RunOutcome(RunVerdict(f"its process ended early, with status {status}"), output=printed)
    verdict: RunVerdict = pickle.loads((scratch / VERDICT).read_bytes())
    files = {path.name: path.read_bytes() for path in (scratch / RESULT).glob("[!.]*")}
    if files and printed:
        files[OUTPUT] = printed
    return RunOutcome(verdict, time.monotonic() - began + verdict.extra_s, files, printed)


def _watch(order: RunRequest, scratch: Path, still_wanted: Callable[[float], bool]) -> int:
    """Runs the process until it ends or is no longer wanted. Returns its exit status."""
    (scratch / ORDER).write_bytes(pickle.dumps(order))
    with (scratch / OUTPUT).open("wb") as output:
        child = subprocess.Popen(
            python_module("hire.sim.sweep.process", scratch, os.getpid()),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=_ONE_CORE | os.environ,
            start_new_session=True,  # so that Ctrl-C reaches only the sweep; Windows ignores it
        )
    try:
        while child.returncode is None and still_wanted(float((scratch / PROGRESS).read_text() or 0)):
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_S)
    finally:
        kill_tree(child)
    return child.returncode
