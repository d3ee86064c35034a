"""Starting a controller in a process of its own."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hire.common.files import write_private
from hire.common.processes import Child, python_module
from hire.controlplane.daemon.state_folder import StateFolder
from hire.scheduler.framework.loading import PolicyChoice

STOP_TIMEOUT_S = 10


class ControllerProcess:
    """A controller's process, which can be started again after it is killed.

    `flags` are those of `controlplane/__main__.py`.
    """

    def __init__(
        self, description: Path, state: Path, exit_with_parent: bool, policy: PolicyChoice, **flags: object
    ) -> None:
        self._state = StateFolder(state)
        self._command = python_module("hire.controlplane", description.absolute(), self._state.folder)
        self._command += ["--exit-with-parent"] if exit_with_parent else []
        self._command += [
            f"--{flag.replace('_', '-')}" + ("" if value is True else f"={value}")
            for flag, value in flags.items()
            if value is not None and value is not False
        ]
        self._policy = policy.pickled()
        self._child: Child | None = None

    def start(self, meanwhile: Callable[[], object] | None = None) -> None:
        """Returns when it answers. It loads its modules during `meanwhile`, and then waits for its end."""
        self._state.prepare()
        write_private(self._state.policy, self._policy)
        command = [*self._command, *(["--held"] if meanwhile else [])]
        self._child = Child(command, self._state.log, env=os.environ | {"PYTHONUNBUFFERED": "1"})
        if meanwhile:
            meanwhile()
            with suppress(ConnectionError):
                self._child.channel.sendall(b"\n")
        self._child.wait_until_ready("the controller")

    def stop(self, grace_s: float = STOP_TIMEOUT_S) -> None:
        if self._child:
            self._child.stop(grace_s)

    def kill(self) -> None:
        """As `kill -9` does."""
        self.stop(grace_s=0)
