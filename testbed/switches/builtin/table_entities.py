"""One table over P4Runtime: its entries, its default entry, and their direct counters and meters.

The checks come in BMv2's order, since that decides the code when an update is wrong in several ways.
"""

import time
from collections.abc import Iterable, Iterator

from finsy.proto import p4i, p4r
from grpc import StatusCode

from hire.testbed.switches.builtin import cell_entities as cells
from hire.testbed.switches.builtin.errors import Refusal, already_exists, invalid, not_found, target_error
from hire.testbed.switches.builtin.externs import Counter, Meter
from hire.testbed.switches.builtin.matches import MatchCodec
from hire.testbed.switches.builtin.profiles import ActionProfile, encode_reference
from hire.testbed.switches.builtin.schema import INSERT, MODIFY, ActionCodec, check_update_type
from hire.testbed.switches.builtin.tables import NO_CALL, Call, CompiledAction, Match, MatchEntry, MatchTable


class TableEntities:
    """One table, as P4Runtime reads and writes it."""

    def __init__(
        self,
        info: p4i.Table,
        p4info: p4i.P4Info,
        table: MatchTable,
        codec: ActionCodec,
        profile: ActionProfile | None,
    ) -> None:
        self._info = info
        self._table = table
        self._codec = codec
        self._profile = profile
        self._keys = MatchCodec(info, table.spec)
        self._actions = codec.resolve(info)
        self._scopes = {reference.id: reference.scope for reference in info.action_refs}
        self._counter_spec = next(
            (c.spec for c in p4info.direct_counters if c.preamble.id in info.direct_resource_ids), None
        )
        self._default_metadata = (b"", 0)
        self._notified_ns: dict[MatchEntry, int] = {}
        # BMv2 lets no entry of a table change once the program lists some, and finds none of them by key.
        self.is_fixed = bool(table.spec.entries)
        self.ages = info.idle_timeout_behavior == p4i.Table.NOTIFY_CONTROL

    @property
    def has_new_default(self) -> bool:
        return self._table.default is not self._table.initial_default

    def write(self, kind: int, message: p4r.TableEntry) -> None:
        if message.HasField("time_since_last_hit"):
            raise invalid("time_since_last_hit cannot be written")
        check_update_type(kind)
        if message.is_default_action:
            if kind != MODIFY:
                raise invalid("the default entry can only be modified")
            self._set_default(message)
        elif kind in (INSERT, MODIFY):
            self._put(kind, message)
        else:
            entry = self._existing(self._keys.decode(message))
            self._table.remove(entry)
            self._release(entry.action)

    def _existing(self, identity: tuple[Match, int]) -> MatchEntry:
        if self.is_fixed or identity not in self._table.entries:
            raise not_found(f"{self._table.spec.name} has no such entry")
        return self._table.entries[identity]

    def _put(self, kind: int, message: p4r.TableEntry) -> None:
        if not message.HasField("action"):
            raise invalid("the entry has no action")
        identity = self._keys.decode(message)
        action = self._acquire(message)
        try:
            self._check_extras(message)
            entry = self._existing(identity) if kind == MODIFY else self._new_entry(identity)
            cells.check_rate_order(cells.decode_rates(message.meter_config))
            if self._profile:
                self._profile.check_usable(action)
        except Refusal:
            self._release(action)
            raise
        self._release(entry.action)
        entry.action = action
        if kind == INSERT:
            self._table.add(entry)
        self._set_extras(entry, message)

    def _new_entry(self, identity: tuple[Match, int]) -> MatchEntry:
        spec = self._table.spec
        if self.is_fixed or not spec.key:
            raise target_error(f"{spec.name} has no key, or its entries are constant")
        if identity in self._table.entries:
            raise already_exists(f"{spec.name} has this entry already; MODIFY changes it")
        if len(self._table.entries) >= spec.size:
            raise target_error(
                f"{spec.name} is full, with {spec.size} entries", StatusCode.RESOURCE_EXHAUSTED
            )
        return MatchEntry(*identity, NO_CALL)

    def _acquire(self, message: p4r.TableEntry) -> CompiledAction:
        return self._profile.acquire(message.action) if self._profile else self._call(message)

    def _release(self, action: CompiledAction) -> None:
        if self._profile:
            self._profile.release(action)

    def _call(self, message: p4r.TableEntry) -> Call:
        if not message.action.HasField("action"):
            raise invalid(f"{self._table.spec.name} has no action profile, and takes a plain action")
        barred = p4i.ActionRef.TABLE_ONLY if message.is_default_action else p4i.ActionRef.DEFAULT_ONLY
        if self._scopes.get(message.action.action.action_id) == barred:
            raise Refusal(StatusCode.PERMISSION_DENIED, f"the action is {p4i.ActionRef.Scope.Name(barred)}")
        return self._codec.decode(message.action.action, self._actions)

    def _check_extras(self, message: p4r.TableEntry) -> None:
        if message.HasField("meter_config"):
            self._need_meters()
            cells.decode_rates(message.meter_config)
        if message.HasField("counter_data"):
            self._need_counters()
        if message.idle_timeout_ns < 0 or (message.idle_timeout_ns and not self.ages):
            raise invalid("idle_timeout_ns must be positive, and only for a table that supports it")

    def _set_extras(self, entry: MatchEntry, message: p4r.TableEntry) -> None:
        entry.metadata, entry.controller_metadata = message.metadata, message.controller_metadata
        entry.idle_timeout_ns, entry.last_hit_ns = message.idle_timeout_ns, time.monotonic_ns()
        if message.HasField("counter_data"):
            entry.counter = Counter()
            cells.set_counter(entry.counter, message.counter_data, self._need_counters())
        if message.HasField("meter_config"):
            _meter(entry).configure(cells.decode_rates(message.meter_config))

    def _set_default(self, message: p4r.TableEntry) -> None:
        _check_default_key(message)
        if self._profile:
            raise invalid("a table with an action profile has no default entry to change")
        if self._info.const_default_action_id:
            raise Refusal(StatusCode.PERMISSION_DENIED, "the table's default action is constant")
        given = message.HasField("action")
        call = self._call(message) if given else self._table.initial_default
        self._check_extras(message)
        self._table.default = call
        self._default_metadata = (message.metadata, message.controller_metadata) if given else (b"", 0)

    def read(self, wanted: p4r.TableEntry) -> Iterator[p4r.TableEntry]:
        if wanted.HasField("time_since_last_hit") and (wanted.is_default_action or not self.ages):
            raise invalid("only entries of a table with idle timeout have a time_since_last_hit")
        if wanted.is_default_action:
            yield self._describe_default()
            return
        entries: Iterable[MatchEntry] = self._table.entries.values()
        if wanted.match:
            found = self._table.entries.get(self._keys.decode(wanted))
            entries = [found] if found else []
        for entry in entries:
            yield self._describe(entry, wanted)

    def _key(self, entry: MatchEntry) -> p4r.TableEntry:
        message = p4r.TableEntry(table_id=self._info.preamble.id)
        self._keys.encode(entry, message)
        return message

    def _tagged_key(self, entry: MatchEntry) -> p4r.TableEntry:
        message = self._key(entry)
        message.controller_metadata = entry.controller_metadata
        message.idle_timeout_ns = entry.idle_timeout_ns
        return message

    def _describe(self, entry: MatchEntry, wanted: p4r.TableEntry) -> p4r.TableEntry:
        message = self._tagged_key(entry)
        message.metadata = entry.metadata
        if isinstance(entry.action, Call):
            self._codec.encode(entry.action, message.action.action)
        else:
            encode_reference(entry.action, message.action)
        if wanted.HasField("counter_data") and self._counter_spec is not None:
            message.counter_data.CopyFrom(cells.counter_data(entry.counter))
        if wanted.HasField("meter_config") and entry.meter and (config := cells.meter_config(entry.meter)):
            message.meter_config.CopyFrom(config)
        if wanted.HasField("time_since_last_hit"):
            idle_ns = time.monotonic_ns() - entry.last_hit_ns
            message.time_since_last_hit.elapsed_ns = min(idle_ns, entry.idle_timeout_ns)
        return message

    def _describe_default(self) -> p4r.TableEntry:
        message = p4r.TableEntry(table_id=self._info.preamble.id, is_default_action=True)
        message.metadata, message.controller_metadata = self._default_metadata
        self._codec.encode(self._table.default, message.action.action)
        return message

    def idle_entries(self) -> list[p4r.TableEntry]:
        """Entries whose timeout has passed. One that stays idle is reported again after each timeout."""
        now, notified, idle = time.monotonic_ns(), {}, []
        for entry in self._table.entries.values():
            notified[entry] = self._notified_ns.get(entry, 0)
            if 0 < entry.idle_timeout_ns <= now - max(entry.last_hit_ns, notified[entry]):
                notified[entry] = now
                idle.append(self._tagged_key(entry))
        self._notified_ns = notified
        return idle

    def _need_counters(self) -> p4i.CounterSpec:
        if self._counter_spec is None:
            raise invalid(f"{self._table.spec.name} has no direct counter")
        return self._counter_spec

    def _need_meters(self) -> None:
        if not self._table.spec.meter_unit:
            raise invalid(f"{self._table.spec.name} has no direct meter")

    def _owner(self, key: p4r.TableEntry) -> MatchEntry | None:
        """The entry whose direct counter or meter is meant, or None for the default entry."""
        if key.is_default_action:
            _check_default_key(key)
            return None
        identity = self._keys.decode(key)
        if self.is_fixed or identity not in self._table.entries:
            raise invalid(f"{self._table.spec.name} has no such entry")
        return self._table.entries[identity]

    def _owners(self, key: p4r.TableEntry) -> list[tuple[p4r.TableEntry, MatchEntry]]:
        if key.match or key.is_default_action:
            return [(key, _not_default(self._owner(key)))]
        return [(self._key(entry), entry) for entry in self._table.entries.values()]

    def write_counter(self, kind: int, message: p4r.DirectCounterEntry) -> None:
        entry, spec = self._owner(message.table_entry), self._need_counters()
        data = cells.written_counter(kind, message.data)
        cells.set_counter(_not_default(entry).counter, data, spec)

    def write_meter(self, kind: int, message: p4r.DirectMeterEntry) -> None:
        entry = self._owner(message.table_entry)
        self._need_meters()
        rates = cells.written_rates(kind, message)
        _meter(_not_default(entry)).configure(rates)

    def read_counters(self, wanted: p4r.DirectCounterEntry) -> Iterator[p4r.DirectCounterEntry]:
        self._need_counters()
        for key, entry in self._owners(wanted.table_entry):
            yield p4r.DirectCounterEntry(table_entry=key, data=cells.counter_data(entry.counter))

    def read_meters(self, wanted: p4r.DirectMeterEntry) -> Iterator[p4r.DirectMeterEntry]:
        self._need_meters()
        for key, entry in self._owners(wanted.table_entry):
            yield p4r.DirectMeterEntry(table_entry=key, config=cells.meter_config(_meter(entry)))


def _check_default_key(message: p4r.TableEntry) -> None:
    if message.match or message.priority:
        raise invalid("the default entry has neither a key nor a priority")


def _not_default(entry: MatchEntry | None) -> MatchEntry:
    if entry is None:
        raise target_error("the default entry has no direct counter or meter")
    return entry


def _meter(entry: MatchEntry) -> Meter:
    assert entry.meter is not None
    return entry.meter
