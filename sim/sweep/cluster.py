"""The Dask side of a sweep: a cluster, and runs that are sent to it."""

import logging
import queue
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster
from distributed.comm.addressing import get_address_host_port, parse_address
from distributed.system import MEMORY_LIMIT

from hire.common.errors import HireError, InputError, InputWarning
from hire.sim.config import SimConfig
from hire.sim.sweep.identity import Identity, files_to_send, input_files
from hire.sim.sweep.task import RunOutcome, RunRequest, RunVerdict, check_worker, hire_run

RETRIES = 2
BYTES_A_RUN = 2 * 10**9
_CONNECT_S = 10
_TICK_S = 0.5
_NO_WEB_PAGES: dict[str, list[str]] = {
    f"distributed.{node}.http.routes": [] for node in ("scheduler", "worker")
}


class WorkerPool:
    """The workers of a Dask cluster, to which runs are sent."""

    def __init__(self, client: Any, remote: bool) -> None:
        self._client = client
        self._remote = remote
        self._told: set[str] = set()
        self._policy_files: dict[str, dict[str, bytes]] = {}
        """By policy: what is sent along with each of its runs."""

    @property
    def cores(self) -> int:
        with self._connected():
            return sum(self._client.nthreads().values())

    def check(self, configs: Sequence[SimConfig], identity: Identity) -> None:
        """Refuse workers that would give other results than this machine. Each run checks again."""
        if not self._remote:
            return
        self._policy_files = {policy: files_to_send(policy) for policy in identity.policies}
        sent = [policy for policy, files in self._policy_files.items() if files]
        unlike = list({(c.policy, *input_files(c).values()): c for c in configs}.values())
        with self._connected():
            answers = self._client.run(check_worker, unlike, identity, sent, on_error="return")
        unfit: dict[str, list[str]] = {}
        for worker, answer in sorted(answers.items()):
            if isinstance(answer, Exception):
                answer = f"it lacks HIRE, or has another version ({answer})"
            if answer:
                unfit.setdefault(answer, []).append(worker)
        if unfit:
            faults = (f"worker {_some(workers)}: {fault}" for fault, workers in unfit.items())
            advice = "Every worker needs this machine's software, and its input files at the same paths"
            raise InputError("\n".join([*faults, advice]))

    def run(
        self, orders: Sequence[RunRequest], on_tick: Callable[[Mapping[SimConfig, float]], None]
    ) -> Iterator[tuple[SimConfig, RunOutcome]]:
        """Yields the runs as they end. `on_tick` is told the share played of those under way."""
        topic = f"hire-{uuid.uuid4().hex}"
        waiting: dict[str, tuple[SimConfig, Future[RunOutcome]]] = {}
        ended: queue.SimpleQueue[Future[RunOutcome]] = queue.SimpleQueue()
        shares: dict[str, float] = {}
        with self._connected():
            self._client.subscribe_topic(topic, lambda event: shares.update([event[1]]))
            for place, order in enumerate(orders):
                files = self._policy_files.get(order.config.policy, {})
                future = self._client.submit(
                    hire_run,
                    replace(order, policy_files=files),
                    topic,
                    pure=False,
                    retries=RETRIES,
                    priority=-place,
                )
                waiting[future.key] = order.config, future
                future.add_done_callback(ended.put)
        while waiting:
            try:
                config, future = waiting.pop(str(ended.get(timeout=_TICK_S).key))
            except queue.Empty:
                pass
            else:
                yield config, self._outcome(future)
            on_tick({waiting[key][0]: share for key, share in shares.copy().items() if key in waiting})

    def _outcome(self, future: Any) -> RunOutcome:
        with self._connected():
            if future.status != "error":
                outcome: RunOutcome = future.result()
            elif isinstance(error := future.exception(), KilledWorker):
                outcome = RunOutcome(RunVerdict("every worker that tried it died"))
            else:
                outcome = RunOutcome(RunVerdict(str(error)))
            future.release()
        for message in outcome.verdict.input_warnings:
            if message not in self._told:
                self._told.add(message)
                warnings.warn(message, InputWarning, stacklevel=1)
        return outcome

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            if self._client.status != "running":
                raise CancelledError
            yield
        except (OSError, CancelledError):
            raise HireError("lost the Dask scheduler; the same command goes on where this stopped") from None


def _some(workers: Sequence[str]) -> str:
    return workers[0] if len(workers) == 1 else f"{workers[0]} and {len(workers) - 1} more"


@contextmanager
def connect(address: str | None, workers: int | None, scratch: Path | None) -> Iterator[WorkerPool]:
    """Connects to the scheduler at `address`, or starts a local cluster. Leaving stops the runs under way."""
    if address is not None:
        _check_address(address)
    with ExitStack() as stack:
        stack.enter_context(_without_logging())
        stack.enter_context(dask.config.set(_NO_WEB_PAGES))
        scheduler = address or stack.enter_context(_local_cluster(workers, scratch))
        try:
            client = Client(scheduler, timeout=_CONNECT_S, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError, TypeError) as error:
            raise HireError(f"cannot reach the Dask scheduler: {error}") from None
        stack.callback(client.close)
        yield WorkerPool(client, remote=address is not None)


def _check_address(address: str) -> None:
    """A client that fails before it has connected cannot be closed, and holds up the exit."""
    try:
        scheme, _ = parse_address(address)
        _, port = get_address_host_port(address)
    except (ValueError, NotImplementedError):
        port = 0
    if not 0 < port < 2**16:
        raise InputError(f"{address!r} is not the address of a Dask scheduler, such as tcp://HOST:8786")
    if scheme in ("tls", "wss") and not dask.config.get("distributed.comm.tls.ca-file"):
        raise InputError(f"{address} needs certificates: set distributed.comm.tls in Dask's configuration")


def _local_cluster(workers: int | None, scratch: Path | None) -> Any:
    """Each run has a process of its own, so the worker only needs a thread to watch it."""
    return LocalCluster(  # type: ignore[no-untyped-call]
        n_workers=1,
        threads_per_worker=workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // BYTES_A_RUN)),
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
        local_directory=scratch and str(scratch),
    )


@contextmanager
def _without_logging() -> Iterator[None]:
    """Dask logs a traceback for each thing that we report in a line."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(level)
