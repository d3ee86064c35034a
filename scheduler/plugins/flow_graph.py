"""A round's flow network. A unit of flow is a task, from its group through a machine to the sink.

A flow has one dimension and a machine has several, so a machine's capacity is the number of tasks that fit
whichever of its bidders they come from.
"""

from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Ints
from hire.scheduler.framework.mincost import FlowNetwork, Solver
from hire.scheduler.model import Cluster, Decisions, Group, Placement
from hire.scheduler.plugins.booking import Booking
from hire.topologies.racks import Racks

RESOLUTION = 100
"""A task of a wide group bears a small fraction of a hop, and the solver takes whole numbers."""


class ServerBid(NamedTuple):
    """The servers that the flow may give to some of a group's tasks."""

    group: Group
    tasks: int
    servers: list[int]
    """One may come several times, at a rising cost."""
    room: list[int]
    """[one of `servers`]: for tasks of this group, were it alone."""
    costs: list[float]
    """[one of `servers`]: of one task."""


class Side(NamedTuple):
    """The server half or the switch half of the network."""

    groups: list[Group]
    supplies: Ints
    """[group]"""
    bidders: Ints
    """[arc]: a position in `groups`, rising."""
    targets: Ints
    """[arc]: a position in `machines`."""
    room: Ints
    costs: Floats
    machines: Ints
    capacities: Ints
    """[machine]"""


def server_side(bids: list[ServerBid], all_free: Ints, contested: bool) -> Side:
    """`all_free` is [resource, server]. If `contested`, it may have shrunk since a bid was made."""
    supplies = np.array([bid.tasks for bid in bids])
    bidders = np.repeat(np.arange(len(bids)), [len(bid.servers) for bid in bids])
    servers, targets = np.unique([server for bid in bids for server in bid.servers], return_inverse=True)
    room = np.minimum([room for bid in bids for room in bid.room], supplies[bidders])
    capacities = np.bincount(targets, room).astype(np.int64)
    if contested or len(servers) < len(targets):
        needs = np.array(list(zip_longest(*(bid.group.need for bid in bids), fillvalue=0)))
        for demand, free in zip(needs.take(bidders, axis=1), all_free.take(servers, axis=1), strict=False):
            asked, largest = np.zeros_like(free), np.ones_like(free)
            np.add.at(asked, targets, room * demand)
            np.maximum.at(largest, targets, demand)
            capacities = np.where(asked > free, np.minimum(capacities, free // largest), capacities)
    costs = np.array([cost for bid in bids for cost in bid.costs])
    return Side([bid.group for bid in bids], supplies, bidders, targets, room, costs, servers, capacities)


def switch_side(bookings: list[Booking], cluster: Cluster, racks: Racks, context_cost: int) -> Side:
    """A switch that was booked once may go to any group that fits it. One booked more often keeps its own."""
    groups = [booking.group for booking in bookings]
    supplies = np.array([group.unplaced for group in groups])
    # [group, switch]
    arcs = np.zeros((len(groups), cluster.switches.size), dtype=np.bool_)
    arcs[np.repeat(np.arange(len(groups)), supplies), np.concatenate([b.switches for b in bookings])] = True
    booked = arcs.sum(axis=0)
    if len(groups) > 1:
        arcs |= cluster.switches_fit(groups) & (booked == 1)
    switches = booked.nonzero()[0]
    bidders, targets = arcs[:, switches].nonzero()
    homes, services = np.array([(booking.rack, booking.group.service) for booking in bookings])[bidders].T
    hop_costs = np.array([booking.hop_cost for booking in bookings])[bidders]
    costs = hop_costs * racks.hops[switches[targets], homes]
    costs += context_cost * (cluster.switches.service_tasks[services, switches[targets]] == 0)
    return Side(groups, supplies, bidders, targets, np.ones_like(bidders), costs, switches, booked[switches])


def place(sides: list[Side], solver: Solver, explained: Decisions | None) -> list[Placement]:
    """Solve the round. The groups of each side come most urgent first, and the least urgent wait.

    `explained` gains the cost of each task that the flow has moved from where it was booked.
    """
    flows = solver(_network(sides))
    placements = []
    for side in sides:
        taken, flows = (
            flows[: len(side.bidders)],
            flows[len(side.bidders) + len(side.machines) + len(side.groups) :],
        )
        for arc in taken.nonzero()[0] if explained else ():
            assert explained
            explained.explain(
                side.groups[side.bidders[arc]], side.machines[side.targets[arc]], exchange=side.costs[arc]
            )
        machines = np.repeat(side.machines[side.targets], taken)
        ends = np.bincount(side.bidders, taken, len(side.groups)).cumsum().astype(np.int64).tolist()
        placements += [
            Placement(group, machines[start:end])
            for group, start, end in zip(side.groups, [0, *ends], ends, strict=False)
            if end > start
        ]
    return placements


def _network(sides: list[Side]) -> FlowNetwork:
    """Node 0 is the sink. Each side adds its bids, its machines' arcs, and an arc for each group to wait."""
    tails, heads, capacities, costs = [], [], [], []
    supplies = [np.array([-sum(int(side.supplies.sum()) for side in sides)])]
    first_group = 1
    for side in sides:
        groups, machines = len(side.groups), len(side.machines)
        first_machine = first_group + groups
        bid_costs = (RESOLUTION * side.costs).astype(np.int64)
        # Waiting is dearer than any chain of moves, so the flow places as many tasks as can be placed.
        waiting = (int(bid_costs.max()) + 1) * np.arange(2 * groups, groups, -1)
        tails += [first_group + side.bidders, np.arange(first_group, first_machine + machines)]
        heads += [first_machine + side.targets, np.zeros(groups + machines, dtype=np.int64)]
        capacities += [side.room, side.supplies, side.capacities]
        costs += [bid_costs, waiting, np.zeros(machines, dtype=np.int64)]
        supplies += [side.supplies, np.zeros(machines, dtype=np.int64)]
        first_group = first_machine + machines
    return FlowNetwork(*map(np.concatenate, (tails, heads, capacities, costs, supplies)))
