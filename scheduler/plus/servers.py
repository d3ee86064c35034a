"""Which servers a group bids for: a home near its partners, and as many around it as the group needs."""

from typing import NamedTuple

import numpy as np

from hire.scheduler.jobs import Group
from hire.scheduler.ledger import CPU, MEM, Cluster
from hire.scheduler.plus.forecast import Floats
from hire.scheduler.plus.sites import Layout, Sites
from hire.scheduler.plus.tuning import Tuning
from hire.topologies.graph import Ints

SPARE_SERVERS = 2
"""Beyond those that a group should need, so that the flow can move it aside for another."""


class Bid(NamedTuple):
    group: Group
    tasks: int
    servers: Ints
    room: Ints
    """[server]: for tasks of this group, were it alone."""
    costs: Floats
    """[server]: of one task."""


def room_in(free: Ints, group: Group) -> Ints:
    """[server]: how many of the group's tasks fit in `free` [(cpu, mem), server]."""
    return np.minimum(free[CPU] // max(group.demand[CPU], 1), free[MEM] // max(group.demand[MEM], 1))


class Bidder:
    """One round's bids. Each takes account of where the earlier ones should end up."""

    def __init__(self, cluster: Cluster, layout: Layout, tuning: Tuning, busy: bool) -> None:
        self._layout = layout
        self._tuning = tuning
        self._capacity: list[int] = cluster.server_capacity[0].tolist()
        self._headroom = np.array([[int(busy * tuning.headroom * amount)] for amount in self._capacity])
        # [(cpu, mem), server]
        self._free: Ints = cluster.server_free.T
        self._left = self._free.copy()

    def bid(self, group: Group, sites: Sites) -> Bid | None:
        tasks = group.unplaced
        wide = self._is_wide(group)
        room = room_in(np.maximum(self._left - self._headroom, 0) if wide else self._left, group)
        if not room.any():
            return None
        site = sites.of(group)
        if site is None:
            site = self._home(group, room, sites)
            sites.settle(group, site)
        home = site.item(0)
        if room.item(home) >= tasks:
            for resource, amount in enumerate(group.demand):
                self._left[resource, home] -= tasks * amount
            return Bid(group, tasks, site, room[site], np.zeros(1))

        layout = self._layout
        hops = layout.hops[layout.racks[layout.rack_of[home]]].astype(np.int16)[layout.rack_of] + 1
        hops[home] = 0
        nearest = hops.argsort(kind="stable")
        reached = np.minimum(room[nearest].cumsum(), tasks)
        needed = int(reached.argmax()) + 1
        self._left[:, nearest[:needed]] -= np.outer(group.demand, np.diff(reached[:needed], prepend=0))
        servers = nearest[: needed + SPARE_SERVERS]
        alone = room_in(self._free.take(servers, axis=1) - wide * self._headroom, group)
        servers = servers[alone > 0]
        hop_cost = self._tuning.hop * sites.links(group) / group.count
        return Bid(group, int(reached[-1]), servers, alone[alone > 0], hop_cost * hops[servers])

    def terms(self, group: Group, server: int, sites: Sites) -> dict[str, float]:
        partners = sites.partners([group])
        together = sum(partner.service is None and site[0] == server for partner, site in partners)
        hops = sites.hops_to(partners)[self._layout.rack_of[server]] - 2 * together
        used = 1 - min(self._free[:, server] / self._capacity)
        return {"hops": self._tuning.hop * hops, "crowding": self._tuning.crowding * used}

    def _is_wide(self, group: Group) -> bool:
        """Whether it needs more than a server, in tasks that fit beside the headroom."""
        pairs = list(zip(group.demand, self._capacity, strict=True))
        return any(group.count * amount > most for amount, most in pairs) and all(
            2 * amount <= most for amount, most in pairs
        )

    def _home(self, group: Group, room: Ints, sites: Sites) -> Ints:
        """A partner's own server if the group fits there, or else the emptiest of the best rack."""
        partners = sites.partners([group]) if self._tuning.hop else []
        if not partners:
            return room.argmax(keepdims=True)
        layout = self._layout
        rack_room = layout.by_rack(room)
        held = np.minimum(rack_room / group.unplaced, 1)
        costs = self._tuning.hop * (sites.hops_to(partners) - 2 * len(partners) * held)
        rack = (costs - self._tuning.crowding / rack_room.max() * rack_room).argmin()
        for partner, site in partners:
            if (
                partner.service is None
                and layout.rack_of[site[0]] == rack
                and room[site[0]] >= group.unplaced
            ):
                return site
        members = layout.members[rack]
        return members[room[members].argmax(keepdims=True)]
