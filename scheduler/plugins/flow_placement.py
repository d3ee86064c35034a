"""Placement by min-cost flow: each group bids for a home near its partners, and for servers around it."""

from collections import deque
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.framework.composition import Placer, Round
from hire.scheduler.framework.mincost import Solver, solve
from hire.scheduler.model import CPU, MEM, REST_MS, Cluster, Group, count_each, tasks_that_fit
from hire.scheduler.model.feasibility import fill
from hire.scheduler.model.pools import FEW
from hire.scheduler.plugins.admission import Admission
from hire.scheduler.plugins.flow_graph import ServerBid, place, server_side, switch_side
from hire.scheduler.plugins.interference import InterferenceCosts, Pressures
from hire.scheduler.plugins.locality import CROWDING_COST, SPILL_HOPS, GroupSite, LinkLocality

SPARE_SERVERS = 2
"""Beyond those that a group should need, so that the flow can move it aside for another."""
NEAR_SERVERS = 256
BUSY_JOBS, BUSY_MS = 10, 30_000
"""The cluster is busy while so many jobs have arrived within so long."""


class FlowPlacer(Placer):
    """Gathers the round's bids and bookings, and places them all by one flow."""

    def __init__(
        self, admission: Admission, locality: LinkLocality, interference: InterferenceCosts | None
    ) -> None:
        self.solver: Solver = solve
        self.headroom = 0.08
        """The share of each server's CPU and memory that wide groups leave to narrow ones in busy times."""
        self._admission = admission
        self._locality = locality
        self._interference = interference

    def on_start(self, cluster: Cluster) -> None:
        self._arrivals: deque[int] = deque(maxlen=BUSY_JOBS)
        # [resource, server]
        self._headroom = (self.headroom * cluster.servers.capacity).astype(np.int64)
        self._headroom[2:] = 0

    def prepare(self, round: Round) -> None:
        self._arrivals += [round.now] * len(round.arrived)
        self._bidder: _Bidder | None = None

    def allocate(self, round: Round, group: Group, tasks: int, bid: float) -> int:
        return self._bidder_of(round).bid(group, tasks)

    def allocate_copies(self, round: Round, group: Group, tasks: int, bid: float) -> list[int]:
        return self._bidder_of(round).set_aside(group, tasks)

    def finish(self, round: Round) -> None:
        decisions, sides = round.decisions, []
        if bookings := self._admission.bookings:
            sides.append(
                switch_side(bookings, round.cluster, self._locality.racks, self._admission.pricing.context)
            )
        if self._bidder and self._bidder.bids:
            sides.append(server_side(self._bidder.bids, self._bidder.free, contested=bool(decisions.copies)))
        if sides:
            decisions.placements = place(sides, self.solver, decisions if round.cluster.explains else None)
        offered, placed = (
            sum([len(m) for _, m in each]) for each in (round.draft.placements, decisions.placements)
        )
        if placed == offered:
            decisions.backoff_ms = REST_MS

    def _bidder_of(self, round: Round) -> "_Bidder":
        if self._bidder is None:
            busy = len(self._arrivals) == BUSY_JOBS and round.now - self._arrivals[0] < BUSY_MS
            self._bidder = _Bidder(
                round, self._locality, self._interference, self._headroom if busy else None
            )
        return self._bidder


