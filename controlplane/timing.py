"""How quickly the controller notices things."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """The controller's intervals, in seconds."""

    tick: float = 0.25
    """Between link probes, between censuses of the hosts, and between tries to reconnect."""
    grace: float = 2.0
    """How long a machine may be gone before its instances move."""
    audit: float = 3.0
    """Between readings of each switch's entries."""
    longest_retry: float = 8.0
    """The most that a failed installation waits for its next try."""


_STARTED_AT = time.time() - time.monotonic()


def now_ms() -> int:
    """Unix time, which a journal can keep, but which never steps back while this process runs."""
    return int((_STARTED_AT + time.monotonic()) * 1000)
