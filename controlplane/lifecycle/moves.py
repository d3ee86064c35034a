"""The moves that are under way: who must wait for whom, and what has been got ready for each.

A round frees a moved instance's room in the ledger at once, while its switches still hold it. So nothing is
installed on a switch until every instance that has been moved from it has left.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping

from hire.controlplane.lifecycle.deployer import Deployer, Deployment
from hire.controlplane.lifecycle.instances import MAX_TASKS
from hire.controlplane.timing import now_ms
from hire.scheduler.live.state import MoveRecord, RequestState
from hire.scheduler.requests.expansion import Assignment

MOST_RECORDS = 10_000
"""On all of a composite's server tasks together. Carrying more would pause it for a second or so."""

log = logging.getLogger(__name__)


def direction(move: MoveRecord) -> str:
    """`up` to switches, `down` to servers, `aside` to other switches, or `resized` where it is."""
    if move.source.sram != move.target.sram and move.source.switches == move.target.switches:
        return "resized"
    return "down" if not move.target.switches else "aside" if move.source.switches else "up"


def move_of(state: RequestState, composite: str) -> MoveRecord | None:
    """The one that is under way."""
    return next(
        (move for move in reversed(state.moves) if move.under_way and move.composite == composite), None
    )


class Moves:
    """What the reconcilers of one controller share about moves."""

    def __init__(self, deployer: Deployer) -> None:
        self.leaving: dict[Deployment, tuple[int, ...]] = {}
        """The instances that the ledger no longer has, each with the switches of its successor."""
        self.on_vacated: Callable[[], None] = lambda: None
        self.totals: Counter[str] = Counter()
        """Of finished moves: by direction, `failed`, and `pause_ms`."""
        self.records: Mapping[str, int] = {}
        """What each server task holds, by the host agent's last census."""
        self._deployer = deployer
        self._prepared: dict[str, tuple[int, list[str]]] = {}
        """By `request/composite`: the id of its next instance, and the tasks that wait for it."""

    @property
    def prepared_tasks(self) -> set[str]:
        return {task for _, tasks in self._prepared.values() for task in tasks}

    def begin(self, state: RequestState, move: MoveRecord) -> None:
        """Call it as the round ends. It also marks an instance that is being installed or removed."""
        move.under_way, name = True, f"{state.request.name}/{move.composite}"
        for deployment in self._deployer.deployments.values():
            if deployment.instance.name == name:
                self.leaving[deployment] = move.target.switches

    def in_the_way(self, switches: Collection[int]) -> list[Deployment]:
        return [each for each in self.leaving if not set(switches).isdisjoint(each.switches)]

    def awaited_by(self, mover: Deployment, is_stuck: Callable[[Deployment], object]) -> list[Deployment]:
        """Those that are to leave before it stops, which keeps its pause short.

        Instances that wait for each other, as in a swap, all stop first.
        """
        return [
            other
            for other in self.in_the_way(self.leaving[mover])
            if other is not mover and (is_stuck(other) or not self._waits_for(other, mover))
        ]

    async def prepare(
        self, name: str, issue_id: Callable[[], int], program: str | None, placed: Assignment
    ) -> None:
        """Starts the processes of the next instance's tasks, which would be most of the pause."""
        agent, servers = self._deployer.agent, self._deployer.manager.network.topology.servers
        if name in self._prepared:
            return
        number = issue_id()
        hosts = {f"{number}.{i}": servers[s].name for i, s in enumerate(placed.servers[:MAX_TASKS])}
        self._prepared[name] = number, list(hosts)
        if agent and program:
            # If this fails, the tasks start in the usual way.
            starts = (agent.prepare(task, host, program) for task, host in hosts.items())
            await asyncio.gather(*starts, return_exceptions=True)

    def take_prepared(self, name: str) -> int | None:
        """The id for the composite's next instance. Tasks that this does not use are then strays."""
        return self._prepared.pop(name, (None,))[0]

    def removed(self, deployment: Deployment) -> None:
        if self.leaving.pop(deployment, None) is not None:
            self.on_vacated()

    def finish(self, state: RequestState, composite: str) -> None:
        """The composite's new instance takes traffic."""
        while move := move_of(state, composite):
            move.under_way, move.pause_ms = False, now_ms() - (move.paused_at or move.at)
            if state.assignments[composite] != move.target:
                move.error = move.error or "its new machines failed or were drained"
            self.totals.update({"failed" if move.error else direction(move): 1, "pause_ms": move.pause_ms})
            log.info("%s/%s moved, with a pause of %d ms", state.request.name, composite, move.pause_ms)

    def _waits_for(self, first: Deployment, goal: Deployment) -> bool:
        reached, unexplored = {first}, [first]
        while unexplored:
            further = set(self.in_the_way(self.leaving[unexplored.pop()])) - reached
            reached |= further
            unexplored += further
        return goal in reached
