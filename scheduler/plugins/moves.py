"""Planning one move: where a running composite's tasks go when it changes its flavor or a switch."""

from collections import Counter
from itertools import chain

import numpy as np

from hire.common.types import Ints
from hire.scheduler.model import Draft, Flavor, Group, Move, Placement, count_each
from hire.scheduler.model.feasibility import fill
from hire.topologies.racks import Racks


def home_rack(flavor: Flavor, racks: Racks) -> int:
    return int(racks.of_server.item(_home(flavor)))


def placements_of(flavor: Flavor) -> list[Placement]:
    """Where its server tasks run."""
    return [Placement(group, _machines(group)) for group in flavor.groups if not group.on_switches]


def carried_over(source: Flavor, target: Flavor, draft: Draft, racks: Racks) -> list[Placement] | None:
    """The server tasks of `target`: where those of `source` are, and any more of them nearby.

    None if they do not fit, or exceed a quota. The draft is left as it was.
    """
    if draft.over_quota(target.groups, source.groups):
        return None
    old = [group for group in source.groups if not group.on_switches]
    new = [group for group in target.groups if not group.on_switches]
    if len(old) == len(new) == 1 and _fits_in_place(new[0], old[0]):
        return [Placement(new[0], _machines(old[0])[: new[0].count])]
    booked, placements = [(group, group.running, -1) for group in old], []
    for step in booked:
        draft.servers.book(*step)
    around = racks.servers_around(_home(source))
    for position, group in enumerate(new):
        room = draft.room(group)
        held = Counter(old[position].running if position < len(old) else {})
        servers = np.fromiter(held, np.int64, len(held))
        staying = np.minimum(room[servers], list(held.values())).astype(np.int64)
        room[servers] -= staying
        nearby = around.repeat(room[around]) if group.spread else fill(around, room, group.count)
        machines = draft.within_rules(group, np.concatenate([servers.repeat(staying), nearby]))[: group.count]
        if len(machines) < group.count:
            break
        booked.append((group, count_each(machines), +1))
        draft.servers.book(*booked[-1])
        placements.append(Placement(group, machines))
    for group, tasks, change in booked:
        draft.servers.book(group, tasks, -change)
    return placements if len(placements) == len(new) else None


def aside(group: Group, leaving: int, to: int, reason: str) -> Move:
    """One task of a switch group changes its switch."""
    assert group.flavor
    switches = [to if switch == leaving else switch for switch in group.running]
    return Move(group.flavor, [Placement(group, np.array(switches))], reason)


def _home(flavor: Flavor) -> int:
    """The server with most tasks of its first server group, or else of a linked group or one of its job."""
    first = flavor.groups[0]
    for group in chain(flavor.groups, first.links, first.callers, first.job.groups):
        if not group.on_switches and (running := group.running):
            return max(running, key=running.__getitem__)
    return 0


def _fits_in_place(new: Group, old: Group) -> bool:
    return new.need == old.need and new.count <= old.count and not new.constrained


def _machines(group: Group) -> Ints:
    return np.array(list(group.running)).repeat(list(group.running.values()))
