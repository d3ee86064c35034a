"""What the controller has acknowledged, in SQLite. docs/recovery.md gives the format."""

import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from hire.common.documents import fold
from hire.common.errors import HireError
from hire.common.files import make_private, write_private
from hire.common.types import Json
from hire.controlplane.lifecycle.containers import ContainersRecord
from hire.controlplane.lifecycle.instances import Endpoint, Instance
from hire.controlplane.lifecycle.outages import Crashes
from hire.scheduler.live.reasons import Reasons
from hire.scheduler.live.state import MoveRecord
from hire.scheduler.requests.expansion import Assignment

JOURNAL_ENDINGS = ("", "-wal", "-shm", "-mark")
"""Of the names of a journal's files."""
_MIGRATIONS = (
    """CREATE TABLE requests (position INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, record TEXT NOT NULL);
    CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);""",
    "CREATE TABLE history (position INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, status TEXT NOT NULL);",
)
"""Step n takes a journal from format n to n + 1. Format 0 is an empty file."""
JOURNAL_VERSION = len(_MIGRATIONS)
_FORGET = "DELETE FROM requests WHERE CAST(name AS BLOB) = ?"
_SET = "INSERT OR REPLACE INTO settings VALUES (?, ?)"


class JournalError(HireError):
    """Nothing was written."""


@dataclass(frozen=True)
class JournalRecord:
    """One request as the journal has it. The mappings are by composite."""

    request: Mapping[str, Any]
    assignments: Mapping[str, Assignment] = field(default_factory=dict)
    notes: Mapping[str, str] = field(default_factory=dict)
    reasons: Mapping[str, Reasons] = field(default_factory=dict)
    instances: Mapping[str, Instance] = field(default_factory=dict)
    wiped: Mapping[str, list[int]] = field(default_factory=dict)
    carried: Mapping[str, Mapping[str, list[str]]] = field(default_factory=dict)
    """Data that has left one instance and not yet reached the next."""
    lost: list[str] = field(default_factory=list)
    live_at: int | None = None
    waiting_since: Mapping[str, int] = field(default_factory=dict)
    """When its wait for its data began, in Unix milliseconds. 0 if the operator has given that up."""
    crashes: Mapping[str, Crashes] = field(default_factory=dict)
    containers: ContainersRecord | None = None
    moves: list[MoveRecord] = field(default_factory=list)
    leaving: list[str] = field(default_factory=list)
    """The composites that have been moved, and whose instance is still the one from before."""
    seats: Mapping[str, tuple[Endpoint, ...]] = field(default_factory=dict)
    """The ports that workers hold between two instances."""


_RECORD = TypeAdapter(JournalRecord)


def _is_record(name: str, text: bytes) -> bool:
    try:
        record = _RECORD.validate_json(text)
    except ValidationError:
        return False
    written = [str(value) for key, value in record.request.items() if fold(key) == "name"]
    return written == [name] and record.instances.keys() <= record.wiped.keys()


class Journal:
    """The durable record of requests and settings. With no path it lives in memory.

    SQLite silently drops a damaged end of its log. So changes are counted, and after each the count is copied
    to a file beside the database, which is therefore never ahead of a database that is whole.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.name = str(path or ":memory:")
        self._mark = Path(f"{path}-mark") if path else None
        marked = self._marked() if path and path.exists() else 0
        with self._errors("opened"):
            if path:
                # SQLite gives its other files the owner and mode of this one. It holds the instances' tokens.
                path.touch()
                make_private(path)
            self.database = sqlite3.connect(self.name, isolation_level=None)
        try:
            with self._errors("opened"):
                version = self.database.execute("PRAGMA user_version").fetchone()[0]
                if version > JOURNAL_VERSION:
                    raise JournalError(
                        f"{path} has format {version}, and this HIRE reads up to {JOURNAL_VERSION}"
                    )
                self.database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
                if steps := "".join(_MIGRATIONS[version:]):
                    self.database.executescript(
                        f"BEGIN; {steps} PRAGMA user_version = {JOURNAL_VERSION}; COMMIT;"
                    )
                self._changes = int(self.setting("changes") or 0)
                self.lost_changes = max(marked - self._changes, 0)
                """How many acknowledged changes the database no longer had when it was opened."""
        except JournalError:
            self.database.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def requests(self, skipping: Collection[str] = ()) -> dict[str, JournalRecord]:
        """In the order of their arrival."""
        with self._errors("read"):
            return {name: _RECORD.validate_json(text) for name, text in self._rows() if name not in skipping}

    def damaged(self) -> list[str]:
        """The requests whose records cannot be read."""
        return [name for name, text in self._rows() if not _is_record(name, text)]

    def save(self, name: str, record: JournalRecord) -> None:
        self.save_all({name: record})

    def save_all(self, records: Mapping[str, JournalRecord]) -> None:
        """All of them or none."""
        with self._change():
            self.database.executemany(
                "INSERT INTO requests (name, record) VALUES (?, ?)"
                " ON CONFLICT (name) DO UPDATE SET record = excluded.record",
                [(name, _RECORD.dump_json(record).decode()) for name, record in records.items()],
            )

    def forget(self, name: str) -> None:
        with self._change():
            self.database.execute(_FORGET, (name.encode(errors="surrogateescape"),))

    def history(self) -> dict[str, Json]:
        """The last status of each request that has ended, oldest first. One that is damaged is left out."""
        with self._errors("read"):
            query = "SELECT name, status FROM history WHERE json_valid(status) ORDER BY position"
            return {name: json.loads(status) for name, status in self.database.execute(query)}

    def retire(self, name: str, status: Json) -> None:
        """Moves a request to the history."""
        with self._change():
            self.database.execute(_FORGET, (name.encode(),))
            self.database.execute(
                "INSERT OR REPLACE INTO history (name, status) VALUES (?, ?)", (name, json.dumps(status))
            )

    def forget_history(self, name: str) -> None:
        with self._change():
            self.database.execute("DELETE FROM history WHERE name = ?", (name,))

    def setting(self, name: str) -> Any:
        with self._errors("read"):
            row = self.database.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
            return json.loads(row[0]) if row else None

    def set(self, name: str, value: object) -> None:
        with self._change():
            self.database.execute(_SET, (name, json.dumps(value)))

    def _rows(self) -> list[tuple[str, bytes]]:
        with self._errors("read"):
            query = "SELECT CAST(name AS BLOB), CAST(record AS BLOB) FROM requests ORDER BY position"
            rows = self.database.execute(query).fetchall()
        return [(name.decode(errors="surrogateescape"), text) for name, text in rows]

    @contextmanager
    def _change(self) -> Iterator[None]:
        """One transaction, which is counted."""
        with self._errors("written"), self.database:
            self.database.execute("BEGIN")
            yield
            self.database.execute(_SET, ("changes", str(self._changes + 1)))
        self._changes += 1
        if self._mark:
            with suppress(OSError):  # a mark that lags is harmless
                write_private(self._mark, str(self._changes))

    def _marked(self) -> int:
        with suppress(OSError, ValueError):
            return int(self._mark.read_bytes()) if self._mark else 0
        return 0

    @contextmanager
    def _errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError) as error:
            raise JournalError(f"the journal {self.name} cannot be {verb}: {error}") from None
