"""Where a job's groups are, and how far that is from each rack."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from hire.scheduler.jobs import Group, Job
from hire.scheduler.plus.forecast import Floats
from hire.topologies.graph import Ints, Topology

REMEMBERED_JOBS = 4096
"""Of those that await a later group. A policy cannot tell them from jobs that were withdrawn."""


class Layout:
    """The topology by racks. A rack is any switch with servers."""

    def __init__(self, topology: Topology) -> None:
        # [rack]: its switch; [server]: its rack
        self.racks, self.rack_of = np.unique(topology.racks, return_inverse=True)
        self.members: list[Ints] = [np.flatnonzero(topology.racks == switch) for switch in self.racks]
        # [switch, switch]
        self.distances = np.where(topology.distances < 0, len(topology.switches), topology.distances)
        # [switch, rack]: links between the switch and a server of the rack
        self.hops: Floats = 1.0 + self.distances[:, self.racks]

    def by_rack(self, values: Ints) -> Floats:
        """[rack]: the sum of `values` [server]."""
        return np.asarray(np.bincount(self.rack_of, values), dtype=np.float64)


class Sites:
    """One job's. A site is a switch group's switches, or a server group's home server."""

    def __init__(self, job: Job, layout: Layout) -> None:
        self._layout = layout
        self._sites: dict[Group, Ints] = {}
        self._partners: dict[Group, list[Group]] = defaultdict(list)
        for group in job.groups:
            for partner in group.links:
                self._partners[group].append(partner)
                self._partners[partner].append(group)

    def settle(self, group: Group, site: Ints) -> None:
        self._sites[group] = site

    def of(self, group: Group) -> Ints | None:
        """A group that this policy did not place is found by its running tasks."""
        site = self._sites.get(group)
        if site is None and group.running:
            running = group.running
            return np.array([max(running, key=running.__getitem__)] if group.service is None else [*running])
        return site

    def links(self, group: Group) -> int:
        return sum(not partner.dead for partner in self._partners.get(group, ()))

    def partners(self, groups: Iterable[Group]) -> list[tuple[Group, Ints]]:
        """Those that have a site, with it, once for each link in either direction."""
        return [
            (partner, site)
            for group in groups
            for partner in self._partners.get(group, ())
            if (site := self.of(partner)) is not None
        ]

    def hops_to(self, partners: Iterable[tuple[Group, Ints]]) -> Floats:
        """[rack]: from one of its servers, summed over the partners."""
        layout = self._layout
        total = np.zeros(len(layout.racks))
        for partner, site in partners:
            if partner.service is None:
                total += layout.hops[layout.racks[layout.rack_of[site[0]]]] + 1
            else:
                total += layout.hops.take(site, axis=0).sum(axis=0) / len(site)
        return total

    def hops_from(self, switch: int, partners: Iterable[tuple[Group, Ints]]) -> float:
        """From a switch, summed over the partners."""
        layout = self._layout
        return sum(
            layout.hops.item(switch, layout.rack_of[site[0]])
            if partner.service is None
            else float(layout.distances[switch, site].mean())
            for partner, site in partners
        )


class Atlas(dict[Job, Sites]):
    """The sites of the jobs that still have something to place."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._last_pending: list[Job] = []

    def __missing__(self, job: Job) -> Sites:
        self[job] = Sites(job, self._layout)
        return self[job]

    def tidy(self, pending: Collection[Job]) -> None:
        for job in self._last_pending:
            if job.fully_placed:
                self.pop(job, None)
        self._last_pending = list(pending)
        while len(self) > REMEMBERED_JOBS + len(pending):
            del self[next(iter(self))]
