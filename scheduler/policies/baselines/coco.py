"""CoCo++: Firmament's cost model over a flat graph, in timeout mode. docs/rivals.md describes it.

Servers and switches share no arc, so each kind is a flow of its own. High priority adds as much to placing
a task as to postponing it, which changes no optimum, so it is left out.
"""

from collections.abc import Sequence

import numpy as np

from hire.common.types import Ints, Mask
from hire.scheduler.framework.mincost import OVERLOAD, Solver, overload_limit, solve, think_ms
from hire.scheduler.model import Cluster, Group, Pool, tasks_that_fit
from hire.scheduler.policies.baselines.base import Baseline
from hire.scheduler.policies.baselines.machines import loads
from hire.scheduler.policies.baselines.queue import JobState, QueueEntry
from hire.scheduler.policies.baselines.transport import Shipment, assign
from hire.topologies.racks import racks_of

SCALE = 1000
MAX_GROUPS = 800
MAX_TARGETS = 50
CLUSTER_NODE_COST = 2 + 3 * 2 * SCALE
"""Just above postponing any new group, so only one that has waited goes through the cluster node."""


def postpone_cost(resources: int, wait_ms: int) -> int:
    return 1 + 2 * SCALE * resources + wait_ms // 10


def _first(fits: Mask, wanted: Ints | int) -> Mask:
    """Only the first `wanted` true cells of each row."""
    return np.asarray(fits & (fits.cumsum(axis=1, dtype=np.int32) <= np.reshape(wanted, (-1, 1))))


class Coco(Baseline):
    """CoCo++: Firmament's cost model, as a min-cost flow over a flat graph."""

    timeouts = True
    solver: Solver = staticmethod(solve)

    def on_start(self, cluster: Cluster) -> None:
        super().on_start(cluster)
        self._entries: list[QueueEntry] = []
        self._racks = racks_of(cluster.topology)
        self._everywhere = np.ones(cluster.servers.size, dtype=np.bool_)
        # [switch]. All cost the same, and the published solver takes the last of equals.
        self._switch_prices = np.arange(cluster.switches.size)[::-1] * SCALE // cluster.switches.size

    def enqueue(self, group: Group, state: JobState) -> QueueEntry:
        self._entries.append(entry := QueueEntry(group, state, self.queue.now))
        return entry

    def decide(self) -> bool:
        self._entries = [entry for entry in self._entries if entry.open]
        attached = self._entries[: self._limit()]
        placeable = 0
        if entries := [entry for entry in attached if not entry.group.on_switches]:
            placeable += self._auction(self._server_bidders(entries), loads(self.cluster.servers, SCALE))
        if entries := [entry for entry in attached if entry.group.on_switches]:
            placeable += self._auction(self._switch_bidders(entries), self._switch_prices)
        if placeable:
            machines = self.cluster.servers.size + self.cluster.switches.size
            self.queue.decisions.think_ms = think_ms(placeable, machines)
        return placeable > 0

    def _limit(self) -> int:
        if max(self.cluster.server_loads) > OVERLOAD:
            return overload_limit(self.cluster.servers.size)
        return MAX_GROUPS

    def _auction(self, bidders: dict[QueueEntry, Shipment], prices: Ints) -> int:
        """Returns how many tasks took part."""
        if bidders:
            won = assign(list(bidders.values()), prices, self.solver)
            for (entry, bidder), machines in zip(bidders.items(), won, strict=True):
                if machines:
                    self.queue.place(entry, machines, demand=bidder.bids[0][1], price=prices.take(machines))
        return sum(bidder.tasks for bidder in bidders.values())

    def _bidder(self, group: Group, pool: Pool, reach: Mask) -> Shipment:
        cost = sum(SCALE * amount // most for amount, most in zip(group.demand, pool.largest, strict=False))
        postponing = postpone_cost(len(group.demand), self.queue.now - group.arrival)
        return Shipment(group.unplaced, postponing, [(reach, cost)])

    def _server_bidders(self, entries: Sequence[QueueEntry]) -> dict[QueueEntry, Shipment]:
        row_of: dict[tuple[int, ...], int] = {}
        rows = [row_of.setdefault(entry.group.demand, len(row_of)) for entry in entries]
        everywhere, reaches = self._server_targets(np.array(list(row_of)))
        reached = np.asarray(reaches.any(axis=1))
        bidders = {}
        for entry, row in zip(entries, rows, strict=True):
            if entry.group.constrained:
                if (reach := _first(self.cluster.fits(entry.group)[None], MAX_TARGETS)[0]).any():
                    bidders[entry] = self._bidder(entry.group, self.cluster.servers, reach)
            elif reached[row]:
                bidder = bidders[entry] = self._bidder(entry.group, self.cluster.servers, reaches[row])
                through_cluster_node = bidder.bids[0][1] + CLUSTER_NODE_COST
                if everywhere[row] and through_cluster_node < bidder.postpone_cost:
                    bidder.bids.append((self._everywhere, through_cluster_node))
        return bidders

    def _server_targets(self, demands: Ints) -> tuple[Mask, Mask]:
        """The first targets on which a task fits throughout: the cluster node, then racks, then servers.

        [demand]: whether the cluster node is one. [demand, server]: where the others lead.
        """
        # [(cpu, mem), demand, 1]; [(cpu, mem), 1, server]
        needs, free = demands.T[:, :, None], self.cluster.servers.free[:2, None]
        racks = tasks_that_fit(self._racks.reduce(free, np.minimum), needs, 1)
        everywhere = np.asarray(racks.all(axis=1))
        racks = _first(racks, MAX_TARGETS - everywhere)
        reaches = racks.take(self._racks.of_server, axis=1)
        left = MAX_TARGETS - everywhere - racks.sum(axis=1)
        if len(short := np.flatnonzero(left * ~everywhere)):
            reaches[short] |= _first(tasks_that_fit(free, needs[:, short], 1), left[short])
        return everywhere, reaches

    def _switch_bidders(self, entries: Sequence[QueueEntry]) -> dict[QueueEntry, Shipment]:
        fits = self.cluster.switches_fit([entry.group for entry in entries])
        rows = np.flatnonzero(fits.any(axis=1))
        return {
            entries[row]: self._bidder(entries[row].group, self.cluster.switches, reach)
            for row, reach in zip(rows.tolist(), _first(fits[rows], MAX_TARGETS), strict=True)
        }
