"""Submits each request at its time, does its work once it is live, and then cancels it."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle
from threading import Condition, Thread

from hire.cluster import LiveCluster
from hire.common.errors import HireError
from hire.common.types import Json
from hire.common.units import PERCENT
from hire.controlplane.network.description import Description
from hire.p4src.wire import Address
from hire.playback.plan import Plan, Submission
from hire.playback.requests import Row
from hire.playback.traffic import Placed, senders
from hire.scheduler.model import SERVER
from hire.scheduler.requests.compstore import load_compstore

STUCK_S = 10.0
"""A request that is not live is given up once nothing has run for this long."""
SAMPLE_S = 1.0
SINK_PORTS = range(10_000, 18_000)
"""Below those of switches and of instances."""


@dataclass
class Played:
    """What became of one row. Times are ms of trace time."""

    row: Row
    flavor: str
    status: Json
    """Its request's, when that went live."""
    start: float
    end: float = 0
    communication_ms: float = 0


@dataclass
class Playback:
    """All that was measured."""

    played: list[Played] = field(default_factory=list)
    unplayed: dict[Row, Json] = field(default_factory=dict)
    """With the status of its request, which was rejected or given up."""
    carried: list[tuple[float, list[tuple[str, str, int]]]] = field(default_factory=list)
    """From the first arrival on: seconds, and the bytes so far from each sender to each receiver."""
    rounds: dict[int, Json] = field(default_factory=dict)
    """The controller's, by trace time."""
    cpu_s: float = 0
    """Of this process, which holds all the workers."""


def _in_thread(call: Callable[[], None]) -> Future[None]:
    """Not an executor's thread, for which the process would wait when it is interrupted."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            call()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    return outcome


def _finish(futures: Iterable[Future[None]], timeout_s: float | None = None) -> bool:
    """Returns whether all have ended. Raises as soon as one has."""
    done, left = wait(futures, timeout_s, FIRST_EXCEPTION)
    for future in done:
        future.result()
    return not left


class Player:
    """Plays one plan on one cluster. `on_end` hears of each row as it ends."""

    def __init__(self, plan: Plan, cluster: LiveCluster, on_end: Callable[[Played], None]) -> None:
        self._plan, self._cluster, self._on_end = plan, cluster, on_end
        self._testbed = cluster.testbed
        self._hosts = Description.model_validate_json(self._testbed.description.read_bytes()).hosts
        self._services = load_compstore(plan.config.compstore).services
        self._ports = cycle(SINK_PORTS)
        self._result = Playback()
        self._released = Condition()
        self._running: set[str] = set()
        self._began = self._last_release = time.monotonic()
        self._began_unix_ms = 1000 * time.time()

    def play(self) -> Playback:
        cpu_s = time.process_time()
        self._sample()
        submitting = _in_thread(self._submit_all)
        while not _finish([submitting], SAMPLE_S - (time.monotonic() - self._began) % SAMPLE_S):
            self._sample()
        self._sample()
        self._result.cpu_s = time.process_time() - cpu_s
        return self._result

    def _now(self) -> float:
        return self._plan.trace.start + 1000 * (time.monotonic() - self._began)

    def _sleep_until(self, trace_ms: float) -> None:
        time.sleep(max(trace_ms - self._now(), 0) / 1000)

    def _sample(self) -> None:
        self._result.carried.append((time.monotonic() - self._began, self._testbed.ask("links")["links"]))
        for each in self._cluster.rounds():
            if each["kind"] == "round":
                self._result.rounds[self._plan.trace.start + round(each["at"] - self._began_unix_ms)] = each

    def _submit_all(self) -> None:
        """From one thread, so that requests arrive in the trace's order."""
        served: list[Future[None]] = []
        for submission in self._plan.submissions:
            _finish(served, max(submission.arrival - self._now(), 0) / 1000)
            self._sleep_until(submission.arrival)
            self._cluster.submit(submission.request, wait=0)
            served.append(_in_thread(partial(self._serve, submission)))
        _finish(served)

    def _serve(self, submission: Submission) -> None:
        name = submission.request["name"]
        if (status := self._await_live(name))["live"]:
            self._running.add(name)
            _finish([_in_thread(partial(self._play_row, row, status)) for row in submission.rows])
        else:
            self._result.unplayed |= dict.fromkeys(submission.rows, status)
        self._cluster.cancel(name)
        with self._released:
            self._last_release = time.monotonic()
            self._running.discard(name)
            self._released.notify_all()

    def _await_live(self, name: str) -> Json:
        """Its status once it is live, rejected or given up."""
        submitted = time.monotonic()
        while True:
            release = self._last_release
            status = self._cluster.request(name, wait=STUCK_S)
            with self._released:
                idle_s = 0 if self._running else time.monotonic() - max(submitted, self._last_release)
                if status["live"] or status["state"] == "rejected" or idle_s > STUCK_S:
                    return status
                if release == self._last_release:
                    self._released.wait(SAMPLE_S)

    def _play_row(self, row: Row, status: Json) -> None:
        flavor = status["composites"].get(row.serving, {}).get("implementation", SERVER)
        played = Played(row, flavor, status, self._now())
        duration_ms = row.flavors[flavor][0].duration or 0
        try:
            if row.traffic:
                self._play_steps(played, duration_ms)
            else:
                self._sleep_until(played.start + duration_ms)
        except (HireError, OSError) as error:
            raise HireError(f"job {row.original.job.name[:40]!r} failed as {flavor}: {error}") from None
        played.end = self._now()
        self._result.played.append(played)
        self._on_end(played)

    def _play_steps(self, played: Played, duration_ms: int) -> None:
        """A step ends when its computing, which is sleep, and all its workers' traffic have."""
        row, composites = played.row, played.status["composites"]
        exchange = row.exchange(played.flavor)
        traffic, compute_ms = exchange.traffic, duration_ms / exchange.traffic.steps
        effect = self._services[played.flavor].traffic if exchange.switches else None
        with ExitStack() as undo:
            placed = Placed(
                self._testbed,
                traffic,
                f"{played.status['name']}/{row.serving}",
                composites[row.composite]["servers"],
                composites[row.serving]["servers"] if exchange.servers else [],
                exchange.switches is not None,
                effect.absorbs / (100 * PERCENT) if effect else 0,
                self._free_address,
                undo,
            )
            sending, began = senders(placed), played.start
            for _ in range(traffic.steps):
                self._sleep_until(began + compute_ms * (1 - traffic.overlap))
                sent_at = self._now()
                _finish([_in_thread(sender) for sender in sending])
                played.communication_ms += self._now() - sent_at
                began = max(began + compute_ms, self._now())
            self._sleep_until(began)

    def _free_address(self, host: str) -> Address:
        return str(self._hosts[host].ip), next(self._ports)
