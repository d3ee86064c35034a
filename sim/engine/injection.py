"""Lets a run's faults happen, one after another, to the ledger and to the running tasks."""

from collections.abc import Callable, Iterator
from functools import partial

from hire.scheduler.model import Cluster, Group
from hire.sim.engine.progress import Progress, Schedule
from hire.sim.models.faults import Damage, Fault, LinkOutage, Outage, Slowness, SwitchOutage


class FaultInjector:
    """Once `goes_on` says no, all is repaired and no further fault comes.

    `struck` hears of each fault, with the groups that lost tasks and all links that are broken.
    """

    def __init__(
        self,
        faults: Iterator[Fault],
        cluster: Cluster,
        progress: Progress,
        schedule: Schedule,
        goes_on: Callable[[], bool],
        struck: Callable[[Fault, list[Group], set[int]], None],
    ) -> None:
        self._faults = faults
        self._cluster = cluster
        self._progress = progress
        self._schedule = schedule
        self._goes_on = goes_on
        self._struck = struck
        self._damage = Damage(cluster.topology)

    def expect_next(self) -> None:
        if fault := next(self._faults, None):
            self._schedule(fault.time, partial(self._comes, fault))

    def _comes(self, fault: Fault) -> None:
        if self._goes_on():
            self._suffer(fault)
            self.expect_next()
            return
        for server in range(len(self._cluster.server_free)):
            self._suffer(Slowness(fault.time, server, 1))
            self._suffer(Outage(fault.time, server, failed=False))
        for switch in sorted(self._damage.switches):
            self._suffer(SwitchOutage(fault.time, switch, failed=False))
        for link in sorted(self._damage.links):
            self._suffer(LinkOutage(fault.time, link, failed=False))

    def _suffer(self, fault: Fault) -> None:
        now, progress = fault.time, self._progress
        if isinstance(fault, Slowness):
            progress.set_slowness(fault.server, fault.factor, now)
            self._struck(fault, [], self._damage.broken_links)
            return
        self._damage.note(fault)
        down = self._damage.servers_down
        hit = [
            group for server in sorted(down - self._cluster.cordoned) for group in progress.fail(server, now)
        ]
        if isinstance(fault, SwitchOutage):
            hit += progress.fail_switch(fault.switch, now)
            self._cluster.cordon_switch(fault.switch, fault.failed)
        self._cluster.cordon(down)
        self._struck(fault, hit, self._damage.broken_links)
