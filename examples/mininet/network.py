"""HIRE on a Mininet script's own network. As root: python examples/mininet/network.py [bmv2]"""

import sys

from mininet.net import Mininet

import hire
from hire.mininet import Bmv2Switch, BuiltinSwitch, HireController

net = Mininet(switch=Bmv2Switch if "bmv2" in sys.argv else BuiltinSwitch, controller=None)
controller = net.addController("c0", controller=HireController)
left, right = net.addSwitch("s1"), net.addSwitch("s2")
net.addLink(left, right)
net.addLink(net.addHost("h1"), left)
net.addLink(net.addHost("h2"), right)
try:
    net.start()
    print("ping loss:", net.pingAll())
    controller.api.submit(hire.request("app", {"cache": hire.composite("cache", {"netcache": {}})}))
    with controller.testbed.open("app/cache", "h2") as cache:
        cache.put("key", "value")
        print(cache.implementation, "answered", cache.get("key").decode())
finally:
    net.stop()
