"""Starting a controller in a process of its own."""

import json
import subprocess
import sys
from pathlib import Path

from hire.common.errors import HireError, InputError
from hire.common.files import make_private
from hire.controlplane.daemon.state_folder import StateFolder

STOP_TIMEOUT_S = 10


class ControllerProcess:
    def __init__(self, description: Path, state: Path, tied: bool = True, **flags: object) -> None:
        """A `tied` one ends with this process. `flags` are policy, compstore, program, record and port."""
        self._state = StateFolder(state)
        self._command = [sys.executable, "-P", "-m", "hire.controlplane", *(["--tied"] if tied else [])]
        self._command += [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
        self._command += [str(description.absolute()), str(self._state.folder)]
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Returns when it answers."""
        self._state.prepare()
        with self._state.log.open("ab") as log:
            make_private(self._state.log)
            self._process = process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        assert process.stdout
        try:
            with process.stdout:
                line = process.stdout.readline()
            if not line:
                raise HireError(f"the controller did not start:\n{self._state.log.read_text()[-2000:]}")
            if "error" in (outcome := json.loads(line)):
                raise (InputError if outcome["bad_input"] else HireError)(outcome["error"])
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
            try:
                self._process.wait(STOP_TIMEOUT_S)
            finally:
                self.kill()

    def kill(self) -> None:
        """As `kill -9` does. It can be started again."""
        if self._process:
            with self._process:
                self._process.kill()
            self._process = None
