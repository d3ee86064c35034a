"""The controller's hold on all containers: their runs, through the host agent, and their logs."""

import asyncio
import shutil
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from hire.common.files import private_folder
from hire.controlplane.lifecycle.agent_client import AgentClient, AgentError
from hire.controlplane.network.switch_manager import all_of
from hire.hosts.container import LOST, ContainerSpec, Exit

STARTS_AT_ONCE = 16
LARGEST_SEGMENT_BYTES = 1_000_000
SMALLEST_SEGMENT_BYTES = 64_000
SEGMENTS_OF_A_REQUEST_BYTES = 8_000_000


def segment_bytes(containers: int) -> int:
    """The size of a log's segments, in a request that has so many containers."""
    return min(max(SEGMENTS_OF_A_REQUEST_BYTES // containers, SMALLEST_SEGMENT_BYTES), LARGEST_SEGMENT_BYTES)


class ContainerRuntime:
    """Knows each run of a container by its id, and what the host agent last said of it."""

    def __init__(self, agent: AgentClient | None, logs: Path) -> None:
        self.wanted: set[str] = set()
        """The runs that requests have. Any other on a host is stopped."""
        self.started: set[str] = set()
        self.stopping: set[str] = set()
        self.exits: dict[str, Exit] = {}
        self._agent = agent
        self._logs = logs
        self._starts = asyncio.Semaphore(STARTS_AT_ONCE)

    @property
    def agent(self) -> AgentClient:
        if self._agent is None:
            raise AgentError("commands need a host agent, and this network has none")
        return self._agent

    async def start(self, task: str, spec: ContainerSpec) -> Mapping[str, str]:
        """Safe to repeat. Returns the resources whose limits are not enforced, each with the reason."""
        private_folder(Path(spec.log))
        async with self._starts:
            ending, unenforced = await self.agent.run(task, spec)
        self.started.add(task)
        if ending:
            self.exits[task] = ending
        return unenforced

    async def stop(self, tasks: Iterable[str]) -> None:
        """Returns when they have ended. If it raises, they are stopped when the agent next answers."""
        tasks = set(tasks)
        self.wanted -= tasks
        self.started -= tasks
        for task in tasks:
            self.exits.pop(task, None)
        self.stopping |= tasks
        try:
            await all_of([self.agent.stop(task) for task in tasks])
        finally:
            self.stopping -= tasks

    def take_census(self, found: Mapping[str, Exit | None], expected: Collection[str]) -> None:
        """`expected` had started before the census was asked for, so those that it lacks are lost."""
        for task in self.started.intersection(expected):
            if ending := found.get(task, LOST):
                self.exits.setdefault(task, ending)

    def log(self, request: str, composite: str, rank: int) -> Path:
        return self._logs / request / f"{composite}.{rank}"

    def delete_logs(self, request: str) -> None:
        shutil.rmtree(self._logs / request, ignore_errors=True)

    def keep_only_logs_of(self, requests: Collection[str]) -> None:
        for folder in self._logs.glob("*"):
            if folder.name not in requests:
                self.delete_logs(folder.name)
