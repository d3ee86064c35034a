"""Where bindings are published for clients to find."""

import json
import shutil
from pathlib import Path

from hire.common.files import write_private
from hire.hosts.binding import Binding


class Directory:
    """A folder with one binding for each live composite. A binding holds its instance's secret token."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._paths: dict[str, Path] = {}
        """Making a path takes longer than asking for its edition, which a client does for each call."""

    def path(self, name: str) -> Path:
        return self.folder / f"{name.replace('/', '@')}.json"

    def latencies(self, name: str) -> Path:
        """The folder in which the composite's clients count their operations."""
        return self.path(name).with_suffix(".latencies")

    def names(self) -> list[str]:
        return sorted(path.stem.replace("@", "/") for path in self.folder.glob("*@*.json"))

    def find(self, name: str) -> Binding | None:
        try:
            return Binding.from_json(json.loads(self.path(name).read_bytes()))
        except FileNotFoundError:
            return None

    def edition(self, name: str) -> object:
        """Changes whenever the binding does, and is cheap to ask for."""
        if name not in self._paths:
            self._paths[name] = self.path(name)
        try:
            found = self._paths[name].stat()
        except FileNotFoundError:
            return None
        return found.st_ino, found.st_mtime_ns

    def publish(self, binding: Binding) -> None:
        write_private(self.path(binding.name), json.dumps(binding.as_json()))

    def withdraw(self, name: str) -> None:
        self.path(name).unlink(missing_ok=True)
        shutil.rmtree(self.latencies(name), ignore_errors=True)
