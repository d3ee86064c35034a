"""A composite's keys and values on their way from one instance to the next. Standard library only."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

from hire.p4src.wire import MAX_PROBES, Record, newer, spread

REMEMBERED_CLIENTS = 65_536
"""How many clients' last writes are known. Those that wrote longest ago are forgotten."""


def as_text(records: Iterable[Record]) -> list[str]:
    return [record.pack().hex() for record in records]


def from_text(records: Iterable[str]) -> tuple[Record, ...]:
    return tuple(Record.unpack(bytes.fromhex(record)) for record in records)


class Snapshot(NamedTuple):
    """The data of one instance, in a form that any flavor can load."""

    records: tuple[Record, ...] = ()
    """One for each key. `extra` is the request that wrote it."""
    outcomes: tuple[Record, ...] = ()
    """How each client's last write ended, so that a repeat is not applied. `flags` is its status."""
    chunks: tuple[Record, ...] = ()
    """The parts of values that no record holds, each named by its `key` and `value`."""
    position: int = 0
    """For a replica, how many entries of the log it has applied."""

    def as_json(self) -> dict[str, Any]:
        rest = {"chunks": as_text(self.chunks), "position": self.position}
        held = {"records": as_text(self.records), "outcomes": as_text(self.outcomes)}
        return held | {name: part for name, part in rest.items() if part}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        records, outcomes, chunks = map(
            from_text, (data["records"], data["outcomes"], data.get("chunks", ()))
        )
        return cls(records, outcomes, chunks, data.get("position", 0))

    def after(self, outcomes: Iterable[Record]) -> Self:
        """With these earlier outcomes too, of the clients that have not written since."""
        both = merge([Snapshot((), tuple(outcomes)), Snapshot((), self.outcomes)])
        return self._replace(outcomes=both.outcomes[-REMEMBERED_CLIENTS:])


def merge(snapshots: Iterable[Snapshot]) -> Snapshot:
    """The newest record of each key and outcome of each client: shards differ, and replicas may lag.

    A replica that is behind in the log is left out: it may hold a key that the others have deleted.
    """
    snapshots = list(snapshots)
    furthest = max((snapshot.position for snapshot in snapshots), default=0)
    chunks: dict[bytes, Record] = {}
    records: dict[bytes, Record] = {}
    outcomes: dict[int, Record] = {}
    for snapshot in (snapshot for snapshot in snapshots if snapshot.position == furthest):
        chunks |= {chunk.key + chunk.value: chunk for chunk in snapshot.chunks}
        for record in snapshot.records:
            if record.key not in records or newer(record.version, records[record.key].version):
                records[record.key] = record
        for outcome in snapshot.outcomes:
            client = outcome.extra >> 32
            if client not in outcomes or newer(outcome.extra, outcomes[client].extra):
                outcomes.pop(client, None)
                outcomes[client] = outcome
    return Snapshot(tuple(records.values()), tuple(outcomes.values()), tuple(chunks.values()))


def in_slots(records: Iterable[Record], slots: int) -> dict[int, Record] | None:
    """Records by slot, hashed with linear probing, or None if one would need MAX_PROBES probes.

    Of two keys, the one that is further from its own slot stays, so this succeeds whenever any order would.
    """
    table: dict[int, tuple[int, Record]] = {}
    for record in records:
        slot, probes = spread(record.key).slot % slots, 0
        while slot in table:
            if table[slot][0] < probes:
                (probes, record), table[slot] = table[slot], (probes, record)
            slot, probes = (slot + 1) % slots, probes + 1
            if probes >= MAX_PROBES or len(table) == slots:
                return None
        table[slot] = probes, record
    return {slot: record for slot, (_, record) in table.items()}
