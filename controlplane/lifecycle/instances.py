"""A running composite, and the pages, groups and ports that it is given."""

import secrets
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, cycle, islice
from typing import NamedTuple

from hire.p4src.program import PAGE_RECORDS, SIZES
from hire.scheduler.live.scheduler import RequestState
from hire.scheduler.model.ledger import RECIRCULATION, SRAM
from hire.scheduler.requests.expansion import Assignment
from hire.services.driver import Driver
from hire.topologies.graph import Topology

FIRST_PORT = 20_000
MAX_TASKS = SIZES["MAX_MEMBERS"]
"""Containers of a composite that run its program. Any more are reserved and stay idle."""


class Node(NamedTuple):
    """An instance's share of one switch."""

    switch: int
    pages: tuple[int, ...]
    group: int


class Endpoint(NamedTuple):
    server: int
    port: int


@dataclass(frozen=True)
class Instance:
    name: str
    """`request/composite`."""
    implementation: str
    driver: str
    """The service whose driver runs it. A server flavor borrows that of its template's first service."""
    id: int
    token: int
    epoch: int
    nodes: tuple[Node, ...]
    tasks: tuple[Endpoint, ...]
    workers: tuple[Endpoint, ...]
    recirculation: int
    parameters: Mapping[str, int]

    @property
    def slots(self) -> int:
        """One record of its pages is the summary."""
        return min((len(node.pages) * PAGE_RECORDS - 1 for node in self.nodes), default=0)

    @property
    def task_ids(self) -> list[str]:
        return [f"{self.id}.{index}" for index in range(len(self.tasks))]


class Allocator:
    """Hands out the lowest free numbers. The ledger has already made sure that there are enough."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._taken: defaultdict[tuple[str, int], set[int]] = defaultdict(set)

    def create(
        self, state: RequestState, composite: str, placed: Assignment, service: str, driver: Driver
    ) -> Instance:
        request, tasks = state.request, driver.program_of(placed.implementation)
        implementation = request.composites[composite].implementations[placed.implementation]
        demand = implementation.switches.demand if implementation.switches else (0, 0, 0)
        clients = [s for partner in request.partners(composite) for s in state.assignments[partner].servers]
        hosts = islice(
            cycle(clients or range(len(self._topology.servers))), request.composites[composite].workers
        )
        return Instance(
            name=f"{request.name}/{composite}",
            implementation=placed.implementation,
            driver=service,
            id=self._fresh_id(),
            token=secrets.randbits(64),
            epoch=secrets.randbelow(2**48 - 1) + 1,
            nodes=tuple(self._node(switch, demand[SRAM]) for switch in placed.switches),
            tasks=tuple(map(self._endpoint, placed.servers[:MAX_TASKS] if tasks else ())),
            workers=tuple(map(self._endpoint, hosts if driver.has_workers else ())),
            recirculation=demand[RECIRCULATION],
            parameters=implementation.parameters,
        )

    def adopt(self, instance: Instance) -> None:
        for pool, number in _holdings(instance):
            self._taken[pool].add(number)

    def free(self, instance: Instance) -> None:
        for pool, number in _holdings(instance):
            self._taken[pool].discard(number)

    @property
    def held(self) -> int:
        return sum(map(len, self._taken.values()))

    def _take(self, pool: tuple[str, int], amount: int, first: int) -> tuple[int, ...]:
        taken = self._taken[pool]
        numbers = tuple(islice((number for number in count(first) if number not in taken), amount))
        taken.update(numbers)
        return numbers

    def _fresh_id(self) -> int:
        """Random, so that it differs from what any earlier controller left on a switch or a host."""
        return self._take(("ids", 0), 1, first=1 + secrets.randbelow(2**31))[0]

    def _node(self, switch: int, sram: int) -> Node:
        pages = -(-sram // self._topology.switches[switch].type.page_size)
        return Node(switch, self._take(("pages", switch), pages, 0), *self._take(("groups", switch), 1, 1))

    def _endpoint(self, server: int) -> Endpoint:
        return Endpoint(server, *self._take(("ports", server), 1, FIRST_PORT))


def _holdings(instance: Instance) -> list[tuple[tuple[str, int], int]]:
    held = [(("ids", 0), instance.id)]
    held += [(("ports", server), port) for server, port in instance.tasks + instance.workers]
    for node in instance.nodes:
        held += [
            (("groups", node.switch), node.group),
            *((("pages", node.switch), page) for page in node.pages),
        ]
    return held
