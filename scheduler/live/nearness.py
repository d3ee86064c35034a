"""How far machines are from what a composite talks to, in hops. A hop is one link."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hire.common.types import Floats, Ints
from hire.common.units import counted
from hire.common.words import listed
from hire.scheduler.requests.expansion import Assignment
from hire.scheduler.requests.parsing import Request
from hire.topologies.graph import Topology

PARTNERS_NAMED = 3


class Partner(NamedTuple):
    """Machines of one kind that a group's tasks exchange packets with."""

    name: str
    on_switches: bool
    machines: Sequence[int]


class Nearness:
    """The hops between every switch, or every server, and the partners of one composite."""

    def __init__(
        self,
        request: Request,
        composite: str,
        assignments: Mapping[str, Assignment],
        on_switches: bool,
        topology: Topology,
    ) -> None:
        peers = dict.fromkeys(
            a if b == composite else b for a, b in request.connections if composite in (a, b)
        )
        partners = [
            Partner(peer, bool(placed.switches), placed.switches or placed.servers)
            for peer in peers
            if (placed := assignments.get(peer))
        ]
        own = assignments.get(composite)
        if on_switches and own and own.switches:
            partners.insert(0, Partner("its servers", False, own.servers))
        # By partner: [machine, one of the partner's machines]
        self._hops = {each.name: _hops(each, on_switches, topology) for each in partners if each.machines}
        size = len(topology.switches if on_switches else topology.servers)
        self.total: Floats = sum((hops.mean(axis=1) for hops in self._hops.values()), np.zeros(size))
        """[machine]: its mean hops to each partner, summed."""

    def __bool__(self) -> bool:
        return bool(self._hops)

    def describe(self, machines: Sequence[int]) -> str:
        """Such as "1 hop from its servers and 1 to 3 hops from web"."""
        phrases = []
        for name, hops in self._hops.items():
            least, most = int(hops[list(machines)].min()), int(hops[list(machines)].max())
            span = counted(most, "hop") if least == most else f"{least} to {most} hops"
            phrases.append(f"{span} from {name}" if most else f"shared with {name}")
        return listed(phrases, PARTNERS_NAMED)


def _hops(partner: Partner, on_switches: bool, topology: Topology) -> Ints:
    theirs = np.unique(partner.machines)
    between = topology.distances[:, theirs if partner.on_switches else topology.racks[theirs]]
    hops: Ints = between.astype(np.int64) + (not partner.on_switches)
    if not on_switches:
        hops = hops[topology.racks] + 1
        if not partner.on_switches:
            hops[theirs, np.arange(len(theirs))] = 0
    return hops
