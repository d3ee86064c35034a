"""Files and sockets that only their owner may open. Under sudo, the owner is whoever called it."""

import os
import socket
from pathlib import Path


def sudo_caller() -> tuple[int, int] | None:
    """The user id and the group id, or -1 for an unknown group, if this process is root through sudo."""
    if os.geteuid() == 0 and "SUDO_UID" in os.environ:
        return int(os.environ["SUDO_UID"]), int(os.environ.get("SUDO_GID", -1))
    return None


def hand_over(path: Path) -> None:
    if caller := sudo_caller():
        os.chown(path, *caller)


def private_folder(path: Path) -> Path:
    """Makes it if need be. One that exists is left as it is."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(mode=0o700)
        hand_over(path)
    return path


def cache_folder() -> Path:
    """For what can be made again. It may not exist yet."""
    return (Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hire").absolute()


def make_private(path: Path) -> None:
    path.chmod(0o600)
    hand_over(path)


def write_private(path: Path, content: str | bytes) -> None:
    """A reader sees the old content or the new, never a part."""
    draft = path.with_name(f".{path.name}.new")
    draft.touch(0o600)
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    hand_over(draft)
    draft.replace(path)


def private_listener(path: Path) -> socket.socket:
    """A bound Unix socket. Nobody can connect before it listens, by which time it is private."""
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    make_private(path)
    return listener


def is_locked(path: Path) -> bool:
    """Whether a living process holds it, which no reused process id can fake."""
    import fcntl  # here, so that this module loads on any system

    try:
        with path.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
