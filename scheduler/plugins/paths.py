"""Gives each transfer of a newly placed exchange the least loaded of its shortest paths."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.framework.composition import PolicyPlugin, Round
from hire.scheduler.model import Cluster, Decisions, Exchange, Group
from hire.scheduler.model.flows import Fabric, Flows
from hire.scheduler.model.transfers import Seating, Transfers, step_transfers
from hire.topologies.routes import Route, Routes

MOST_PATHS = 2048
"""An exchange with more transfers between switches keeps the ordinary routes, which spread so many evenly."""
NOMINAL_CAPACITY = 100e9 / 8
"""Bytes a second, for a link with no limit."""
CACHED_PAIRS = 4096

_Choices = list[tuple[int, list[tuple[int, int]]]]
"""Switches, the nearest to a target first, each with (channel, next switch) for every hop towards it."""


class Choice(NamedTuple):
    """The paths of one exchange, and what they add to the channels that they cross."""

    routes: tuple[Route, ...]
    loads: dict[int, float]


class PathFinder:
    """Chooses paths one by one, for the least sum of squared loads.

    The largest transfers go first, and among equals the shortest, which have the least choice.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.fabric = Fabric(cluster.topology)
        self._topology = cluster.topology
        self._routes = Routes(cluster.topology)
        capacity = self.fabric.capacity[:-1]
        self._capacity: list[float] = np.where(np.isinf(capacity), NOMINAL_CAPACITY, capacity).tolist()
        self._choices = lru_cache(CACHED_PAIRS)(self._shortest_paths)
        self._hops = lru_cache(CACHED_PAIRS)(self._routes.hops_towards)

    def choose(self, transfers: Transfers, computing_s: float, loads: Floats) -> Choice:
        """`loads` are [channel] shares of bandwidth, infinite if broken. `computing_s` is a step's."""
        pair, share, sources, targets = self._routes.stripes(transfers.sources, transfers.targets)
        sizes = (transfers.sizes * transfers.counts)[pair] * share
        first, last = self._routes.switch_of[sources], self._routes.switch_of[targets]
        hops_apart = self._topology.distances[first, last]
        crossing = hops_apart.nonzero()[0]
        if not 0 < len(crossing) <= MOST_PATHS:
            return Choice((), {})
        # The last channel is a server's. No step is shorter than its largest transfer takes there.
        rates = sizes / max(computing_s, sizes.max() / self._capacity[-1])
        crossing = crossing[np.lexsort((hops_apart[crossing], -rates[crossing]))]
        now, added, routes = loads.tolist(), dict[int, float](), []
        for source, target, start, goal, rate in zip(
            *(each[crossing].tolist() for each in (sources, targets, first, last, rates)), strict=True
        ):
            if hops := self._cheapest(start, goal, rate, now):
                routes.append(Route(source, target, (start, *(switch for _, switch in hops))))
            for channel, _ in hops:
                load = rate / self._capacity[channel]
                now[channel] += load
                added[channel] = added.get(channel, 0) + load
        return Choice(tuple(routes), added)

    def _cheapest(self, start: int, goal: int, rate: float, loads: list[float]) -> list[tuple[int, int]]:
        """Its hops as (channel, next switch), or none if each shortest path has a broken link."""
        capacity, costs, best = self._capacity, {goal: 0.0}, {}
        for switch, hops in self._choices(start, goal):
            least = np.inf
            for hop in hops:
                channel, following = hop
                added = rate / capacity[channel]
                if (cost := added * (2 * loads[channel] + added) + costs[following]) < least:
                    least, best[switch] = cost, hop
            costs[switch] = least
        path = []
        while start in best:
            path.append(best[start])
            start = best[start][1]
        return path

    def _shortest_paths(self, start: int, goal: int) -> _Choices:
        choices: _Choices = []
        tier = [start]
        while tier != [goal]:
            choices += (found := [(switch, self._hops(switch, goal)) for switch in tier])
            tier = list(dict.fromkeys(following for _, hops in found for _, following in hops))
        return choices[::-1]


class LeastLoadedPaths(PolicyPlugin):
    """Completes a round with `Decisions.paths`. It must finish after all that places or moves."""

    def on_start(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._chosen: dict[Exchange, Choice] = {}
        vars(self).pop("_finder", None)

    @cached_property
    def _finder(self) -> PathFinder:
        return PathFinder(self._cluster)

    def loads(self, without: Iterable[Exchange] = (), measured: bool = True) -> Floats:
        """[channel]: the share in use, or what the running exchanges would send if that is more.

        A measure is late for what has just begun, and shows a link that many wait for as merely full. It
        cannot leave an exchange out, so it counts only if `measured`.
        """
        skipped, in_use = set(without), self._cluster.link_loads.ravel()
        wanted = np.zeros_like(in_use)
        for exchange, choice in list(self._chosen.items()):
            if not all(group.running for group in exchange.groups):
                del self._chosen[exchange]
            elif exchange not in skipped:
                wanted[list(choice.loads)] += list(choice.loads.values())
        loads = np.maximum(in_use, wanted) if measured else wanted
        loads.reshape(-1, 2)[list(self._cluster.broken_links)] = np.inf
        return loads

    def flows(self, exchange: Exchange, placed: Mapping[Group, Ints], loads: Floats) -> Flows:
        """Of one step, over the paths that the exchange would get if it were so placed."""
        transfers = self._transfers(exchange, placed)
        routes = self._finder.choose(transfers, compute_s(exchange), loads).routes
        demand = exchange.switches.demand if exchange.switches else ()
        return self._finder.fabric.flows(transfers, exchange.offload, demand, routes)

    def finish(self, round: Round) -> None:
        if not (placed := _new_machines(round.decisions)):
            return
        leaving = {group for move in round.decisions.moves for group in move.leaving} - placed.keys()
        touched = dict.fromkeys(exchange for group in (*placed, *leaving) for exchange in group.exchanges)
        loads = self.loads(without=touched)
        for exchange in touched:
            if leaving.isdisjoint(exchange.groups) and all(_is_whole(g, placed) for g in exchange.groups):
                choice = self._finder.choose(self._transfers(exchange, placed), compute_s(exchange), loads)
                self._chosen[exchange], round.decisions.paths[exchange] = choice, choice.routes
                loads[list(choice.loads)] += list(choice.loads.values())

    def _transfers(self, exchange: Exchange, placed: Mapping[Group, Ints]) -> Transfers:
        topology = self._cluster.topology
        return step_transfers(exchange.traffic, Seating.of(exchange, topology, placed), topology)


def compute_s(exchange: Exchange) -> float:
    return (exchange.workers[0].duration or 0) / 1000 / exchange.traffic.steps


def _is_whole(group: Group, placed: Mapping[Group, Ints]) -> bool:
    return (len(placed[group]) if group in placed else sum(group.running.values())) >= group.count


def _new_machines(decisions: Decisions) -> dict[Group, Ints]:
    """For the groups with traffic that the round places or moves: where all their tasks will be."""
    placed = {g: machines for move in decisions.moves for g, machines in move.placements if g.exchanges}
    for group, machines in decisions.placements:
        if group.exchanges:
            earlier = placed.get(group, list(Counter(group.running).elements()))
            placed[group] = np.append(earlier, machines).astype(np.int64)
    return placed
