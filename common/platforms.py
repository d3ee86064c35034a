"""What the operating system must offer. The simulator, `plan`, sweeps and reports need none of it."""

import sys
from importlib import import_module

from hire.common.errors import HireError, MissingRequirement


def missing_unix() -> MissingRequirement | None:
    """A live cluster rests on file locks, Unix sockets and process groups."""
    try:
        import_module("fcntl")
    except ImportError:
        return MissingRequirement("a live cluster needs Linux or macOS", "on Windows, run HIRE in WSL 2")
    return None


def missing_linux(what: str) -> MissingRequirement | None:
    if sys.platform.startswith("linux") and not missing_unix():
        return None
    return MissingRequirement(f"{what} needs Linux", "use a Linux machine or VM")


def require(feature: str, lack: MissingRequirement | None) -> None:
    if lack:
        raise HireError(f"{feature}: {lack}")
