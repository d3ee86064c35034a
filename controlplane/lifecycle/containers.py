"""One request's containers: started together, restarted by their policy, and followed to their end.

A run's id is journaled before it starts, and the agent runs an id only once. Its end is journaled before the
agent forgets it. So no crash of the controller runs a command twice.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

from hire.common.types import Json
from hire.common.units import CORE
from hire.controlplane.lifecycle.agent_client import AgentError
from hire.controlplane.lifecycle.outages import CRASH_LOOP, Crashes, Outages
from hire.controlplane.lifecycle.runtime import ContainerRuntime, segment_bytes
from hire.controlplane.network.switch_manager import all_of
from hire.controlplane.timing import Timing, now_ms
from hire.hosts.container import LOST, ContainerSpec, Exit
from hire.scheduler.live.state import RequestState
from hire.scheduler.model import SERVER
from hire.topologies.graph import Topology

MOST_FAILURES = 6
"""In a row, after which `restart: on-failure` gives up."""
_ACTIVE = ("starting", "running")
_UNFINISHED = ("waiting", *_ACTIVE)

ContainerState = Literal["waiting", "starting", "running", "succeeded", "failed", "stopped"]


@dataclass(frozen=True)
class Container:
    """One rank of a composite that has a command."""

    composite: str
    rank: int
    state: ContainerState = "waiting"
    task: str = ""
    """The id of its latest run."""
    host: str | None = None
    runs: int = 0
    exit: Exit | None = None
    """Of the last run that ended."""
    crashes: Crashes | None = None

    @property
    def name(self) -> str:
        return f"{self.composite}[{self.rank}]"


@dataclass(frozen=True)
class ContainersRecord:
    """A request's containers, as they are journaled."""

    containers: tuple[Container, ...] = ()
    ports: Mapping[str, int] = field(default_factory=dict)
    """By composite, where its ranks meet."""
    unenforced: Mapping[str, str] = field(default_factory=dict)
    failure: str | None = None
    """Why the request fails, once one container has failed for good."""
    failed_at: int = 0
    """Unix time in milliseconds."""


