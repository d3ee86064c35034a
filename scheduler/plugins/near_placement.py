"""Placement near partners: each group gets a home server beside those it talks to, and fills outwards."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.framework.composition import Placer, Round
from hire.scheduler.model import CPU, MEM, REST_MS, Cluster, Group, count_each
from hire.scheduler.model.feasibility import fill
from hire.scheduler.model.pools import FEW
from hire.scheduler.plugins.interference import InterferenceCosts
from hire.scheduler.plugins.locality import CROWDING_COST, SPILL_HOPS, GroupSite, LinkLocality

HOLD_AFTER_MS = 60_000
"""A group that has waited so long may have a server emptied for it."""


def hold_server(free: Ints, group: Group, cluster: Cluster) -> None:
    """Closes, in `free` [resource, server], the server on which a task of the group is nearest to fitting.

    It then empties, so small tasks cannot keep a large one out for ever.
    """
    nearness = np.min(
        [free[r] / max(amount, 1) for r, amount in enumerate(group.need) if amount or r < 2], axis=0
    )
    possible = cluster.room(group, cluster.servers.capacity) > 0
    free[:, np.where(possible, nearness, -1).argmax()] = 0


class NearPlacer(Placer):
    """Gives each bid in turn the servers nearest to its partners, or the cheapest by interference."""

    def __init__(self, locality: LinkLocality, interference: InterferenceCosts | None) -> None:
        self._locality = locality
        self._interference = interference

    def prepare(self, round: Round) -> None:
        self._packer: _Packer | None = None

    def allocate(self, round: Round, group: Group, tasks: int, bid: float) -> int:
        return self._packer_of(round).place(group, tasks)

    def allocate_copies(self, round: Round, group: Group, tasks: int, bid: float) -> list[int]:
        return self._packer_of(round).place_copies(group, tasks)

    def finish(self, round: Round) -> None:
        super().finish(round)
        round.decisions.backoff_ms = REST_MS

    def _packer_of(self, round: Round) -> "_Packer":
        if self._packer is None:
            self._packer = _Packer(round, self._locality, self._interference)
        return self._packer


class _Packer:
    """One round's placements on servers. Each is assumed in the draft, so that later ones allow for it."""

    def __init__(self, round: Round, locality: LinkLocality, interference: InterferenceCosts | None) -> None:
        self._round = round
        self._draft = round.draft
        self._servers = round.draft.servers
        self._locality = locality
        self._racks = locality.racks
        self._interference = interference
        self._emptiness = self._all_emptiness()
        # Live, the tasks on a held server may never end.
        self._may_hold = not round.cluster.live

    @cached_property
    def _rack_crowding(self) -> Floats:
        free = self._racks.reduce(self._round.cluster.servers.free[CPU])
        return np.asarray(CROWDING_COST * (1 - free / max(free.max(), 1)))

    def place(self, group: Group, tasks: int) -> int:
        """Returns for how many of the tasks there was room."""
        partners, sites = self._locality.attractors(group), self._locality.sites(group.job)
        pressures = self._interference and self._interference.pressures_for(group)
        site, unplaced = sites.of(group), self._draft.unplaced(group)
        if (
            not pressures
            and unplaced <= self._draft.allowance(group)
            and unplaced * self._servers.task_size(group) <= 1
            and self._holds(
                home := site.machines[0] if site else self._home(group, unplaced, partners), group, unplaced
            )
        ):
            sites.settle(group, [home])
            if self._round.cluster.explains:
                self._explain_home(group, home, partners)
            self._draft.reserve(group, np.full(tasks, home), {home: tasks})
            self._note_emptiness((home,))
            return tasks
        room = self._draft.room(group)
        if not room.any():
            self._turn_away(group)
            return 0
        if pressures:
            servers = pressures.allocate(self._round, group, tasks, room, self._own_costs(group, partners))
            home = site.machines[0] if site else int(np.bincount(servers).argmax())
        else:
            home = site.machines[0] if site else self._roomy_home(unplaced, partners, room)
            servers = self._around(group, tasks, home, room, sites.links(group))
        sites.settle(group, [home])
        self._draft.reserve(group, servers, taken := count_each(servers))
        if len(taken) > FEW:
            self._emptiness = self._all_emptiness()
        else:
            self._note_emptiness(taken)
        if len(servers) < tasks:
            self._turn_away(group)
        return len(servers)

    def place_copies(self, group: Group, tasks: int) -> list[int]:
        """On the emptiest servers."""
        servers = fill((-self._emptiness).argsort(kind="stable"), self._draft.room(group), tasks)
        self._servers.book(group, count_each(servers), +1)
        self._emptiness = self._all_emptiness()
        chosen: list[int] = servers.tolist()
        return chosen

    def _turn_away(self, group: Group) -> None:
        if not group.constrained:
            self._round.hopeless.append(group.demand)
        if self._may_hold and not group.spread and self._round.now - group.arrival > HOLD_AFTER_MS:
            self._may_hold = False
            hold_server(self._servers.free, group, self._round.cluster)
            self._emptiness = self._all_emptiness()

    def _all_emptiness(self) -> Floats:
        """[server]: the free share of its CPU or its memory, whichever is less."""
        emptiness: Floats = np.minimum(*self._servers.free[:2] / self._servers.divisor[:2])
        return emptiness

    def _note_emptiness(self, servers: Iterable[int]) -> None:
        free, capacity = self._servers.free.item, self._servers.capacity.item
        for at in servers:
            self._emptiness[at] = min(free(CPU, at) / capacity(CPU, at), free(MEM, at) / capacity(MEM, at))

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

    def _around(self, group: Group, tasks: int, home: int, room: Ints, links: int) -> Ints:
        """A server for each task that fits, the nearest to `home` first."""
        racks, nearest = self._racks, self._racks.servers_around(home)
        servers = (
            self._draft.first_fit(group, nearest, room)[:tasks]
            if group.spread
            else fill(nearest, room, tasks)
        )
        if self._round.cluster.explains:
            hops = racks.server_hops[racks.of_server[home], racks.of_server[servers]] * (servers != home)
            costs = self._locality.hop_cost * links / group.count * hops
            self._round.decisions.explain(group, servers, hops=costs, crowding=0)
        return servers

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
