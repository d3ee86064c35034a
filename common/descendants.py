"""For a process that supervises a command: nothing that the command starts may outlive it."""

import ctypes
import os
import signal
import sys
from contextlib import suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """From now on a daemon stays a descendant. Only Linux can do that."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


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
