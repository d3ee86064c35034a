"""Match-action tables as the data plane sees them. A lookup key is the key's fields as one integer."""

import bisect
import heapq
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from hire.common.types import Json
from hire.testbed.switches.builtin.errors import UnsupportedError
from hire.testbed.switches.builtin.externs import Counter, Meter
from hire.testbed.switches.builtin.layout import Packet, ones, padded

# The JSON's priorities count down from this, and P4Runtime's count up.
MAX_PRIORITY = ones(31)

ActionFunction = Callable[[Packet, Sequence[int]], None]
# For each key field: (low, high) if it is a range, and otherwise (value, mask).
Match = tuple[tuple[int, int], ...]


class CompiledAction(Protocol):
    """What an entry does: an action call, or a member or group of an action profile."""

    def select(self, flow_hash: int) -> "Call": ...


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    run: ActionFunction
    args: tuple[int, ...]

    def select(self, flow_hash: int) -> "Call":
        return self


NO_CALL = Call("", lambda _packet, _args: None, ())


class Handles:
    """Hands out the lowest free number, as BMv2 does. Its choice among equals follows these numbers."""

    def __init__(self) -> None:
        self._free: list[int] = []
        self._issued = 0

    def take(self) -> int:
        if self._free:
            return heapq.heappop(self._free)
        self._issued += 1
        return self._issued - 1

    def release(self, handle: int) -> None:
        heapq.heappush(self._free, handle)


class KeyField(NamedTuple):
    kind: str  # exact, lpm, ternary or range
    width: int
    mask: int  # the bits that the key expression keeps

    @classmethod
    def from_json(cls, key: Json, width: int) -> "KeyField":
        kind = {"valid": "exact", "optional": "ternary"}.get(key["match_type"], key["match_type"])
        if kind not in ("exact", "lpm", "ternary", "range"):
            raise UnsupportedError("match kind", kind)
        return cls(kind, width, int(key["mask"], 16) if key.get("mask") else ones(width))

    def prefix_mask(self, length: int) -> int:
        """BMv2 counts a prefix from the top of the first byte, even if the field starts further down."""
        return ones(length) << padded(self.width) - length

    def constant_match(self, spec: Json) -> tuple[int, int]:
        def number(name: str) -> int:
            given = spec[name]
            return (int(given, 16) if isinstance(given, str) else int(given)) & ones(self.width)

        if self.kind == "range":
            return number("start"), number("end")
        if "prefix_length" in spec:
            mask = self.prefix_mask(spec["prefix_length"])
        else:
            mask = number("mask") if "mask" in spec else ones(self.width)
        return number("key") & mask & self.mask, mask


@dataclass(frozen=True)
class TableSpec:
    name: str
    key: Sequence[KeyField]
    size: int
    actions: Mapping[str, int]  # the JSON's id for each name
    meter_unit: str | None
    default: Json | None
    entries: Sequence[Json]

    @property
    def has_priorities(self) -> bool:
        return any(key.kind in ("ternary", "range") for key in self.key)


@dataclass(slots=True, eq=False)
class MatchEntry:
    match: Match
    priority: int
    action: CompiledAction
    meter: Meter | None = None
    counter: Counter = field(default_factory=Counter)
    last_hit_ns: int = field(default_factory=time.monotonic_ns)
    idle_timeout_ns: int = 0
    metadata: bytes = b""
    controller_metadata: int = 0
    handle: int = 0


class _Pattern(NamedTuple):
    value: int
    mask: int
    ranges: Sequence[tuple[int, int, int]]  # mask, low and high, all at the field's place in the key


class _PrefixIndex:
    """A dictionary for each prefix length in use, longest first. An exact table has just one."""

    def __init__(self) -> None:
        self._by_mask: dict[int, dict[int, MatchEntry]] = {}

    def add(self, pattern: _Pattern, entry: MatchEntry) -> None:
        if pattern.mask not in self._by_mask:
            self._by_mask = dict(sorted([*self._by_mask.items(), (pattern.mask, {})], reverse=True))
        self._by_mask[pattern.mask][pattern.value] = entry

    def remove(self, pattern: _Pattern, entry: MatchEntry) -> None:
        entries = self._by_mask[pattern.mask]
        del entries[pattern.value]
        if not entries:
            del self._by_mask[pattern.mask]

    def look_up(self, key: int) -> MatchEntry | None:
        for mask, entries in self._by_mask.items():
            if entry := entries.get(key & mask):
                return entry
        return None


class _PriorityIndex:
    """A list that is searched from the highest priority down."""

    def __init__(self) -> None:
        self._rows: list[tuple[tuple[int, int], _Pattern, MatchEntry]] = []

    def add(self, pattern: _Pattern, entry: MatchEntry) -> None:
        bisect.insort(self._rows, ((-entry.priority, entry.handle), pattern, entry))

    def remove(self, pattern: _Pattern, entry: MatchEntry) -> None:
        del self._rows[bisect.bisect_left(self._rows, ((-entry.priority, entry.handle),))]

    def look_up(self, key: int) -> MatchEntry | None:
        for _, (value, mask, ranges), entry in self._rows:
            if key & mask == value and all(low <= key & bits <= high for bits, low, high in ranges):
                return entry
        return None


class MatchTable:
    """One table's entries, indexed for lookup."""

    def __init__(self, spec: TableSpec) -> None:
        self.spec = spec
        self.entries: dict[tuple[Match, int], MatchEntry] = {}
        self.default = self.initial_default = NO_CALL
        self._handles = Handles()
        self._meters: dict[int, Meter] = {}
        self._index = _PriorityIndex() if spec.has_priorities else _PrefixIndex()
        self.look_up = self._index.look_up

    def fill(self, call: Callable[[Json], Call]) -> None:
        """Install the default action and the entries that the program itself gives."""
        if self.spec.default is not None:
            self.default = self.initial_default = call(self.spec.default)
        for spec in self.spec.entries:
            match = tuple(k.constant_match(m) for k, m in zip(self.spec.key, spec["match_key"], strict=True))
            priority = MAX_PRIORITY - int(spec["priority"]) if self.spec.has_priorities else 0
            if (match, priority) in self.entries:
                raise ValueError(f"table {self.spec.name} has the same entry twice")
            self.add(MatchEntry(match, priority, call(spec["action_entry"])))

    def add(self, entry: MatchEntry) -> None:
        entry.handle = self._handles.take()
        if self.spec.meter_unit:
            # On BMv2 a direct meter belongs to the slot, so it keeps the rates of a deleted entry.
            entry.meter = self._meters.setdefault(entry.handle, Meter(self.spec.meter_unit))
        self.entries[entry.match, entry.priority] = entry
        self._index.add(self._pattern(entry.match), entry)

    def remove(self, entry: MatchEntry) -> None:
        del self.entries[entry.match, entry.priority]
        self._index.remove(self._pattern(entry.match), entry)
        self._handles.release(entry.handle)

    def _pattern(self, match: Match) -> _Pattern:
        value = mask = shift = 0
        ranges = []
        for key, (first, second) in zip(reversed(self.spec.key), reversed(match), strict=True):
            if key.kind == "range":
                ranges.append((ones(key.width) << shift, first << shift, second << shift))
            else:
                value |= first << shift
                mask |= second << shift
            shift += padded(key.width)
        return _Pattern(value, mask, ranges)
