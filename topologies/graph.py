"""The cluster as a graph of switches, with each server hanging from one of them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from hire.common.documents import choice
from hire.common.errors import InputError, InputWarning
from hire.common.types import Floats, Ints
from hire.topologies import speeds
from hire.topologies.machines import TIERS, ServerType, SwitchType, TierName

SwitchSetup = Literal["homogeneous", "random2"]

UNREACHABLE = -1
SHALLOW_HOPS = 8
"""Each hop costs a pass over all pairs of switches. A few passes take less time than loading SciPy."""


@dataclass(frozen=True)
class Switch:
    name: str
    tier: TierName
    type: SwitchType


@dataclass(frozen=True)
class Server:
    name: str
    switch: int
    """The index of the switch that it hangs from."""
    type: ServerType = ServerType()  # noqa: RUF009 (it is frozen)
    rails: tuple[int, ...] = ()
    """The switches of its further links. Only the simulator's network uses those."""


@dataclass(frozen=True, eq=False)
class Topology:
    """Machines are known by their positions. Switches come core first, then aggregation, then rack."""

    switches: tuple[Switch, ...]
    servers: tuple[Server, ...]
    links: tuple[tuple[int, int], ...]
    """Between switches. Arrays over [link] have these first, and then `host_links`."""
    shaping: speeds.Shaping = field(default_factory=speeds.Shaping)
    own_speeds: speeds.OwnSpeeds = field(default_factory=dict)

    @cached_property
    def host_links(self) -> Ints:
        """[link, (server, switch)]: first each server's link to its rack, and then all their `rails`."""
        rails = [(i, switch) for i, server in enumerate(self.servers) for switch in server.rails]
        return np.array([*enumerate(self.racks.tolist()), *rails], dtype=np.int64)

    @cached_property
    def link_names(self) -> tuple[tuple[str, str], ...]:
        """[link]: its two ends. A server comes before its switch."""
        names = [switch.name for switch in self.switches]
        trunks = [(names[a], names[b]) for a, b in self.links]
        return (*trunks, *((self.servers[i].name, names[switch]) for i, switch in self.host_links.tolist()))

    @cached_property
    def link_numbers(self) -> dict[frozenset[str], int]:
        """Each link's position in arrays over [link], by the names of its ends."""
        return {frozenset(ends): link for link, ends in enumerate(self.link_names)}

    @cached_property
    def bandwidths(self) -> Floats:
        """[link]: bits a second in each direction; infinite for a link with no limit."""
        own = speeds.stated(self, "bandwidth")
        bandwidths = np.where(np.isnan(own), speeds.defaults(self, "bandwidth", np.inf), own)
        ratio = self.shaping.oversubscription
        return speeds.oversubscribed(self, bandwidths, own, ratio) if ratio else bandwidths

    @cached_property
    def delays(self) -> Floats:
        """[link]: seconds, one way."""
        own = speeds.stated(self, "delay")
        return np.where(np.isnan(own), speeds.defaults(self, "delay", 0), own) / 1e9

    def shaped(self, flags: speeds.Shaping) -> "Topology":
        """With `flags` in place of its defaults. What a single link states for itself stays."""
        topology = replace(self, shaping=self.shaping.overridden_by(flags))
        for key in speeds.LinkSpeed.model_fields:
            if getattr(flags, key) is not None and not np.isnan(speeds.stated(self, key)).any():
                warnings.warn(f"{key} has no effect, since each link has its own", InputWarning, stacklevel=1)
        if flags.oversubscription:
            topology.check_oversubscription()
        return topology

    def check_oversubscription(self) -> None:
        for server, _ in self.host_links[np.isinf(self.bandwidths[len(self.links) :])]:
            name = self.servers[server].name
            raise InputError(f"oversubscription needs a bandwidth, and the link of {name} has none")
        own = speeds.stated(self, "bandwidth")
        if not any(np.isnan(own[links]).any() for links in speeds.uplinks(self)):
            message = "oversubscription has no effect, since no rack has an uplink that it could set"
            warnings.warn(message, InputWarning, stacklevel=1)

    @cached_property
    def tiers(self) -> Ints:
        """[switch]: a position in `TIERS`."""
        return np.array([TIERS.index(switch.tier) for switch in self.switches], dtype=np.int64)

    @cached_property
    def racks(self) -> Ints:
        """[server]: its switch."""
        return np.array([server.switch for server in self.servers], dtype=np.int64)

    @cached_property
    def server_types(self) -> tuple[ServerType, ...]:
        """Each once, in the order of the servers."""
        return tuple(dict.fromkeys({id(server.type): server.type for server in self.servers}.values()))

    @cached_property
    def neighbours(self) -> tuple[tuple[int, ...], ...]:
        """For each switch, the switches linked to it, in order."""
        linked: list[list[int]] = [[] for _ in self.switches]
        for a, b in self.links:
            linked[a].append(b)
            linked[b].append(a)
        return tuple(tuple(sorted(others)) for others in linked)

    @cached_property
    def distances(self) -> NDArray[np.int16]:
        """[switch, switch]: links on a shortest path, or `UNREACHABLE`."""
        reached = np.eye(len(self.switches), dtype=np.bool_)
        distances = np.where(reached, 0, UNREACHABLE).astype(np.int16)
        for hops in range(1, SHALLOW_HOPS):
            frontier = np.array([reached[list(others)].any(axis=0) for others in self.neighbours]) & ~reached
            if not frontier.any():
                return distances
            distances[frontier] = hops
            reached |= frontier
        return self._distances_by_search()

    def _distances_by_search(self) -> NDArray[np.int16]:
        """A search from each switch, whose cost does not grow with the diameter."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import shortest_path

        ends = np.array(self.links, dtype=np.int32).T
        graph = csr_array((np.ones(len(self.links)), tuple(ends)), shape=(len(self.switches),) * 2)
        hops = shortest_path(graph, method="D", directed=False, unweighted=True)
        return np.asarray(np.nan_to_num(hops, copy=False, posinf=UNREACHABLE), dtype=np.int16)

    def next_hop(self, switch: int, target: int, spread: int) -> int:
        """A neighbour of `switch` that is nearer to `target`, so that routes cannot loop.

        `spread` picks among equally good ones; pass the destination's number to use every path.
        """
        to_target = self.distances[target]
        nearer = [other for other in self.neighbours[switch] if to_target[other] < to_target[switch]]
        # Each tier takes its own digit of `spread`, or all tiers would choose alike and idle most cores.
        digit = spread if self.switches[switch].tier == "tor" else spread // len(nearer)
        return nearer[digit % len(nearer)]

    def with_setup(self, setup: str, services: Sequence[str], seed: int) -> "Topology":
        """Under `random2`, each switch keeps two of the services that its type supports."""
        if choice("switches", setup, get_args(SwitchSetup)) == "homogeneous":
            return self
        random = np.random.default_rng(seed)

        def narrowed(switch: Switch) -> Switch:
            supported = [s for s in services if switch.type.services is None or s in switch.type.services]
            kept = frozenset(supported[i] for i in random.permutation(len(supported))[:2])
            return replace(switch, type=switch.type.model_copy(update={"services": kept}))

        return replace(self, switches=tuple(map(narrowed, self.switches)))
