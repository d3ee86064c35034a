"""Who takes part in a round: the waiting groups, oldest first, within the published limits."""

from collections import Counter, deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter

from hire.scheduler.framework.mincost import LEAST_LIMIT, OVERLOAD, overload_limit
from hire.scheduler.model import Cluster, Group, Job
from hire.scheduler.model.pools import SLOTS

MAX_SERVER_GROUPS = 800
MAX_SELECTORS = 250


@dataclass(frozen=True)
class Waiting:
    """Groups that have arrived and have tasks to place."""

    materialised: list[Group]
    """Oldest first."""
    undecided: list[list[Group]]
    """Those of each job that has an open decision, oldest job first."""
    longest_wait: int


class WaitingQueue:
    """Finds the waiting groups of each round.

    As published, the longest wait also counts dead groups, for as long as their job is not fully placed.
    A job that only awaits a later group is not pending, so the queue remembers such waits itself.
    """

    def __init__(self) -> None:
        # (since, until), both rising
        self._dead_waits: deque[tuple[int, int]] = deque()

    def waiting(self, pending: Iterable[Job], now: int) -> Waiting:
        materialised: list[Group] = []
        undecided = []
        oldest = now
        for job in pending:
            open_groups = []
            last_arrival = now
            for group in job.groups:
                if group.started == group.count:
                    continue
                if group.arrival > now:
                    last_arrival = max(last_arrival, group.arrival)
                    continue
                if group.arrival < oldest:
                    oldest = group.arrival
                flavor = group.flavor
                if flavor is None or flavor.composite.chosen is flavor:
                    materialised.append(group)
                elif flavor.composite.chosen is None:
                    open_groups.append(group)
            if open_groups:
                undecided.append(open_groups)
                self._remember(open_groups, last_arrival)
        while self._dead_waits and self._dead_waits[0][1] <= now:
            self._dead_waits.popleft()
        if self._dead_waits:
            oldest = min(oldest, self._dead_waits[0][0])
        materialised.sort(key=attrgetter("arrival"))
        return Waiting(materialised, undecided, now - oldest)

    def _remember(self, undecided: list[Group], until: int) -> None:
        """Whichever flavor wins, one of these groups will lie dead until the job's last group is there."""
        if not self._dead_waits or until > self._dead_waits[-1][1]:
            self._dead_waits.append((min(group.arrival for group in undecided), until))


def within_limits(waiting: Waiting, cluster: Cluster) -> Waiting:
    """Those that are attached to this round's graph. The others sit it out."""
    server_groups, selectors = MAX_SERVER_GROUPS, MAX_SELECTORS
    if max(cluster.server_loads) > OVERLOAD:
        server_groups = overload_limit(len(cluster.server_free))
        selectors = min(selectors, server_groups)
    return Waiting(
        _oldest_groups(waiting.materialised, server_groups, cluster),
        _oldest_decisions(waiting.undecided, selectors, cluster),
        waiting.longest_wait,
    )


def _oldest_groups(groups: list[Group], server_groups: int, cluster: Cluster) -> list[Group]:
    if len(groups) <= LEAST_LIMIT:
        return groups
    places = Counter(group.service for group in groups)
    places[None] = server_groups
    limit = overload_limit(len(cluster.switch_free))
    for service, wanted in places.items():
        if service is not None and wanted > limit and _service_overloaded(service, cluster):
            places[service] = limit
    attached = []
    for group in groups:
        if places[group.service]:
            places[group.service] -= 1
            attached.append(group)
    return attached


def _service_overloaded(service: int, cluster: Cluster) -> bool:
    """Whether it can hardly spread any further, and the switches that run it are all but full."""
    active = cluster.switches.service_tasks[service] > 0
    if (active | (cluster.switches.free[SLOTS] <= 0)).mean() < OVERLOAD:
        return False
    capacity = cluster.switch_capacity[active].sum(axis=0)
    return bool((capacity - cluster.switch_free[active].sum(axis=0) > OVERLOAD * capacity).any())


def _oldest_decisions(jobs: list[list[Group]], selectors: int, cluster: Cluster) -> list[list[Group]]:
    """A job that fits nowhere gets no selector, so it does not count against the limit."""
    if len(jobs) <= selectors:
        return jobs
    verdicts: dict[object, bool] = {}

    def fits_somewhere(groups: Collection[Group]) -> bool:
        for group in groups:
            like = group if group.constrained else group.demand
            if like not in verdicts:
                verdicts[like] = bool(cluster.fits(group).any())
            if verdicts[like]:
                return True
        return False

    return list(islice(filter(fits_somewhere, jobs), selectors))
