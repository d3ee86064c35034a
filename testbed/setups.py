"""Which switch and which network this machine can run."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from hire.common.documents import choice
from hire.common.errors import HireError, MissingRequirement

if TYPE_CHECKING:
    from hire.topologies.formats.wiring import Wiring
    from hire.topologies.graph import Topology

SwitchKind = Literal["bmv2", "builtin"]
NetKind = Literal["mininet", "local"]

BMV2 = "simple_switch_grpc"
MININET_TOOLS = ("mnexec", "ifconfig", "ip", "tc", "ethtool", "unshare", "nsenter", "mount")
PRIVATE_NAMESPACES = ("unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc")
"""Whatever ends the testbed then ends its processes and links too, and none of them is seen outside."""
_REMOUNT = (
    "cd /sys/fs/cgroup && mount -t sysfs sysfs /sys && mount --no-canonicalize --rbind . /sys/fs/cgroup"
)
"""The control groups are carried over from under the new /sys, through the working folder."""
OWN_SYSFS = ("unshare", "--mount", "sh", "-c", f'({_REMOUNT}) && exec "$@"', "sh")
"""A prefix after which /sys/class/net shows the command's network namespace, and not the machine's."""


def missing_for_bmv2() -> MissingRequirement | None:
    if shutil.which(BMV2):
        return None
    return MissingRequirement(
        f"{BMV2} is not on PATH", "install BMv2: https://github.com/p4lang/behavioral-model#installing-bmv2"
    )


def missing_for_mininet() -> MissingRequirement | None:
    if not sys.platform.startswith("linux"):
        return MissingRequirement("Mininet needs Linux", "use a Linux machine or VM")
    # The system's tools are often off an ordinary user's PATH.
    search = None if os.geteuid() == 0 else os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])
    if missing := [tool for tool in MININET_TOOLS if not shutil.which(tool, path=search)]:
        return MissingRequirement(
            f"Mininet needs {', '.join(missing)}", "sudo apt install mininet iproute2 net-tools ethtool"
        )
    if os.geteuid() != 0:
        return MissingRequirement("Mininet needs root", "run the command with sudo")
    if subprocess.run([*PRIVATE_NAMESPACES, *OWN_SYSFS, "true"], capture_output=True, check=False).returncode:
        return MissingRequirement(
            "this system does not let root make namespaces", "in a container, add --privileged"
        )
    return None


def missing_for_shaping(topology: "Topology | Wiring") -> MissingRequirement | None:
    """What the kernel lacks for its links under Mininet. Each queueing discipline is tried in a namespace."""
    for qdisc, needed, purpose in (
        ("htb", (topology.bandwidths < float("inf")).any(), "bandwidth"),
        ("netem", topology.delays.any(), "delay"),
    ):
        trial = ["unshare", "--net", "tc", "qdisc", "add", "dev", "lo", "root", qdisc]
        if needed and subprocess.run(trial, capture_output=True, check=False).returncode:
            return MissingRequirement(
                f"this kernel lacks {qdisc}, which Mininet needs for a link's {purpose}",
                f"use --net local, or a kernel with the module sch_{qdisc}",
            )
    return None


@dataclass(frozen=True)
class Setup:
    """The kind of switch and of network that a testbed has, and why they were chosen."""

    switch: SwitchKind
    net: NetKind
    why: str = ""

    def __str__(self) -> str:
        return f"switch {self.switch}, net {self.net} ({self.why})"


def kinds_asked(switch: str, net: str) -> tuple[SwitchKind | Literal["auto"], NetKind | Literal["auto"]]:
    return choice("switch", switch, ("auto", "bmv2", "builtin")), choice(
        "net", net, ("auto", "mininet", "local")
    )


def choose(
    switch_asked: str = "auto", net_asked: str = "auto", topology: "Topology | Wiring | None" = None
) -> Setup:
    """What was asked for, or an error. Only `auto` settles for less."""
    switch, net = kinds_asked(switch_asked, net_asked)
    reasons = []

    def available(flag: str, asked: str, missing: MissingRequirement | None, otherwise: str) -> bool:
        if asked == "auto":
            reasons.append(missing.what if missing else otherwise)
        elif missing:
            raise HireError(f"--{flag} {asked}: {missing}")
        return not missing

    bmv2 = switch != "builtin" and available("switch", switch, missing_for_bmv2(), f"{BMV2} is installed")
    mininet = net != "local" and available(
        "net",
        net,
        missing_for_mininet() or (missing_for_shaping(topology) if topology else None),
        "root and Mininet are at hand",
    )
    why = "; ".join(reasons) or "as asked"
    return Setup("bmv2" if bmv2 else "builtin", "mininet" if mininet else "local", why)
