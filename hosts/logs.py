"""A container's output on disk, of which only the end is kept.

The output is a stream of records, each a line of JSON: `[Unix time in milliseconds, whole lines of text]`.
It is cut into segments, each a file that is named for its offset in the stream.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

SEGMENTS_KEPT = 2
SEGMENT_S = 0.05
"""The least time that filling a segment takes, so that endless output occupies neither a core nor a disk."""


class Excerpt(NamedTuple):
    """What a log holds from some offset on."""

    records: list[tuple[int, str]]
    dropped_bytes: int
    """Between that offset and the first record."""
    end: int
    """The offset to go on from."""


def _segments(folder: Path) -> list[int]:
    return sorted(int(path.name) for path in folder.glob("*") if path.name.isdecimal())


class ContainerLog:
    """Appends to the log in `folder`, after whatever earlier runs of the container left there."""

    def __init__(self, folder: Path, segment_bytes: int) -> None:
        self._folder = folder
        self._segment_bytes = segment_bytes
        self._start = max(_segments(folder), default=0)
        self._started_at = time.monotonic()

    def append(self, lines: bytes) -> None:
        """A full disk loses the output, and does not stop the container."""
        record = json.dumps([time.time_ns() // 10**6, lines.decode(errors="replace")], ensure_ascii=False)
        with suppress(OSError):
            self._write(record.encode() + b"\n")

    def _write(self, record: bytes) -> None:
        path = self._folder / str(self._start)
        size = path.stat().st_size if path.exists() else 0
        if size and size + len(record) > self._segment_bytes:
            time.sleep(max(self._started_at + SEGMENT_S - time.monotonic(), 0))
            self._start, self._started_at = self._start + size, time.monotonic()
            for start in _segments(self._folder)[: 1 - SEGMENTS_KEPT]:
                (self._folder / str(start)).unlink()
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with os.fdopen(os.open(self._folder / str(self._start), flags, 0o600), "ab") as file:
            file.write(record)


def read_log(folder: Path, offset: int) -> Excerpt:
    """Safe while the container writes."""
    records: list[tuple[int, str]] = []
    dropped = 0
    for start in _segments(folder):
        with suppress(FileNotFoundError), (folder / str(start)).open("rb") as file:
            if start > offset and records:  # it was written on after we had read the segment before
                break
            dropped, offset = dropped + max(start - offset, 0), max(start, offset)
            file.seek(offset - start)
            whole, newline, _ = file.read().rpartition(b"\n")
            offset += len(whole + newline)
            for line in whole.split(b"\n"):
                with suppress(ValueError, TypeError):  # a record that a full disk cut short
                    at, text = json.loads(line)
                    records.append((int(at), str(text)))
    return Excerpt(records, dropped, offset)
