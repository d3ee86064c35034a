"""A small graph with the same optimum as the plain one.

A *bidder* is a materialised group or a flavor selector. A *place* is a zone, a server or a switch.

- Arcs that can never bind are fused, so a bidder has one arc to a place: its cheapest way there.
- A bidder that reaches every server needs no dearer arc to some of them.
- If all bidders together want n switches, each needs only its n cheapest.
- Servers that the same zones lead to form a *pool*, with one arc to the sink for each price.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hire.common.types import Ints, Mask
from hire.scheduler.framework.mincost import FlowNetwork
from hire.scheduler.model import Placement
from hire.scheduler.policies.hire import costs
from hire.scheduler.policies.hire.pricing import Prices
from hire.topologies.tree import Tree

_ABOVE_ANY_COST = 1024
_SERVER_PRICES = costs.SCALE + 1


class _Bids(NamedTuple):
    """Arrays of the shape [arc from a bidder to a place]."""

    bidder: Ints
    place: Ints
    """Zones are numbered first, then servers, then switches."""
    cost: Ints
    """For a switch, all the way to the sink."""
    row: Ints
    """The group that gets the task."""

    def only(self, kept: Ints | Mask) -> "_Bids":
        return _Bids(self.bidder[kept], self.place[kept], self.cost[kept], self.row[kept])


class _Pools(NamedTuple):
    total: int
    of_server: Ints
    zone: Ints
    """[arc from a zone to a pool]: a position among the zones that are bid for."""
    pool: Ints


class CompactGraph:
    """The network that is solved. Its nodes, in order: the places bid for, pools, bidders and the sink."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        tree = prices.tree
        selectors = len(prices.selectors)
        tasks = np.array([supply.tasks for supply in prices.supplies] + [1] * selectors)
        postponing = [supply.postpone_cost for supply in prices.supplies]
        postponing += [costs.SUPER_SELECTOR_TO_SELECTOR + costs.SELECTOR_TO_POSTPONE] * selectors
        self._bids = bids = _worthwhile(_bids(prices), tasks, tree)

        self._places = places = np.array(sorted(set(bids.place.tolist())))
        zones, switches_from = places.searchsorted([tree.zones, tree.zones + tree.servers]).tolist()
        self._pools = pools = _pools(tree, tuple(places[:zones].tolist()))
        # Servers that are bid for by name stay nodes of their own, fed by their pool.
        self._named = named = places[zones:switches_from] - tree.zones
        # [server]: its pool and price as one number. Named servers come after all pools.
        server_to_sink = prices.server_to_sink()
        self._lot = pools.of_server * _SERVER_PRICES + server_to_sink
        self._lot[named] = pools.total * _SERVER_PRICES
        sizes = np.bincount(self._lot)[: pools.total * _SERVER_PRICES]
        lots = sizes.nonzero()[0]
        self._pool_of_lot, lot_prices = np.divmod(lots, _SERVER_PRICES)

        first_pool = len(places)
        first_bidder = first_pool + pools.total
        sink = first_bidder + len(tasks)
        machines = np.arange(zones, len(places))
        blocks: list[tuple[Ints, ArrayLike, ArrayLike, ArrayLike]] = [
            (first_bidder + bids.bidder, places.searchsorted(bids.place), tasks[bids.bidder], bids.cost),
            (pools.zone, first_pool + pools.pool, tree.servers, 0),
            (first_pool + self._pool_of_lot, sink, sizes[lots], lot_prices),
            (first_pool + pools.of_server[named], machines[: len(named)], 1, 0),
            (machines[: len(named)], sink, 1, server_to_sink[named]),
            (machines[len(named) :], sink, 1, 0),
            (np.arange(first_bidder, sink), sink, tasks, postponing),
        ]
        self._blocks = []
        arcs = np.empty((4, sum(len(block[0]) for block in blocks)), dtype=np.int64)
        start = 0
        for block in blocks:
            self._blocks.append(span := slice(start, start := start + len(block[0])))
            if span.start < span.stop:
                arcs[0, span], arcs[1, span], arcs[2, span], arcs[3, span] = block
        supplies = np.zeros(sink + 1, dtype=np.int64)
        supplies[first_bidder:sink] = tasks
        supplies[sink] = -tasks.sum()
        self.network = FlowNetwork(arcs[0], arcs[1], arcs[2], arcs[3], supplies)

    def placements(self, flows: Ints) -> list[Placement]:
        tree = self._prices.tree
        won = flows[self._blocks[0]].nonzero()[0]
        bids = self._bids.only(won)
        in_zone = self._servers_by_zone(flows)
        machines: dict[int, list[int]] = {}
        for row, place, tasks in zip(
            bids.row.tolist(), bids.place.tolist(), flows[won].tolist(), strict=True
        ):
            taken = machines.setdefault(row, [])
            if place < tree.zones:
                taken += _take(in_zone[place], tasks)
            elif place < tree.zones + tree.servers:
                taken.append(place - tree.zones)
            else:
                taken.append(place - tree.zones - tree.servers)
        return [Placement(self._prices.groups[row], np.array(taken)) for row, taken in machines.items()]

    def _servers_by_zone(self, flows: Ints) -> dict[int, list[int]]:
        """The servers that each zone's flow ends on. A pool gives its cheapest, and the first of equals."""
        into_pools, out_of_pools, into_named = (flows[span] for span in self._blocks[1:4])
        if not into_pools.any():
            return {}
        pools = self._pools
        # NumPy sorts 16-bit numbers in linear time.
        order = self._lot.astype(np.min_scalar_type(pools.total * _SERVER_PRICES)).argsort(kind="stable")
        starts = self._lot.searchsorted(np.arange(pools.total) * _SERVER_PRICES, sorter=order)
        used = np.bincount(self._pool_of_lot, out_of_pools, pools.total).astype(np.int64)
        in_pool = [order[i : i + n].tolist() for i, n in zip(starts.tolist(), used.tolist(), strict=True)]
        for server in self._named[into_named > 0].tolist():
            in_pool[pools.of_server[server]].append(server)
        in_zone: dict[int, list[int]] = {}
        zones = self._places[pools.zone].tolist()
        for zone, pool, tasks in zip(zones, pools.pool.tolist(), into_pools.tolist(), strict=True):
            in_zone.setdefault(zone, []).extend(_take(in_pool[pool], tasks))
        return in_zone