class ContainerSet:
    """The containers of one request. Each change to `record` goes through `save`, which journals it."""

    def __init__(
        self,
        state: RequestState,
        topology: Topology,
        runtime: ContainerRuntime,
        outages: Outages,
        timing: Timing,
        issue_id: Callable[[], int],
        save: Callable[[], None],
    ) -> None:
        self._state = state
        self._needs = state.request.commands
        self.composites = frozenset(self._needs)
        self._topology = topology
        self._runtime = runtime
        self._outages = outages
        self._timing = timing
        self._issue_id = issue_id
        self._save = save
        self._stale: set[str] = set()
        """Runs that are over, and that the agent has yet to stop and forget."""
        self.record = ContainersRecord(
            tuple(Container(name, rank) for name, need in self._needs.items() for rank in range(need.count))
        )

    def resume(self, record: ContainersRecord) -> None:
        self.record = record
        self._runtime.wanted.update(each.task for each in self._in(*_ACTIVE))
        self._runtime.started.update(each.task for each in self._in("running"))

    @property
    def outcome(self) -> Literal["succeeded", "failed"] | None:
        """After a failure, the others have `Timing.linger` to end by themselves."""
        ended = bool(self._needs) and not any(self._in(*_UNFINISHED))
        if not self.record.failure:
            return "succeeded" if ended else None
        return "failed" if ended or now_ms() >= self.record.failed_at + self._timing.linger * 1000 else None

    @property
    def have_started(self) -> bool:
        return any(each.runs for each in self.record.containers)

    def must_move(self, composite: str) -> bool:
        """Whether a container that is still needed is placed on a server that has failed."""
        placed = self._state.assignments.get(composite)
        if placed is None or self.record.failure or not self._outages.servers:
            return False
        ranks = (each.rank for each in self._in(*_UNFINISHED) if each.composite == composite)
        return any(placed.servers[rank] in self._outages.servers for rank in ranks)

    def is_live(self, composite: str) -> bool:
        own = (each for each in self.record.containers if each.composite == composite)
        return all(each.state in ("running", "succeeded") and not self._loops(each) for each in own)

    @property
    def trouble(self) -> str | None:
        """What keeps the containers from simply running."""
        if self.record.failure:
            return f"{self.record.failure}; the other containers are about to be stopped"
        for each in self._in(*_UNFINISHED):
            if each.crashes and self._loops(each):
                return f"crash loop: {_failure(each)}"
        return next((f"{c.name} {c.exit.cause}, and restarts" for c in self._in("waiting") if c.exit), None)

    def needs_work(self, may_start: bool) -> bool:
        ended = any(each.task in self._runtime.exits for each in self._in(*_ACTIVE))
        return (
            ended
            or self.outcome is not None
            or (may_start and bool(self._due() or any(self._in("starting"))))
        )

    async def collect(self, moving: bool = False) -> None:
        """Takes note of the runs that have ended. If one was lost, or must move, all are ended."""
        exits = self._runtime.exits
        active = list(self._in(*_ACTIVE))
        interrupted = not self.record.failure and (
            moving
            or any(exits.get(each.task) == LOST for each in active)
            or any(map(self.must_move, self._needs))
        )
        if over := [each for each in active if interrupted or each.task in exits]:
            after = [self._after(each, exits.get(each.task), interrupted) for each in over]
            record = self._with(after)
            if not record.failure and (failed := next((c for c in after if c.state == "failed"), None)):
                record = replace(record, failure=_failure(failed), failed_at=now_ms())
            if record.failure:
                record = self._with(_stopped(record.containers, "waiting"), record)
            self._commit(replace(record, ports={}) if interrupted else record)
            self._stale.update(each.task for each in over)
        await self._runtime.stop(self._stale)
        self._stale.clear()

    async def start(self) -> None:
        """Starts those that are due. Safe to repeat after a failure."""
        if self.record.failure:
            return
        if due := self._due():
            ports = dict(self.record.ports)
            for composite in {each.composite for each in due} - ports.keys():
                ports[composite] = await self._runtime.agent.free_port()
            hosts, number = self._hosts(), self._issue_id()
            starting = [
                replace(
                    c,
                    state="starting",
                    task=f"{number}.{i}",
                    host=hosts[c.composite][c.rank],
                    runs=c.runs + 1,
                )
                for i, c in enumerate(due)
            ]
            self._commit(replace(self._with(starting), ports=ports))
            self._runtime.wanted.update(each.task for each in starting)
        if starting := list(self._in("starting")):
            hosts, unenforced = self._hosts(), dict[str, str]()

            async def start(container: Container) -> None:
                unenforced.update(await self._runtime.start(container.task, self._spec(container, hosts)))

            await all_of(map(start, starting))
            running = [replace(each, state="running") for each in starting]
            self._commit(replace(self._with(running), unenforced=unenforced))
            await self.collect()

    async def stop(self) -> None:
        with suppress(AgentError):
            await self._runtime.stop([*self._stale, *(each.task for each in self._in(*_ACTIVE))])

    def describe(self, composite: str, ended: bool = False) -> Json:
        """The keys that a composite's status has for its containers."""
        own = [each for each in self.record.containers if each.composite == composite]
        stopped = {each.rank: each for each in _stopped(own, *_UNFINISHED)} if ended else {}
        described = [
            {
                "rank": each.rank,
                "host": each.host,
                "state": "crash-loop" if each.state == "waiting" and self._loops(each) else each.state,
                "restarts": max(each.runs - 1, 0),
                "exit_status": each.exit and each.exit.status,
                "last_exit": each.exit and each.exit.cause,
            }
            for each in (stopped.get(each.rank, each) for each in own)
        ]
        return {"containers": described, "unenforced": dict(self.record.unenforced) if own else {}}

    def _in(self, *states: str) -> Iterator[Container]:
        return (each for each in self.record.containers if each.state in states)

    def _with(self, changed: list[Container], record: ContainersRecord | None = None) -> ContainersRecord:
        record, by_name = record or self.record, {each.name: each for each in changed}
        return replace(record, containers=tuple(by_name.get(each.name, each) for each in record.containers))

    def _commit(self, record: ContainersRecord) -> None:
        before, self.record = self.record, record
        try:
            self._save()
        except Exception:
            self.record = before
            raise

    def _recent_crashes(self, container: Container) -> int:
        return container.crashes.recent(self._timing) if container.crashes else 0

    def _loops(self, container: Container) -> bool:
        return container.state in _UNFINISHED and self._recent_crashes(container) >= CRASH_LOOP

    def _due(self) -> list[Container]:
        return [
            each
            for each in self._in("waiting")
            if not each.crashes or each.crashes.restarts_at(self._timing) <= now_ms()
        ]

    def _after(self, container: Container, ending: Exit | None, interrupted: bool) -> Container:
        """What becomes of it when its run is over. A failure beside a lost peer is not its own fault."""
        need = self._needs[container.composite]
        assert need.command is not None
        restart = need.command.restart
        if ending and ending.status == 0 and restart != "always":
            return replace(container, state="succeeded", exit=ending)
        if ending is None or ending == LOST or interrupted:
            return replace(
                container, state="waiting", exit=ending or Exit(None, "was stopped with its peers")
            )
        crashes = Crashes(self._recent_crashes(container) + 1, ending.cause, now_ms())
        gives_up = (
            restart == "never"
            or (restart == "on-failure" and crashes.count >= MOST_FAILURES)
            or (not ending.started and container.runs == 1)
        )
        return replace(container, state="failed" if gives_up else "waiting", exit=ending, crashes=crashes)

    def _hosts(self) -> dict[str, list[str]]:
        servers = self._topology.servers
        return {
            name: [servers[i].name for i in placed.servers]
            for name, placed in self._state.assignments.items()
            if name in self._needs
        }

    def _spec(self, container: Container, hosts: Mapping[str, list[str]]) -> ContainerSpec:
        request, need = self._state.request, self._needs[container.composite]
        assert need.command is not None
        return ContainerSpec(
            request=request.name,
            composite=container.composite,
            rank=container.rank,
            hosts=hosts,
            seats=self._seats(container),
            port=self.record.ports[container.composite],
            restarts=container.runs - 1,
            command=need.command.arguments,
            env=need.command.env,
            folder=request.folder or "/",
            cores=need.demand[0] / CORE,
            memory_bytes=need.demand[1],
            log=str(self._runtime.log(request.name, container.composite, container.rank)),
            segment_bytes=segment_bytes(len(self.record.containers)),
        )

    def _seats(self, container: Container) -> dict[str, int]:
        """A composite seats the containers of its partners one after the other, as `Allocator` does."""
        request, assignments, seats = self._state.request, self._state.assignments, {}
        for name, composite in request.composites.items():
            if composite.template != SERVER and container.composite in (partners := request.partners(name)):
                before = partners[: partners.index(container.composite)]
                seats[name] = container.rank + sum(len(assignments[each].servers) for each in before)
        return seats


def _stopped(containers: tuple[Container, ...] | list[Container], *states: str) -> list[Container]:
    return [replace(each, state="stopped") for each in containers if each.state in states]


def _failure(container: Container) -> str:
    assert container.crashes is not None
    times = f", {container.crashes.count} times in a row" if container.crashes.count > 1 else ""
    return f"{container.name} {container.crashes.error}{times}"
