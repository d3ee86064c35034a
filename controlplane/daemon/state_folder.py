"""The state folder, by which commands find a controller."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hire.common.errors import HireError, InputError
from hire.common.files import is_locked, make_private, private_folder
from hire.common.types import Json

LONGEST_SOCKET_PATH = 103


class StateFolder:
    """The folder with a controller's journal, socket, log and lock."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        self.journal = self.folder / "journal.sqlite"
        self.socket = self.folder / "api.sock"
        self.log = self.folder / "controller.log"
        self.policy = self.folder / "policy.pickle"
        """How a controller that is starting in a process of its own gets its policy."""
        self.bindings = self.folder / "bindings"
        self.logs = self.folder / "logs"
        """The output of containers."""
        self.endpoint = self.folder / "controller.json"
        """Written once the controller is ready: its process id, and its page's address and token."""
        self.page = self.folder / "page.json"
        """The page's port and tokens. They outlast a controller, so that an open page finds the next."""
        self.testbed = self.folder / "testbed"
        """A link to the folder of the testbed that `hire up` started."""
        self._lock = self.folder / "lock"
        self._held: os.stat_result | None = None

    @property
    def in_use(self) -> bool:
        return is_locked(self._lock)

    @property
    def is_in_place(self) -> bool:
        """Inside `sole_use`: whether the folder has been neither moved nor deleted."""
        try:
            return self._held is not None and os.path.samestat(self._held, self._lock.stat())
        except (FileNotFoundError, NotADirectoryError):
            return False

    def read_endpoint(self) -> Json:
        return dict(json.loads(self.endpoint.read_bytes()))

    def prepare(self) -> None:
        if len(os.fsencode(self.socket)) > LONGEST_SOCKET_PATH:
            raise InputError(f"{self.folder} is too long a path for a Unix socket; choose a shorter --state")
        try:
            private_folder(self.folder)
        except OSError as error:
            raise InputError(f"{self.folder}: {error.strerror}") from None
        if not os.access(self.folder, os.W_OK | os.X_OK):
            raise InputError(f"{self.folder} cannot be written to; choose another --state")

    def forget(self) -> None:
        """Deletes the requests and their logs, and the page's address."""
        from hire.controlplane.lifecycle.journal import JOURNAL_ENDINGS  # it loads the whole scheduler

        for ending in JOURNAL_ENDINGS:
            Path(f"{self.journal}{ending}").unlink(missing_ok=True)
        self.page.unlink(missing_ok=True)
        shutil.rmtree(self.logs, ignore_errors=True)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """For a cluster that ends with the block. Its files then go, and so does a folder made for it."""
        if self.in_use or self.journal.exists():
            raise InputError(f"{self.folder} belongs to another cluster; choose another --state")
        made = not self.folder.exists()
        self.prepare()
        self.testbed.unlink(missing_ok=True)
        try:
            yield
        finally:
            self.forget()
            for file in (self.socket, self.log, self.policy, self.endpoint, self.testbed, self._lock):
                file.unlink(missing_ok=True)
            if made:
                with suppress(OSError):
                    self.folder.rmdir()

    @contextmanager
    def sole_use(self) -> Iterator[None]:
        """Holds a lock that the system releases however this process ends."""
        self.prepare()
        with self._lock.open("a") as lock:
            make_private(self._lock)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise HireError(f"a controller is already running in {self.folder}") from None
            self._held = os.fstat(lock.fileno())
            self.endpoint.unlink(missing_ok=True)
            try:
                yield
            finally:
                if self.is_in_place:  # or else they may be another controller's
                    self.endpoint.unlink(missing_ok=True)
                    self.socket.unlink(missing_ok=True)
