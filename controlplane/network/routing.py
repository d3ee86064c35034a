"""The entries that every switch has whoever its tenants are: its address and its routes."""

from collections.abc import Collection
from dataclasses import replace
from ipaddress import IPv4Address

from hire.controlplane.network.description import Network
from hire.controlplane.p4runtime.codec import Codec, replicas
from hire.controlplane.p4runtime.entries import CLONE, DIGEST
from hire.p4src.program import SIZES
from hire.p4src.tables import Action, Entries, Key
from hire.topologies.graph import UNREACHABLE

Link = tuple[int, int]


class Routing:
    """IP routes: shortest paths over the links that work."""

    def __init__(self, network: Network, broken: Collection[Link] = ()) -> None:
        self.network = network
        whole = network.topology
        self.topology = replace(whole, links=tuple(link for link in whole.links if link not in broken))
        # For each address: its switch, a number that spreads it over equal paths, and its server if any.
        self._targets: dict[str, tuple[int, int, int | None]] = {
            str(network.switch_ip(switch)): (switch, switch, None) for switch in range(len(whole.switches))
        } | {str(network.host(i).ip): (server.switch, i, i) for i, server in enumerate(whole.servers)}

    def port_towards(self, switch: int, ip: str) -> int | None:
        target, spread, server = self._targets[ip]
        if target == switch:
            return None if server is None else self.network.port_to_server(server)
        if self.topology.distances[switch, target] == UNREACHABLE:
            return None
        return self.network.port_to_switch(switch, self.topology.next_hop(switch, target, spread))

    def base_entries(self, switch: int, codec: Codec) -> Entries:
        network = self.network
        entries = {
            Key("addresses", (int(network.switch_ip(switch)),)): Action("here"),
            # The copy is recirculated in egress, so it never reaches this port.
            Key(CLONE, (SIZES["LOOP_SESSION"],)): replicas([(SIZES["CPU_PORT"], 0)]),
        }
        for digest in codec.p4info.digests:
            entries[Key(DIGEST, (digest.preamble.id,))] = Action(DIGEST, (1,))
        for ip, (target, _, server) in self._targets.items():
            if (port := self.port_towards(switch, ip)) is None:
                continue
            entries[Key("routes", (int(IPv4Address(ip)), 32))] = Action("forward", (port,))
            if target == switch and server is not None:
                mac = int(network.host(server).mac.replace(":", ""), 16)
                entries[Key("hosts", (port,))] = Action("set_mac", (mac,))
        return entries
