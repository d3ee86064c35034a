"""CoCo++: Firmament's cost model over a flat graph, in timeout mode. docs/rivals.md describes it.

Servers and switches share no arc, so each kind is a flow of its own. High priority adds as much to placing
a task as to postponing it, which changes no optimum, so it is left out.
"""

from collections.abc import Sequence
from random import Random

import numpy as np

from hire.common.types import Ints, Mask
from hire.scheduler.framework.mincost import Solver, solve
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.policies.baselines.base import Rival, Scheduler
from hire.scheduler.policies.baselines.machines import Pool, Pools
from hire.scheduler.policies.baselines.queue import Case, Entry
from hire.scheduler.policies.baselines.transport import Bidder, assign
from hire.scheduler.policies.hire.policy import think_ms
from hire.scheduler.policies.hire.queue import LEAST_LIMIT, OVERLOAD

SCALE = 1000
MAX_GROUPS = 800
MAX_TARGETS = 50
CLUSTER_NODE_COST = 2 + 3 * 2 * SCALE
"""Just above postponing any new group, so only one that has waited goes through the cluster node."""


def postpone_cost(resources: int, wait_ms: int) -> int:
    return 1 + 2 * SCALE * resources + wait_ms // 10


def _covered(demands: Ints, free: Ints) -> Mask:
    """[demand, target], from [demand, resource] and [resource, target]."""
    return np.asarray((demands[:, :, None] <= free).all(axis=1))


def _first(fits: Mask, wanted: Ints | int) -> Mask:
    """Only the first `wanted` true cells of each row."""
    return np.asarray(fits & (fits.cumsum(axis=1, dtype=np.int32) <= np.reshape(wanted, (-1, 1))))


class _CocoScheduler(Scheduler):
    def __init__(self, cluster: Cluster, random: Random, solver: Solver) -> None:
        super().__init__(cluster, True, random)
        self._solver = solver
        self._pools = pools = Pools(cluster)
        self._entries: list[Entry] = []
        self._largest = {
            pool: pool.capacity.max(axis=1, initial=1).tolist() for pool in (pools.servers, pools.switches)
        }
        # [server]
        _, self._rack_of, sizes = np.unique(cluster.topology.racks, return_inverse=True, return_counts=True)
        self._by_rack = self._rack_of.argsort(kind="stable")
        self._everywhere = np.ones(pools.servers.size, dtype=np.bool_)
        # [rack]
        self._rack_starts = sizes.cumsum() - sizes
        # [switch]. All cost the same, and the published solver takes the last of equals.
        self._switch_prices = np.arange(pools.switches.size)[::-1] * SCALE // pools.switches.size

    def enqueue(self, group: Group, case: Case) -> Entry:
        self._entries.append(entry := Entry(group, case, self.desk.now))
        return entry

    def decide(self) -> bool:
        self._entries = [entry for entry in self._entries if entry.open]
        attached = self._entries[: self._limit()]
        placeable = 0
        if entries := [entry for entry in attached if entry.group.service is None]:
            placeable += self._auction(self._server_bidders(entries), self._pools.servers.loads(SCALE))
        if entries := [entry for entry in attached if entry.group.service is not None]:
            placeable += self._auction(self._switch_bidders(entries), self._switch_prices)
        if placeable:
            machines = self._pools.servers.size + self._pools.switches.size
            self.desk.decisions.think_ms = think_ms(placeable, machines)
        return placeable > 0

    def _limit(self) -> int:
        if max(self.cluster.server_loads) > OVERLOAD:
            return max(LEAST_LIMIT, self._pools.servers.size // 100)
        return MAX_GROUPS

    def _auction(self, bidders: dict[Entry, Bidder], prices: Ints) -> int:
        """Returns how many tasks took part."""
        if bidders:
            won = assign(list(bidders.values()), prices, self._solver)
            for entry, machines in zip(bidders, won, strict=True):
                if machines:
                    self.desk.place(entry, machines)
        return sum(bidder.tasks for bidder in bidders.values())

    def _bidder(self, group: Group, pool: Pool, reach: Mask) -> Bidder:
        cost = sum(
            SCALE * amount // most for amount, most in zip(group.demand, self._largest[pool], strict=True)
        )
        postponing = postpone_cost(len(group.demand), self.desk.now - group.arrival)
        return Bidder(group.unplaced, postponing, [(reach, cost)])

    def _server_bidders(self, entries: Sequence[Entry]) -> dict[Entry, Bidder]:
        row_of: dict[tuple[int, ...], int] = {}
        rows = [row_of.setdefault(entry.group.demand, len(row_of)) for entry in entries]
        everywhere, reaches = self._server_targets(np.array(list(row_of)))
        reached = np.asarray(reaches.any(axis=1))
        bidders = {}
        for entry, row in zip(entries, rows, strict=True):
            if reached[row]:
                bidder = bidders[entry] = self._bidder(entry.group, self._pools.servers, reaches[row])
                through_cluster_node = bidder.bids[0][1] + CLUSTER_NODE_COST
                if everywhere[row] and through_cluster_node < bidder.postpone_cost:
                    bidder.bids.append((self._everywhere, through_cluster_node))
        return bidders

    def _server_targets(self, demands: Ints) -> tuple[Mask, Mask]:
        """The first targets on which a task fits throughout: the cluster node, then racks, then servers.

        [demand]: whether the cluster node is one. [demand, server]: where the others lead.
        """
        free = self._pools.servers.free
        least = np.minimum.reduceat(free.take(self._by_rack, axis=1), self._rack_starts, axis=1)
        racks = _covered(demands, least)
        everywhere = np.asarray(racks.all(axis=1))
        racks = _first(racks, MAX_TARGETS - everywhere)
        reaches = racks.take(self._rack_of, axis=1)
        left = MAX_TARGETS - everywhere - racks.sum(axis=1)
        if len(short := np.flatnonzero(left * ~everywhere)):
            reaches[short] |= _first(_covered(demands[short], free), left[short])
        return everywhere, reaches

    def _switch_bidders(self, entries: Sequence[Entry]) -> dict[Entry, Bidder]:
        fits = self.cluster.switches_fit([entry.group for entry in entries])
        rows = np.flatnonzero(fits.any(axis=1))
        return {
            entries[row]: self._bidder(entries[row].group, self._pools.switches, reach)
            for row, reach in zip(rows.tolist(), _first(fits[rows], MAX_TARGETS), strict=True)
        }


class Coco(Rival):
    timeouts = True

    def __init__(self, seed: int = 0, solver: Solver = solve) -> None:
        super().__init__(seed)
        self.solver = solver

    def scheduler(self, cluster: Cluster, random: Random) -> Scheduler:
        return _CocoScheduler(cluster, random, self.solver)
