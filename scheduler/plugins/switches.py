"""Flavors and switches, which are left to the admission of `hire-plus`."""

from collections.abc import Collection
from typing import NamedTuple

from hire.scheduler.model.draft import context_demands
from hire.scheduler.model.jobs import Flavor, Group, Job
from hire.scheduler.model.ledger import Cluster
from hire.scheduler.plugins.admission import Admission, Queue
from hire.scheduler.plugins.booking import Booker, Booking
from hire.scheduler.plugins.forecast import Forecast
from hire.scheduler.plugins.locality import Layout, Sites
from hire.scheduler.plugins.objective import OBJECTIVES
from hire.scheduler.plugins.tuning import Tuning


class Verdicts(NamedTuple):
    choices: list[Flavor]
    bookings: list[Booking]
    server_groups: list[Group]
    """All that may start tasks, once the choices are made."""
    claimants: set[Job]
    """The jobs that asked for switches, whatever they got."""


class Switches:
    def __init__(self, cluster: Cluster, layout: Layout) -> None:
        self._cluster = cluster
        self._layout = layout
        self._tuning = Tuning()
        self._contexts = context_demands(cluster)
        self._forecast = Forecast(cluster.switch_capacity.max(axis=0).tolist(), self._tuning)
        self._queue = Queue(self._forecast)

    def judge(self, jobs: Collection[Job], now: int) -> Verdicts:
        """Waiting for switches is flow time, so a composite that can run on servers does not wait."""
        claims, server_groups = self._queue.waiting(jobs, OBJECTIVES["balanced"], now)
        if not claims:
            return Verdicts([], [], server_groups, set())
        booker = Booker(self._cluster, self._contexts, self._layout, self._forecast, self._tuning)
        admission = Admission(self._cluster, booker, 0, now)
        sites = {job: Sites(job) for job in {claim.job for claim in claims}}
        for claim in claims:
            admission.judge(claim, sites[claim.job])
        admitted = admission.admitted
        return Verdicts(admitted.choices, booker.bookings, server_groups + admitted.server_groups, set(sites))
