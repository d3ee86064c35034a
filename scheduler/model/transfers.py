"""What one step sends from machine to machine, under each flavor. It knows neither routes nor time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hire.common.types import Floats, Ints
from hire.scheduler.model.jobs import Exchange, Group
from hire.scheduler.model.shapes import arranged
from hire.scheduler.model.traffic import Offload, Traffic
from hire.topologies.graph import Topology

REQUEST_SHARE = 0.1
"""The bytes of requests, over those of their replies."""
MOST_PAIRS = 40_000
"""If more pairs of servers exchange data, the senders of each rack are taken together."""


@dataclass(frozen=True)
class Seating:
    """Where the tasks of an exchange run, by the positions of their machines."""

    workers: Sequence[int]
    """In the order of their ranks, which is that of the ring."""
    servers: Sequence[int] = ()
    """Its parameter servers, reducers or stores."""
    switches: Sequence[int] = ()
    """As in an `Assignment`."""
    offload: Offload | None = None

    @classmethod
    def of(cls, exchange: Exchange, topology: Topology, placed: Mapping[Group, Ints] = {}) -> "Seating":
        """A group in `placed` has all its tasks on those machines. The others are where they run."""

        def machines(*groups: Group | None) -> list[int]:
            return sorted(
                machine
                for group in filter(None, groups)
                for machine in (
                    placed[group].tolist() if group in placed else Counter(group.running).elements()
                )
            )

        offload = exchange.offload
        switches = arranged(offload.shape, machines(exchange.switches), topology) if offload else []
        servers = [] if exchange.in_ring else machines(exchange.servers)
        return cls(machines(*exchange.workers), servers, switches, offload)


class Transfers(NamedTuple):
    """All that a step sends. The arrays are [transfer], and machines are nodes, as in `Routes`."""

    sources: Ints
    targets: Ints
    sizes: Floats
    """Bytes, of each of its `counts` connections."""
    counts: Floats
    in_lockstep: bool = False
    """Whether all advance together, at the pace of the slowest."""
    trips: int = 1
    """How many transfers follow one another, so that their delays add up."""
    summed: bool = False
    """Whether they are the vectors of an allreduce."""


def step_transfers(traffic: Traffic, seating: Seating, topology: Topology) -> Transfers:
    """What stays within one server is left out."""
    step = _Step(traffic, seating, topology)
    if traffic.pattern == "shuffle":
        step.shuffle()
    elif traffic.pattern == "requests":
        step.requests()
    elif seating.switches:
        step.switch_tree()
    elif seating.servers:
        step.parameter_servers()
    else:
        step.ring()
    return step.transfers()


class _Step:
    def __init__(self, traffic: Traffic, seating: Seating, topology: Topology) -> None:
        self._traffic, self._offload, self._topology = traffic, seating.offload, topology
        self._first_server = len(topology.switches)
        self._workers = self._nodes(traffic.senders or seating.workers)
        self._servers = self._nodes(traffic.receivers or seating.servers)
        self._switches = np.array(seating.switches, dtype=np.int64)
        self._absorbed = seating.offload.absorbs if seating.offload else 0
        self._parts: list[list[Floats]] = []
        self._in_lockstep = False
        self._trips = 1

    def transfers(self) -> Transfers:
        sources, targets, sizes, counts = map(np.concatenate, zip(*self._parts, strict=True))
        sent = (sources != targets) & (sizes > 0)
        summed = self._traffic.pattern == "allreduce"
        return Transfers(
            sources[sent], targets[sent], sizes[sent], counts[sent], self._in_lockstep, self._trips, summed
        )

    def ring(self) -> None:
        workers = len(self._workers)
        self._trips = 2 * (workers - 1)
        self._send(self._workers, np.roll(self._workers, -1), self._trips / workers * self._traffic.bytes)

    def parameter_servers(self) -> None:
        """Each holds an equal part of the vector, and answers while more of it comes in."""
        self._trips, part = 2, self._traffic.bytes / len(self._servers)
        self._each_to_each(self._workers, self._servers, part)
        self._each_to_each(self._servers, self._workers, part)

    def switch_tree(self) -> None:
        children, parents, _ = self._tree(self._workers)
        self._in_lockstep, self._trips = True, 2 * len(self._switches).bit_length()
        self._send(children, parents, self._traffic.bytes)
        self._send(parents, children, self._traffic.bytes)

    def shuffle(self) -> None:
        """A switch passes on max(1 - absorbs, 1 / n) of what the n workers below it have sent."""
        senders, receivers = self._workers, self._servers if len(self._servers) else self._workers
        each = self._traffic.bytes * len(senders) / len(receivers)
        received = np.array(self._traffic.received) if self._traffic.received else each
        if not len(self._switches):
            self._each_to_each(senders, receivers, received / len(senders))
            return
        sent = np.broadcast_to(received, len(receivers)).sum() / len(senders)
        children, parents, below = self._tree(senders)
        self._trips = 1 + len(self._switches).bit_length()
        self._send(children, parents, sent * np.maximum(below * (1 - self._absorbed), 1))
        self._each_to_each(
            self._switches[:1], receivers, received * max(1 - self._absorbed, 1 / len(senders))
        )

    def requests(self) -> None:
        """Keys are spread evenly over the stores, and over the switches of any shape but a chain."""
        workers, stores, switches, size = self._workers, self._servers, self._switches, self._traffic.bytes
        self._trips = 2
        if not len(switches):
            self._ask(workers, stores, size / len(stores))
            return
        if self._offload and self._offload.shape == "chain":
            self._trips = 1 + len(switches)
            self._each_to_each(workers, switches[:1], size * REQUEST_SHARE)
            for switch, following in pairwise(switches):
                self._send(switch, following, size * REQUEST_SHARE, len(workers))
            self._each_to_each(switches := switches[-1:], workers, size)
        else:
            self._ask(workers, switches, size / len(switches))
        if len(stores) and self._absorbed < 1:
            self._trips += 2
            missed = size * (1 - self._absorbed) / len(switches) / len(stores)
            self._ask(np.repeat(switches, len(workers)), stores, missed)

    def _nodes(self, servers: Sequence[int]) -> Ints:
        return self._first_server + np.array(servers, dtype=np.int64)

    def _send(self, sources: ArrayLike, targets: ArrayLike, sizes: ArrayLike, counts: ArrayLike = 1) -> None:
        self._parts.append([each.ravel() for each in np.broadcast_arrays(sources, targets, sizes, counts)])

    def _ask(self, askers: Ints, answerers: Ints, size: float) -> None:
        self._each_to_each(askers, answerers, size * REQUEST_SHARE)
        self._each_to_each(answerers, askers, size)

    def _each_to_each(self, senders: Ints, receivers: Ints, sizes: Floats | float) -> None:
        """`sizes` may differ by receiver. Like tasks of one server become one transfer."""
        sources, sending = np.unique(senders, return_counts=True)
        receiving: Ints = np.ones(len(receivers), np.int64)
        if np.ndim(sizes) == 0:
            receivers, receiving = np.unique(receivers, return_counts=True)
        if len(sources) * len(receivers) > MOST_PAIRS and sources[0] >= self._first_server:
            self._in_lockstep = True
            racks = self._topology.racks[sources - self._first_server]
            self._send(sources, racks, np.mean(sizes), sending * receiving.sum())
            sources = np.unique(racks)
            sending = np.bincount(racks, sending)[sources]
        self._send(sources[:, None], receivers, sizes, sending[:, None] * receiving)

    def _tree(self, workers: Ints) -> tuple[Ints, Ints, Floats]:
        """[edge]: its lower node, its upper one, and the workers at or below the lower.

        As on the testbed, each worker takes the nearest leaf that has room, and the emptiest of equals.
        """
        switches, topology = self._switches, self._topology
        leaves = np.arange(len(switches) // 2, len(switches))
        room = (self._offload and self._offload.fan_in) or len(workers)
        hops = topology.distances[np.ix_(topology.racks[workers - self._first_server], switches[leaves])]
        below, seats = np.zeros(len(switches)), []
        for to_leaves in hops:
            seats.append(leaves[np.lexsort((below[leaves], to_leaves, below[leaves] >= room))[0]])
            below[seats[-1]] += 1
        for child in reversed(range(1, len(switches))):
            below[(child - 1) // 2] += below[child]
        inner = 1 + below[1:].nonzero()[0]
        return (
            np.concatenate([workers, switches[inner]]),
            np.concatenate([switches[seats], switches[(inner - 1) // 2]]),
            np.concatenate([np.ones(len(workers)), below[inner]]),
        )
