"""A running composite, and the pages, groups and ports that it is given."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count, cycle, islice
from typing import NamedTuple

from hire.hosts.snapshot import Snapshot, as_text
from hire.p4src.program import PAGE_RECORDS, SIZES
from hire.scheduler.live.state import RequestState
from hire.scheduler.model.pools import RECIRCULATION, SRAM
from hire.scheduler.requests.expansion import Assignment
from hire.services.driver import Driver
from hire.topologies.graph import Topology

FIRST_PORT = 20_000
MAX_TASKS = SIZES["MAX_MEMBERS"]
"""Containers of a composite that run its program. Any more are reserved and stay idle."""

_Holding = tuple[str, int, int]
"""The kind of a number, the machine on which it is taken, and the number."""


class Node(NamedTuple):
    """An instance's share of one switch."""

    switch: int
    pages: tuple[int, ...]
    group: int


class Endpoint(NamedTuple):
    """A UDP port of a server."""

    server: int
    port: int


@dataclass(frozen=True)
class Instance:
    """One composite as it runs, and as it is journaled: its pages, its ports and its secrets."""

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
    outcomes: tuple[str, ...] = ()
    """Those of the snapshot that it started with, if its data is on switches, which have no room for them."""

    def slots(self, driver: Driver) -> int:
        """Records that it has on each switch: those that its pages hold, less one for the summary."""
        return min(((len(n.pages) * PAGE_RECORDS >> driver.slot_bits) - 1 for n in self.nodes), default=0)

    @property
    def task_ids(self) -> list[str]:
        return [f"{self.id}.{index}" for index in range(len(self.tasks))]


class Allocator:
    """Hands out the lowest free pages, groups and ports. The ledger keeps enough free."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._taken: set[_Holding] = set()
        self.seats: dict[str, tuple[Endpoint, ...]] = {}
        """By `request/composite`. Workers hold their ports through a move, so these outlast an instance."""

    def create(
        self,
        number: int,
        state: RequestState,
        composite: str,
        placed: Assignment,
        service: str,
        driver: Driver,
        data: Snapshot,
    ) -> Instance:
        request, tasks = state.request, driver.program_of(placed.implementation)
        implementation = request.composites[composite].implementations[placed.implementation]
        demand = implementation.switches.demand if implementation.switches else (0, 0, 0)
        clients = [s for partner in request.partners(composite) for s in state.assignments[partner].servers]
        hosts = islice(
            cycle(clients or range(len(self._topology.servers))), request.composites[composite].workers
        )
        name, seated = f"{request.name}/{composite}", list(hosts) if driver.has_workers else []
        if [seat.server for seat in self.seats.get(name, ())] != seated:
            self.seat(name, tuple(map(self._endpoint, seated)))
        return Instance(
            name=name,
            implementation=placed.implementation,
            driver=service,
            id=number,
            token=secrets.randbits(64),
            epoch=secrets.randbelow(2**48 - 1) + 1,
            nodes=tuple(self._node(switch, placed.sram or demand[SRAM]) for switch in placed.switches),
            tasks=tuple(map(self._endpoint, placed.servers[:MAX_TASKS] if tasks else ())),
            workers=self.seats.get(name, ()),
            recirculation=demand[RECIRCULATION],
            parameters=implementation.parameters,
            outcomes=tuple(as_text(data.outcomes)) if driver.on_switches(placed.switches) else (),
        )

    def adopt(self, instance: Instance) -> None:
        self._taken |= _holdings(instance)
        self.seat(instance.name, instance.workers)

    def seat(self, name: str, workers: tuple[Endpoint, ...]) -> None:
        """From now on the composite's workers have exactly these ports."""
        self._taken -= _ports(self.seats.pop(name, ()))
        if workers:
            self.seats[name] = workers
            self._taken |= _ports(workers)

    def free(self, instance: Instance) -> None:
        self._taken -= _holdings(instance)

    @property
    def held(self) -> int:
        return len(self._taken)

    def _take(self, kind: str, machine: int, first: int) -> int:
        number = next(number for number in count(first) if (kind, machine, number) not in self._taken)
        self._taken.add((kind, machine, number))
        return number

    def _node(self, switch: int, sram: int) -> Node:
        pages = [-1]
        for _ in range(-(-sram // self._topology.switches[switch].type.page_size)):
            pages.append(self._take("page", switch, first=pages[-1] + 1))
        return Node(switch, tuple(pages[1:]), self._take("group", switch, first=1))

    def _endpoint(self, server: int) -> Endpoint:
        return Endpoint(server, self._take("port", server, FIRST_PORT))


def _ports(endpoints: tuple[Endpoint, ...]) -> set[_Holding]:
    return {("port", server, port) for server, port in endpoints}


def _holdings(instance: Instance) -> set[_Holding]:
    held = _ports(instance.tasks)
    held |= {("group", node.switch, node.group) for node in instance.nodes}
    return held | {("page", node.switch, page) for node in instance.nodes for page in node.pages}
