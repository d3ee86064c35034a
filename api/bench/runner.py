"""Running a benchmark's clients, one process on each of their hosts, and summing up what they report."""

import json
import socket
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from threading import Thread
from typing import NamedTuple

import numpy as np

from hire.bench.client import Report
from hire.bench.loads import LOADS, Orders
from hire.common.errors import HireError
from hire.testbed.launcher import Testbed

CLIENT = (sys.executable, "-m", "hire.bench.client")


class Measurement(NamedTuple):
    """How one flavor fared."""

    flavor: str
    throughput: float
    unit: str
    p50_ms: float
    p99_ms: float
    calls: int


def measure(
    testbed: Testbed, flavor: str, hosts: Sequence[str], orders: Orders, program: Sequence[str] = CLIENT
) -> Measurement:
    """Runs `program`, which acts as client.py does, with rank i on hosts[i]. A wrong answer is an error."""
    commands = [[*program, json.dumps(orders._replace(rank=rank))] for rank in range(len(hosts))]
    reports = _reports(testbed, hosts, commands)
    if wrong := sum(report.wrong for report in reports):
        raise HireError(f"{flavor} gave {wrong:,} wrong answers")
    load = LOADS[orders.load]
    sharing = len(hosts) if load.collective else 1
    calls_a_second = sum(len(report.latencies_s) / sum(report.latencies_s) for report in reports) / sharing
    latencies = np.concatenate([report.latencies_s for report in reports])
    p50_ms, p99_ms = (1000 * np.percentile(latencies, [50, 99])).tolist()
    throughput = calls_a_second * load.amount(orders)
    return Measurement(flavor, throughput, load.unit, p50_ms, p99_ms, len(latencies) // sharing)


class _Process:
    """A client's process, with a socket as its standard input and output. It ends with the testbed."""

    def __init__(self, testbed: Testbed, host: str, command: Sequence[str], stack: ExitStack) -> None:
        self._host = host
        self._channel, theirs = socket.socketpair()
        stack.enter_context(self._channel)
        self._lines = stack.enter_context(self._channel.makefile())
        self._errors = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        stdio = theirs.fileno(), theirs.fileno(), self._errors.fileno()

        def run() -> None:
            # Whatever goes wrong here, `next_line` then finds the socket closed.
            with theirs, suppress(HireError, OSError):
                testbed.run(host, command, stdio)

        Thread(target=run, daemon=True).start()

    def start_calls(self) -> None:
        with suppress(ConnectionError):
            self._channel.sendall(b"\n")

    def next_line(self) -> str:
        with suppress(ConnectionError):
            if line := self._lines.readline():
                return line
        self._errors.seek(0)
        last_words = self._errors.read().strip().rpartition("\n")[2]
        raise HireError(f"the client on {self._host} failed: {last_words or 'it was killed'}")


def _reports(testbed: Testbed, hosts: Sequence[str], commands: Sequence[Sequence[str]]) -> list[Report]:
    """All start their calls together, once the last has prepared."""
    with ExitStack() as stack:
        processes = [_Process(testbed, *where, stack) for where in zip(hosts, commands, strict=True)]
        for process in processes:
            process.next_line()
        for process in processes:
            process.start_calls()
        return [Report(*json.loads(process.next_line())) for process in processes]
