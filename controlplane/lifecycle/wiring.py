"""From an instance, by way of its driver, to the entries on its switches and the binding for its clients."""

from enum import Enum
from ipaddress import IPv4Address

from hire.common.units import PERCENT
from hire.controlplane.lifecycle.instances import Endpoint, Instance
from hire.controlplane.network.description import Network
from hire.controlplane.network.routing import Routing
from hire.controlplane.p4runtime.codec import replicas
from hire.controlplane.p4runtime.entries import ADMISSION, GROUP, INSTANCE_ROUTES, SHARES, Admit
from hire.hosts.binding import Binding, Seat
from hire.p4src.program import PAGE_RECORDS
from hire.p4src.tables import Action, Entries, Key
from hire.p4src.wire import INC_PORT, Address
from hire.services.driver import Driver, Layout

FATES = ("refused", "absorbed", "answered", "relayed", "forwarded", "multicast")
"""What became of an instance's packets on a switch, in the order of service.p4."""
FLOOR_PPS = 50
"""Recirculations a second that an instance gets, however small its share."""
LEAST_BURST = 64


class Gate(Enum):
    """What an instance's admission entry lets in."""

    NOTHING = "nothing"
    CONTROLLER = "controller"
    TRAFFIC = "traffic"


def recirculation_rate(instance: Instance, switch: int, network: Network) -> int:
    packet_rate = network.topology.switches[switch].type.packet_rate
    return max(FLOOR_PPS, round(packet_rate * instance.recirculation // (100 * PERCENT), -1))


class Wiring:
    """What a driver makes of one instance: its switches' entries, its binding and its quorum."""

    def __init__(self, instance: Instance, driver: Driver, network: Network) -> None:
        self.instance = instance
        self.driver = driver
        self._network = network
        topology = network.topology

        def address(endpoint: Endpoint) -> Address:
            return str(network.host(endpoint.server).ip), endpoint.port

        switches = [node.switch for node in instance.nodes]
        self.layout = Layout(
            switches=[(str(network.switch_ip(switch)), INC_PORT) for switch in switches],
            servers=list(map(address, instance.tasks)),
            workers=list(map(address, instance.workers)),
            hops=[topology.distances[topology.racks[w.server], switches].tolist() for w in instance.workers],
            parameters=instance.parameters,
        )
        driver.check(instance.parameters)
        self.quorum = driver.quorum(instance.implementation, len(instance.tasks))
        self._parts = driver.parts(self.layout) if switches else []
        self.binding = self._binding()

    def _binding(self) -> Binding:
        instance, layout = self.instance, self.layout
        places = self.driver.seats(layout) if instance.nodes else [(0, [])] * len(instance.workers)
        seats = [
            Seat(self._network.topology.servers[worker.server].name, worker.port, member, path)
            for worker, (member, path) in zip(instance.workers, places, strict=True)
        ]
        return Binding(
            name=instance.name,
            implementation=instance.implementation,
            client=self.driver.client,
            program=self.driver.program_of(instance.implementation),
            instance=instance.id,
            token=instance.token,
            slots=instance.slots(self.driver),
            switches=list(layout.switches),
            servers=list(layout.servers),
            seats=seats,
            parameters=instance.parameters,
            outcomes=list(instance.outcomes),
        )

    def may_learn(self, key: Key) -> bool:
        """Whether the entry is one of this instance's in a table that its driver fills from digests."""
        return key.table in self.driver.learned_tables and key.match[0] == self.instance.id

    def entries(self, position: int, gate: Gate, routing: Routing, routes: Entries) -> Entries:
        """For its switch at `position`, with its service's shared context. `routes` are its own there."""
        instance, node, part = self.instance, self.instance.nodes[position], self._parts[position]
        own = instance.id
        rate = recirculation_rate(instance, node.switch, self._network)
        entries = {Key("contexts", (self.driver.number, op)): Action("enable") for op in self.driver.ops}
        entries |= {Key("pages", (own, i)): Action("map_page", (page,)) for i, page in enumerate(node.pages)}
        entries |= {Key("peers", (own, i)): Action("address_to", _pair(a)) for i, a in part.peers.items()}
        entries |= {Key("fates", (own, fate)): Action("count_fate") for fate in range(len(FATES))}
        entries |= {Key("passes", (own, granted)): Action("count_pass") for granted in (0, 1)}
        entries[Key(SHARES, (own,))] = Action("charge", (rate, max(LEAST_BURST, rate // 10)))
        if part.members:
            copies = []
            for replica, member in enumerate(part.members, 1):
                entries[Key("members", (node.group, replica))] = Action("address_member", _pair(member))
                ends = _pair(self.layout.switches[position])[0], _pair(member)[0]
                if chosen := routes.get(Key(INSTANCE_ROUTES, (own, *ends))):
                    copies.append((chosen.arguments[0], replica))
                elif (port := routing.port_towards(node.switch, member[0])) is not None:
                    copies.append((port, replica))
            entries[Key(GROUP, (node.group,))] = replicas(copies)
        if gate is not Gate.NOTHING:
            admit = Admit(
                service=self.driver.number,
                open=int(gate is Gate.TRAFFIC),
                slots=self.binding.slots,
                home=node.pages[0] * PAGE_RECORDS,
                epoch=instance.epoch,
                group=node.group if part.members else 0,
                member=part.member,
                first=int(part.first),
                last=int(part.last),
                arg0=part.arg0,
                arg1=part.arg1,
                slot_bits=self.driver.slot_bits,
            )
            entries[Key(ADMISSION, (own, instance.token))] = Action("admit", tuple(admit))
        return entries


def _pair(address: Address) -> tuple[int, int]:
    return int(IPv4Address(address[0])), address[1]
