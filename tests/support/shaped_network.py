"""A Mininet script whose chain spans a 1 Mbit/s link. It overloads that, cuts it, and prints what it saw."""

import json
import sys
import time
from contextlib import closing
from pathlib import Path

from live import eventually, one
from mininet.link import TCLink
from mininet.net import Mininet

from hire.mininet import Bmv2Switch, BuiltinSwitch, HireController

PAYLOAD = bytes(1400)
BITS_A_SECOND = 3e6
SECONDS = 12


def overload(controller, ends):
    """Sends from each end to the other. Counts the datagrams, and lists links called broken."""
    sent, received, broken, began = 0, 0, [], time.monotonic()
    with (
        closing(controller.testbed.transport("h1", 9)) as a,
        closing(controller.testbed.transport("h2", 9)) as b,
    ):
        while (passed := time.monotonic() - began) < SECONDS:
            while sent < passed * BITS_A_SECOND / (8 * len(PAYLOAD)):
                a.send((ends[1], 9), PAYLOAD)
                if "both-ways" in sys.argv:
                    b.send((ends[0], 9), PAYLOAD)
                sent += 1
                if sent % 50 == 0:
                    broken += controller.api.call("GET", "/v1/status?quick")["broken_links"]
            received += bool(b.receive(0.002))
    return {"sent": sent, "received": received, "broken": broken}


def main():
    # Otherwise Mininet raises limits of the whole machine.
    Mininet.inited = True
    net = Mininet(switch=Bmv2Switch if "bmv2" in sys.argv else BuiltinSwitch, controller=None)
    controller = net.addController("c0", controller=HireController)
    left, right = net.addSwitch("s1"), net.addSwitch("s2")
    link = net.addLink(left, right, cls=TCLink, bw=1)
    hosts = [net.addHost("h1"), net.addHost("h2")]
    net.addLink(hosts[0], left)
    net.addLink(hosts[1], right)

    def shaping():
        return [left.cmd(f"tc class show dev {end.name}") for end in (link.intf1, link.intf2)]

    try:
        net.start()
        api, testbed = controller.api, controller.testbed
        api.submit(one("a", "coordinator", {"netchain": {"ft": 1, "sram": "250kB"}}))
        seen = overload(controller, [host.IP() for host in hosts])
        seen["repairs"] = sum(each["kind"] == "repair" for each in api.rounds())
        seen["shaping_before"] = shaping()
        for up in (True, False, False):
            testbed.set_link("s1", "s2", up)
        eventually(lambda: api.status()["broken_links"], 120)
        testbed.set_link("s1", "s2", up=True)
        eventually(lambda: not api.status()["broken_links"], 120)
        seen["shaping_after"] = shaping()
        seen["logs"] = "".join(map(Path.read_text, testbed.folder.glob("s[0-9].log")))
        print(json.dumps(seen))
    finally:
        net.stop()


if __name__ == "__main__":
    main()
