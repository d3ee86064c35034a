"""One bare switch with the resident program, wired by the real drivers, and driven packet by packet."""

import socket
from contextlib import contextmanager
from ipaddress import IPv4Address
from itertools import count
from pathlib import Path

import finsy

from hire.controlplane.lifecycle.catalogue import installed
from hire.controlplane.lifecycle.instances import Endpoint, Instance, Node
from hire.controlplane.lifecycle.wiring import FATES, Gate, Wiring
from hire.controlplane.network.description import Network
from hire.controlplane.network.routing import Routing
from hire.controlplane.p4runtime.entries import phases
from hire.controlplane.p4runtime.session import Pipeline
from hire.p4src.program import Program
from hire.p4src.wire import INC_PORT, Packet
from hire.scheduler.requests.compstore import load_compstore
from hire.testbed.network.blueprint import describe
from hire.testbed.network.frames import Datagram, from_frame, to_frame
from hire.testbed.switches.bare import bare_switch

CLIENT = ("10.0.0.1", 40000)
SWITCH = ("10.128.0.1", INC_PORT)
CODEC = Pipeline(Program()).codec


def server(index):
    return "10.0.0.2", 20000 + index


def worker(index):
    return "10.0.0.3", 21000 + index


def text(content):
    return content.ljust(16, b"\0")


class Sent(list):
    """A transport that keeps what is sent."""

    def send(self, address, payload):
        self.append(Packet.unpack(payload))


class Rig:
    def __init__(self, switch):
        self.switch = switch
        topology = load_compstore().topology("leaf-spine:1,1,4")
        # Only the leaf exists, but what it sends to the spine is seen as well.
        description = describe(topology, Path("/nowhere"))
        leaf = description.switches["leaf1"].model_copy(update={"ip": IPv4Address(SWITCH[0])})
        spine = description.switches["spine1"].model_copy(update={"ip": IPv4Address("10.128.0.2")})
        description = description.model_copy(update={"switches": {"spine1": spine, "leaf1": leaf}})
        self.network = Network(description, topology)
        self.routing = Routing(self.network)
        self.base = self.routing.base_entries(1, CODEC)
        self.entries = {}
        self._ids = count(1)
        self.hold({})

    def hold(self, entries):
        """Makes these the only entries besides the routes."""
        wanted = self.base | entries
        updates = [update for phase in phases(self.entries, wanted) for update in phase]
        self.switch.write(*CODEC.encode(updates).updates)
        self.entries = wanted

    def add(self, service, servers=0, workers=0, pages=(0,), switches=(1,), gate=Gate.TRAFFIC, **more):
        """Returns a function that sends the instance a packet and gives what came out."""
        number = next(self._ids)
        instance = Instance(
            name="test/x",
            implementation=service,
            driver=service,
            id=number,
            token=1000 + number,
            epoch=number,
            nodes=tuple(Node(switch, pages, 1 + number % 60) for switch in switches),
            tasks=tuple(Endpoint(1, server(i)[1]) for i in range(servers)),
            workers=tuple(Endpoint(2, worker(i)[1]) for i in range(workers)),
            recirculation=more.pop("recirculation", 0),
            parameters=more,
        )
        wiring = Wiring(instance, installed()[service](), self.network)
        self.hold(self.entries | wiring.entries(switches.index(1), gate, self.routing, {}))

        def send(packet, source=CLIENT):
            return self.exchange(
                self.frame(packet._replace(instance=instance.id, token=instance.token), source)
            )

        send.instance = instance
        return send

    def binding(self, instance):
        return Wiring(instance, installed()[instance.driver](), self.network).binding

    def frame(self, packet, source=CLIENT):
        payload = packet if isinstance(packet, bytes) else packet.pack()
        datagram = Datagram(
            socket.inet_aton(source[0]), source[1], socket.inet_aton(SWITCH[0]), SWITCH[1], payload
        )
        return to_frame(bytes(6), datagram)

    def exchange(self, *frames):
        for frame in frames:
            self.switch.send(1, frame)
        datagrams = [from_frame(frame[:6], frame) for _, frame in self.switch.collect()]
        return [((socket.inet_ntoa(d.target_ip), d.target_port), Packet.unpack(d.payload)) for d in datagrams]

    def drops(self):
        """Malformed, not admitted, no route."""
        return [entry.packet_count for entry in self.switch.read(finsy.P4CounterEntry("drops"))]

    def counted(self, table, instance):
        entries = self.switch.read(finsy.P4TableEntry(table, counter_data=finsy.P4CounterData()))
        own = [entry for entry in entries if entry.match["instance"] == instance.id]
        if table == "fates":
            return {FATES[e.match["fate"]]: n for e in own if (n := e.counter_data.packet_count)}
        return {entry.match["granted"]: entry.counter_data.packet_count for entry in own}


@contextmanager
def rig_on(kind):
    with bare_switch(Program().json, Program().p4info, kind) as switch:
        yield Rig(switch)
