"""Where a job's groups are, and how far that is from each rack."""

from collections.abc import Collection

import numpy as np

from hire.common.types import Floats, Ints, Mask
from hire.scheduler.model.jobs import Group, Job
from hire.topologies.graph import UNREACHABLE, Topology

REMEMBERED_JOBS = 4096
"""Of those that await a later group. A policy cannot tell them from jobs that were withdrawn."""

Site = list[int]
"""A switch group's switches, or a server group's home server."""
Partners = list[tuple[Group, Site]]


class Layout:
    """The topology by racks. A rack is any switch with servers."""

    def __init__(self, topology: Topology) -> None:
        # [rack]: its switch; [server]: its rack
        self.racks, self.rack_of = np.unique(topology.racks, return_inverse=True)
        self.members: list[Ints] = [np.flatnonzero(topology.racks == switch) for switch in self.racks]
        # [switch, switch]
        self.distances = np.where(
            topology.distances == UNREACHABLE, len(topology.switches), topology.distances
        )
        # [switch, rack]: links between the switch and a server of the rack
        self.hops: Floats = 1.0 + self.distances.take(self.racks, axis=1)
        # [rack, rack]: links between two different servers
        self.server_hops: Floats = 1.0 + self.hops[self.racks]
        self._by_rack = self.rack_of.argsort(kind="stable")
        self._rack_starts = np.cumsum([0, *map(len, self.members[:-1])])
        # [rack, switch]: by distance. Among equals the later come first, which are of the lower tiers.
        backwards = self.distances[self.racks, ::-1].argsort(axis=1, kind="stable")
        self._nearest: Ints = len(topology.switches) - 1 - backwards

    def nearest(self, rack: int, switches: Mask) -> Ints:
        """The marked switches, nearest to the rack first."""
        order = self._nearest[rack]
        return np.asarray(order.compress(switches.take(order)))

    def by_rack(self, values: Ints) -> Ints:
        """[..., rack]: the sums of `values` [..., server]."""
        return np.add.reduceat(values.take(self._by_rack, axis=-1), self._rack_starts, axis=-1)

    def hops_to(self, partners: Partners) -> Floats:
        """[rack]: from one of its servers, summed over the partners."""
        total = np.zeros(len(self.racks))
        for partner, site in partners:
            if partner.service is None:
                total += self.server_hops[self.rack_of[site[0]]]
            elif len(site) == 1:
                total += self.hops[site[0]]
            else:
                total += self.hops.take(site, axis=0).sum(axis=0) / len(site)
        return total

    def hops_from(self, switch: int, partners: Partners) -> float:
        """From a switch, summed over the partners."""
        return sum(
            self.hops.item(switch, self.rack_of[site[0]])
            if partner.service is None
            else float(self.distances[switch, site].mean())
            for partner, site in partners
        )


class Sites:
    """One job's."""

    def __init__(self, job: Job) -> None:
        self._sites: dict[Group, Site] = {}
        self._linked: dict[Group, list[Group]] = {}
        for group in job.groups:
            for partner in group.links:
                self._linked.setdefault(group, []).append(partner)
                self._linked.setdefault(partner, []).append(group)

    def settle(self, group: Group, site: Site) -> None:
        self._sites[group] = site

    def of(self, group: Group) -> Site | None:
        """A group that this policy did not place is found by its running tasks."""
        site = self._sites.get(group)
        if site is None and (running := group.running):
            return [max(running, key=running.__getitem__)] if group.service is None else list(running)
        return site

    def links(self, group: Group) -> int:
        return sum(not partner.dead for partner in self._linked.get(group, ()))

    def partners(self, *groups: Group) -> Partners:
        """Those that have a site, once for each link in either direction."""
        return [
            (partner, site)
            for group in groups
            for partner in self._linked.get(group, ())
            if (site := self.of(partner))
        ]


class Atlas(dict[Job, Sites]):
    """The sites of the jobs that still have something to place."""

    def __init__(self) -> None:
        self._last_pending: list[Job] = []

    def refresh(self, pending: Collection[Job]) -> int:
        """Forget old jobs and take in the pending ones. Returns how many of those are new."""
        for job in self._last_pending:
            if job.fully_placed:
                del self[job]
        self._last_pending = list(pending)
        known = {job: self.pop(job) for job in pending if job in self}
        while len(self) > REMEMBERED_JOBS:
            del self[next(iter(self))]
        self.update({job: known.get(job) or Sites(job) for job in pending})
        return len(pending) - len(known)
