"""Turns what the switches and the host agent report into outages, and keeps the scheduler off those."""

import asyncio
import logging
import time
from collections.abc import Collection

from hire.controlplane.lifecycle.agent_client import AgentClient, AgentError
from hire.controlplane.lifecycle.request import ControllerContext
from hire.controlplane.lifecycle.wiring import Gate

log = logging.getLogger(__name__)


class FailureDetector:
    """Decides which machines and tasks have failed, from link probes, connections and the agent's census."""

    def __init__(self, context: ControllerContext) -> None:
        self.drained: set[int] = set()
        self.dead_servers: set[int] = set()
        self.agent_error: str | None = None
        self._manager = context.deployer.manager
        self._context = context
        self._gone_since: dict[int, float] = {}

    def drain(self, switch: int, drained: bool) -> None:
        wanted = self.drained | {switch} if drained else self.drained - {switch}
        self._context.journal.set("drained", sorted(wanted))
        self.drained = wanted

    async def check(self) -> None:
        deployer = self._context.deployer
        if deployer.agent:
            await self._check_hosts(deployer.agent)
        if self._manager.survey():
            for deployment in deployer.deployments.values():
                deployer.rewire(deployment)
        now = time.monotonic()
        unusable = set(range(len(self._manager.switches))) - self._manager.usable
        self._gone_since = {switch: self._gone_since.get(switch, now) for switch in unusable}
        # With no switch at all there is nowhere to move to, and the fault may well be our own.
        overdue = now - self._context.timing.grace
        gone = {s for s, since in self._gone_since.items() if since <= overdue and self._manager.usable}
        self._context.outages.switches = frozenset(gone | self.drained)
        self._context.outages.servers = self._servers_without(gone)
        closed = frozenset(unusable | self.drained), self._servers_without(unusable)
        self._context.rounds.cordon(*closed)

    def _servers_without(self, switches: Collection[int]) -> frozenset[int]:
        """The servers that are dead, or are cut off when these switches are."""
        servers = enumerate(self._manager.network.topology.servers)
        return frozenset(self.dead_servers | {i for i, server in servers if server.switch in switches})

    async def _check_hosts(self, agent: AgentClient) -> None:
        deployments = self._context.deployer.deployments
        # Only tasks that had started before the census was taken can be missing from it.
        serving = [each.instance for each in deployments.values() if each.gate is Gate.TRAFFIC]
        try:
            census = await agent.census()
            ours = {task for deployment in deployments.values() for task in deployment.instance.task_ids}
            await asyncio.gather(*map(agent.stop, census.known - ours))
        except AgentError as error:
            if not self.agent_error:
                log.warning("%s", error)
            self.agent_error = str(error)
            return
        self.agent_error = None
        self._context.outages.tasks = {task for each in serving for task in each.task_ids} - census.running
        servers = self._manager.network.topology.servers
        self.dead_servers = {i for i, server in enumerate(servers) if server.name in census.dead_hosts}
