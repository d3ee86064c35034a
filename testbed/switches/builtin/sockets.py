"""The Unix socket at which a switch, of either kind, listens."""

import os
import socket
from pathlib import Path

_MAX_PATH_BYTES = 107


def claim_socket(address: str) -> Path:
    """The path in `unix:PATH`, cleared of a dead socket. gRPC would replace a live one silently."""
    if not address.startswith("unix:"):
        raise ValueError(f"a switch's address must be unix:PATH, not {address!r}")
    path = Path(address.removeprefix("unix:").removeprefix("//"))
    if len(os.fsencode(path)) > _MAX_PATH_BYTES:
        raise OSError(f"the socket path {path} is longer than {_MAX_PATH_BYTES} bytes")
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == 0:
                raise OSError(f"something is already listening at {path}")
        path.unlink()
    return path
