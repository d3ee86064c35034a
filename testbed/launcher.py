"""Starting a testbed in a process of its own, and talking to one that runs."""

import fcntl
import os
import shutil
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from hire.common import cgroups
from hire.common.errors import HireError, InputError, unknown
from hire.common.files import hand_over, is_locked, write_private
from hire.common.processes import Child, python_module, signal_group, wait_until, with_our_python
from hire.common.types import Json
from hire.controlplane.network.description import Description
from hire.hosts.agent import call_agent
from hire.hosts.client import Site, open_at
from hire.hosts.directory import Directory
from hire.hosts.transport import Transport, borrow_transport
from hire.testbed.network.blueprint import (
    AGENT_SOCKET,
    BINDINGS_FOLDER,
    CGROUPS_FOLDER,
    DESCRIPTION_FILE,
)
from hire.testbed.setups import OWN_SYSFS, PRIVATE_NAMESPACES, Setup

FOLDER_PREFIX = "hire-"
START_TIMEOUT_S = 300
STOP_TIMEOUT_S = 15


class Testbed:
    """A handle on a testbed, known by its folder of sockets and logs."""

    __test__ = False

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.description = folder / DESCRIPTION_FILE
        self.socket = folder / AGENT_SOCKET
        self.lock = folder / "alive"

    @property
    def running(self) -> bool:
        return is_locked(self.lock)

    def call(
        self, op: str, fds: tuple[int, ...] = (), **fields: object
    ) -> tuple[socket.socket, Json, list[int]]:
        try:
            return call_agent(str(self.socket), op, fds, **fields)
        except OSError as error:
            raise HireError(f"the testbed: {error.strerror or error}") from None

    def ask(self, op: str, **fields: object) -> Json:
        connection, reply, _ = self.call(op, (), **fields)
        connection.close()
        return reply

    def transport(self, host: str, port: int = 0) -> Transport:
        """A UDP port of one of its hosts, for use in this process."""
        return borrow_transport(str(self.socket), host, port)

    def open(self, composite: str, host: str | None = None, **options: Any) -> Any:
        """The client of `request/composite`, as if on `host`. A worker's default is its seat."""
        binding = Directory(self.folder / BINDINGS_FOLDER).find(composite)
        if host is None and binding and 0 <= options.get("rank", -1) < len(binding.seats):
            host = binding.seats[options["rank"]].host
        return open_at(self.site(host), composite, **options)

    def site(self, host: str | None) -> Site:
        """For clients in this process that send from `host`."""
        host = self._host(host)
        return Site(Directory(self.folder / BINDINGS_FOLDER), host, partial(self.transport, host))

    def _host(self, name: str | None) -> str:
        """None stands for the first."""
        hosts: list[str] = self.ask("about")["hosts"]
        if name and name not in hosts:
            raise InputError(unknown("host", name, hosts))
        return name or hosts[0]

    def run(self, host: str, command: Sequence[str], stdio: tuple[int, int, int] = (0, 1, 2)) -> int:
        """Runs a program on a host, as this user and in this folder. Returns its exit status."""
        with self.start(host, command, stdio) as connection:
            while True:
                try:
                    status = connection.recv(1)
                except KeyboardInterrupt:
                    connection.send(bytes([signal.SIGINT]))
                else:
                    return status[0] if status else 128 + signal.SIGKILL

    def start(self, host: str, command: Sequence[str], stdio: tuple[int, int, int]) -> socket.socket:
        """The program lives while the connection does, which takes signals and gives the exit status."""
        host, environment = self._host(host), with_our_python(os.environ)
        if not shutil.which(command[0], path=environment["PATH"]):
            raise InputError(f"{command[0]}: no such program")
        fields = {"cwd": str(Path.cwd()), "env": environment, "user": [os.geteuid(), os.getegid()]}
        return self.call("exec", stdio, host=host, command=list(command), **fields)[0]

    def set_switch(self, switch: str, up: bool) -> None:
        """Kills a switch, or starts it again, empty."""
        self.ask("switch", switch=switch, up=up)

    def set_link(self, a: str, b: str, up: bool) -> None:
        self.ask("link", a=a, b=b, up=up)

    def set_host(self, host: str, up: bool) -> None:
        """A host that is down loses its server tasks and containers, and starts no more."""
        self.ask("host", host=host, up=up)

    def crash_tasks(self, host: str) -> None:
        self.ask("crash", host=host)

    def pause_switch(self, name: str, paused: bool) -> None:
        """Stalls a switch, or lets it go on with its memory as it was."""
        self.ask("pause_switch", switch=name, paused=paused)

    def pause_tasks(self, host: str, paused: bool) -> None:
        """Stalls the server tasks that a host has now, or lets them go on."""
        self.ask("pause_tasks", host=host, paused=paused)

    def drops(self) -> dict[str, int]:
        """The frames lost so far to the testbed's full queues, by machine."""
        return dict(self.ask("drops")["drops"])

    def impair(self, loss: float = 0, duplication: float = 0, reordering: float = 0, seed: int = 0) -> None:
        """Sets the chances for each frame on each link. Only the local network can."""
        self.ask("impair", loss=loss, duplication=duplication, reordering=reordering, seed=seed)

    def stop(self) -> None:
        """Safe to repeat, and on what a killed testbed left."""

        def has_ended() -> bool:
            with suppress(HireError):  # one that is still starting does not answer yet
                self.ask("down")
            return not self.running

        if not wait_until(has_ended, STOP_TIMEOUT_S):
            # The lock is still held, so this is still the group that we made.
            signal_group(int(self.lock.read_text()), signal.SIGKILL)
        for link in self.folder.glob(f"{CGROUPS_FOLDER}/*"):
            with suppress(OSError, HireError):
                cgroups.remove(link.readlink())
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
    testbed: Testbed, setup: Setup, pcap: Path | None, exit_with_parent: bool, prefix: Sequence[str] = ()
) -> Child:
    """Returns when it is ready. `prefix` enters a network that exists; otherwise Mininet makes its own."""
    command = [*(prefix or (PRIVATE_NAMESPACES if setup.net == "mininet" else ()))]
    command += OWN_SYSFS if setup.net == "mininet" else ()
    command += python_module("hire.testbed", testbed.folder, setup.switch, setup.net)
    command += ["--exit-with-parent"] if exit_with_parent else []
    command += [f"--pcap={pcap.absolute()}"] if pcap else []
    cgroups.make_room()
    with testbed.lock.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        hand_over(testbed.lock)
        child = Child(
            command, testbed.folder / "testbed.log", answers=True, pass_fds=[lock.fileno()], cwd="/"
        )
        lock.write(str(child.pid))
    try:
        child.wait_until_ready("the testbed", START_TIMEOUT_S)
    except BaseException:
        testbed.stop()
        raise
    return child


@contextmanager
def launched(
    testbed: Testbed, setup: Setup, pcap: Path | None = None, prefix: Sequence[str] = ()
) -> Iterator[Testbed]:
    """Runs the testbed until the block or this process ends."""
    with launch(testbed, setup, pcap, True, prefix):
        try:
            yield testbed
        finally:
            testbed.stop()
