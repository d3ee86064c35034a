"""A network namespace for one run, with a token bucket on its loopback. It ends with its last process."""

import os
import shutil

from hire.common.errors import MissingRequirement
from hire.profiler.running import Command, RunEnvironment, StartError, run

LEAST_BURST = 80_000
"""The least size of the token bucket in bytes: the loopback's largest packet must fit."""
BURST_S = 0.004
QUEUE = 32_000_000
"""Bytes of queue: enough to delay packets and drop none."""


def _tool(name: str) -> str | None:
    # The system's tools are often off an ordinary user's PATH.
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))


def namespace(rate: float | None = None) -> RunEnvironment:
    """A new network namespace, limited to `rate` bytes a second for both directions together."""
    as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    setup = [[_tool("ip") or "ip", "link", "set", "lo", "up"]]
    if rate is not None:
        burst = max(LEAST_BURST, min(rate * BURST_S, QUEUE))
        bucket = f"rate {8 * rate:.0f}bit burst {burst:.0f} limit {QUEUE}"
        setup.append([_tool("tc") or "tc", "qdisc", "add", "dev", "lo", "root", "tbf", *bucket.split()])
    return RunEnvironment(["unshare", "--net", *as_user], setup)


def missing_for_namespace(rate: float | None = None) -> MissingRequirement | None:
    needed = ["unshare", "ip", *(["tc"] if rate else [])]
    if missing := [name for name in needed if not (shutil.which(name) if name == "unshare" else _tool(name))]:
        return MissingRequirement(
            f"{' and '.join(missing)} cannot be found", "sudo apt install iproute2 util-linux"
        )
    try:
        run(Command(("/bin/true",)), namespace(rate))
    except StartError as error:
        if str(error).startswith("tc:") and "qdisc kind" in str(error):
            return MissingRequirement("the kernel has no token bucket filter", "sudo modprobe sch_tbf")
        fix = "run the command with sudo" if os.geteuid() else "in a container, add --privileged"
        return MissingRequirement(f"a network namespace cannot be set up ({error})", fix)
    return None
