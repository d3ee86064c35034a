"""The min-cost flow that shares out switches among a round's bids.

A unit of flow is a task. It goes from its bid through a switch to the sink, at the cost of that placement,
or straight to the sink, at the cost of the worth that is then lost.
"""

from collections.abc import Sequence

import numpy as np

from hire.common.types import Floats, Ints, Mask
from hire.scheduler.framework.mincost import FlowNetwork, Solver
from hire.scheduler.model import Draft
from hire.scheduler.plugins.booking import Bid, Booker

SPARE_SWITCHES = 8
"""A bid has arcs to its cheapest switches: so many more than it has tasks."""
WORTH_COST = 10**7
"""Of leaving out a task of the bid that is worth most for its size. It dwarfs the costs of placement."""


def award(bids: Sequence[Bid], booker: Booker, draft: Draft, solver: Solver) -> None:
    """Sets `awarded` of each bid that wins.

    A flavor runs whole. So while the flow serves some bids in part, the one with the least worth served is
    taken out, and the flow is solved again.
    """
    requests = [bid.request for bid in bids]
    groups = [request.groups[0] for request in requests]
    # [bid]
    tasks, worths = np.array([each.tasks for each in requests]), np.array([each.density for each in requests])
    # [bid, switch]
    costs = np.array([bid.hops + booker.own_costs(bid.request, bid.request.groups[0]) for bid in bids])
    costs[~draft.switches_fit(groups)] = np.inf
    ranks = costs.argsort(axis=1, kind="stable").argsort(axis=1)
    arcs: Mask = (ranks < tasks[:, None] + SPARE_SWITCHES) & (costs < np.inf)
    if np.count_nonzero(bidding := arcs.sum(axis=1) >= tasks) < 2:
        return
    lost = (WORTH_COST / worths.max() * worths).astype(np.int64) + int(costs[arcs].max()) + 1
    switches = np.flatnonzero(arcs.any(axis=0))
    arcs, costs, free = arcs[:, switches], costs[:, switches], draft.switches.free[:, switches]
    # [resource, bid, one of `switches`]
    charges = np.stack([draft.switches.charge(group, switches) for group in groups], axis=1)
    while bidding.any():
        arcs &= bidding[:, None]
        # A flow has one dimension, so a switch takes as many tasks as fit whichever bids they come from.
        largest = (charges * arcs).max(axis=1)
        capacities = np.where(largest > 0, free // largest.clip(1), len(bids)).min(axis=0)
        taken = _solve(arcs, costs, tasks * bidding, lost, capacities, solver)
        served = taken.sum(axis=1)
        in_part = ((served > 0) & (served < tasks)).nonzero()[0]
        if not len(in_part):
            for position in served.nonzero()[0]:
                bids[position].awarded = switches[taken[position]]
            return
        bidding[in_part[(served * worths)[in_part].argmin()]] = False


def _solve(arcs: Mask, costs: Floats, tasks: Ints, lost: Ints, capacities: Ints, solver: Solver) -> Mask:
    """[bid, switch]: the arcs that carry a task. The nodes are the bids, the switches, and the sink."""
    bids, switches = arcs.nonzero()
    sink = sum(arcs.shape)
    flows = solver(
        FlowNetwork(
            tails=np.concatenate([bids, np.arange(sink)]),
            heads=np.concatenate([len(arcs) + switches, np.full(sink, sink)]),
            capacities=np.concatenate([np.ones_like(bids), tasks, capacities]),
            costs=np.concatenate([costs[arcs].astype(np.int64), lost, np.zeros_like(capacities)]),
            supplies=np.concatenate([tasks, np.zeros_like(capacities), [-tasks.sum()]]),
        )
    )
    taken = np.zeros_like(arcs)
    taken[arcs] = flows[: len(bids)]
    return taken
