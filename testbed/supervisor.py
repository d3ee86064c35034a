"""The process between the testbed and one container: it keeps the log, and ends all that the command starts.

Standard input is a socket to the testbed, which first sends the orders as a line of JSON. Any byte after that
asks the command to end, and the socket's closing, even by the testbed's death, kills it. Two lines go back:
the command's process id if it has started, and its `Exit` as JSON.
"""

import ctypes
import errno
import json
import os
import select
import shutil
import signal
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from hire.common.descendants import adopt_orphans, descendants, die_with_parent, end_all, tell
from hire.hosts.container import Exit
from hire.hosts.logs import ContainerLog

TESTBED = 0
CLONE_NEWUTS = 0x04000000
READ_BYTES = 8192
"""Also the length from which a line without an end is cut."""
QUIET_S = 1.0
"""After so long a silence, a line that has no end yet is logged as it is."""
NOT_FOUND, NOT_EXECUTABLE = 127, 126
"""The exit statuses that a shell would give."""

Orders = dict[str, Any]


def _take_hostname(name: str) -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWUTS):
        raise OSError(ctypes.get_errno(), "cannot make a namespace for the host's name")
    socket.sethostname(name)


def _become_owner(orders: Orders) -> None:
    if owner := orders["owner"]:
        os.setgroups(owner["groups"])
        os.setgid(owner["gid"])
        os.setuid(owner["uid"])


def _find(program: str, variables: Mapping[str, str]) -> str:
    """`execvpe` would blame permissions for a typo, if any folder of the PATH is closed to the owner."""
    if found := program if os.sep in program else shutil.which(program, path=variables["PATH"]):
        return found
    hint = f"; for the file in its folder, write ./{program}" if Path(program).is_file() else ""
    raise FileNotFoundError(errno.ENOENT, f"no such program on the PATH{hint}")


def _execute(orders: Orders, output: int, errors: int) -> NoReturn:
    """In the child. The request's folder and variables take effect only once it is no longer root."""
    doing, status = "join its control group", NOT_EXECUTABLE
    try:
        os.setsid()
        for group in orders["groups"]:
            Path(group, "cgroup.procs").write_text(str(os.getpid()))
        doing = "become the cluster's owner"
        _become_owner(orders)
        die_with_parent()
        doing = f"enter {orders['folder']}"
        os.chdir(orders["folder"])
        doing = f"run {orders['command'][0]}"
        for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (output, 1), (output, 2)):
            os.dup2(source, target)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, which a program would inherit
            signal.signal(number, signal.SIG_DFL)
        os.execve(_find(orders["command"][0], orders["env"]), orders["command"], orders["env"])
    except OSError as error:
        status = NOT_FOUND if isinstance(error, FileNotFoundError) else status
        os.write(errors, f"could not {doing}: {error.strerror}".encode(errors="replace"))
    finally:
        os._exit(status)


def _exit_of(wait_status: int) -> Exit:
    code = os.waitstatus_to_exitcode(wait_status)
    if code >= 0:
        return Exit(code, f"ended with status {code}")
    return Exit(128 - code, f"got signal {-code} ({signal.strsignal(-code)})")


class Supervisor:
    """Runs the command of its orders once."""

    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._unfinished = b""
        self._output, self._input = os.pipe()
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: None)

    def run(self) -> Exit:
        failures, errors = os.pipe()
        if not (child := os.fork()):
            _execute(self._orders, self._input, errors)
        try:
            os.close(errors)
            os.close(self._input)
            os.chdir(self._orders["log"])  # which is the owner's, though the folders above it may not be
            _become_owner(self._orders)
            self._log = ContainerLog(Path(), self._orders["segment_bytes"])
            if failure := os.read(failures, READ_BYTES).decode(errors="replace"):
                self._log.append(f"hire: {failure}\n".encode())
                return Exit(_exit_of(os.waitpid(child, 0)[1]).status, failure, started=False)
            os.write(TESTBED, b"%d\n" % child)
            ending = self._watch(child)
        finally:
            with suppress(OSError):  # where orphans cannot be adopted, this still reaches most
                os.killpg(child, signal.SIGSTOP)
                os.killpg(child, signal.SIGKILL)
            end_all()
        while select.select([self._output], [], [], 0)[0] and self._copy_output():
            pass
        self._finish_line()
        return ending

    def _watch(self, child: int) -> Exit:
        """Until the command ends, or has to be killed."""
        sources, deadline = [TESTBED, self._signals, self._output], float("inf")
        while (left_s := deadline - time.monotonic()) > 0:
            if not (ready := select.select(sources, [], [], min(left_s, QUIET_S))[0]):
                self._finish_line()
            if self._output in ready and not self._copy_output():
                sources.remove(self._output)
            asked = self._signals in ready and set(os.read(self._signals, READ_BYTES)) != {signal.SIGCHLD}
            if TESTBED in ready and not os.read(TESTBED, READ_BYTES):
                break
            if asked or TESTBED in ready:
                tell(descendants(), signal.SIGTERM)
                deadline = min(deadline, time.monotonic() + self._orders["grace_s"])
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    return _exit_of(ended[1])
        return _exit_of(signal.SIGKILL)

    def _copy_output(self) -> bool:
        """Returns whether more may come."""
        read = os.read(self._output, READ_BYTES)
        lines, newline, self._unfinished = (self._unfinished + read).rpartition(b"\n")
        if newline:
            self._log.append(lines + newline)
        if len(self._unfinished) >= READ_BYTES:
            self._finish_line()
        return bool(read)

    def _finish_line(self) -> None:
        if self._unfinished:
            self._log.append(self._unfinished + b"\n")
            self._unfinished = b""


def main() -> None:
    # Unbuffered, so that a byte after the line is left for `_watch`.
    with os.fdopen(TESTBED, "rb", buffering=0, closefd=False) as testbed, suppress(ConnectionError):
        if line := testbed.readline():
            orders = json.loads(line)
            adopt_orphans()
            if orders["hostname"]:
                _take_hostname(orders["hostname"])
            os.write(TESTBED, json.dumps(Supervisor(orders).run()).encode() + b"\n")


if __name__ == "__main__":
    main()
