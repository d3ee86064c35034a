"""Fair share: the best bid goes first, once each tenant has paid for what it already holds."""

import heapq
import math
from operator import itemgetter

from hire.scheduler.framework.composition import Candidate, Round
from hire.scheduler.plugins.running import RunningTasks

TENANT_BITS = 12
"""At full fairness, the most that a tenant's bids fall by."""
BITS_A_TURN = 0.5
"""A turn ends when the tenant's bids have fallen by this much."""


class FairShare:
    """Serves a round's candidates with each bid less its tenant's handicap:

        handicap = fairness * TENANT_BITS * min((held - least held by any that waits) / equal share, 1)

    It is capped so that a rich tenant's small jobs still get in.
    """

    def __init__(self, running: RunningTasks, fairness: float) -> None:
        self._running = running
        self._bits = fairness * TENANT_BITS

    def __call__(self, round: Round) -> None:
        held, bits = self._running.held, self._bits
        queues: dict[str, list[Candidate]] = {}
        for candidate in sorted(round.candidates, key=itemgetter(0), reverse=True)[::-1]:
            queues.setdefault(candidate.job.tenant, []).append(candidate)
        equal_share = round.cluster.servers.size / len(queues.keys() | held)
        least = min(held.get(tenant, 0) for tenant in queues)
        most = BITS_A_TURN * equal_share / bits if bits and len(queues) > 1 else math.inf
        turns = []
        for tenant, queue in queues.items():
            handicap = bits * min((held.get(tenant, 0) - least) / equal_share, 1)
            turns.append((handicap - queue[-1].bid, tenant, handicap))
        heapq.heapify(turns)
        while turns and not round.placer.sold_out:
            rank, tenant, handicap = heapq.heappop(turns)
            queue = queues[tenant]
            # A candidate that has used up its turn gets another.
            if (given := queue[-1].serve(round, -rank, most)) < most:
                queue.pop()
            if queue:
                handicap = min(handicap + bits * given / equal_share, bits)
                heapq.heappush(turns, (handicap - queue[-1].bid, tenant, handicap))
