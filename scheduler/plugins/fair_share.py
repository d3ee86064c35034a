"""Fair share: the best bid goes first, once each tenant has paid for what it already holds."""

import heapq
import math
from collections.abc import Iterator
from operator import itemgetter

from hire.scheduler.framework.composition import Candidate, PolicyPlugin, Round
from hire.scheduler.model import Cluster, Draft, Job
from hire.scheduler.plugins.running import RunningTasks

TENANT_BITS = 12
"""At full fairness, the most that a tenant's bids fall by."""
BITS_A_TURN = 0.5
"""A turn ends when the tenant's bids have fallen by this much."""
_BID = itemgetter(0)


def dominant_share(ledger: Cluster | Draft, tenant: str) -> float:
    """The largest of its shares of the servers' resources and of the switches'."""
    return max(ledger.servers.dominant_share(tenant), ledger.switches.dominant_share(tenant))


class FairShare(PolicyPlugin):
    """Serves a round's candidates with each bid less its tenant's handicap:

        handicap = fairness * TENANT_BITS * min((share - least share of any that waits) / equal share, 1)

    It is capped so that a rich tenant's small jobs still get in. The tenant's bits for overruns add to it.
    """

    def __init__(self, running: RunningTasks, fairness: float) -> None:
        self._running = running
        self._bits = fairness * TENANT_BITS

    def prepare(self, round: Round) -> None:
        self._cluster = round.cluster
        self._weights: dict[str, float] = {}

    def weight(self, job: Job) -> float:
        """A factor on what the job's use of switches is worth. It is 1 for a tenant like the mean one.

        The mean is over the tenants that hold anything, and this one.
        """
        if (tenant := job.tenant) not in self._weights:
            cluster = self._cluster
            tenants = {tenant: None, **cluster.servers.held, **cluster.switches.held}
            shares = [dominant_share(cluster, each) for each in tenants]
            overruns = list(map(self._running.tenant_bits, tenants))
            mean_overrun, total = sum(overruns) / len(tenants), sum(shares)
            weights = {
                each: 2
                ** (self._bits * min(max(total - share * len(tenants), -0.5), 0.5) + mean_overrun - bits)
                for each, share, bits in zip(tenants, shares, overruns, strict=True)
            }
            self._weights = weights | self._weights
        return self._weights[tenant]

    def take_turns(self, round: Round) -> None:
        queues = (
            {"": iter(sorted(round.candidates, key=_BID, reverse=True))} if round.roomy else _by_tenant(round)
        )
        if len(queues) == 1:
            for bid, group, serve in queues.popitem()[1]:
                if not round.placer.sold_out:
                    serve(group, round, bid, math.inf)
            return
        draft, bits = round.draft, self._bits
        tenants = len(queues.keys() | draft.servers.held.keys() | draft.switches.held.keys())
        shares = {tenant: dominant_share(draft, tenant) for tenant in queues}
        overruns = {tenant: self._running.tenant_bits(tenant) for tenant in queues}
        least, least_overrun = min(shares.values()), min(overruns.values())
        most = (
            BITS_A_TURN / bits * draft.servers.size / tenants if bits and not round.cluster.live else math.inf
        )

        def turn(tenant: str, candidate: Candidate) -> tuple[float, str, Candidate]:
            handicap = bits * min((shares[tenant] - least) * tenants, 1) + overruns[tenant] - least_overrun
            return handicap - candidate.bid, tenant, candidate

        turns = [turn(tenant, first) for tenant, queue in queues.items() if (first := next(queue, None))]
        heapq.heapify(turns)
        while turns and not round.placer.sold_out:
            rank, tenant, candidate = heapq.heappop(turns)
            held = draft.servers.held.get(tenant)
            wants_more = candidate.serve(candidate.group, round, -rank, most)
            if following := candidate if wants_more else next(queues[tenant], None):
                if turns and draft.servers.held.get(tenant) is not held:
                    shares[tenant] = max(shares[tenant], draft.servers.dominant_share(tenant))
                heapq.heappush(turns, turn(tenant, following))


def _by_tenant(round: Round) -> dict[str, Iterator[Candidate]]:
    """Each tenant's candidates, highest bid first."""
    due: dict[str, list[Candidate]] = {}
    for candidate in sorted(round.candidates, key=_BID, reverse=True):
        due.setdefault(candidate.group.job.tenant, []).append(candidate)
    queues = dict(round.backlog)
    for tenant, candidates in due.items():
        parked = queues.get(tenant)
        queues[tenant] = (
            heapq.merge(parked, candidates, key=_BID, reverse=True) if parked else iter(candidates)
        )
    return queues
