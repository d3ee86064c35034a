"""The routes of the control plane, as arrays: which links carry what one machine sends to another.

A *node* is a switch, by its position, or a server, at `len(switches)` + its position. A *channel* is one
direction of a link: 2 * link leads from the first of its `link_names` to the second, and 2 * link + 1 back.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Ints, Mask
from hire.topologies.graph import UNREACHABLE, Topology

UNIQUE = -1
"""The key of a path that is like no other."""


class Route(NamedTuple):
    """A shortest path that was chosen for what one node sends to another.

    A server's further link stands for the server at `len(switches)` + its position in `host_links`.
    """

    source: int
    target: int
    switches: tuple[int, ...]
    """From the source's to the target's."""

    def is_shortest(self, topology: Topology) -> bool:
        count, hosts, switches = len(topology.switches), topology.host_links, self.switches
        if not switches or not all(0 <= switch < count for switch in switches):
            return False
        if not all(0 <= end < count + len(hosts) for end in self[:2]):
            return False
        ends = [end if end < count else hosts.item(end - count, 1) for end in self[:2]]
        hops = topology.distances.item
        linked = all(hops(a, b) == 1 for a, b in pairwise(switches))
        return linked and ends == [switches[0], switches[-1]] and hops(*ends) == len(switches) - 1


class Paths(NamedTuple):
    """What is sent between servers with several links is split evenly, so a pair can have several paths."""

    pair: Ints
    """[path]: the position of its source and target."""
    share: Floats
    """[path]: of what its pair sends."""
    key: Ints
    """[path]: equal only for equal paths, or `UNIQUE`."""
    path: Ints
    channel: Ints
    """Both are [hop]."""


class Routes:
    """Shortest paths over the links that work. Between equal ones it chooses as `Topology.next_hop` does."""

    def __init__(self, topology: Topology, broken: Collection[int] = ()) -> None:
        """`broken` are links."""
        self._switches, trunks = len(topology.switches), len(topology.links)
        self.nowhere = 2 * len(topology.link_names)
        """The one channel of a path between machines that nothing connects."""
        works = np.isin(np.arange(len(topology.link_names)), list(broken), invert=True)
        self.working = (
            topology
            if works[:trunks].all()
            else replace(topology, links=tuple(topology.links[i] for i in works[:trunks].nonzero()[0]))
        )
        """For its `distances`."""
        self._is_tor = np.array([switch.tier == "tor" for switch in topology.switches])
        # [channel between switches]
        ends = np.array(topology.links, dtype=np.int64).reshape(-1, 2)
        self._tails, self._heads = ends.ravel(), ends[:, ::-1].ravel()
        in_order = np.lexsort((self._heads, self._tails))
        self._usable = in_order[works[in_order // 2]]
        # A *port* is a switch, or after those a server's link. All of these are [port].
        self.switch_of = np.concatenate([np.arange(self._switches), topology.host_links[:, 1]])
        self._spread = np.concatenate([np.arange(self._switches), np.arange(len(topology.host_links))])
        self._uplink = 2 * (trunks - self._switches + np.arange(len(self.switch_of)))
        self._works = np.concatenate([np.ones(self._switches, np.bool_), works[trunks:]])
        self._next = np.empty((len(self.switch_of), self._switches), np.int32)
        """[port, switch]: the channel that leads towards it. A row is filled when it is first needed."""
        self._known = np.zeros(len(self.switch_of), np.bool_)
        node = np.concatenate([np.arange(self._switches), self._switches + topology.host_links[:, 0]])
        # [node]: how many ports it has, and where they begin in `_ports`
        self._widths = np.bincount(node)
        self._starts = self._widths.cumsum() - self._widths
        self._ports = node.argsort(kind="stable")
        for server in np.unique(node[~self._works]):
            self._fail_over(self._ports[self._starts[server] :][: self._widths[server]])

    def stripes(self, sources: Ints, targets: Ints) -> tuple[Ints, Floats, Ints, Ints]:
        """[path]: its pair, its share, and its two ports. Link r of a server sends to link r of another."""
        stripes = np.maximum(self._widths[sources], self._widths[targets])
        pair = np.repeat(np.arange(len(sources)), stripes)
        stripe = np.arange(len(pair)) - (stripes.cumsum() - stripes)[pair]
        first, last = (
            self._ports[self._starts[nodes] + stripe % self._widths[nodes]]
            for nodes in (sources[pair], targets[pair])
        )
        return pair, 1 / stripes[pair], first, last

    def hops_towards(self, switch: int, target: int) -> list[tuple[int, int]]:
        """(channel, neighbour) for each neighbour that is nearer to the target switch."""
        distance = self.working.distances[target].item
        nearer = [other for other in self.working.neighbours[switch] if distance(other) < distance(switch)]
        return [(self._channels[switch, other], other) for other in nearer]

    def between(self, sources: Ints, targets: Ints, chosen: Sequence[Route] = ()) -> Paths:
        """Of pairs of different nodes. A pair takes its `chosen` route while all links of that work."""
        pair, share, first, last = self.stripes(sources, targets)
        at, goal = self.switch_of[first], self.switch_of[last]
        cut = (self.working.distances[at, goal] == UNREACHABLE) | ~self._works[first] | ~self._works[last]
        up, down = ((~cut & (port >= self._switches)).nonzero()[0] for port in (first, last))
        paths = [cut.nonzero()[0], up, down]
        channels = [np.full(cut.sum(), self.nowhere), self._uplink[first[up]], self._uplink[last[down]] + 1]
        key = first * len(self.switch_of) + last
        if chosen:
            routed, channel = self._hops_of(chosen, first, last, cut)
            paths.append(routed)
            channels.append(channel)
            at[routed], key[routed] = goal[routed], UNIQUE
        moving = (~cut & (at != goal)).nonzero()[0]
        for port in np.unique(last[moving][~self._known[last[moving]]]):
            self._learn(port)
        while len(moving):
            paths.append(moving)
            channels.append(self._next[last[moving], at[moving]])
            at[moving] = self._heads[channels[-1]]
            moving = moving[at[moving] != goal[moving]]
        return Paths(pair, share, key, np.concatenate(paths), np.concatenate(channels))

    @cached_property
    def _channels(self) -> dict[tuple[int, int], int]:
        """Those between switches that work, by their two ends."""
        ends = zip(self._tails[self._usable].tolist(), self._heads[self._usable].tolist(), strict=True)
        return dict(zip(ends, self._usable.tolist(), strict=True))

    def _hops_of(self, chosen: Sequence[Route], first: Ints, last: Ints, cut: Mask) -> tuple[Ints, Ints]:
        """[hop] of the paths that follow a chosen route: its path, and its channel."""
        by_ends, hops = {route[:2]: route.switches for route in chosen}, []
        for path, ends in enumerate(zip(first.tolist(), last.tolist(), strict=True)):
            channels = list(map(self._channels.get, pairwise(by_ends.get(ends, ()))))
            if None not in channels and not cut[path]:
                hops += [(path, channel) for channel in channels]
        paths, crossed = np.array(hops, np.int64).reshape(-1, 2).T
        return paths, crossed

    def _fail_over(self, ports: Ints) -> None:
        """Of one server, in place: those that work take over for the others in turn."""
        works = self._works[ports]
        if works.any():
            ports[~works] = np.resize(ports[works], (~works).sum())

    def _learn(self, port: int) -> None:
        distance, spread = self.working.distances[self.switch_of[port]], self._spread[port]
        nearer = self._usable[distance[self._heads[self._usable]] < distance[self._tails[self._usable]]]
        switches, first, choices = np.unique(self._tails[nearer], return_index=True, return_counts=True)
        digit = np.where(self._is_tor[switches], spread, spread // choices)
        self._next[port, switches] = nearer[first + digit % choices]
        self._known[port] = True
