"""The baseline for start-up: a k = 4 fat-tree of BMv2 switches in plain Mininet, with the pipeline pushed.

live.py runs it in private namespaces. It prints a line when it is ready, and ends.
"""

import asyncio
import subprocess
import sys
from itertools import product
from pathlib import Path

import finsy
from mininet.net import Mininet
from mininet.node import Switch

from hire.p4src.program import Program

FOLDER = Path(sys.argv[1])


class Bmv2(Switch):
    def start(self, controllers):
        ports = [f"-i{port}@{interface.name}" for port, interface in self.intfs.items() if port]
        target = ["--grpc-server-addr", f"unix:{FOLDER / self.name}", "--cpu-port", "255"]
        command = ["simple_switch_grpc", "--no-p4", "--device-id", "1", *ports, "--", *target]
        subprocess.Popen(command, stdout=subprocess.DEVNULL)


async def push(name):
    while not (FOLDER / name).exists():
        await asyncio.sleep(0.01)
    options = finsy.SwitchOptions(p4info=Program().p4info, p4blob=Program().json)
    async with finsy.Switch(name, f"unix:{FOLDER / name}", options):
        pass


async def push_all(names):
    await asyncio.gather(*map(push, names))


Mininet.inited = True
net = Mininet(switch=Bmv2, controller=None)
switches = [net.addSwitch(f"s{i + 1}") for i in range(20)]
for pod, i, j in product(range(4), range(2), range(2)):
    agg, rack = switches[4 + 2 * pod + i], switches[12 + 2 * pod + j]
    net.addLink(switches[2 * i + j], agg)
    net.addLink(agg, rack)
    net.addLink(rack, net.addHost(f"h{4 * pod + 2 * j + i + 1}"))
net.start()
asyncio.run(push_all([switch.name for switch in switches]))
print("ready", flush=True)
