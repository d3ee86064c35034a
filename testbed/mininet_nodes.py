"""Switch and controller classes for users' own Mininet scripts, and for `mn --custom`."""

import re
import tempfile
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from mininet.log import info
from mininet.node import Controller, Node, Switch

from hire.common.errors import HireWarning, InputError
from hire.controlplane.daemon.process import ControllerProcess
from hire.controlplane.daemon.remote import Remote
from hire.controlplane.network.description import Description
from hire.scheduler.defaults import DEFAULT_POLICY
from hire.scheduler.framework.loading import PolicyChoice
from hire.testbed.launcher import Testbed, launched, new_testbed
from hire.testbed.network.blueprint import describe_wiring, read_description
from hire.testbed.network.namespaces import (
    PassiveSwitch,
    Plumbing,
    Visitor,
    route_through_switch,
    set_up_hosts,
    silence_ipv6,
)
from hire.testbed.setups import SwitchKind, choose
from hire.testbed.switches.options import SwitchOptions
from hire.testbed.switches.relay import relayed
from hire.topologies.formats.wiring import in_natural_order

CLIENT_OPTIONS = ("device_id", "cpu_port", "grpc_port", "log_level")
"""With any of these and no `HireController`, hosts keep the routes that the script gave them."""
MININET_OPTIONS = ("listenPort", "inNamespace", "isSwitch", "dpid", "privateDirs")


class _P4Switch(Visitor, PassiveSwitch):
    """Once the network has started, it serves P4Runtime at `address`, as device `device_id`.

    All switches share one private network namespace, so that nothing but a `grpc_port` can be reached.
    """

    kind: ClassVar[SwitchKind]
    _first: ClassVar["_P4Switch | None"] = None

    def __init__(self, name: str, tier: str | None = None, type: str | None = None, **params: Any) -> None:
        self._running = ExitStack()
        self.options = {key: params.pop(key) for key in CLIENT_OPTIONS if key in params}
        SwitchOptions(**self.options)
        if unused := [key for key, value in params.items() if key not in MININET_OPTIONS and value]:
            message = (
                f"{name} has no use for {', '.join(unused)}; it takes tier, type, {', '.join(CLIENT_OPTIONS)}"
            )
            warnings.warn(message, HireWarning, stacklevel=3)
        self.setup_ = choose(self.kind, "mininet")
        first = _P4Switch._first
        if first and first.shell:
            params |= {"inNamespace": False, "namespace": f"/proc/{first.pid}/ns/net"}
        else:
            params["inNamespace"], _P4Switch._first = True, self
        super().__init__(name, **params)
        silence_ipv6(self)
        self.entry = {"tier": tier, "type": type}
        self.hire: HireController | None = None
        self.testbed: Testbed | None = None
        self.address, self.device_id = "", self.options.get("device_id", 0)
        self.grpc_port: int | None = self.options.get("grpc_port")

    def defaultDpid(self, dpid: str | None = None) -> str:
        """Mininet wants a digit in the name for this, but only OpenFlow uses it."""
        return str(super().defaultDpid(dpid or (None if re.search(r"\d", self.name) else "0")))

    def start(self, controllers: list[Node]) -> None:
        self.hire = next((each for each in controllers if isinstance(each, HireController)), None)

    def connected(self) -> bool:
        return self.testbed is not None

    @classmethod
    def batchStartup(cls, switches: list["_P4Switch"]) -> list["_P4Switch"]:
        first = switches[0]
        neighbours = {switch: _neighbours(switch) for switch in switches}
        hosts = {node: node.IP() for ends in neighbours.values() for node in ends if node not in neighbours}
        _check(switches, hosts)
        for node in hosts:
            silence_ipv6(node)
        if first.hire or not any(switch.options for switch in switches):
            route_through_switch(hosts)
        else:
            set_up_hosts(dict.fromkeys(hosts, ()))
        testbed = new_testbed(partial(_describe, neighbours, hosts))
        interfaces = {
            node.name: {other.name: link.name for other, link in _neighbours(node).items()}
            for node in [*switches, *hosts]
        }
        options = {switch.name: switch.options for switch in switches}
        Plumbing(interfaces, {node.name: node.pid for node in hosts}, options).save(testbed.folder)
        first.cmd("ip link set lo up")
        prefix = ["nsenter", f"--target={first.pid}", "--net", "--"]
        first._running.enter_context(launched(testbed, first.setup_, prefix=prefix))
        for switch, access in zip(switches, read_description(testbed.folder).switches.values(), strict=True):
            switch.testbed, switch.address, switch.device_id = testbed, access.address, access.device_id
            if switch.grpc_port is not None:
                socket = Path(access.address.removeprefix("unix:"))
                switch.address = first._running.enter_context(relayed(switch.grpc_port, socket))
                switch.grpc_port = int(switch.address.rpartition(":")[2])
        if first.hire:
            first.hire.attach(testbed)
        return switches

    def terminate(self) -> None:
        self._running.close()
        super().terminate()


