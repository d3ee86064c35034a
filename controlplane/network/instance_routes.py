"""The entries that lead instances' packets along the paths that a policy chose for them."""

from collections.abc import Sequence
from ipaddress import IPv4Address
from itertools import pairwise

from hire.controlplane.network.switch_manager import SwitchManager
from hire.controlplane.p4runtime.entries import INSTANCE_ROUTES
from hire.p4src.program import SIZES
from hire.p4src.tables import Action, Entries, Key
from hire.topologies.routes import Route


class InstanceRoutes:
    """A switch gets an entry only where a path leaves the ordinary route.

    Each hop of either kind leads nearer to the destination, so entries may be written in any order, and no
    instance waits for them.
    """

    def __init__(self, manager: SwitchManager) -> None:
        self._manager = manager
        self.followed: dict[int, set[Route]] = {}
        """By instance: its paths whose links all work, and whose entries its switches have room for."""

    def entries(self, instance: int, switch: int) -> Entries:
        return self._manager.switches[switch].wanted.get((INSTANCE_ROUTES, instance), {})

    def choose(self, instance: int, paths: Sequence[Route]) -> None:
        """In place of the instance's earlier ones. Call it again whenever the ordinary routes change."""
        if not paths and instance not in self.followed:
            return
        owner, switches = (INSTANCE_ROUTES, instance), self._manager.switches
        before = [switch.wanted.pop(owner, None) for switch in switches]
        room = [SIZES["MAX_INSTANCE_ROUTES"] - self._held(switch.switch) for switch in switches]
        self.followed[instance] = set()
        for path in paths:
            if (detours := self._detours(instance, path)) is not None and all(map(room.__getitem__, detours)):
                self.followed[instance].add(path)
                for switch, entries in detours.items():
                    switches[switch].wanted.setdefault(owner, {}).update(entries)
                    room[switch] -= 1
        if not paths:
            del self.followed[instance]
        for target, earlier in zip(switches, before, strict=True):
            if target.wanted.get(owner) != earlier:
                target.behind.set()

    def _held(self, switch: int) -> int:
        return sum(len(self.entries(instance, switch)) for instance in self.followed)

    def _detours(self, instance: int, path: Route) -> dict[int, Entries] | None:
        """The path's entry on each switch that needs one. None if one of its links is broken."""
        routing, network = self._manager.routing, self._manager.network
        source, target = self._address(path.source), self._address(path.target)
        key, detours = Key(INSTANCE_ROUTES, (instance, int(source), int(target))), {}
        for switch, following in pairwise(path.switches):
            if following not in routing.topology.neighbours[switch]:
                return None
            if (port := network.port_to_switch(switch, following)) != routing.port_towards(
                switch, str(target)
            ):
                detours[switch] = {key: Action("forward", (port,))}
        return detours

    def _address(self, node: int) -> IPv4Address:
        network, switches = self._manager.network, len(self._manager.switches)
        return network.switch_ip(node) if node < switches else network.host(node - switches).ip
