"""A small graph with the same optimum as the plain one.

A *bidder* is a materialised group or a flavor selector. A *place* is a zone, a server or a switch.

- Arcs that can never bind are fused, so a bidder has one arc to a place: its cheapest way there.
- A bidder that reaches every server needs no dearer arc to some of them.
- If all bidders together want n switches, each needs only its n cheapest.
- Servers that the same zones lead to form a *pool*, with one arc to the sink for each price.
"""

from functools import lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hire.common.types import Ints, Mask
from hire.scheduler.framework.mincost import FlowNetwork
from hire.scheduler.model import Placement
from hire.scheduler.model.pools import FEW
from hire.scheduler.policies.hire import costs
from hire.scheduler.policies.hire.pricing import Prices
from hire.topologies.tree import Tree

_COST_BITS = 10
_ABOVE_ANY_COST = 1 << _COST_BITS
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

    def only(self, kept: Ints) -> "_Bids":
        return _Bids(self.bidder.take(kept), self.place.take(kept), self.cost.take(kept), self.row.take(kept))


class _Pools(NamedTuple):
    total: int
    of_server: Ints
    first_lot: Ints
    """[server]: that of its pool."""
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
        self._lot = pools.first_lot + server_to_sink
        self._lot[named] = pools.total * _SERVER_PRICES
        sizes = np.bincount(self._lot)[: pools.total * _SERVER_PRICES]
        lots = sizes.nonzero()[0]
        self._pool_of_lot, lot_prices = np.divmod(lots, _SERVER_PRICES)
        self._lots, self._lot_sizes = lots, sizes[lots]

        first_pool = len(places)
        first_bidder = first_pool + pools.total
        sink = first_bidder + len(tasks)
        machines = np.arange(zones, len(places))
        blocks: list[tuple[Ints, ArrayLike, ArrayLike, ArrayLike]] = [
            (first_bidder + bids.bidder, places.searchsorted(bids.place), tasks[bids.bidder], bids.cost),
            (pools.zone, first_pool + pools.pool, tree.servers, 0),
            (first_pool + self._pool_of_lot, sink, self._lot_sizes, lot_prices),
            (first_pool + pools.of_server[named], machines[: len(named)], 1, 0),
            (machines[: len(named)], sink, 1, server_to_sink[named]),
            (machines[len(named) :], sink, 1, 0),
            (np.arange(first_bidder, sink), sink, tasks, postponing),
        ]
        self._blocks = []
        arcs = np.empty((4, sum([len(block[0]) for block in blocks])), dtype=np.int64)
        start = 0
        for block in blocks:
            self._blocks.append(span := slice(start, start := start + len(block[0])))
            if span.start < span.stop:
                arcs[0, span], arcs[1, span], arcs[2, span], arcs[3, span] = block
        supplies = np.zeros(sink + 1, dtype=np.int64)
        supplies[first_bidder:sink] = tasks
        supplies[sink] = -np.add.reduce(tasks)
        self.network = FlowNetwork(arcs[0], arcs[1], arcs[2], arcs[3], supplies)

    def placements(self, flows: Ints) -> list[Placement]:
        tree = self._prices.tree
        won = flows[self._blocks[0]].nonzero()[0]
        in_zone = self._servers_by_zone(flows)
        # By row. Bids for zones come before those for single machines.
        parts: dict[int, list[Ints]] = {}
        by_name: dict[int, list[int]] = {}
        rows, places, counts = (each.take(won).tolist() for each in (self._bids.row, self._bids.place, flows))
        for row, place, tasks in zip(rows, places, counts, strict=True):
            if (machine := place - tree.zones) < 0:
                parts.setdefault(row, []).append(in_zone[place][:tasks])
                in_zone[place] = in_zone[place][tasks:]
            else:
                by_name.setdefault(row, []).append(
                    machine if machine < tree.servers else machine - tree.servers
                )
        for row, machines in by_name.items():
            parts.setdefault(row, []).append(np.array(machines, np.int64))
        return [Placement(self._prices.groups[row], _joined(parts[row])) for row in dict.fromkeys(rows)]

    def _servers_by_zone(self, flows: Ints) -> dict[int, Ints]:
        """The servers that each zone's flow ends on. A pool gives its cheapest, and the first of equals."""
        into_pools, out_of_lots, into_named = (flows[span].tolist() for span in self._blocks[1:4])
        if not any(into_pools):
            return {}
        pools = self._pools
        used = [(lot, tasks) for lot, tasks in zip(self._lots.tolist(), out_of_lots, strict=True) if tasks]
        if len(used) <= FEW:
            members = [(self._lot == lot).nonzero()[0] for lot, _ in used]
        else:
            # NumPy sorts 16-bit numbers in linear time.
            order = self._lot.astype(np.min_scalar_type(pools.total * _SERVER_PRICES)).argsort(kind="stable")
            starts = (self._lot_sizes.cumsum() - self._lot_sizes).tolist()
            members = [order[start:] for start in compress(starts, out_of_lots)]
        of_pool: dict[int, list[Ints]] = {}
        for (lot, tasks), servers in zip(used, members, strict=True):
            of_pool.setdefault(lot // _SERVER_PRICES, []).append(servers[:tasks].copy())
        for server in compress(self._named.tolist(), into_named):
            of_pool.setdefault(pools.of_server.item(server), []).append(np.array([server]))
        in_pool = {pool: _joined(parts) for pool, parts in of_pool.items()}
        of_zone: dict[int, list[Ints]] = {}
        arcs = zip(self._places.take(pools.zone).tolist(), pools.pool.tolist(), into_pools, strict=True)
        for zone, pool, tasks in compress(arcs, into_pools):
            of_zone.setdefault(zone, []).append(in_pool[pool][:tasks])
            in_pool[pool] = in_pool[pool][tasks:]
        return {zone: _joined(parts) for zone, parts in of_zone.items()}


def _joined(parts: list[Ints]) -> Ints:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _bids(prices: Prices) -> _Bids:
    """Each bidder's cheapest arc to each place that it reaches, in the order of bidders."""
    tree, shortcuts = prices.tree, prices.shortcuts
    # One sort of packed numbers is much faster than a sort by several keys: bidder, place, cost and row.
    row_bits = len(prices.groups).bit_length()
    place_shift = row_bits + _COST_BITS
    bidder_shift = place_shift + (tree.zones + tree.servers + tree.switches).bit_length()
    of_row = [0] * len(prices.groups)
    for bidder, supply in enumerate(prices.supplies):
        of_row[supply.row] = bidder << bidder_shift | supply.row
    for bidder, selector in enumerate(prices.selectors, len(prices.supplies)):
        for row, cost in selector.items():
            of_row[row] = bidder << bidder_shift | (costs.SUPER_SELECTOR_TO_SELECTOR + cost) << row_bits | row
    packed = np.array(of_row).take(shortcuts.row)
    packed += (_place_of_target(tree).take(shortcuts.target) << _COST_BITS | shortcuts.cost) << row_bits
    packed.sort()
    packed = packed.compress(_run_starts(packed >> place_shift))
    places = (packed & (1 << bidder_shift) - 1) >> place_shift
    paths = packed >> row_bits & _ABOVE_ANY_COST - 1
    switches = places - (tree.zones + tree.servers)
    if len(to_switches := (switches >= 0).nonzero()[0]):
        paths[to_switches] += prices.switch_to_sink(switches.take(to_switches))
    return _Bids(packed >> bidder_shift, places, paths, packed & (1 << row_bits) - 1)


def _run_starts(values: Ints) -> Mask:
    starts = np.empty(len(values), dtype=np.bool_)
    starts[:1] = True
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def _worthwhile(bids: _Bids, tasks: Ints, tree: Tree) -> _Bids:
    """Without the bids that some cheapest flow does not use."""
    on_switch = bids.place >= tree.zones + tree.servers
    for_servers = (~on_switch).nonzero()[0]
    if not np.logical_and.reduce(everywhere := _whole_cluster(tree).take(bids.place.take(for_servers))):
        bidders, paths = bids.bidder.take(for_servers), bids.cost.take(for_servers)
        ceiling = np.full(len(tasks), _ABOVE_ANY_COST)
        np.minimum.at(ceiling, bidders[everywhere], paths[everywhere])
        for_servers = for_servers[everywhere | (paths < ceiling[bidders])]

    for_switches = on_switch.nonzero()[0]
    bidders = bids.bidder.take(for_switches)
    counts = np.bincount(bidders, minlength=len(tasks))
    wanted = tasks @ (counts > 0)
    # By bidder, cost and position, again packed.
    bits = len(on_switch).bit_length()
    by_cost = (bidders << _COST_BITS | bids.cost.take(for_switches)) << bits | for_switches
    by_cost.sort()
    kept = np.arange(len(bidders)) < (counts.cumsum() - counts + wanted).take(bidders)
    return bids.only(np.concatenate([for_servers, by_cost.compress(kept) & (1 << bits) - 1]))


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
    of_server = of_rack[tree.racks.of_server]
    return _Pools(len(numbers), of_server, of_server * _SERVER_PRICES, zone, pool)
