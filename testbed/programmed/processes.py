"""A test's programs on the hosts of a network."""

import os
import shlex
import signal
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Self

from hire.common.errors import HireError
from hire.common.processes import wait_until
from hire.testbed.launcher import Testbed

STOP_GRACE_S = 2


class HostProcess:
    """A program on a host. It ends with its `with` block, or with the network."""

    def __init__(self, testbed: Testbed, host: str, command: str | Sequence[str], stdin: str) -> None:
        """A string is for the shell."""
        self.status: int | None = None
        self._name = f"{host}: {command if isinstance(command, str) else shlex.join(map(str, command))}"
        self._last_output: str | None = None
        words = ["bash", "-c", command] if isinstance(command, str) else list(map(str, command))
        with ExitStack() as stack, tempfile.TemporaryFile() as given:
            given.write(stdin.encode())
            given.seek(0)
            self._output = stack.enter_context(tempfile.TemporaryFile("ab+")).fileno()
            self._connection = stack.enter_context(
                testbed.start(host, words, (given.fileno(), self._output, self._output))
            )
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def output(self) -> str:
        """Standard output and error so far."""
        if self._last_output is not None:
            return self._last_output
        return os.pread(self._output, os.fstat(self._output).st_size, 0).decode(errors="replace")

    def wait_for(self, text: str, timeout: float = 10) -> None:
        """Until it has printed `text`."""
        if not wait_until(lambda: text in self.output, timeout):
            raise AssertionError(
                f"{self._name} has not printed {text!r} in {timeout:g} s, but:\n{self.output}"
            )

    def wait(self, timeout: float = 30) -> int:
        """Returns its exit status."""
        if self.status is None:
            self._connection.settimeout(timeout)
            try:
                byte = self._connection.recv(1)
            except (TimeoutError, BlockingIOError):
                raise HireError(f"{self._name} still runs after {timeout:g} s:\n{self.output}") from None
            except ConnectionError:
                byte = b""
            self.status = byte[0] if byte else 128 + signal.SIGKILL
        return self.status

    def stop(self) -> None:
        """As by Ctrl-C, and then by force. Safe to repeat."""
        with suppress(HireError, ConnectionError):
            if self.status is None:
                with suppress(ConnectionError):
                    self._connection.send(bytes([signal.SIGINT]))
                self.wait(STOP_GRACE_S)
        self.status = 128 + signal.SIGKILL if self.status is None else self.status
        self._last_output = self.output
        self._resources.close()
