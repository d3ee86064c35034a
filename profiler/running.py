"""Running a user's command under a supervisor, and reading its performance."""

import json
import math
import os
import re
import shlex
import shutil
import signal
import socket
import statistics
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple

from hire.common.errors import HireError, InputError
from hire.common.limits import Limited
from hire.common.platforms import missing_linux, require
from hire.common.processes import Child, python_module
from hire.common.types import Json

TIMEOUT_S = 300.0
NEAREST_RUNS = 5
OUTPUT_KEPT = 2**20
NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?(?:[eE][-+]?\d+)?|\.\d+"

Progress = Callable[[str], None]


class StartError(HireError):
    """The command, or what surrounds it, could not be started."""


class Metric(NamedTuple):
    """A number that the program prints: the pattern's first group, or else the first number after it."""

    pattern: str
    higher_is_better: bool

    def read(self, output: str) -> float | None:
        """The last match counts, since a summary follows the progress lines."""
        matches = list(re.finditer(self.pattern, output, re.MULTILINE))
        if not matches:
            return None
        last = matches[-1]
        number = re.search(NUMBER, (last[1] or "") if last.re.groups else output[last.end() :].split("\n")[0])
        return float(number[0].replace(",", "")) if number else None


@dataclass(frozen=True)
class Command:
    """The user's program: its command line, and how to read its performance."""

    command: tuple[str, ...]
    metric: Metric | None = None
    """Without one, performance is 1 / run time."""
    timeout_s: float | None = None

    def __str__(self) -> str:
        return shlex.join(self.command)

    def check(self) -> None:
        require("hire profile", missing_linux("measuring a program"))
        name = self.command[0]
        if not shutil.which(name):
            if Path(name).is_file():
                raise InputError(f"{name}: not on PATH, or not executable; give its path, or its interpreter")
            hint = "; for a shell line, use sh -c '...'" if " " in name else ""
            raise InputError(f"{name}: no such command{hint}")
        try:
            re.compile(self.metric.pattern if self.metric else "")
        except re.error as error:
            raise InputError(f"{error.pattern!r} is not a regular expression: {error.msg}") from None


class RunEnvironment(NamedTuple):
    """Where a command runs: its namespace, control groups and cores."""

    wrapper: Sequence[str] = ()
    """A command that runs the rest of its arguments."""
    setup: Sequence[Sequence[str]] = ()
    """Commands to run inside the wrapper first."""
    groups: Sequence[Path] = ()
    cores: Sequence[int] = ()


ANYWHERE = RunEnvironment()


class Measurement(NamedTuple):
    """How one run ended, how long it took, and what it used and printed."""

    status: int | None
    """None if it was still running when its time was up."""
    seconds: float
    uses: dict[Limited, float]
    output: str

    def speed(self, program: Command) -> float | None:
        """Performance before it is normalised. None if the run has none."""
        if self.status != 0:
            return None
        if program.metric is None:
            return 1 / self.seconds
        value = program.metric.read(self.output)
        if not value or not math.isfinite(value):
            return None
        return value if program.metric.higher_is_better else 1 / value

    def failure(self, program: Command) -> HireError:
        if self.status is None:
            cause = (
                f"was still running after {self.seconds:.3g} s; raise --timeout, or for a server give a "
                "command that also runs its client and then ends"
            )
        elif self.status < 0:
            cause = f"was ended by a signal: {signal.strsignal(-self.status)}"
        elif self.status == 0 and program.metric:
            cause = f"printed no number above 0 for {program.metric.pattern!r}"
        else:
            cause = f"failed with status {self.status}"
        lines = [line for line in self.output.splitlines() if line.strip()][-3:]
        said = "".join(f"\n  {''.join(filter(str.isprintable, line))[:200]}" for line in lines)
        return HireError(f"{program.command[0]} {cause}" + (f". Its last output:{said}" if said else ""))


def _tail(stream: IO[bytes]) -> str:
    kept = b""
    while chunk := stream.read(OUTPUT_KEPT):
        kept = (kept + chunk)[-OUTPUT_KEPT:]
    return kept.decode(errors="replace")


class BackgroundRun:
    """A command that has been started, and may be throttled, stopped or waited for."""

    def __init__(self, line: socket.socket, output: Callable[[], str]) -> None:
        self._line = line
        self._output = output

    def pace(self, duty: float) -> None:
        """Lets it run this share of the time."""
        try:
            self._line.sendall(bytes([round(100 * duty)]))
        except ConnectionError:
            return  # it has ended, and `result` says why

    def stop(self) -> Measurement:
        self._line.shutdown(socket.SHUT_WR)
        return self.result

    @cached_property
    def result(self) -> Measurement:
        """Waits for the end."""
        output = self._output()
        try:
            report = json.loads(self._line.recv(2**16))
        except (ConnectionError, ValueError):
            raise StartError(
                output.strip().rpartition("\n")[2] or "the command's supervisor was killed"
            ) from None
        if "error" in report:
            raise StartError(report["error"])
        seconds = report["seconds"]
        uses: dict[Limited, float] = {
            "cpu": report["cpu"] / seconds,
            "memory": report["memory"],
            "disk": max(report["read"], report["written"]) / seconds,
            "network": report["network"] / seconds,
        }
        return Measurement(report["status"], seconds, uses, output)


@contextmanager
def started(
    program: Command, around: RunEnvironment = ANYWHERE, repeat: bool = False, duty: float = 1
) -> Iterator[BackgroundRun]:
    """The program in the background, again and again if `repeat`. No process of it outlives the block."""
    orders = {
        "command": program.command,
        "keep_output": program.metric is not None,
        "timeout": math.inf if repeat else program.timeout_s or TIMEOUT_S,
        "setup": around.setup,
        "groups": [os.fspath(group) for group in around.groups],
        "cores": around.cores,
        "repeat": repeat,
        "duty": duty,
    }
    command = [*around.wrapper, *python_module("hire.profiler.supervisor", json.dumps(orders))]
    output: Json = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    child = Child(command, start_new_session=False, process_group=0, **output)
    with child, ThreadPoolExecutor(1) as reader:
        assert child.stdout is not None
        try:
            yield BackgroundRun(child.channel, reader.submit(_tail, child.stdout).result)
        finally:
            # The supervisor must end by itself, or what the command started would be left behind.
            child.channel.shutdown(socket.SHUT_WR)
            child.wait()


def run(program: Command, around: RunEnvironment = ANYWHERE) -> Measurement:
    with started(program, around) as running:
        return running.result


def run_well(program: Command, around: RunEnvironment = ANYWHERE) -> tuple[float, Measurement]:
    """The speed of a run that has to succeed."""
    done = run(program, around)
    if (speed := done.speed(program)) is None:
        raise done.failure(program)
    return speed, done


def usual_speed(undisturbed: Mapping[int, float], turn: int) -> float:
    """What a run in this turn is compared with: the nearest undisturbed runs, which are given by turn."""
    nearest = sorted(undisturbed, key=lambda at: abs(at - turn))[:NEAREST_RUNS]
    return statistics.median(undisturbed[at] for at in nearest)
