"""Which servers a group bids for: a home near its partners, and as many around it as the group needs."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.model.jobs import Group
from hire.scheduler.model.ledger import CPU, MEM, Cluster
from hire.scheduler.plugins.interference import Interference
from hire.scheduler.plugins.locality import Layout, Partners, Sites
from hire.scheduler.plugins.tuning import Tuning

SPARE_SERVERS = 2
"""Beyond those that a group should need, so that the flow can move it aside for another."""
SPILL_HOPS = 2
"""What a link grows by, at least, for a task that has to leave its server or its rack."""


class Bid(NamedTuple):
    group: Group
    tasks: int
    servers: list[int]
    """One may come several times, at a rising cost."""
    room: list[int]
    """[server]: for tasks of this group, were it alone."""
    costs: list[float]
    """[server]: of one task."""


def room_in(free: Ints, group: Group) -> Ints:
    """[server]: how many of the group's tasks fit in `free` [(cpu, mem), server]."""
    cpu, mem = group.demand
    return np.asarray(np.minimum(free[CPU] // max(cpu, 1), free[MEM] // max(mem, 1)))


class Bidder:
    """One round's bids. Each takes account of where the earlier ones should end up."""

    def __init__(self, cluster: Cluster, layout: Layout, tuning: Tuning, busy: bool) -> None:
        self._cluster = cluster
        self._layout = layout
        self._tuning = tuning
        self._cpu, self._mem = capacity = cluster.server_capacity[0].tolist()
        self._headroom = np.array([[int(busy * tuning.headroom * amount)] for amount in capacity])
        # [(cpu, mem), server]
        self._free: Ints = cluster.server_free.T
        self._left = self._free.copy()
        # [server]: the free share of its fuller resource
        self._emptiness: Floats = np.minimum(self._left[CPU] / self._cpu, self._left[MEM] / self._mem)
        self._hopeless: list[tuple[int, int, bool]] = []
        """Demands, with whether they were a wide group's, for which no server is left."""
        self._interference: Interference | None = None

    @cached_property
    def _rack_crowding(self) -> Floats:
        free = self._layout.by_rack(self._free[CPU])
        return np.asarray(self._tuning.crowding * (1 - free / max(free.max(), 1)))

    def bid(self, group: Group, sites: Sites) -> Bid | None:
        """None if the earlier bids leave it no room."""
        cpu, mem = group.demand
        wide = self._is_wide(group)
        if any(cpu >= c and mem >= m and wide >= w for c, m, w in self._hopeless):
            return None
        partners = sites.partners(group) if self._tuning.hop else []
        interference = self._interference_for(group)
        if not wide and not interference and self._holds(home := self._home(group, partners), group):
            sites.settle(group, [home])
            return self._bid_at_home(group, home)
        room = room_in(np.maximum(self._left - self._headroom, 0) if wide else self._left, group)
        if not room.any():
            self._hopeless.append((cpu, mem, wide))
            return None
        if interference:
            return self._bid_by_interference(group, room, partners, sites, interference)
        site = sites.of(group) or [self._roomy_home(group, partners, room)]
        sites.settle(group, site)
        return self._bid_around(group, site[0], room, wide, sites.links(group))

    def terms(self, group: Group, server: int, sites: Sites) -> dict[str, float]:
        partners = sites.partners(group)
        together = sum(partner.service is None and site == [server] for partner, site in partners)
        hops = self._layout.hops_to(partners)[self._layout.rack_of[server]] - SPILL_HOPS * together
        terms = {
            "hops": self._tuning.hop * hops / group.count,
            "crowding": self._tuning.crowding * (1 - self._emptiness[server]),
        }
        if interference := self._interference_for(group):
            terms |= interference.terms(group, server)
        return terms

    def _interference_for(self, group: Group) -> Interference | None:
        """None until a profile is in play."""
        if (
            self._interference is None
            and self._tuning.interference
            and (group.profile or self._cluster.neighbours)
        ):
            self._interference = Interference(self._cluster, self._tuning)
        return self._interference

    def _is_wide(self, group: Group) -> bool:
        """Whether it needs more than a server, in tasks small enough to leave the headroom."""
        share = max(group.demand[CPU] / self._cpu, group.demand[MEM] / self._mem)
        return bool(group.count * share > 1 and share <= 0.5)

    def _holds(self, server: int, group: Group) -> bool:
        (cpu, mem), tasks, left = group.demand, group.unplaced, self._left
        return bool(tasks * cpu <= left.item(CPU, server) and tasks * mem <= left.item(MEM, server))

    def _home(self, group: Group, partners: Partners) -> int:
        """In the rack nearest to its partners: one's own server if that holds the group, or the emptiest."""
        if not partners:
            return int(self._emptiness.argmax())
        layout = self._layout
        rack = (self._tuning.hop * layout.hops_to(partners) + self._rack_crowding).argmin()
        for partner, (server, *_) in partners:
            if partner.service is None and layout.rack_of[server] == rack and self._holds(server, group):
                return server
        return self._emptiest(int(rack))

    def _roomy_home(self, group: Group, partners: Partners, room: Ints) -> int:
        """For a group that needs several servers, or whose nearest rack is full."""
        rack_room = self._layout.by_rack(room)
        spilt = 1 - np.minimum(rack_room / group.unplaced, 1)
        hops = self._layout.hops_to(partners) + SPILL_HOPS * max(len(partners), 1) * spilt
        costs = self._tuning.hop * hops - self._tuning.crowding / rack_room.max() * rack_room
        return self._emptiest(int(costs.argmin()))

    def _emptiest(self, rack: int) -> int:
        members = self._layout.members[rack]
        return int(members[self._emptiness.take(members).argmax()])

    def _bid_at_home(self, group: Group, home: int) -> Bid:
        tasks = group.unplaced
        cpu = self._left[CPU, home] = self._left.item(CPU, home) - tasks * group.demand[CPU]
        mem = self._left[MEM, home] = self._left.item(MEM, home) - tasks * group.demand[MEM]
        self._emptiness[home] = min(cpu / self._cpu, mem / self._mem)
        return Bid(group, tasks, [home], [tasks], [0])

    def _bid_around(self, group: Group, home: int, room: Ints, wide: bool, links: int) -> Bid:
        """It bids for the servers that earlier bids should fill too, and the flow decides who gets them."""
        layout = self._layout
        hops = layout.server_hops[layout.rack_of[home]].astype(np.int16).take(layout.rack_of)
        hops[home] = 0
        nearest = hops.argsort(kind="stable")
        reached = np.minimum(room.take(nearest).cumsum(), group.unplaced)
        needed = nearest[: reached.argmax() + 1]
        self._expect(group, needed, np.diff(reached[: len(needed)], prepend=0))

        servers = nearest[: len(needed) + SPARE_SERVERS]
        alone = room_in(self._free.take(servers, axis=1) - wide * self._headroom, group)
        servers, alone = servers[alone > 0], alone[alone > 0]
        costs = self._tuning.hop * links / group.count * hops[servers]
        return Bid(group, int(reached[-1]), servers.tolist(), alone.tolist(), costs.tolist())

    def _bid_by_interference(
        self, group: Group, room: Ints, partners: Partners, sites: Sites, interference: Interference
    ) -> Bid:
        """It bids for the cheapest arcs that hold it, wherever they lead, and for a few more."""
        layout, tuning = self._layout, self._tuning
        hops = layout.hops_to(partners).take(layout.rack_of)
        own_costs = tuning.hop / group.count * hops + tuning.crowding * (1 - self._emptiness)
        servers, sizes, costs = interference.arcs(group, room, own_costs)
        reached = np.minimum(sizes.cumsum(), group.unplaced)
        needed = reached.argmax() + 1
        # Later bids count on where it goes, so a spare arc must lose a tie.
        costs[needed:] += 1
        kept = slice(needed + SPARE_SERVERS)
        expected = np.bincount(servers[kept], np.diff(reached[kept], prepend=0)).astype(np.int64)
        used = expected.nonzero()[0]
        self._expect(group, used, expected[used])
        interference.add(group, used, expected[used])
        sites.settle(group, sites.of(group) or [int(expected.argmax())])
        return Bid(
            group, int(reached[-1]), servers[kept].tolist(), sizes[kept].tolist(), costs[kept].tolist()
        )

    def _expect(self, group: Group, servers: Ints, tasks: Ints) -> None:
        left = self._left
        left[:, servers] -= np.outer(group.demand, tasks)
        self._emptiness[servers] = np.minimum(left[CPU, servers] / self._cpu, left[MEM, servers] / self._mem)
