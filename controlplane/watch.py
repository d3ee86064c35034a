"""Turns what the fleet and the host agent see into outages, and closes those machines to the scheduler."""

import asyncio
import logging
import time
from collections.abc import Iterable

from hire.controlplane.agent import Agent, AgentError
from hire.controlplane.fleet import Fleet
from hire.controlplane.tenancy import Works
from hire.controlplane.timing import Timing, now_ms
from hire.controlplane.wiring import Gate

log = logging.getLogger(__name__)


class Watch:
    def __init__(self, fleet: Fleet, works: Works, agent: Agent | None, timing: Timing) -> None:
        self.drained: set[int] = set()
        self.dead_servers: set[int] = set()
        self.agent_trouble: str | None = None
        self._fleet = fleet
        self._works = works
        self._agent = agent
        self._timing = timing
        self._gone_since: dict[int, float] = {}

    def drain(self, switch: int, drained: bool) -> None:
        wanted = self.drained | {switch} if drained else self.drained - {switch}
        self._works.journal.set("drained", sorted(wanted))
        self.drained = wanted

    async def look(self) -> None:
        if self._agent:
            await self._look_at_hosts(self._agent)
        fleet, deployer, scheduler = self._fleet, self._works.deployer, self._works.scheduler
        if fleet.survey():
            for deployment in deployer.deployments.values():
                deployer.rewire(deployment)
        now = time.monotonic()
        unusable = set(range(len(fleet.switches))) - fleet.usable
        self._gone_since = {switch: self._gone_since.get(switch, now) for switch in unusable}
        # With no switch at all there is nowhere to move to, and the fault may well be our own.
        gone = {
            s for s, since in self._gone_since.items() if now - since >= self._timing.grace and fleet.usable
        }
        self._works.outages.switches = frozenset(gone | self.drained)
        self._works.outages.servers = self._servers_without(gone)
        closed = frozenset(unusable | self.drained), self._servers_without(unusable)
        if closed != (scheduler.closed_switches, scheduler.closed_servers):
            scheduler.close(*closed, now_ms())

    def _servers_without(self, switches: Iterable[int]) -> frozenset[int]:
        racks = set(switches)
        servers = self._fleet.network.topology.servers
        return frozenset(
            self.dead_servers | {i for i, server in enumerate(servers) if server.switch in racks}
        )

    async def _look_at_hosts(self, agent: Agent) -> None:
        deployments = self._works.deployer.deployments
        # Only tasks that had started before the census was taken can be missing from it.
        started = {
            task for d in deployments.values() if d.gate is Gate.TRAFFIC for task in d.instance.task_ids
        }
        try:
            census = await agent.census()
            ours = {task for deployment in deployments.values() for task in deployment.instance.task_ids}
            await asyncio.gather(*map(agent.stop, census.known - ours))
        except AgentError as error:
            if not self.agent_trouble:
                log.warning("%s", error)
            self.agent_trouble = str(error)
            return
        self.agent_trouble = None
        self._works.outages.tasks = started - census.running
        servers = self._fleet.network.topology.servers
        self.dead_servers = {i for i, server in enumerate(servers) if server.name in census.dead_hosts}
