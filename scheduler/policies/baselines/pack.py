"""`pack`: the fewest racks for each job, and trees first come, first served, as GPU clusters do."""

from collections.abc import Collection

import numpy as np

from hire.common.types import Ints
from hire.scheduler.framework.gathering import fewest_racks, leaves_of, switch_loads, switches_for
from hire.scheduler.model import Cluster, Decisions, Draft, Flavor, Group, Job
from hire.topologies.racks import racks_of


class Pack:
    """Packs each job into the fewest racks, and takes a tree if its leaves can be those racks."""

    def on_start(self, cluster: Cluster) -> None:
        self._racks, self._explains = racks_of(cluster.topology), cluster.explains

    def round(self, cluster: Cluster, pending: Collection[Job], now: int) -> Decisions:
        draft, choices = cluster.draft(), []
        self._busy = switch_loads(cluster.topology, cluster.link_loads.ravel())
        for job in sorted(pending, key=lambda job: not job.high_priority):
            waiting = job.waiting(now)
            self._place(draft, [group for group in waiting if not group.undecided])
            for composite in dict.fromkeys(g.flavor.composite for g in waiting if g.flavor and g.undecided):
                flavor = next(
                    (each for each in composite.flavors if each.inc and self._try(draft, each)), None
                )
                if flavor is None and (flavor := composite.server_flavor):
                    self._place(draft, [group for group in flavor.groups if group in waiting])
                choices += [flavor] if flavor else []
        decisions = draft.decisions()
        decisions.choices = choices
        return decisions

    def _place(self, draft: Draft, groups: list[Group]) -> None:
        racks = self._racks
        for group in groups:
            if group.on_switches:
                self._assume(draft, group, draft.first_fit(group))
            else:
                self._assume(draft, group, fewest_racks(draft, group, racks, self._busy[racks.switches]))

    def _assume(self, draft: Draft, group: Group, machines: Ints) -> None:
        if self._explains and len(machines):
            switches = machines if group.on_switches else self._racks.of_server[machines]
            draft.assume(group, machines, span=len(np.unique(switches)))
        else:
            draft.reserve(group, machines)

    def _try(self, draft: Draft, flavor: Flavor) -> bool:
        """Assumes the whole flavor, or nothing."""
        before = len(draft.placements)
        self._place(draft, [group for group in flavor.groups if not group.on_switches])
        for group in flavor.groups:
            if group.on_switches:
                self._assume(draft, group, self._switches(draft, group))
        if not any(map(draft.unplaced, flavor.groups)):
            return True
        while len(draft.placements) > before:
            draft.undo()
        return False

    def _switches(self, draft: Draft, group: Group) -> Ints:
        exchange = group.exchanges[0] if group.exchanges else None
        workers = np.array(
            [server for each in exchange.workers for server in draft.tasks_of(each)] if exchange else []
        )
        if exchange is None or not len(workers):
            return draft.first_fit(group)
        fitting = draft.fits(group)
        switches = switches_for(exchange, workers, fitting, self._racks, self._busy)
        too_spread = 0 < leaves_of(exchange) < len(np.unique(self._racks.of_server[workers]))
        return switches[:0] if too_spread else switches[fitting[switches]]
