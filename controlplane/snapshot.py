"""A composite's keys and values on their way from one instance to the next. Standard library only."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from hire.p4src.wire import RECORD, Record, newer


class Snapshot(NamedTuple):
    records: tuple[Record, ...] = ()
    """One for each key. `extra` is the request that wrote it."""
    outcomes: tuple[Record, ...] = ()
    """How each client's last write ended, so that a repeat is not applied. `flags` is its status."""

    def as_json(self) -> dict[str, list[str]]:
        return {name: [RECORD.pack(*r).hex() for r in part] for name, part in self._asdict().items()}

    @classmethod
    def from_json(cls, data: Mapping[str, list[str]]) -> Self:
        return cls(
            *(tuple(Record(*RECORD.unpack(bytes.fromhex(r))) for r in data[name]) for name in cls._fields)
        )


def merge(snapshots: Iterable[Snapshot]) -> Snapshot:
    """Shards hold different keys, and replicas may lag: the newest of everything."""
    records: dict[bytes, Record] = {}
    outcomes: dict[int, Record] = {}
    for snapshot in snapshots:
        for record in snapshot.records:
            if record.key not in records or newer(record.version, records[record.key].version):
                records[record.key] = record
        for outcome in snapshot.outcomes:
            client = outcome.extra >> 32
            if client not in outcomes or newer(outcome.extra, outcomes[client].extra):
                outcomes[client] = outcome
    return Snapshot(tuple(records.values()), tuple(outcomes.values()))
