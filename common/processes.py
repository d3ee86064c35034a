"""Child processes: starting one, waiting until it is ready, stopping it, and exiting with the parent.

A `Child`, which needs Unix, has a standard input that is a socket to its parent. However the parent ends,
the child reads EOF there.
"""

import asyncio
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hire.common.errors import HireError, InputError
from hire.common.files import make_private

LOG_TAIL_LINES = 20
POLL_S = 0.02
PARENT_POLL_S = 0.25


def python_module(name: str, *arguments: object) -> list[str]:
    """The command that runs a module in this interpreter, with the working folder off its path."""
    return [sys.executable, "-P", "-m", name, *map(str, arguments)]


def with_our_python(environment: Mapping[str, str]) -> dict[str, str]:
    """So that `python` is one that has HIRE, even if its environment was not activated."""
    path, ours = os.get_exec_path(environment), str(Path(sys.executable).parent)
    return {**environment, "PATH": os.pathsep.join(path if ours in path else [ours, *path])}


def wait_until(condition: Callable[[], object], timeout_s: float, poll_s: float = POLL_S) -> bool:
    """Returns whether the condition came true in time."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(poll_s)
    return True


def signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


class Child(subprocess.Popen[bytes]):
    """A process with a `channel`, which is our end of its standard input and, if it `answers`, its output.

    Its other output is appended to `log`. Unless `options` for `Popen` say otherwise, it has a session of its
    own, so that Ctrl-C reaches only the parent, which stops it in order. Leaving a `with` block stops it.
    """

    def __init__(
        self, command: Sequence[str], log: Path | None = None, answers: bool = False, **options: Any
    ) -> None:
        self._log = log or Path(os.devnull)
        with self._log.open("ab") as file:
            if log:
                make_private(log)
            self.channel, theirs = socket.socketpair()
            with theirs:
                options = {"stdout": theirs if answers else file, "stderr": file} | options
                options.setdefault("start_new_session", True)
                try:
                    super().__init__(command, stdin=theirs.fileno(), **options)
                except BaseException:
                    self.channel.close()
                    raise

    def __exit__(self, *_: object) -> None:
        self.stop()

    def log_tail(self, lines: int = LOG_TAIL_LINES) -> str:
        return "\n".join(self._log.read_text(errors="replace").strip().splitlines()[-lines:])

    def wait_until_ready(self, what: str, timeout_s: float | None = None) -> None:
        """Returns when it calls `report_start`. If it fails or ends first, stops it and raises."""
        try:
            with self.channel.makefile("rb") as lines:
                in_time = select.select([lines], [], [], timeout_s)[0]
                if not (in_time and (line := lines.readline())):
                    raise HireError(f"{what} did not start: {self.log_tail() or 'it took too long'}")
            if outcome := json.loads(line):
                raise (InputError if outcome["bad_input"] else HireError)(outcome["error"])
        except BaseException:
            self.stop()
            raise

    def stop(self, grace_s: float = 0) -> None:
        """Kills it, with its group if it leads one, after SIGTERM and `grace_s` if given. Safe to repeat."""
        if grace_s:
            self.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.wait(grace_s)
        if self.returncode is None:  # once it is reaped, its id may be another's
            signal_group(self.pid, signal.SIGKILL)
            self.kill()
        self.channel.close()
        super().__exit__(None, None, None)


def report_start(error: HireError | None = None) -> None:
    """In a child: ends the parent's `wait_until_ready`, which raises `error` if there is one."""
    outcome = {"error": str(error), "bad_input": isinstance(error, InputError)} if error else {}
    with suppress(ConnectionError):
        os.write(sys.stdin.fileno(), json.dumps(outcome).encode() + b"\n")


def stop_event(exit_with_parent: bool) -> asyncio.Event:
    """In a process with an event loop: set by SIGINT, SIGTERM, SIGHUP and, if asked, the parent's end."""
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()

    def orphaned() -> None:
        loop.remove_reader(sys.stdin)
        stopping.set()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stopping.set)
    if exit_with_parent:
        loop.add_reader(sys.stdin, orphaned)
    return stopping


def exit_with_parent(pid: int) -> None:
    """In a child with nothing to clean up, on any system: from now on, exits soon after `pid` has ended."""
    import psutil

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(PARENT_POLL_S)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def kill_tree(process: subprocess.Popen[bytes]) -> None:
    """On any system: kills a child and its descendants, unless it has been reaped, and waits for it."""
    import psutil

    if process.returncode is None:
        descendants = []
        with suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for each in descendants:
            with suppress(psutil.Error):
                each.kill()
    process.wait()
