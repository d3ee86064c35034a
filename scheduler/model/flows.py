"""A step's transfers as flows over channels, within the bounds that its switches' resources set."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Ints
from hire.common.units import PERCENT
from hire.scheduler.model.jobs import Exchange, Group
from hire.scheduler.model.pools import RECIRCULATION, SRAM
from hire.scheduler.model.traffic import Offload
from hire.scheduler.model.transfers import Seating, Transfers, step_transfers
from hire.topologies.graph import Topology
from hire.topologies.routes import UNIQUE, Route, Routes

HOST_TURNAROUND_S = 10e-6
"""What a worker adds to a round trip."""
LEAST_RECIRCULATION = PERCENT // 2
"""As on the testbed, an instance may recirculate a little, however small its share."""


class Flows(NamedTuple):
    """Sizes are bytes, and rates bytes a second."""

    sizes: Floats
    counts: Floats
    """How many like flows each stands for."""
    keys: Ints
    """Flows with the same key cross the same channels, and so get the same rate. Or `UNIQUE`."""
    limits: Floats
    """Of the rate. All four are [flow]."""
    flow: Ints
    channel: Ints
    weight: Floats
    """The channel's load over the flow's rate. All three are [hop]."""
    delay_s: float
    """From when the last byte has been sent until the step's traffic is over."""

    def joined(self) -> "Flows":
        """One flow, the largest, with all the others in lockstep with it."""
        size = self.sizes.max() if len(self.sizes) else 1
        channels, position = np.unique(self.channel, return_inverse=True)
        loads = (self.sizes * self.counts / size)[self.flow] * self.weight
        weights = np.bincount(position, loads).astype(np.float64)
        limit = (self.limits * size / self.sizes).min(initial=np.inf)
        one, flow = np.ones(1), np.zeros_like(channels)
        return Flows(size * one, one, np.full(1, UNIQUE), limit * one, flow, channels, weights, self.delay_s)


class Fabric:
    """A topology's channels, and the routes over those that work."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self._routes = Routes(topology)
        self._first_key = 0
        self.capacity = np.append(np.repeat(topology.bandwidths / 8, 2), 0)
        """[channel]: bytes a second. The last is `Routes.nowhere`."""
        self._delays = np.append(np.repeat(topology.delays, 2), 0)
        ends = np.concatenate([np.array(topology.links, np.int64).ravel(), topology.host_links[:, 1]])
        trunks = 2 * len(topology.links)
        self._switch_capacity = np.bincount(
            ends, np.append(self.capacity[:trunks], self.capacity[trunks:-1:2])
        )

    def reroute(self, broken: Collection[int]) -> None:
        """Later flows avoid these links, and so share no key with earlier ones."""
        self._routes = Routes(self.topology, broken)
        self._first_key += (len(self.topology.switches) + len(self.topology.host_links)) ** 2

    def flows_of(self, exchange: Exchange, placed: Mapping[Group, Ints] = {}) -> Flows:
        """Of one step. `placed` is as in `Seating.of`."""
        transfers = step_transfers(
            exchange.traffic, Seating.of(exchange, self.topology, placed), self.topology
        )
        demand = exchange.switches.demand if exchange.switches else ()
        return self.flows(transfers, exchange.offload, demand, exchange.paths)

    def flows(
        self,
        transfers: Transfers,
        offload: Offload | None = None,
        demand: tuple[int, ...] = (),
        chosen: Sequence[Route] = (),
    ) -> Flows:
        """`demand` is that of each of the instance's switches."""
        paths = self._routes.between(transfers.sources, transfers.targets, chosen)
        sizes = transfers.sizes[paths.pair] * paths.share
        longest_s = np.bincount(paths.path, self._delays[paths.channel]).max(initial=0)
        delay_s = float(transfers.trips * longest_s)
        least_s = self._least_time(transfers, offload, demand, delay_s) if offload else 0
        flows = Flows(
            sizes,
            transfers.counts[paths.pair].astype(np.float64),
            np.where((paths.key == UNIQUE) | (least_s > 0), UNIQUE, self._first_key + paths.key),
            sizes / least_s if least_s else np.full(len(sizes), np.inf),
            paths.path,
            paths.channel,
            np.ones(len(paths.path)),
            delay_s,
        )
        return flows.joined() if transfers.in_lockstep else flows

    def _least_time(
        self, transfers: Transfers, offload: Offload, demand: tuple[int, ...], delay_s: float
    ) -> float:
        """Seconds, at the slowest switch: max(recirculated bytes / its share, windows * round trip)."""
        switches = len(self._switch_capacity)
        taken_in = np.bincount(transfers.targets, transfers.sizes * transfers.counts, switches)[:switches]
        share = max(demand[RECIRCULATION], LEAST_RECIRCULATION) * self._switch_capacity
        least_s = (offload.recirculates * 100 * PERCENT * taken_in / share).max()
        if offload.window and len(transfers.sizes):
            # The vectors of an allreduce share their slots.
            held = transfers.sizes.max() if transfers.summed else taken_in.max()
            window = max(demand[SRAM], 1) * offload.window
            least_s = max(least_s, held / window * (delay_s + HOST_TURNAROUND_S))
        return float(least_s)
