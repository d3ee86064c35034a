"""Running a benchmark's clients, one process on each of their hosts, and summing up what they report."""

import json
import socket
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from threading import Thread
from typing import NamedTuple

import numpy as np

from hire.bench.client import Report
from hire.bench.links import LinkRates, busiest_link
from hire.bench.loads import LOADS, Orders
from hire.common.errors import HireError
from hire.common.processes import python_module
from hire.testbed.launcher import Testbed
from hire.topologies.graph import Topology

CLIENT = tuple(python_module("hire.bench.client"))
EXIT_S = 1
"""How long to wait for a client to end. One that is in the middle of its calls ends with the testbed."""


class Measurement(NamedTuple):
    """How one flavor fared."""

    flavor: str
    throughput: float
    unit: str
    p50_ms: float
    p99_ms: float
    calls: int
    busiest_link: str | None
    """Of those with a bandwidth, as `h1 -> s1`."""
    utilization: float | None
    """That link's. Far below 1, the machine's cores or the protocol's round trips were the limit."""


def measure(
    testbed: Testbed,
    topology: Topology,
    flavor: str,
    hosts: Sequence[str],
    orders: Orders,
    program: Sequence[str] = CLIENT,
) -> Measurement:
    """Runs `program`, which acts as client.py does, with rank i on hosts[i]. A wrong answer is an error."""
    commands = [[*program, json.dumps(orders._replace(rank=rank))] for rank in range(len(hosts))]
    reports, bits_a_second = _run(testbed, hosts, commands)
    if wrong := sum(report.wrong for report in reports):
        raise HireError(f"{flavor} gave {wrong:,} wrong answers")
    load = LOADS[orders.load]
    sharing = len(hosts) if load.collective else 1
    calls_a_second = sum(len(report.latencies_s) / sum(report.latencies_s) for report in reports) / sharing
    latencies = np.concatenate([report.latencies_s for report in reports])
    p50_ms, p99_ms = (1000 * np.percentile(latencies, [50, 99])).tolist()
    throughput = calls_a_second * load.amount(orders)
    calls = len(latencies) // sharing
    return Measurement(
        flavor, throughput, load.unit, p50_ms, p99_ms, calls, *busiest_link(topology, bits_a_second)
    )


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

        (thread := Thread(target=run, daemon=True)).start()
        # Its exit frees its ports for the next flavor's client.
        stack.callback(thread.join, EXIT_S)
        stack.callback(self._channel.shutdown, socket.SHUT_WR)

    def start_next_phase(self) -> None:
        with suppress(ConnectionError):
            self._channel.sendall(b"\n")

    def next_line(self) -> str:
        with suppress(ConnectionError):
            if line := self._lines.readline():
                return line
        self._errors.seek(0)
        last_words = self._errors.read().strip().rpartition("\n")[2]
        raise HireError(f"the client on {self._host} failed: {last_words or 'it was killed'}")


def _run(
    testbed: Testbed, hosts: Sequence[str], commands: Sequence[Sequence[str]]
) -> tuple[list[Report], LinkRates]:
    """The clients' reports, and the links' rates during the timed calls."""

    def bytes_carried() -> dict[tuple[str, str], int]:
        return {(sender, receiver): count for sender, receiver, count in testbed.ask("links")["links"]}

    with ExitStack() as stack:
        processes = [_Process(testbed, *where, stack) for where in zip(hosts, commands, strict=True)]
        for _ in ("prepared", "warmed up"):
            for process in processes:
                process.next_line()
            before, began = bytes_carried(), time.perf_counter()
            for process in processes:
                process.start_next_phase()
        reports = [Report(*json.loads(process.next_line())) for process in processes]
        after, seconds = bytes_carried(), time.perf_counter() - began
    return reports, {way: 8 * (after[way] - before[way]) / seconds for way in after}
