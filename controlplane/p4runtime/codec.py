"""Between entries and P4Runtime's messages, by way of a P4Info."""

from collections.abc import Iterable
from functools import cache
from itertools import chain

from finsy.proto import p4i, p4r
from google.protobuf import text_format

from hire.controlplane.p4runtime.entries import CLONE, DIGEST, GROUP, REPLICAS, SHARES, Update
from hire.p4src.tables import Action, Key, to_bytes

DIGEST_ACK_NS = 10**9


class Codec:
    """Encodes updates as P4Runtime messages, and decodes what is read back, by one program's P4Info."""

    def __init__(self, p4info: p4i.P4Info) -> None:
        self.p4info = p4info
        self.tables = {table.preamble.alias: table for table in p4info.tables if not table.is_const_table}
        self.counters = {counter.preamble.alias: counter.preamble.id for counter in p4info.counters}
        self._ids = {thing.preamble.alias: thing.preamble.id for thing in p4info.actions}
        self._names = {table.preamble.id: table.preamble.alias for table in p4info.tables}
        self._names |= {number: name for name, number in self._ids.items()}
        self._prefixed = {
            name
            for name, table in self.tables.items()
            if any(field.match_type == p4i.MatchField.LPM for field in table.match_fields)
        }

    def everything(self) -> list[p4r.Entity]:
        """What to ask for to read a switch's whole state, digests apart."""
        entities = [
            p4r.Entity(table_entry=p4r.TableEntry(table_id=table.preamble.id))
            for table in self.tables.values()
        ]
        entities[list(self.tables).index(SHARES)].table_entry.meter_config.SetInParent()
        return entities + replication_wildcards()

    def encode(self, updates: Iterable[Update]) -> p4r.WriteRequest:
        request = p4r.WriteRequest()
        for key, old, new in updates:
            kind = p4r.Update.DELETE if new is None else p4r.Update.MODIFY if old else p4r.Update.INSERT
            entity = request.updates.add(type=kind).entity
            if key.table in (GROUP, CLONE):
                _encode_replication(entity.packet_replication_engine_entry, key, new)
            elif key.table == DIGEST:
                entity.digest_entry.digest_id = key.match[0]
                if new:
                    entity.digest_entry.config.max_list_size = new.arguments[0]
                    entity.digest_entry.config.ack_timeout_ns = DIGEST_ACK_NS
            else:
                self.encode_table_entry(entity.table_entry, key, new)
        return request

    def encode_table_entry(self, entry: p4r.TableEntry, key: Key, action: Action | None = None) -> None:
        entry.table_id = self.tables[key.table].preamble.id
        if key.table not in self._prefixed:
            for field, value in enumerate(key.match, 1):
                entry.match.add(field_id=field).exact.value = to_bytes(value)
        elif key.match[1]:
            prefix = entry.match.add(field_id=1).lpm
            prefix.value, prefix.prefix_len = to_bytes(key.match[0]), key.match[1]
        if action is None:
            return
        call = entry.action.action
        call.action_id = self._ids[action.name]
        if key.table == SHARES:
            meter = entry.meter_config
            meter.cir, meter.cburst = meter.pir, meter.pburst = action.arguments
        else:
            for parameter, value in enumerate(action.arguments, 1):
                call.params.add(param_id=parameter, value=to_bytes(value))

    def decode(self, entity: p4r.Entity) -> tuple[Key, Action]:
        if entity.HasField("digest_entry"):
            digest = entity.digest_entry
            return Key(DIGEST, (digest.digest_id,)), Action(DIGEST, (digest.config.max_list_size,))
        if entity.HasField("packet_replication_engine_entry"):
            return _decode_replication(entity.packet_replication_engine_entry)
        entry = entity.table_entry
        key, call = self.decode_key(entry), entry.action.action
        if key.table == SHARES:
            arguments = (round(entry.meter_config.cir, -1), entry.meter_config.cburst)
            return key, Action(self._names[call.action_id], arguments)
        parameters = sorted(call.params, key=lambda parameter: parameter.param_id)
        return key, Action(self._names[call.action_id], tuple(int.from_bytes(p.value) for p in parameters))

    def decode_key(self, entry: p4r.TableEntry) -> Key:
        table = self._names[entry.table_id]
        if table in self._prefixed:
            prefix = entry.match[0].lpm if entry.match else p4r.FieldMatch.LPM()
            return Key(table, (int.from_bytes(prefix.value), prefix.prefix_len))
        fields = sorted(entry.match, key=lambda field: field.field_id)
        return Key(table, tuple(int.from_bytes(field.exact.value) for field in fields))


@cache
def codec_for(p4info_text: str) -> Codec:
    return Codec(text_format.Parse(p4info_text, p4i.P4Info()))


def replication_wildcards() -> list[p4r.Entity]:
    groups, sessions = p4r.Entity(), p4r.Entity()
    groups.packet_replication_engine_entry.multicast_group_entry.SetInParent()
    sessions.packet_replication_engine_entry.clone_session_entry.SetInParent()
    return [groups, sessions]


def replicas(copies: Iterable[tuple[int, int]]) -> Action:
    """From (port, replica id) pairs, in an order that reading back cannot change."""
    return Action(REPLICAS, tuple(chain.from_iterable(sorted(copies))))


def _encode_replication(engine: p4r.PacketReplicationEngineEntry, key: Key, action: Action | None) -> None:
    if key.table == GROUP:
        engine.multicast_group_entry.multicast_group_id = key.match[0]
    else:
        engine.clone_session_entry.session_id = key.match[0]
    copies = (engine.multicast_group_entry if key.table == GROUP else engine.clone_session_entry).replicas
    if action:
        for port, replica in zip(action.arguments[::2], action.arguments[1::2], strict=True):
            copies.add(egress_port=port, instance=replica)


def _decode_replication(engine: p4r.PacketReplicationEngineEntry) -> tuple[Key, Action]:
    group, session = engine.multicast_group_entry, engine.clone_session_entry
    if engine.HasField("multicast_group_entry"):
        key, copies = Key(GROUP, (group.multicast_group_id,)), group.replicas
    else:
        key, copies = Key(CLONE, (session.session_id,)), session.replicas
    return key, replicas((copy.egress_port or int.from_bytes(copy.port), copy.instance) for copy in copies)
