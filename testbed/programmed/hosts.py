"""Giving Mininet's hosts the addresses, routes and commands that a topology file states."""

import asyncio
import re
import subprocess
import tempfile
from collections.abc import Sequence

from hire.testbed.network.namespaces import Plumbing, inside
from hire.topologies.formats.wiring import WiredHost, Wiring

COMMANDS_TIMEOUT_S = 30


def configure_hosts(wiring: Wiring, plumbing: Plumbing) -> None:
    for name, host in wiring.hosts.items():
        # With offloading, a veth leaves checksums unmade and segments uncut.
        no_offload = ["ethtool", "-K", host.interface, "tx", "off", "rx", "off", "sg", "off"]
        with inside(plumbing.pids[name]):
            for command, text in ((["ip", "-batch", "-"], _ip_commands(host, wiring)), (no_offload, "")):
                done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
                if done.returncode:
                    raise OSError(f"cannot set up host {name}: {done.stderr.strip()}")


def _ip_commands(host: WiredHost, wiring: Wiring) -> str:
    assert host.ip
    device = f"dev {host.interface}"
    neighbours = {
        other.ip.ip: other.mac
        for other in wiring.hosts.values()
        if host.static_arp and other is not host and other.ip and other.ip.ip in host.ip.network
    }
    if host.gateway and host.gateway_mac:
        neighbours[host.gateway] = host.gateway_mac
    commands = ["link set lo up", f"address add {host.ip} broadcast + {device}"]
    commands += [f"neighbour replace {ip} lladdr {mac} {device}" for ip, mac in neighbours.items()]
    commands += [f"route add default via {host.gateway} {device} onlink"] if host.gateway else []
    return "\n".join([*commands, ""])


async def run_commands(name: str, wiring: Wiring, prefix: Sequence[str]) -> str:
    """In one shell, which goes on after a failure, as Mininet's does. Returns what they complained of."""
    with tempfile.TemporaryFile() as errors:
        script = "\n".join(wiring.hosts[name].commands)
        shell = await asyncio.create_subprocess_exec(
            *prefix,
            "bash",
            "-c",
            script,
            cwd=wiring.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        try:
            await asyncio.wait_for(shell.wait(), COMMANDS_TIMEOUT_S)
        except TimeoutError:
            raise OSError(
                f"the commands of {name} still run after {COMMANDS_TIMEOUT_S} s; end a lasting one with &"
            ) from None
        errors.seek(0)
        return re.sub(r"\s+", " ", errors.read().decode(errors="replace")).strip()
