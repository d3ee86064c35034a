"""Turns what the switches and the host agent report into outages, and keeps the scheduler off those."""

import asyncio
import logging
from collections.abc import Collection

from hire.controlplane.lifecycle.agent_client import AgentClient, AgentError
from hire.controlplane.lifecycle.context import ControllerContext
from hire.controlplane.lifecycle.wiring import Gate
from hire.controlplane.network.suspicion import Suspicion, confidence
from hire.hosts.agent import Census

TASK_GAP = 2.0
"""The least usual gap of a task, in rounds: it may be busy, and replacing it costs more than a new route."""

log = logging.getLogger(__name__)


class FailureDetector:
    """Decides which machines and tasks have failed, from link probes, connections and the agent's census."""

    def __init__(self, context: ControllerContext) -> None:
        self.drained: set[int] = set()
        self.dead_servers: set[int] = set()
        self.agent_error: str | None = None
        self._manager = context.deployer.manager
        self._context = context
        self._unusable_s: dict[int, float] = {}
        """For each switch that is not usable, how much of its grace has passed."""
        self._tasks: dict[str, Suspicion] = {}
        self._census: asyncio.Task[Census] | None = None
        self._serving: dict[str, int] = {}
        """The server of each task that had started when the census was asked for."""
        self._containers: frozenset[str] = frozenset()
        """And the containers that had."""

    def drain(self, switch: int, drained: bool) -> None:
        wanted = self.drained | {switch} if drained else self.drained - {switch}
        self._context.journal.set("drained", sorted(wanted))
        self.drained = wanted

    def tick(self) -> None:
        """One round of probes. Grace passes slowly while most switches are silent, and not if all are."""
        manager = self._manager
        manager.probe()
        total = len(manager.switches)
        passed = (
            self._context.timing.tick * manager.promptness * confidence(total - len(manager.ready), total)
        )
        self._unusable_s = {
            s: before + passed if manager.ready else 0 for s, before in self._unusable_s.items()
        }

    async def check(self) -> None:
        deployer = self._context.deployer
        if deployer.agent:
            await self._check_hosts(deployer.agent)
        if self._manager.survey():
            for deployment in deployer.deployments.values():
                deployer.rewire(deployment)
        unusable = set(range(len(self._manager.switches))) - self._manager.usable
        self._unusable_s = {switch: self._unusable_s.get(switch, 0) for switch in unusable}
        gone = {switch for switch, passed in self._unusable_s.items() if passed >= self._context.timing.grace}
        self._context.outages.switches = frozenset(gone | self.drained)
        self._context.outages.servers = self._servers_without(gone)
        closed = frozenset(unusable | self.drained), self._servers_without(unusable)
        self._context.scheduler.drained = frozenset(self.drained - unusable)
        self._context.rounds.cordon(*closed)

    def _servers_without(self, switches: Collection[int]) -> frozenset[int]:
        """The servers that are dead, or are cut off when these switches are."""
        servers = enumerate(self._manager.network.topology.servers)
        return frozenset(self.dead_servers | {i for i, server in servers if server.switch in switches})

    async def _check_hosts(self, agent: AgentClient) -> None:
        deployments = self._context.deployer.deployments
        if self._census is None:
            # Only tasks that had started before the census was taken can be missing from it.
            serving = [each.instance for each in deployments.values() if each.gate is Gate.TRAFFIC]
            self._serving = {t: e.server for i in serving for t, e in zip(i.task_ids, i.tasks, strict=True)}
            self._containers = frozenset(self._context.runtime.started)
            self._census = asyncio.create_task(agent.census())
            # A slow agent must not hold up the watch on the switches for long.
            await asyncio.wait([self._census], timeout=self._context.timing.grace)
        if self._census is None or not self._census.done():
            return
        answered, self._census = self._census, None
        try:
            census = answered.result()
            self._judge_tasks(census)
            ours = {task for deployment in deployments.values() for task in deployment.instance.task_ids}
            ours |= self._context.moves.prepared_tasks
            strays = census.known - ours - self._context.runtime.wanted - self._context.runtime.stopping
            await asyncio.gather(*map(agent.stop, filter(self._context.ids.has_task, strays)))
        except AgentError as error:
            if not self.agent_error:
                log.warning("%s", error)
            self.agent_error = str(error)
            return
        self.agent_error = None
        self._context.moves.records = census.records
        # In the same step as the hosts, so that no container restarts on one that has just died.
        self._context.runtime.take_census(census.containers, self._containers)
        servers = self._manager.network.topology.servers
        self.dead_servers = {i for i, server in enumerate(servers) if server.name in census.dead_hosts}

    def _judge_tasks(self, census: Census) -> None:
        outages, serving = self._context.outages, self._serving
        outages.tasks = frozenset(serving.keys() - census.running)
        outages.dead_tasks = dict.fromkeys(serving.keys() - census.known) | dict(census.dead)
        silent_servers = {server for task, server in serving.items() if task in census.silent}
        weight = self._manager.promptness * confidence(len(silent_servers), len(set(serving.values())))
        # A new controller goes on from the agent's count.
        self._tasks = {
            task: self._tasks.get(task) or Suspicion(TASK_GAP, census.silent.get(task, 0)) for task in serving
        }
        for task, suspicion in self._tasks.items():
            suspicion.observe(task not in census.silent, weight)
        outages.stalled_tasks = frozenset(task for task, suspicion in self._tasks.items() if suspicion.failed)
