"""What the controller has acknowledged, in SQLite. docs/recovery.md gives the format."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from hire.common.errors import HireError
from hire.common.files import make_private
from hire.controlplane.lifecycle.instances import Instance
from hire.controlplane.lifecycle.outages import Crashes
from hire.scheduler.requests.expansion import Assignment

JOURNAL_VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE requests (position INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, record TEXT NOT NULL);
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {JOURNAL_VERSION};
COMMIT;
"""


class JournalError(HireError):
    """Nothing was written."""


@dataclass(frozen=True)
class JournalRecord:
    """One request as the journal has it. The mappings are by composite."""

    request: Mapping[str, Any]
    assignments: Mapping[str, Assignment] = field(default_factory=dict)
    notes: Mapping[str, str] = field(default_factory=dict)
    instances: Mapping[str, Instance] = field(default_factory=dict)
    wiped: Mapping[str, list[int]] = field(default_factory=dict)
    carried: Mapping[str, Mapping[str, list[str]]] = field(default_factory=dict)
    """Data that has left one instance and not yet reached the next."""
    lost: list[str] = field(default_factory=list)
    live_at: int | None = None
    waiting_since: Mapping[str, int] = field(default_factory=dict)
    """When its wait for its data began, in Unix milliseconds. 0 if the operator has given that up."""
    crashes: Mapping[str, Crashes] = field(default_factory=dict)


_RECORD = TypeAdapter(JournalRecord)


class Journal:
    """The durable record of requests and settings. With no path it lives in memory."""

    def __init__(self, path: Path | None = None) -> None:
        self._name = str(path or ":memory:")
        if path:
            # SQLite gives its other files the owner and mode of this one. It holds the instances' tokens.
            path.touch()
            make_private(path)
        self.database = sqlite3.connect(self._name, isolation_level=None)
        try:
            with self._errors("opened"):
                version = self.database.execute("PRAGMA user_version").fetchone()[0]
                if version > JOURNAL_VERSION:
                    raise JournalError(
                        f"{path} has format {version}, and this HIRE reads up to {JOURNAL_VERSION}"
                    )
                self.database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
                if not version:
                    self.database.executescript(_SCHEMA)
        except JournalError:
            self.database.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def requests(self) -> dict[str, JournalRecord]:
        """In the order of their arrival."""
        with self._errors("read"):
            rows = self.database.execute("SELECT name, record FROM requests ORDER BY position").fetchall()
        return {name: _RECORD.validate_json(record) for name, record in rows}

    def save(self, name: str, record: JournalRecord) -> None:
        self._write(
            "INSERT INTO requests (name, record) VALUES (?, ?)"
            " ON CONFLICT (name) DO UPDATE SET record = excluded.record",
            name,
            _RECORD.dump_json(record).decode(),
        )

    def forget(self, name: str) -> None:
        self._write("DELETE FROM requests WHERE name = ?", name)

    def setting(self, name: str) -> Any:
        with self._errors("read"):
            row = self.database.execute("SELECT value FROM settings WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else None

    def set(self, name: str, value: object) -> None:
        self._write("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, json.dumps(value))

    def _write(self, statement: str, *values: str) -> None:
        with self._errors("written"):
            self.database.execute(statement, values)

    @contextmanager
    def _errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise JournalError(f"the journal {self._name} cannot be {verb}: {error}") from None
