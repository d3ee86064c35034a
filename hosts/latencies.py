"""How long a composite's operations take, as its clients count them in files that the controller reads.

Each open client maps a file of its own, so counting takes no system call and no lock. A later client goes
on in a file that is free again, so there are only as many as were ever open at once.
"""

import fcntl
import mmap
import os
from array import array
from contextlib import suppress
from itertools import count
from math import log2
from pathlib import Path

from hire.common.files import hand_over

BUCKETS_AN_OCTAVE = 8
BUCKETS = 30 * BUCKETS_AN_OCTAVE
"""From a microsecond to 18 minutes. The first and the last also take what lies beyond."""
TOTAL = BUCKETS
"""A file is 64-bit counters: one for each bucket, and here the sum of all latencies in microseconds."""
_FILE_BYTES = 8 * (BUCKETS + 1)


def bucket_start(bucket: float) -> float:
    """In seconds."""
    return float(2 ** (bucket / BUCKETS_AN_OCTAVE)) / 1e6


class LatencyRecorder:
    """One client's histogram. Where `folder` cannot be written, nobody else sees it."""

    def __init__(self, folder: Path) -> None:
        self._counters = memoryview(bytearray(_FILE_BYTES)).cast("Q")
        with suppress(OSError):
            self._counters = memoryview(_map_a_free_file(folder)).cast("Q")

    def observe(self, seconds: float) -> None:
        microseconds = seconds * 1e6
        bucket = int(log2(microseconds) * BUCKETS_AN_OCTAVE) if microseconds > 1 else 0
        self._counters[bucket if bucket < BUCKETS else BUCKETS - 1] += 1
        self._counters[TOTAL] += round(microseconds)


def _map_a_free_file(folder: Path) -> mmap.mmap:
    """The mapping holds the file's lock for as long as it lives."""
    folder.mkdir(mode=0o700, exist_ok=True)
    hand_over(folder)
    for number in count():
        path = folder / str(number)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with os.fdopen(descriptor, "r+b", buffering=0) as file, suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(descriptor).st_size < _FILE_BYTES:
                # Written, since a full disk would kill a process that touches a hole in a mapping.
                file.write(bytes(_FILE_BYTES))
                hand_over(path)
            return mmap.mmap(descriptor, _FILE_BYTES)
    raise AssertionError


def read_latencies(folder: Path) -> list["array[int]"]:
    """The counters of each file."""
    found = []
    for path in folder.glob("*"):
        with suppress(OSError), path.open("rb") as file:
            if len(content := file.read(_FILE_BYTES)) == _FILE_BYTES:
                found.append(array("Q", content))
    return found
