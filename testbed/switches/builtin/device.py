"""A running pipeline config: the data plane, and every entity that P4Runtime sees in it."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from finsy.proto import p4r
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from hire.testbed.switches.builtin.cell_entities import CellEntities
from hire.testbed.switches.builtin.errors import Refusal, invalid, target_error, unimplemented
from hire.testbed.switches.builtin.hooks import NO_HOOKS, Hooks
from hire.testbed.switches.builtin.profiles import ActionProfile
from hire.testbed.switches.builtin.program import ControlPipeline, load_program, reading_json
from hire.testbed.switches.builtin.recording import RecordingV1Model
from hire.testbed.switches.builtin.replication import ReplicationEntities
from hire.testbed.switches.builtin.schema import (
    INSERT,
    MODIFY,
    ActionCodec,
    by_id,
    find,
    removed_tables,
    select,
)
from hire.testbed.switches.builtin.streams import ControllerHeader, DigestEntities, Notify
from hire.testbed.switches.builtin.table_entities import TableEntities
from hire.testbed.switches.builtin.v1model import V1Model

_IDLE_SWEEP_S = 0.1
_LEGACY_DEVICE_DATA_FIELD = 3


def _program_json(device_config: bytes) -> bytes:
    """Older clients, the P4 tutorials among them, wrap the JSON in a p4.tmp.P4DeviceConfig message."""
    with suppress(DecodeError):
        fields: Any = UnknownFieldSet(Empty.FromString(device_config))
        for field in fields:
            if field.field_number == _LEGACY_DEVICE_DATA_FIELD and isinstance(field.data, bytes):
                return field.data
    return device_config


def _unserved(name: str | None) -> Refusal:
    if name in ("register_entry", "value_set_entry"):
        return unimplemented(f"a {name} can be neither read nor written, as on BMv2")
    return target_error("the entity is empty, or of a kind that the switch does not serve")


class Device:
    """One committed or saved pipeline config, which dispatches P4Runtime's reads and writes by entity."""

    @reading_json()
    def __init__(self, config: p4r.ForwardingPipelineConfig, notify: Notify, hooks: Hooks = NO_HOOKS) -> None:
        self.config = config
        self._notify = notify
        p4info = config.p4info
        program = load_program(_program_json(config.p4_device_config), hooks.recorder is not None)
        pipeline = ControlPipeline(program, hooks.log)
        self.registers = pipeline.registers
        self.removed_tables = removed_tables(p4info, pipeline)
        tables = {
            p4_id: info for p4_id, info in by_id(p4info.tables).items() if p4_id not in self.removed_tables
        }
        codec = ActionCodec(p4info, pipeline)
        self._profiles = {}
        for p4_id, profile in by_id(p4info.action_profiles).items():
            users = [table for table in tables.values() if table.implementation_id == p4_id]
            actions = {key: action for table in users for key, action in codec.resolve(table).items()}
            self._profiles[p4_id] = ActionProfile(profile, codec, actions)
        self._tables = {
            p4_id: TableEntities(
                info,
                p4info,
                pipeline.tables[info.preamble.name],
                codec,
                self._profiles.get(info.implementation_id),
            )
            for p4_id, info in tables.items()
        }
        self._cells = CellEntities(p4info, pipeline)
        self._replication = ReplicationEntities()
        self.digests = DigestEntities(p4info, pipeline.program, notify)
        self.packet_in = ControllerHeader(p4info, "packet_in")
        self.packet_out = ControllerHeader(p4info, "packet_out")
        model = RecordingV1Model if hooks.recorder else V1Model
        self.process = model(pipeline, self._replication.replication, self.digests.add, hooks).process
        self._sweep: asyncio.TimerHandle | None = None

    def start(self) -> None:
        if any(table.ages for table in self._tables.values()):
            self._report_idle_entries()

    def close(self) -> None:
        self.digests.close()
        if self._sweep is not None:
            self._sweep.cancel()

    def _report_idle_entries(self) -> None:
        self._sweep = asyncio.get_running_loop().call_later(_IDLE_SWEEP_S, self._report_idle_entries)
        if idle := [entry for table in self._tables.values() if table.ages for entry in table.idle_entries()]:
            notice = p4r.IdleTimeoutNotification(table_entry=idle, timestamp=time.monotonic_ns())
            self._notify(p4r.StreamMessageResponse(idle_timeout_notification=notice))

    def _table(self, entry: p4r.TableEntry) -> TableEntities:
        if name := self.removed_tables.get(entry.table_id):
            raise target_error(f"the compiler removed the table {name}, which is never applied")
        return find(self._tables, entry.table_id, "table")

    def write(self, kind: int, entity: p4r.Entity) -> None:
        name = entity.WhichOneof("entity")
        message: Any = name and getattr(entity, name)
        match name:
            case "table_entry":
                self._table(message).write(kind, message)
            case "direct_counter_entry":
                self._table(message.table_entry).write_counter(kind, message)
            case "direct_meter_entry":
                self._table(message.table_entry).write_meter(kind, message)
            case "action_profile_member":
                find(self._profiles, message.action_profile_id, "action profile").write_member(kind, message)
            case "action_profile_group":
                find(self._profiles, message.action_profile_id, "action profile").write_group(kind, message)
            case "counter_entry":
                self._cells.write_counter(kind, message)
            case "meter_entry":
                self._cells.write_meter(kind, message)
            case "packet_replication_engine_entry":
                self._replication.write(kind, message)
            case "digest_entry":
                self.digests.write(kind, message)
            case "extern_entry":
                raise unimplemented("the switch has no externs to write")
            case _:
                raise _unserved(name)

    def read(self, wanted: p4r.Entity) -> Iterator[p4r.Entity]:
        name = wanted.WhichOneof("entity")
        if name is None:
            raise _unserved(name)
        return (p4r.Entity(**{name: found}) for found in self._read(name, getattr(wanted, name)))

    def _read(self, name: str, wanted: Any) -> Iterable[Any]:
        match name:
            case "table_entry":
                # As on BMv2, a table that was removed fails a read of all tables too.
                ids = [wanted.table_id] if wanted.table_id else [*self._tables, *self.removed_tables]
                tables = [self._table(p4r.TableEntry(table_id=p4_id)) for p4_id in ids]
                return (entry for table in tables for entry in table.read(wanted))
            case "direct_counter_entry":
                return self._one_table(wanted).read_counters(wanted)
            case "direct_meter_entry":
                return self._one_table(wanted).read_meters(wanted)
            case "action_profile_member" | "action_profile_group":
                read = ActionProfile.read_members if name.endswith("member") else ActionProfile.read_groups
                profiles = select(self._profiles, wanted.action_profile_id, "action profile")
                return (found for profile in profiles for found in read(profile, wanted))
            case "counter_entry":
                return self._cells.read_counters(wanted)
            case "meter_entry":
                return self._cells.read_meters(wanted)
            case "packet_replication_engine_entry":
                return self._replication.read(wanted)
            case "digest_entry":
                return self.digests.read(wanted)
        raise _unserved(name)

    def _one_table(self, wanted: p4r.DirectCounterEntry | p4r.DirectMeterEntry) -> TableEntities:
        if not wanted.HasField("table_entry"):
            raise invalid("a direct counter or meter is named by its table_entry")
        if not wanted.table_entry.table_id:
            raise unimplemented("direct counters and meters are read one table at a time")
        return self._table(wanted.table_entry)

    def take_over(self, old: "Device") -> None:
        """Write here all that can be read from `old`, which leaves out registers."""
        for kind, entity in old._state():
            self.write(kind, entity)

    def _state(self) -> Iterator[tuple[int, p4r.Entity]]:
        def found(kind: int, **wanted: Any) -> Iterator[tuple[int, p4r.Entity]]:
            return ((kind, entity) for entity in self.read(p4r.Entity(**wanted)))

        for replicated in ("multicast_group_entry", "clone_session_entry"):
            yield from found(INSERT, packet_replication_engine_entry={replicated: {}})
        for p4_id, profile in self._profiles.items():
            if not profile.is_one_shot:
                yield from found(INSERT, action_profile_member={"action_profile_id": p4_id})
                yield from found(INSERT, action_profile_group={"action_profile_id": p4_id})
        for p4_id, table in self._tables.items():
            if not table.is_fixed:
                yield from found(
                    INSERT, table_entry={"table_id": p4_id, "counter_data": {}, "meter_config": {}}
                )
            if table.has_new_default:
                yield from found(MODIFY, table_entry={"table_id": p4_id, "is_default_action": True})
        yield from found(MODIFY, counter_entry={})
        yield from found(MODIFY, meter_entry={})
        yield from ((INSERT, p4r.Entity(digest_entry=entry)) for entry in self.digests.configured())
