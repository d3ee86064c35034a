"""One placed row on the testbed: its request is installed, does its work, and is cancelled."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count, cycle
from pathlib import Path
from threading import Event, Thread

from hire.cluster import LiveCluster
from hire.common.errors import HireError
from hire.common.units import PERCENT
from hire.controlplane.network.description import Description
from hire.p4src.wire import Address
from hire.playback.pinned import Pin, write_pins
from hire.playback.requests import RequestWriter, Row
from hire.playback.traffic import Placed, senders
from hire.scheduler.model import SERVER, Group
from hire.scheduler.requests.parsing import MAX_SWITCHES

INSTALL_S = 60
SINK_PORTS = range(10_000, 18_000)
"""Below those of switches and of instances."""


class Clock:
    """Trace time in ms, which passes as real time does."""

    def __init__(self, start: int) -> None:
        self._offset = start - 1000 * time.monotonic()

    def now(self) -> float:
        return self._offset + 1000 * time.monotonic()

    def sleep_until(self, trace_ms: float) -> None:
        time.sleep(max(trace_ms - self.now(), 0) / 1000)

    def skip_to(self, trace_ms: float) -> None:
        self._offset += max(trace_ms - self.now(), 0)


@dataclass(eq=False)
class Attempt:
    """A row from when all its tasks have a place. Times are ms of trace time."""

    row: Row
    flavor: str
    pins: dict[str, Pin]
    start: float
    """When its round ends, and later when its request went live."""
    end: float | None = None
    """Of its last step."""
    steps: int = 0
    communication_ms: float = 0
    over: Event = field(default_factory=Event)
    """Set when its tasks have given their room back, and so its request must go."""

    @property
    def groups(self) -> list[Group]:
        return self.row.flavors[self.flavor]


def attempt_of(row: Row, start: float) -> Attempt | None:
    """None unless all tasks of its chosen flavor run."""
    flavor = row.original.flavor and row.original.flavor.composite.chosen
    name = flavor.name if flavor else SERVER
    machines = {group: sorted(Counter(group.running).elements()) for group in row.flavors[name]}
    if any(len(each) < group.count for group, each in machines.items()):
        return None
    workers = machines.pop(row.flavors[name][0]) if row.traffic else []
    servers = [server for group, each in machines.items() if not group.on_switches for server in each]
    switches = sorted({switch for group, each in machines.items() if group.on_switches for switch in each})
    # A reducer that only the testbed needs goes beside the first worker.
    pins = {row.composite: Pin(SERVER, workers, []), row.serving: Pin(name, servers or workers[:1], switches)}
    return Attempt(row, name, pins, start)


def in_thread(call: Callable[..., None], *arguments: object) -> Future[None]:
    """Not an executor's thread, for which the process would wait when it is interrupted."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            call(*arguments)
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    return outcome


def finish(futures: Iterable[Future[None]]) -> None:
    """Raises as soon as one has."""
    for future in wait(futures, return_when=FIRST_EXCEPTION).done:
        future.result()


class Player:
    """Plays attempts on a cluster whose policy is `Pinned`, with the folder `pins`."""

    def __init__(self, cluster: LiveCluster, pins: Path, writer: RequestWriter, clock: Clock) -> None:
        self._cluster, self._pins, self._writer, self._clock = cluster, pins, writer, clock
        self._testbed = cluster.testbed
        self._hosts = Description.model_validate_json(self._testbed.description.read_bytes()).hosts
        self._ports = cycle(SINK_PORTS)
        self._numbers = count(1)

    def play(self, attempt: Attempt, leaving: list[Future[None]]) -> None:
        """Returns when its request has gone. Those that are `leaving` may still hold its room."""
        row = attempt.row
        writer = self._writer._replace(most_switches=len(attempt.pins[row.serving].switches) or MAX_SWITCHES)
        request = writer.request(next(self._numbers), [row])
        write_pins(self._pins, request["name"], attempt.pins)
        self._clock.sleep_until(attempt.start)
        finish(leaving)
        try:
            if not (status := self._cluster.submit(request, INSTALL_S))["live"]:
                raise HireError(f"its request is {status['state']}: {status['reason']}")
            attempt.start = self._clock.now()
            if row.traffic:
                self._play_steps(attempt, f"{request['name']}/{row.serving}")
            attempt.over.wait()
            self._cluster.cancel(request["name"])
        except (HireError, OSError) as error:
            raise HireError(
                f"job {row.original.job.name[:40]!r} failed as {attempt.flavor}: {error}"
            ) from None

    def _play_steps(self, attempt: Attempt, composite: str) -> None:
        """A step ends when its computing, which is sleep, and all its workers' traffic have."""
        row, clock, exchange = attempt.row, self._clock, attempt.row.exchange(attempt.flavor)
        traffic = exchange.traffic
        compute_ms = (row.original.duration or 0) / traffic.steps
        effect = self._writer.compstore.services[attempt.flavor].traffic if exchange.switches else None
        names = self._writer.cluster.servers.names
        workers, servers = (
            [names[i] for i in attempt.pins[each].servers] for each in (row.composite, row.serving)
        )
        with ExitStack() as undo:
            placed = Placed(
                self._testbed,
                traffic,
                composite,
                workers,
                servers if exchange.servers else [],
                exchange.switches is not None,
                effect.absorbs / (100 * PERCENT) if effect else 0,
                self._free_address,
                undo,
            )
            sending, began = senders(placed), attempt.start
            while attempt.steps < traffic.steps and not attempt.over.is_set():
                clock.sleep_until(began + compute_ms * (1 - traffic.overlap))
                sent_at = clock.now()
                finish([in_thread(sender) for sender in sending])
                attempt.communication_ms += clock.now() - sent_at
                clock.sleep_until(began := max(began + compute_ms, clock.now()))
                attempt.steps += 1
            attempt.end = began

    def _free_address(self, host: str) -> Address:
        return str(self._hosts[host].ip), next(self._ports)
