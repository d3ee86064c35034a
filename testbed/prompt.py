"""Mininet's own prompt, on a testbed that runs in another process."""

import os
from contextlib import ExitStack
from functools import partial
from typing import Any

from mininet.cli import CLI
from mininet.link import Intf, Link
from mininet.log import setLogLevel
from mininet.net import Mininet
from mininet.node import Host, Switch

from hire.common.errors import HireError
from hire.common.processes import with_our_python
from hire.hosts.transport import BINDINGS_VARIABLE, HOST_VARIABLE
from hire.testbed.launcher import Testbed
from hire.testbed.network.blueprint import read_description
from hire.testbed.network.namespaces import Plumbing, Visitor
from hire.testbed.setups import OWN_SYSFS


class _Host(Visitor, Host):  # type: ignore[misc]
    pass


class _Switch(Visitor, Switch):  # type: ignore[misc]
    pass


class _ExistingLink(Link):  # type: ignore[misc]
    @classmethod
    def makeIntfPair(cls, *_: Any, **__: Any) -> None:
        pass


class _ExistingInterface(Intf):  # type: ignore[misc]
    def config(self, **_: Any) -> None:
        pass


def _set_link(testbed: Testbed, a: str, b: str, status: str) -> None:
    """For the prompt's `link` command, which would take the interfaces down and so stall BMv2."""
    try:
        testbed.set_link(a, b, up=status == "up")
    except HireError as error:
        print(error)


def run_prompt(testbed: Testbed) -> None:
    if os.geteuid():
        raise HireError("Mininet's prompt needs root; run it with sudo, or use `hire exec`")
    description = read_description(testbed.folder)
    with ExitStack() as stack:

        def namespace(host: str | None) -> str:
            connection, _, (fd,) = testbed.call("namespace", host=host)
            connection.close()
            stack.callback(os.close, fd)
            return f"/proc/{os.getpid()}/fd/{fd}"

        switches = namespace(None)
        Mininet.inited = True
        net = Mininet(controller=None, link=_ExistingLink, intf=_ExistingInterface, build=False)
        for i, name in enumerate(description.switches, 1):
            stack.callback(net.addSwitch(name, cls=_Switch, dpid=f"{i:x}", namespace=switches).shell.kill)
        for name in description.hosts:
            variables = [f"{HOST_VARIABLE}={name}", f"{BINDINGS_VARIABLE}={description.bindings}"]
            variables += [f"PATH={with_our_python(os.environ)['PATH']}"]
            host = net.addHost(
                name,
                cls=_Host,
                inNamespace=False,
                namespace=namespace(name),
                prefix=["env", *variables, *OWN_SYSFS],
            )
            stack.callback(host.terminate)  # its background jobs too
        interfaces = Plumbing.load(testbed.folder).interfaces
        for name, switch in description.switches.items():
            for other, port in switch.ports.items():
                if other in description.hosts or name < other:
                    its_port = description.switches[other].ports[name] if other in description.switches else 0
                    names = {"intfName1": interfaces[name][other], "intfName2": interfaces[other][name]}
                    net.addLink(name, other, port, its_port, **names)
        for name, access in description.hosts.items():
            net[name].defaultIntf().ip, net[name].defaultIntf().mac = str(access.ip), access.mac
        net.configLinkStatus = partial(_set_link, testbed)
        setLogLevel("output")
        CLI(net)
