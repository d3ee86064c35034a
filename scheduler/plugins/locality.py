"""Locality: where a job's groups are, and how far that is from each rack."""

from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.framework.composition import PolicyPlugin, Round
from hire.scheduler.model import Cluster, Group, Job
from hire.topologies.racks import racks_of

HOP_COST = 100
"""Of one hop on one link. All plug-ins' costs are in hundredths of it."""
CROWDING_COST = 10
"""Of a full server or rack, against an empty one."""
SPILL_HOPS = 2
"""What a link grows by, at least, for a task that has to leave its server or its rack."""


class GroupSite(NamedTuple):
    """Where a group is: all its switches, or the one server that is its home."""

    on_switches: bool
    machines: list[int]


class Sites:
    """Where each group of one job has been placed so far, and which groups are linked."""

    def __init__(self, job: Job) -> None:
        self._sites: dict[Group, GroupSite] = {}
        self.link(job)

    def link(self, job: Job) -> None:
        self._linked: dict[Group, list[Group]] = {}
        for group in job.groups:
            for partner in (*group.links, *group.callers):
                self._linked.setdefault(group, []).append(partner)
                self._linked.setdefault(partner, []).append(group)

    def settle(self, group: Group, machines: list[int]) -> None:
        self._sites[group] = GroupSite(group.on_switches, machines)

    def of(self, group: Group) -> GroupSite | None:
        """A group that this policy did not place is found by its running tasks."""
        site = self._sites.get(group)
        if site is None and (running := group.running):
            home = list(running) if group.on_switches else [max(running, key=running.__getitem__)]
            return GroupSite(group.on_switches, home)
        return site

    def links(self, group: Group) -> int:
        return sum(not partner.dead for partner in self._linked.get(group, ()))

    def partners(self, *groups: Group) -> list[GroupSite]:
        """The sites of the groups linked to these, once for each link in either direction."""
        found, known = [], self._sites
        for group in groups:
            for partner in self._linked.get(group, ()):
                if site := known.get(partner) or (self.of(partner) if partner.running else None):
                    found.append(site)
        return found


class LinkLocality(PolicyPlugin):
    """Draws each group towards those that it is linked to. When not `enabled`, a hop costs nothing."""

    def __init__(self, enabled: bool = True) -> None:
        self.hop_cost = HOP_COST * enabled

    def on_start(self, cluster: Cluster) -> None:
        self.racks = racks_of(cluster.topology)
        self._sites: dict[Job, Sites] = {}

    def prepare(self, round: Round) -> None:
        for job in round.arrived:
            self._sites.pop(job, None)

    def on_departure(self, job: Job) -> None:
        self._sites.pop(job, None)

    def on_requeue(self, group: Group) -> None:
        if sites := self._sites.get(group.job):
            sites.link(group.job)

    def sites(self, job: Job) -> Sites:
        return self._sites.get(job) or self._sites.setdefault(job, Sites(job))

    def attractors(self, group: Group) -> list[GroupSite]:
        """What a server group should be near."""
        return self.sites(group.job).partners(group) if self.hop_cost else []

    def gather(self, job: Job, rack: int) -> None:
        """Some of the job is being placed around this rack."""

    def on_placement(self, group: Group, machines: Ints, start: int) -> None:
        if group.on_switches and group.job in self._sites:
            self._sites[group.job].settle(group, machines.tolist())

    def hops_to(self, sites: list[GroupSite]) -> Floats:
        """[rack]: from one of its servers, summed over the sites."""
        racks, total = self.racks, None
        for on_switches, machines in sites:
            if not on_switches:
                hops = racks.server_hops[racks.of_server.item(machines[0])]
            elif len(machines) == 1:
                hops = racks.hops[machines[0]]
            else:
                hops = np.add.reduce(racks.hops.take(machines, axis=0)) / len(machines)
            total = hops if total is None else total + hops
        return np.zeros(len(racks.switches)) if total is None else total


class JobLocality(LinkLocality):
    """Draws all of a job's server tasks towards the rack in which the job began."""

    def on_start(self, cluster: Cluster) -> None:
        super().on_start(cluster)
        self._homes: dict[Job, list[GroupSite]] = {}

    def prepare(self, round: Round) -> None:
        self._sites.clear()

    def on_departure(self, job: Job) -> None:
        self._homes.pop(job, None)

    def attractors(self, group: Group) -> list[GroupSite]:
        return self._homes.get(group.job, [])

    def gather(self, job: Job, rack: int) -> None:
        if self.hop_cost and job not in self._homes:
            self._homes[job] = [GroupSite(False, [self.racks.members[rack].item(0)])]
