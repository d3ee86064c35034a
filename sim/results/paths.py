"""How far apart linked groups are, for many links at once: in real hops, and by the paper's detour."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hire.common.types import Floats, Ints, Mask
from hire.topologies.graph import Topology
from hire.topologies.tree import tree_of

UNCOVERED_DETOUR = 2
MOST_PAIRS = 1000
"""Of switches, on one link. With more, a product of matrices is faster than going through the pairs."""
LINKS_AT_ONCE = 1000
"""Bounds the memory that their pairs or their matrices take."""

Bits = NDArray[np.uint64]


class _Counts(NamedTuple):
    """Tasks by group and place, as a sparse matrix."""

    cells: Ints
    """[cell]: group * width + place, rising."""
    places: Ints
    tasks: Ints
    first: Ints
    """[group]: its first cell."""
    sizes: Ints
    """[group]: how many cells it has."""

    def of(self, groups: Ints) -> tuple[Ints, Ints]:
        """For each cell of each of `groups` in turn: the position in `groups`, and the cell."""
        sizes = self.sizes[groups]
        owners = np.arange(len(groups)).repeat(sizes)
        return owners, np.arange(len(owners)) + (self.first[groups] - _starts(sizes))[owners]


def _counts(cells: Ints, tasks: Ints, groups: int, width: int) -> _Counts:
    """`cells` are distinct and rise."""
    owners = cells // width
    sizes = np.bincount(owners, minlength=groups)
    return _Counts(cells, cells - owners * width, tasks, _starts(sizes), sizes)


def _starts(sizes: Ints) -> Ints:
    return np.asarray(sizes.cumsum() - sizes)


class Footprints:
    """Where the tasks of some groups ran. A group is known by its position."""

    def __init__(
        self, topology: Topology, on_switches: Mask, placements: Sequence[Ints], owners: Sequence[int]
    ) -> None:
        """`on_switches` is [group], and `owners` gives the group of each placement."""
        groups, self.width = len(on_switches), max(len(topology.servers), len(topology.switches))
        self.on_switches = on_switches
        cells = np.repeat(np.array(owners) * self.width, list(map(len, placements))) + np.concatenate(
            placements
        )
        self.by_machine = _counts(*np.unique(cells, return_counts=True), groups, self.width)
        cells, machines, tasks, *_ = self.by_machine
        group = np.arange(groups).repeat(self.by_machine.sizes)
        self.tasks = np.bincount(group, tasks, groups)
        # A task on a server counts for the switch that the server hangs from.
        switches = np.where(on_switches[group], machines, topology.racks.take(machines, mode="clip"))
        order = (cells := cells - machines + switches).argsort(kind="stable")
        starts = np.flatnonzero(np.diff(cells := cells[order], prepend=-1))
        self.by_switch = _counts(cells[starts], np.add.reduceat(tasks[order], starts), groups, self.width)


class Paths:
    """Measures links, which are given as the groups [link] at their two ends."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        tree = tree_of(topology)
        parents: list[list[int]] = [[] for _ in topology.switches]
        for switch, children in enumerate(tree.children):
            for child in children:
                parents[child].append(switch)
        steps_to_top: list[int] = []
        for above in parents:
            steps_to_top.append(max((steps_to_top[parent] + 1 for parent in above), default=0))
        self._steps_to_top = np.array(steps_to_top)
        # [steps up][switch, word]: the racks below the switches reached, a bit for each
        self._reach = [_packed(tree.covers[tree.zone_of])]
        for _ in range(max(steps_to_top)):
            self._reach.append(np.array([np.bitwise_or.reduce(self._reach[-1][above]) for above in parents]))
        self._own_rack = _packed(np.arange(tree.switches)[:, None] == tree.racks.switches)

    def hops(self, footprints: Footprints, a: Ints, b: Ints) -> Floats:
        """[link]: the mean length of a shortest path, over all pairs of a task from each side."""
        counts, total = footprints.by_switch, np.zeros(len(a))
        wide = counts.sizes[a] * counts.sizes[b] > MOST_PAIRS
        for links, summed in (
            (np.flatnonzero(~wide), self._by_pairs),
            (np.flatnonzero(wide), self._by_matrix),
        ):
            for first in range(0, len(links), LINKS_AT_ONCE):
                some = links[first : first + LINKS_AT_ONCE]
                total[some] = summed(counts, a[some], b[some])
        on_servers = ~footprints.on_switches
        both = on_servers[a] & on_servers[b]
        total[both] -= 2 * _pairs_on_one_machine(footprints, a[both], b[both])
        return np.asarray(total / (footprints.tasks[a] * footprints.tasks[b]) + on_servers[a] + on_servers[b])

    def detours(self, footprints: Footprints, a: Ints, b: Ints) -> tuple[Ints, Ints]:
        """Each link joins servers and switches. Returns the distinct groups of `a`, and the detour of each.

        That is how many tiers above the highest switch of the group and its partners one must go to have
        all their servers below.
        """
        groups, of_link = np.unique(a, return_inverse=True)
        units = np.concatenate([np.arange(len(groups)), of_link])
        order = units.argsort(kind="stable")
        units, sides = units[order], np.concatenate([groups, b])[order]

        def switches_of(kept: Mask) -> tuple[Ints, Ints, Ints]:
            owners, cells = footprints.by_switch.of(sides[kept])
            owners = units[kept][owners]
            return owners, footprints.by_switch.places[cells], owners.searchsorted(np.arange(len(groups)))

        _, racks, starts = switches_of(~footprints.on_switches[sides])
        uncovered = np.bitwise_or.reduceat(self._own_rack[racks], starts)
        owners, switches, starts = switches_of(footprints.on_switches[sides])
        tiers = self._topology.tiers[switches]
        highest = tiers == np.minimum.reduceat(tiers, starts)[owners]
        steps_to_top = np.maximum.reduceat(self._steps_to_top[switches] * highest, starts)
        detours = steps_to_top + UNCOVERED_DETOUR
        for steps, reach in enumerate(self._reach):
            uncovered &= ~np.bitwise_or.reduceat(reach[switches] * (highest | (steps == 0))[:, None], starts)
            detours[~uncovered.any(axis=1) & (steps <= steps_to_top) & (steps < detours)] = steps
        return groups, detours

    def _by_pairs(self, counts: _Counts, a: Ints, b: Ints) -> Floats:
        """[link]: hops between switches, summed over its pairs of tasks."""
        links, ours = counts.of(a)
        pairs, theirs = counts.of(b[links])
        ours = ours[pairs]
        hops = self._topology.distances[counts.places[ours], counts.places[theirs]]
        return np.asarray(np.bincount(links[pairs], hops * counts.tasks[ours] * counts.tasks[theirs], len(a)))

    def _by_matrix(self, counts: _Counts, a: Ints, b: Ints) -> Floats:
        """The same as `_by_pairs`."""
        ours, theirs = tasks = np.zeros((2, len(a), len(self._distances)))
        for side, groups in zip(tasks, (a, b), strict=True):
            links, cells = counts.of(groups)
            side[links, counts.places[cells]] = counts.tasks[cells]
        used = np.flatnonzero(ours.any(axis=0))
        return np.asarray((ours[:, used] @ self._distances[used] * theirs).sum(axis=1))

    @cached_property
    def _distances(self) -> Floats:
        return self._topology.distances.astype(np.float64)


def _pairs_on_one_machine(footprints: Footprints, a: Ints, b: Ints) -> Floats:
    """[link]"""
    counts = footprints.by_machine
    swapped = counts.sizes[a] > counts.sizes[b]
    links, ours = counts.of(np.where(swapped, b, a))
    wanted = np.where(swapped, a, b)[links] * footprints.width + counts.places[ours]
    theirs = counts.cells.searchsorted(wanted).clip(max=len(counts.cells) - 1)
    pairs = counts.tasks[ours] * counts.tasks[theirs] * (counts.cells[theirs] == wanted)
    return np.asarray(np.bincount(links, pairs, len(a)))


def _packed(rows: Mask) -> Bits:
    """[row, word]"""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 64)))
    return np.packbits(padded, axis=1).view(np.uint64)
