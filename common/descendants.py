"""For a process that supervises a command: nothing that the command starts may outlive it."""

import ctypes
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress

import psutil

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    """Only Linux has these options."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    """From now on a daemon stays a descendant."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    """In the command's process, after any change of user: it is killed if its supervisor is."""
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def usage_below(supervisors: Mapping[str, int]) -> dict[str, tuple[float, int]]:
    """For each process id: the CPU seconds so far and the resident bytes of all that descends from it."""
    children: dict[int, list[psutil.Process]] = {}
    for process in psutil.process_iter(["ppid"]):
        children.setdefault(process.info["ppid"], []).append(process)
    usage = {}
    for name, pid in supervisors.items():
        below, cpu_s, resident = children.pop(pid, []), 0.0, 0
        for process in below:
            below += children.pop(process.pid, [])
            with suppress(psutil.Error):
                cpu_s += sum(process.cpu_times()[:4])  # with those of the children that it has waited for
                resident += process.memory_info().rss
        usage[name] = cpu_s, resident
    return usage


def tell(processes: list[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):  # it has just ended, or has become another user's
            process.send_signal(number)


def end_all() -> None:
    with suppress(ChildProcessError):
        while True:
            tell(descendants(), signal.SIGSTOP)  # so that none reacts to another's death
            tell(descendants(), signal.SIGKILL)
            os.wait()
