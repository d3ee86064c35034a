"""Placing workers in the fewest racks, and their switches where their traffic passes."""

import numpy as np

from hire.common.types import Floats, Ints, Mask
from hire.scheduler.model import Draft, Exchange, Group
from hire.topologies.graph import Topology
from hire.topologies.racks import Racks

NO_ROOM_HOPS = 1000
"""What a switch without room is further away by."""


def switch_loads(topology: Topology, loads: Floats) -> Floats:
    """[switch]: the mean load of its links to other switches, up to 1, from `loads` [channel]."""
    ends, size = np.array(topology.links, np.int64).ravel(), len(topology.switches)
    summed = np.bincount(ends, np.minimum(loads[: len(ends)], 1), size)
    return np.asarray(summed / np.bincount(ends, minlength=size).clip(1))


def leaves_of(exchange: Exchange) -> int:
    """How many racks' own switches its tree can use. 0 for another shape."""
    is_tree = exchange.switches and exchange.offload and exchange.offload.shape == "tree"
    return (exchange.switches.count + 1) // 2 if is_tree and exchange.switches else 0


def fewest_racks(
    draft: Draft, group: Group, racks: Racks, costs: Floats, sought: Mask | None = None, seeks: int = 0
) -> Ints:
    """A server for each task that fits: in the fullest rack that holds the rest, or else the emptiest.

    Among racks that take as many, the first `seeks` are `sought` ones. Then `costs` [rack] and hops decide.
    """
    room = draft.room(group)
    rack_room, hops = racks.reduce(room), np.zeros(len(costs))
    chosen: list[Ints] = []
    left = draft.unplaced(group)
    while left > 0 and rack_room.any():
        unsought = ~sought if sought is not None and len(chosen) < seeks else np.zeros(len(costs))
        rack = np.lexsort((hops, costs, rack_room, unsought, -np.minimum(rack_room, left)))[0]
        chosen.append(racks.members[rack])
        hops += racks.server_hops[rack]
        left, rack_room[rack] = left - rack_room[rack], 0
    return draft.first_fit(group, np.concatenate(chosen), room) if chosen else room[:0]


def switches_for(exchange: Exchange, workers: Ints, fitting: Mask, racks: Racks, costs: Floats) -> Ints:
    """A tree's leaves are the switches of the racks with most workers, whether or not they have room.

    Its other switches, and those of any other shape, are the nearest with room. `costs` [switch] add to hops.
    """
    assert exchange.switches
    theirs, counts = np.unique(racks.of_server[workers], return_counts=True)
    own = racks.switches[theirs]
    leaves = own[np.lexsort((~fitting[own], -counts))][: leaves_of(exchange)]
    distances = racks.hops[:, theirs] @ counts / len(workers) + costs + NO_ROOM_HOPS * ~fitting
    if len(leaves):
        # The highest tiers come first in a tree, so another rack's switch would take a leaf's place.
        distances[racks.switches] += NO_ROOM_HOPS / 2
        distances[leaves] = -1
    return np.asarray(distances.argsort(kind="stable")[: exchange.switches.count])