class Bmv2Switch(_P4Switch):
    """A Mininet switch that is a BMv2 process."""

    kind = "bmv2"


class BuiltinSwitch(_P4Switch):
    """A Mininet switch that is HIRE's built-in one."""

    kind = "builtin"


class HireController(Controller):  # type: ignore[misc]
    """Runs HIRE on the network's switches. `api` talks to it, as does `hire submit --state`."""

    api: Remote
    testbed: Testbed

    def __init__(self, name: str, state: str | Path | None = None, **params: Any) -> None:
        self._options = {key: params.pop(key) for key in ("compstore", "program") if key in params}
        self._policy = PolicyChoice(params.pop("policy", DEFAULT_POLICY), params.pop("options", None))
        self._running = ExitStack()
        self.state = Path(
            state or self._running.enter_context(tempfile.TemporaryDirectory(prefix="hire-state-"))
        )
        super().__init__(name, **params)

    def checkListening(self) -> None:
        """It has no OpenFlow port."""

    def start(self) -> None:
        """The switches start it, once they are up."""

    def attach(self, testbed: Testbed) -> None:
        process = ControllerProcess(testbed.description, self.state, True, self._policy, **self._options)
        self._running.callback(process.stop)
        process.start()
        self.api, self.testbed = Remote(self.state), testbed
        info(f"\n*** HIRE is up: hire submit --state {self.state} REQUEST")

    def stop(self, *_: Any, **__: Any) -> None:
        self._running.close()
        self.terminate()


def _check(switches: list[_P4Switch], hosts: dict[Node, str]) -> None:
    for node, ip in hosts.items():
        if isinstance(node, Switch):
            raise InputError(f"{node.name} is another kind of switch; use one kind in a network")
        if len(node.intfs) > 1:
            raise InputError(f"{node.name} has {len(node.intfs)} links; only hosts with one are supported")
        if not ip and (switches[0].hire or not any(switch.options for switch in switches)):
            raise InputError(f"{node.name} has no IP address")
    for switch in switches:
        if switch.hire and SwitchOptions(**switch.options).cpu_port != SwitchOptions.cpu_port:
            raise InputError(f"{switch.name}: HIRE's program has the CPU port {SwitchOptions.cpu_port}")


def _neighbours(node: Node) -> dict[Node, Any]:
    """For each, the node's own interface towards it."""
    links = [interface for interface in node.intfList() if interface.link]
    found = {(own.link.intf2 if own.link.intf1 is own else own.link.intf1).node: own for own in links}
    if len(found) < len(links):
        raise InputError(f"{node.name} has two links to one neighbour")
    return found


def _describe(
    neighbours: dict[_P4Switch, dict[Node, Any]], hosts: dict[Node, str], folder: Path
) -> Description:
    links = {
        tuple(sorted((switch.name, other.name))) for switch, ends in neighbours.items() for other in ends
    }
    ports = {
        switch.name: {other.name: switch.ports[interface] for other, interface in ends.items()}
        for switch, ends in neighbours.items()
    }
    servers = in_natural_order(node.name for node in hosts)
    topology = {"switches": {s.name: s.entry for s in neighbours}, "servers": servers, "links": sorted(links)}
    addresses = {node.name: {"ip": ip or "0.0.0.0", "mac": node.MAC()} for node, ip in hosts.items()}
    ids = {s.name: {"device-id": s.device_id} for s in neighbours if "device_id" in s.options}
    return describe_wiring(topology, ports, addresses, folder, ids)


switches = {"bmv2": Bmv2Switch, "builtin": BuiltinSwitch}
controllers = {"hire": HireController}
"""What `mn --custom` looks for."""
