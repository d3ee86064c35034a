"""Whose turn it is in a round: the best bid's, once each tenant has paid for what it already holds."""

import heapq
import math
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import TypeVar

BITS_A_TURN = 0.5
"""A turn ends when the tenant's bids have fallen by this much."""

Want = TypeVar("Want")


def take_turns(
    wants: Mapping[str, list[tuple[float, Want]]],
    held: Mapping[str, float],
    equal_share: float,
    bits: float,
    serve: Callable[[Want, float, float], float | None],
) -> None:
    """`wants` are each tenant's, with their bids, and are used up. `held` is in servers' worth.

    A tenant's bids fall with what it holds beyond the poorest one that wants any: by `bits` at `equal_share`
    more, and no further, so that its small jobs still get in.

    `serve(want, bid, most)` returns how many servers' worth it gave, or None when nothing is left for anyone.
    The want has another turn if it got at least `most`.
    """
    least = min((held.get(tenant, 0) for tenant in wants), default=0)
    most = BITS_A_TURN * equal_share / bits if bits and len(wants) > 1 else math.inf
    turns = []
    for tenant, queue in wants.items():
        queue.sort(key=itemgetter(0), reverse=True)
        queue.reverse()
        handicap = bits * min((held.get(tenant, 0) - least) / equal_share, 1)
        turns.append((handicap - queue[-1][0], tenant, handicap))
    heapq.heapify(turns)
    while turns:
        rank, tenant, handicap = heapq.heappop(turns)
        queue = wants[tenant]
        if (given := serve(queue[-1][1], -rank, most)) is None:
            return
        if given < most:
            queue.pop()
        if queue:
            handicap = min(handicap + bits * given / equal_share, bits)
            heapq.heappush(turns, (handicap - queue[-1][0], tenant, handicap))