class _Bidder:
    """One round's bids. Where each should end up is assumed in the draft, so that later ones allow for it."""

    def __init__(
        self,
        round: Round,
        locality: LinkLocality,
        interference: InterferenceCosts | None,
        headroom: Ints | None,
    ) -> None:
        self.bids: list[ServerBid] = []
        self._round = round
        self._draft = round.draft
        self._servers = round.draft.servers
        self._locality = locality
        self._racks = locality.racks
        self._interference = interference
        self._headroom = headroom
        self.free = self._servers.free.copy()
        """[resource, server]: what the flow may share out."""
        # [server]: the free share of its CPU or its memory, whichever is less
        self._emptiness: Floats = np.minimum(*self.free[:2] / self._servers.divisor[:2])
        self._copies_set_aside = False
        self._numbers = np.arange(self._servers.size)
        self._uniform = len(round.cluster.topology.server_types) == 1
        self._hopeless: list[tuple[int, int, bool]] = []
        """Demands, with whether they were a wide group's, for which no server is left."""

    @cached_property
    def _rack_crowding(self) -> Floats:
        free = self._racks.reduce(self.free[CPU])
        return np.asarray(CROWDING_COST * (1 - free / max(free.max(), 1)))

    def bid(self, group: Group, tasks: int) -> int:
        """Returns for how many of the tasks the earlier bids leave room."""
        cpu, mem = group.demand
        wide = not group.gang and self._is_wide(group)
        for least_cpu, least_mem, only_wide in self._hopeless:
            if cpu >= least_cpu and mem >= least_mem and wide >= only_wide:
                return 0
        partners, sites = self._locality.attractors(group), self._locality.sites(group.job)
        pressures = self._interference and self._interference.pressures_for(group)
        if (
            not wide
            and not pressures
            and self._holds(home := self._home(group, tasks, partners), group, tasks)
        ):
            sites.settle(group, [home])
            if self._round.cluster.explains:
                self._explain_home(group, home, partners)
            self.bids.append(ServerBid(group, tasks, [home], [tasks], [0]))
            self._draft.reserve(group, self._numbers[home : home + 1].repeat(tasks), {home: tasks})
            self._note_emptiness((home,))
            return tasks
        headroom = self._headroom if wide else None
        room = self._draft.room(group, None if headroom is None else self._servers.free - headroom)
        if not room.any():
            if not group.constrained:
                self._hopeless.append((cpu, mem, wide))
            return 0
        site = sites.of(group)
        if pressures:
            expected = self._bid_by_interference(group, tasks, room, partners, pressures)
            home = site.machines[0] if site else int(np.bincount(expected).argmax())
        else:
            home = site.machines[0] if site else self._roomy_home(tasks, partners, room)
            expected = self._bid_around(group, tasks, home, room, wide, sites.links(group))
        sites.settle(group, [home])
        self._draft.reserve(group, expected, taken := count_each(expected))
        if len(taken) > FEW or self._copies_set_aside:
            self._emptiness = np.minimum(*self._servers.free[:2] / self._servers.divisor[:2])
        else:
            self._note_emptiness(taken)
        return len(expected)

    def _note_emptiness(self, servers: Iterable[int]) -> None:
        free, capacity = self._servers.free.item, self._servers.capacity.item
        for at in servers:
            self._emptiness[at] = min(free(CPU, at) / capacity(CPU, at), free(MEM, at) / capacity(MEM, at))

    def set_aside(self, group: Group, tasks: int) -> list[int]:
        """Room for copies on the emptiest servers, which the flow does not get."""
        room = self._draft.room(group)
        servers = fill((-self._emptiness).argsort(kind="stable"), room, tasks)
        self._servers.book(group, count_each(servers), +1)
        np.subtract.at(self.free[: len(group.need)].T, servers, group.need)
        self._copies_set_aside = True
        chosen: list[int] = servers.tolist()
        return chosen

    def _is_wide(self, group: Group) -> bool:
        """Whether it needs more than one server, in tasks small enough to leave the headroom there."""
        cluster = self._round.cluster
        if group.constrained or not self._uniform:
            return bool(2 <= cluster.room(group, cluster.servers.capacity).max() < group.count)
        if group.count == 1:
            return False
        size = self._servers.task_size(group)
        return group.count * size > 1 and size <= 0.5

    def _holds(self, server: int, group: Group, tasks: int) -> bool:
        return self._draft.room_on(group, server, tasks) == tasks

    def _home(self, group: Group, tasks: int, partners: list[GroupSite]) -> int:
        """In the rack nearest to its partners: one's own server if that holds the group, or the emptiest."""
        if not partners:
            return int(self._emptiness.argmax())
        locality = self._locality
        rack = (locality.hop_cost * locality.hops_to(partners) + self._rack_crowding).argmin()
        for on_switches, (server, *_) in partners:
            if (
                not on_switches
                and self._racks.of_server[server] == rack
                and self._holds(server, group, tasks)
            ):
                return server
        return self._emptiest(int(rack))

    def _roomy_home(self, tasks: int, partners: list[GroupSite], room: Ints) -> int:
        """For a group that needs several servers, or whose nearest rack is full."""
        rack_room = self._racks.reduce(room)
        spilt = 1 - np.minimum(rack_room / tasks, 1)
        hops = self._locality.hops_to(partners) + SPILL_HOPS * max(len(partners), 1) * spilt
        costs = self._locality.hop_cost * hops - CROWDING_COST / rack_room.max() * rack_room
        return self._emptiest(int(costs.argmin()))

    def _emptiest(self, rack: int) -> int:
        members = self._racks.members[rack]
        return int(members[self._emptiness.take(members).argmax()])

    def _bid_around(self, group: Group, tasks: int, home: int, room: Ints, wide: bool, links: int) -> Ints:
        """It bids for the servers that earlier bids should fill too, and the flow decides who gets them."""
        racks = self._racks
        rack = racks.of_server.item(home)
        nearest = racks.servers_around(home)
        # Mostly the nearest few will do, which saves going through all.
        expected = self._draft.first_fit(group, nearest[:NEAR_SERVERS], room)[:tasks]
        if len(expected) < tasks:
            expected = self._draft.first_fit(group, nearest, room)[:tasks]
        if group.spread:  # the flow knows nothing of racks, so it gets no choice
            servers, alone = np.unique(expected, return_counts=True)
        else:
            servers = nearest[: (nearest == expected[-1]).argmax() + 1 + SPARE_SERVERS]
            free = self.free.take(servers, axis=1)
            if wide and self._headroom is not None:
                free -= self._headroom.take(servers, axis=1)
            alone = tasks_that_fit(np.maximum(free, 0), group.need)
            if group.allowed is not None:
                alone *= group.allowed.take(servers)
            servers, alone = servers[alone > 0], alone[alone > 0]
        hops = racks.server_hops[rack].take(racks.of_server.take(servers)) * (servers != home)
        costs = self._locality.hop_cost * links / group.count * hops
        if self._round.cluster.explains:
            self._round.decisions.explain(group, servers, hops=costs, crowding=0)
        self.bids.append(ServerBid(group, len(expected), servers.tolist(), alone.tolist(), costs.tolist()))
        return expected

    def _bid_by_interference(
        self, group: Group, tasks: int, room: Ints, partners: list[GroupSite], pressures: Pressures
    ) -> Ints:
        """It bids for the cheapest offers that hold it, wherever they lead, and for a few more."""
        own = self._own_costs(group, partners)
        expected, (servers, sizes, costs) = pressures.allocate(self._round, group, tasks, room, own)
        if group.spread:
            servers, sizes = np.unique(expected, return_counts=True)
            costs = np.zeros(len(servers))
        else:
            needed = np.minimum(sizes.cumsum(), tasks).argmax() + 1
            # Later bids count on where it goes, so a spare offer must lose a tie.
            costs[needed:] += 1
            kept = slice(needed + SPARE_SERVERS)
            servers, sizes, costs = servers[kept], sizes[kept], costs[kept]
        self.bids.append(ServerBid(group, len(expected), servers.tolist(), sizes.tolist(), costs.tolist()))
        return expected

    def _own_costs(self, group: Group, partners: list[GroupSite]) -> dict[str, Floats]:
        """[server], by term: of one task."""
        hops = self._locality.hops_to(partners).take(self._racks.of_server)
        return {
            "hops": self._locality.hop_cost / group.count * hops,
            "crowding": CROWDING_COST * (1 - self._emptiness),
        }

    def _explain_home(self, group: Group, home: int, partners: list[GroupSite]) -> None:
        terms = {name: costs[home] for name, costs in self._own_costs(group, partners).items()}
        # `_home` takes a partner's own server when it can, which saves two hops.
        terms["hops"] -= (
            self._locality.hop_cost / group.count * SPILL_HOPS * partners.count(GroupSite(False, [home]))
        )
        self._round.decisions.explain(group, home, **terms)
