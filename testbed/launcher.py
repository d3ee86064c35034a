"""Starting a testbed in a process of its own, and talking to one that runs."""

import fcntl
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from hire.common.errors import HireError, InputError, unknown
from hire.common.files import hand_over, is_locked, write_private
from hire.controlplane.network.description import Description
from hire.hosts.binding import Directory
from hire.hosts.client import Site, open_at
from hire.hosts.transport import Transport, borrow_transport, call_testbed
from hire.testbed.network.blueprint import DESCRIPTION_FILE, describe
from hire.testbed.setups import PRIVATE_NAMESPACES, Setup
from hire.topologies.graph import Topology

FOLDER_PREFIX = "hire-"
START_TIMEOUT_S = 300
STOP_TIMEOUT_S = 15


class Testbed:
    """A handle on a testbed, known by its folder of sockets and logs."""

    __test__ = False

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.description = folder / DESCRIPTION_FILE
        self.socket = folder / "agent.sock"
        self.lock = folder / "alive"

    @property
    def running(self) -> bool:
        return is_locked(self.lock)

    def call(
        self, op: str, fds: tuple[int, ...] = (), **fields: object
    ) -> tuple[socket.socket, dict[str, Any], list[int]]:
        try:
            return call_testbed(self.socket, op, fds, **fields)
        except OSError as error:
            raise HireError(f"the testbed: {error.strerror or error}") from None

    def ask(self, op: str, **fields: object) -> dict[str, Any]:
        connection, reply, _ = self.call(op, (), **fields)
        connection.close()
        return reply

    def transport(self, host: str, port: int = 0) -> Transport:
        """A UDP port of one of its hosts, for use in this process."""
        return borrow_transport(self.socket, host, port)

    def open(self, composite: str, host: str | None = None, **options: Any) -> Any:
        """The client of `request/composite`, as if on `host`. A worker's default is its seat."""
        directory = Directory(self.folder / "bindings")
        binding = directory.find(composite)
        if host is None and binding and 0 <= options.get("rank", -1) < len(binding.seats):
            host = binding.seats[options["rank"]].host
        host = self._host(host)
        return open_at(Site(directory, host, partial(self.transport, host)), composite, **options)

    def _host(self, name: str | None) -> str:
        """None stands for the first."""
        hosts: list[str] = self.ask("about")["hosts"]
        if name and name not in hosts:
            raise InputError(unknown("host", name, hosts))
        return name or hosts[0]

    def run(self, host: str, command: Sequence[str], stdio: tuple[int, int, int] = (0, 1, 2)) -> int:
        """Runs a program on a host, as this user and in this folder. Returns its exit status."""
        host, path, ours = self._host(host), os.get_exec_path(), str(Path(sys.executable).parent)
        # So that `python` is one that has HIRE, even if its environment was not activated.
        environment = os.environ | {"PATH": os.pathsep.join(path if ours in path else [ours, *path])}
        if not shutil.which(command[0], path=environment["PATH"]):
            raise InputError(f"{command[0]}: no such program")
        fields = {"cwd": str(Path.cwd()), "env": environment, "user": [os.geteuid(), os.getegid()]}
        connection, _, _ = self.call("exec", stdio, host=host, command=list(command), **fields)
        with connection:
            while True:
                try:
                    status = connection.recv(1)
                except KeyboardInterrupt:
                    connection.send(bytes([signal.SIGINT]))
                else:
                    return status[0] if status else 128 + signal.SIGKILL

    def set_switch(self, switch: str, up: bool) -> None:
        """Kills a switch, or starts it again, empty."""
        self.ask("switch", switch=switch, up=up)

    def set_link(self, a: str, b: str, up: bool) -> None:
        self.ask("link", a=a, b=b, up=up)

    def set_host(self, host: str, up: bool) -> None:
        """A host that is down loses its server tasks and starts no more."""
        self.ask("host", host=host, up=up)

    def crash_tasks(self, host: str) -> None:
        self.ask("crash", host=host)

    def impair(self, loss: float = 0, duplication: float = 0, reordering: float = 0, seed: int = 0) -> None:
        """Sets the chances for each frame on each link. Only the local network can."""
        self.ask("impair", loss=loss, duplication=duplication, reordering=reordering, seed=seed)

    def stop(self) -> None:
        """Safe to repeat, and on what a killed testbed left."""
        with suppress(HireError):
            self.ask("down")
        deadline = time.monotonic() + STOP_TIMEOUT_S
        while self.running and time.monotonic() < deadline:
            time.sleep(0.01)
        if self.running:
            # The lock is still held, so this is still the group that we made.
            os.killpg(int(self.lock.read_text()), signal.SIGKILL)
        shutil.rmtree(self.folder, ignore_errors=True)


def new_testbed(describe_in: Callable[[Path], Description]) -> Testbed:
    """Makes its folder and description, in the temporary folder so that socket paths stay short."""
    testbed = Testbed(Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX)))
    try:
        hand_over(testbed.folder)
        write_private(testbed.description, describe_in(testbed.folder).as_text())
    except BaseException:
        shutil.rmtree(testbed.folder)
        raise
    return testbed


def launch(
    testbed: Testbed, setup: Setup, pcap: Path | None, tied: bool, prefix: Sequence[str] | None = None
) -> subprocess.Popen[bytes]:
    """Returns when it is ready. A `tied` testbed ends with this process; any other outlives it."""
    if prefix is None:
        prefix = PRIVATE_NAMESPACES if setup.net == "mininet" else ()
    command = [
        *prefix,
        sys.executable,
        "-P",
        "-m",
        "hire.testbed",
        str(testbed.folder),
        setup.switch,
        setup.net,
    ]
    command += ["--tied"] if tied else []
    command += [f"--pcap={pcap.absolute()}"] if pcap else []
    log_path = testbed.folder / "testbed.log"
    with log_path.open("wb") as log, testbed.lock.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for path in (log_path, testbed.lock):
            hand_over(path)
        # In its own session, Ctrl-C reaches only us, and we take it down in order.
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=[lock.fileno()],
            cwd="/",
            start_new_session=True,
        )
        lock.write(str(process.pid))
    assert process.stdout
    try:
        with process.stdout:
            if select.select([process.stdout], [], [], START_TIMEOUT_S)[0] and process.stdout.readline():
                return process
        cause = "\n".join(log_path.read_text(errors="replace").splitlines()[-20:])
        raise HireError(f"the testbed did not start: {cause or 'it took too long'}")
    except BaseException:
        _kill(process)
        testbed.stop()
        raise


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with process:
        pass


@contextmanager
def tied_to_us(
    testbed: Testbed, setup: Setup, pcap: Path | None = None, prefix: Sequence[str] | None = None
) -> Iterator[Testbed]:
    process = launch(testbed, setup, pcap, True, prefix)
    try:
        yield testbed
    finally:
        try:
            testbed.stop()
        finally:
            _kill(process)
            shutil.rmtree(testbed.folder, ignore_errors=True)


def running_testbed(
    topology: Topology, setup: Setup, pcap: Path | None = None
) -> AbstractContextManager[Testbed]:
    return tied_to_us(new_testbed(partial(describe, topology)), setup, pcap)
