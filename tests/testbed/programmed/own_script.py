"""A user's Mininet script whose own controller, finsy, runs the example's router on a switch of ours."""

import asyncio
import sys
from pathlib import Path

import finsy
from mininet.net import Mininet

from hire.mininet import Bmv2Switch, BuiltinSwitch

kind, example = sys.argv[1], Path(sys.argv[2])
net = Mininet(switch=Bmv2Switch if kind == "bmv2" else BuiltinSwitch, controller=None, autoStaticArp=True)
spine = net.addSwitch("spine", device_id=0, grpc_port=50051, cpu_port=64, thrift_port=9090)
hosts = net.addHost("h1"), net.addHost("outside", inNamespace=False)
for host in hosts:
    net.addLink(host, spine)
hosts[1].cmd("ip link set lo up; ip route add unreachable default")


def route(ip, mac, port):
    action = finsy.P4TableAction("forward", mac=mac, port=port)
    return +finsy.P4TableEntry("routes", match=finsy.P4TableMatch(dst=ip), action=action)


async def control():
    files = {"p4info": example / "router.p4info.txtpb", "p4blob": example / "router.json"}
    async with finsy.Switch("spine", "127.0.0.1:50051", finsy.SwitchOptions(device_id=0, **files)) as switch:
        await switch.write([route(host.IP(), host.MAC(), port) for port, host in enumerate(hosts, 1)])
        await switch.write([route("10.0.0.9", 0, 64)])
        print("loss:", net.pingAll(timeout="5"))
        hosts[0].cmd("arp -s 10.0.0.9 02:00:00:00:00:09; echo to-cpu > /dev/udp/10.0.0.9/9")
        packet = await asyncio.wait_for(anext(switch.read_packets()), 10)
        print("packet-in:", packet.payload[42:].decode())


try:
    net.start()
    asyncio.run(control())
    print("the machine keeps:", hosts[1].cmd("ip route show default"))
finally:
    net.stop()
