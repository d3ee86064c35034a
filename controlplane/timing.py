"""How quickly the controller notices things."""

import time
from dataclasses import dataclass

from hire.common.units import parse_duration

GIVE_UP_AFTER = "1h"
"""The default of `Timing.give_up_after`, as `hire up` takes it."""
IDLE_BITS_A_SECOND = 2500
"""A link with less carries hardly more than the controller's probes."""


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
    give_up_after: float = parse_duration(GIVE_UP_AFTER) / 1000
    """How long a composite waits for silent machines that may hold the only copy of its data."""
    stable: float = 30.0
    """How long server tasks or a container must run before their earlier crashes no longer count."""
    linger: float = 10.0
    """How long a request's other containers may run on after one has failed for good."""


_STARTED_AT = time.time() - time.monotonic()


def now_ms() -> int:
    """Unix time, which a journal can keep, but which never steps back while this process runs."""
    return int((_STARTED_AT + time.monotonic()) * 1000)
