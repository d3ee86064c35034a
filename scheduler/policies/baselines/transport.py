"""The cheapest way to give tasks to machines, one task to a machine, as a small min-cost flow.

    bidder -> reach -> pool -> sink
       +---------------------> sink (postponed)

A *reach* is a set of machines that some bid leads to. If n tasks are bid in all, only its n cheapest
machines can matter. Machines that lie in the same reaches form a *pool*, with one arc for each price.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hire.common.types import Ints, Mask
from hire.scheduler.framework.mincost import FlowNetwork, Solver


class Shipment(NamedTuple):
    """One group's tasks, and where they may go."""

    tasks: int
    postpone_cost: int
    bids: list[tuple[Mask, int]]
    """[machine]: where a task may go, and what that costs on top of the machine's price."""


def assign(bidders: Sequence[Shipment], prices: Ints, solver: Solver) -> list[list[int]]:
    """The machines of each bidder."""
    tasks = [min(bidder.tasks, len(prices)) for bidder in bidders]
    reach_of: dict[bytes, int] = {}
    bids = [
        (row, reach_of.setdefault(reach.tobytes(), len(reach_of)), cost)
        for row, bidder in enumerate(bidders)
        for reach, cost in bidder.bids
    ]
    reaches = np.frombuffer(b"".join(reach_of), dtype=np.bool_).reshape(len(reach_of), len(prices))
    pools, covers = _pools(reaches, prices, sum(tasks))
    links = np.transpose(covers.nonzero()).tolist()

    first_reach = len(bidders)
    first_pool = first_reach + len(reaches)
    sink = first_pool + len(pools)
    arcs = [(row, first_reach + reach, tasks[row], cost) for row, reach, cost in bids]
    arcs += [(first_reach + reach, first_pool + pool, len(pools[pool]), 0) for reach, pool in links]
    arcs += [(row, sink, tasks[row], bidder.postpone_cost) for row, bidder in enumerate(bidders)]
    table = np.concatenate([np.array(arcs).T, _to_sink(pools, prices, first_pool, sink)], axis=1)
    supplies = np.array([*tasks, *[0] * (sink - len(tasks)), -sum(tasks)])
    flows = solver(FlowNetwork(table[0], table[1], table[2], table[3], supplies))[: len(arcs)].tolist()

    in_reach: list[list[int]] = [[] for _ in reach_of]
    for (reach, pool), flow in zip(links, flows[len(bids) :], strict=False):
        _move(flow, pools[pool], in_reach[reach])
    machines: list[list[int]] = [[] for _ in bidders]
    for (row, reach, _), flow in zip(bids, flows, strict=False):
        _move(flow, in_reach[reach], machines[row])
    return machines


def _pools(reaches: Mask, prices: Ints, tasks: int) -> tuple[list[list[int]], Mask]:
    """Each pool's machines, cheapest first, and [reach, pool]: which lies in which."""
    machines = np.flatnonzero(reaches.any(axis=0))
    machines = machines[prices[machines].argsort(kind="stable")]
    reaches = reaches.take(machines, axis=1)
    useful = (reaches & (reaches.cumsum(axis=1) <= tasks)).any(axis=0)
    columns = np.ascontiguousarray(reaches.T[useful]).view(f"V{len(reaches)}").ravel().tolist()
    pools: dict[bytes, list[int]] = {}
    for column, machine in zip(columns, machines[useful].tolist(), strict=True):
        pools.setdefault(column, []).append(machine)
    covers = np.frombuffer(b"".join(pools), dtype=np.bool_).reshape(len(pools), len(reaches)).T
    return list(pools.values()), covers


def _to_sink(pools: list[list[int]], prices: Ints, first_pool: int, sink: int) -> Ints:
    """[(tail, head, capacity, cost), arc]"""
    nodes = np.repeat(np.arange(first_pool, sink), [len(pool) for pool in pools])
    ceiling = prices.max() + 1
    lots, sizes = np.unique(nodes * ceiling + prices[np.concatenate(pools)], return_counts=True)
    return np.array([lots // ceiling, np.full_like(lots, sink), sizes, lots % ceiling])


def _move(count: int, source: list[int], target: list[int]) -> None:
    if count:
        target += source[:count]
        del source[:count]
