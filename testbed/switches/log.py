"""A switch's log: a file to which BMv2 writes for itself, and the built-in switch through this."""

from functools import partialmethod
from pathlib import Path

from hire.common.files import make_private
from hire.testbed.switches.options import LOG_LEVELS


class SwitchLog:
    """Keeps the lines at `level` and above. As on BMv2, `log_msg` is at info."""

    def __init__(self, path: Path, level: str, shared: bool) -> None:
        """If it is `shared`, another process writes to it too."""
        self.path = path
        self.level = level
        self._may_have_lines = shared

    def write(self, level: str, text: str) -> None:
        if LOG_LEVELS.index(level) >= LOG_LEVELS.index(self.level):
            with self.path.open("a", encoding="utf-8") as file:
                file.write(f"{text}\n")
            make_private(self.path)
            self._may_have_lines = True

    warn = partialmethod(write, "warn")

    def read(self, start: int = 0) -> bytes:
        """The whole lines from byte `start` on."""
        if not (self._may_have_lines and self.path.exists()):
            return b""
        with self.path.open("rb") as file:
            file.seek(start)
            content = file.read()
        return content[: content.rfind(b"\n") + 1]