def _take(servers: list[int], count: int) -> list[int]:
    taken = servers[:count]
    del servers[:count]
    return taken


def _bids(prices: Prices) -> _Bids:
    """Each bidder's cheapest arc to each place that it reaches, in the order of bidders."""
    tree, shortcuts = prices.tree, prices.shortcuts
    rows = len(prices.groups)
    bidder_of, entry_cost = [0] * rows, [0] * rows
    for bidder, supply in enumerate(prices.supplies):
        bidder_of[supply.row] = bidder
    for bidder, selector in enumerate(prices.selectors, len(prices.supplies)):
        for row, cost in selector.items():
            bidder_of[row], entry_cost[row] = bidder, costs.SUPER_SELECTOR_TO_SELECTOR + cost
    places = tree.zones + tree.servers + tree.switches
    pairs = (np.array(bidder_of) * places)[shortcuts.row] + _place_of_target(tree)[shortcuts.target]
    paths = np.array(entry_cost)[shortcuts.row] + shortcuts.cost
    # One sort of packed numbers is much faster than a sort by several keys.
    packed = np.sort((pairs * _ABOVE_ANY_COST + paths) * rows + shortcuts.row)
    rest, bid_rows = np.divmod(packed[_run_starts(packed // (_ABOVE_ANY_COST * rows))], rows)
    pairs, paths = np.divmod(rest, _ABOVE_ANY_COST)
    bidders, bid_places = np.divmod(pairs, places)
    to_switches = (bid_places >= tree.zones + tree.servers).nonzero()[0]
    if len(to_switches):
        paths[to_switches] += prices.switch_to_sink(bid_places[to_switches] - (tree.zones + tree.servers))
    return _Bids(bidders, bid_places, paths, bid_rows)


def _run_starts(values: Ints) -> Mask:
    starts = np.ones(len(values), dtype=np.bool_)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def _worthwhile(bids: _Bids, tasks: Ints, tree: Tree) -> _Bids:
    """Without the bids that some cheapest flow does not use."""
    on_switch = bids.place >= tree.zones + tree.servers
    everywhere = _whole_cluster(tree)[bids.place]
    ceiling = np.full(len(tasks), _ABOVE_ANY_COST)
    np.minimum.at(ceiling, bids.bidder[everywhere], bids.cost[everywhere])
    for_servers = (everywhere | (bids.cost < ceiling[bids.bidder])) & ~on_switch

    for_switches = on_switch.nonzero()[0]
    bidders = bids.bidder[for_switches]
    wanted = tasks[bidders[_run_starts(bidders)]].sum()
    by_cost = (bidders * _ABOVE_ANY_COST + bids.cost[for_switches]).argsort(kind="stable")
    rank = np.arange(len(bidders)) - bidders.searchsorted(bidders)
    return bids.only(np.concatenate([for_servers.nonzero()[0], for_switches[by_cost[rank < wanted]]]))


@lru_cache(maxsize=1)
def _place_of_target(tree: Tree) -> Ints:
    return np.concatenate([tree.zone_of, tree.zones + np.arange(tree.servers + tree.switches)])


@lru_cache(maxsize=1)
def _whole_cluster(tree: Tree) -> Mask:
    """[place]: whether it is a zone with every server in it."""
    return np.pad(tree.servers_below == tree.servers, (0, tree.servers + tree.switches))


@lru_cache(maxsize=64)
def _pools(tree: Tree, zones: tuple[int, ...]) -> _Pools:
    """Split the servers by which of `zones` they lie in."""
    covers = tree.covers[list(zones)]
    numbers: dict[bytes, int] = {}
    of_rack = np.array([numbers.setdefault(rack.tobytes(), len(numbers)) for rack in covers.T])
    zone, pool = covers[:, np.unique(of_rack, return_index=True)[1]].nonzero()
    return _Pools(len(numbers), of_rack[tree.racks.of_server], zone, pool)
