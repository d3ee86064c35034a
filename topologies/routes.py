"""The routes of the control plane, as arrays: which links carry what one machine sends to another.

A *node* is a switch, by its position, or a server, at `len(switches)` + its position. A *channel* is one
direction of a link: 2 * link leads from the first of its `link_names` to the second, and 2 * link + 1 back.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Ints
from hire.topologies.graph import UNREACHABLE, Topology


class Paths(NamedTuple):
    """What is sent between servers with several links is split evenly, so a pair can have several paths."""

    pair: Ints
    """[path]: the position of its source and target."""
    share: Floats
    """[path]: of what its pair sends."""
    key: Ints
    """[path]: equal for equal paths."""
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
        self._switch = np.concatenate([np.arange(self._switches), topology.host_links[:, 1]])
        self._spread = np.concatenate([np.arange(self._switches), np.arange(len(topology.host_links))])
        self._uplink = 2 * (trunks - self._switches + np.arange(len(self._switch)))
        self._works = np.concatenate([np.ones(self._switches, np.bool_), works[trunks:]])
        self._next = np.empty((len(self._switch), self._switches), np.int32)
        """[port, switch]: the channel that leads towards it. A row is filled when it is first needed."""
        self._known = np.zeros(len(self._switch), np.bool_)
        node = np.concatenate([np.arange(self._switches), self._switches + topology.host_links[:, 0]])
        # [node]: how many ports it has, and where they begin in `_ports`
        self._widths = np.bincount(node)
        self._starts = self._widths.cumsum() - self._widths
        self._ports = node.argsort(kind="stable")
        for server in np.unique(node[~self._works]):
            self._fail_over(self._ports[self._starts[server] :][: self._widths[server]])

    def between(self, sources: Ints, targets: Ints) -> Paths:
        """Of pairs of different nodes. Link r of a server sends to link r of another."""
        stripes = np.maximum(self._widths[sources], self._widths[targets])
        pair = np.repeat(np.arange(len(sources)), stripes)
        stripe = np.arange(len(pair)) - (stripes.cumsum() - stripes)[pair]
        first, last = (
            self._ports[self._starts[nodes] + stripe % self._widths[nodes]]
            for nodes in (sources[pair], targets[pair])
        )
        at, goal = self._switch[first], self._switch[last]
        cut = (self.working.distances[at, goal] == UNREACHABLE) | ~self._works[first] | ~self._works[last]
        up, down = ((~cut & (port >= self._switches)).nonzero()[0] for port in (first, last))
        paths = [cut.nonzero()[0], up, down]
        channels = [np.full(cut.sum(), self.nowhere), self._uplink[first[up]], self._uplink[last[down]] + 1]
        moving = (~cut & (at != goal)).nonzero()[0]
        for port in np.unique(last[moving][~self._known[last[moving]]]):
            self._learn(port)
        while len(moving):
            paths.append(moving)
            channels.append(self._next[last[moving], at[moving]])
            at[moving] = self._heads[channels[-1]]
            moving = moving[at[moving] != goal[moving]]
        key = first * len(self._switch) + last
        return Paths(pair, 1 / stripes[pair], key, np.concatenate(paths), np.concatenate(channels))

    def _fail_over(self, ports: Ints) -> None:
        """Of one server, in place: those that work take over for the others in turn."""
        works = self._works[ports]
        if works.any():
            ports[~works] = np.resize(ports[works], (~works).sum())

    def _learn(self, port: int) -> None:
        distance, spread = self.working.distances[self._switch[port]], self._spread[port]
        nearer = self._usable[distance[self._heads[self._usable]] < distance[self._tails[self._usable]]]
        switches, first, choices = np.unique(self._tails[nearer], return_index=True, return_counts=True)
        digit = np.where(self._is_tor[switches], spread, spread // choices)
        self._next[port, switches] = nearer[first + digit % choices]
        self._known[port] = True
