"""Turn plain entries into P4Runtime's messages, and back."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from finsy.proto import p4i, p4r

from hire.common.errors import InputError
from hire.p4src.tables import to_bytes
from hire.testbed.switches.builtin.layout import ones
from hire.testbed.switches.builtin.schema import by_id
from hire.testbed.switches.entries import (
    CloneSession,
    CounterValue,
    Entry,
    MulticastGroup,
    Replicas,
    TableEntry,
    Values,
)
from hire.testbed.switches.options import MAX_PORT, check_number
from hire.testbed.switches.p4info import named

_MAC = re.compile(r"[0-9a-f]{1,2}([:-][0-9a-f]{1,2}){5}", re.IGNORECASE)
_Kind = p4i.MatchField
_SEPARATORS = {_Kind.LPM: "/", _Kind.TERNARY: "&&&", _Kind.RANGE: "->"}
_PRIORITISED = (_Kind.TERNARY, _Kind.RANGE, _Kind.OPTIONAL)


def _parse(text: str) -> int | None:
    if _MAC.fullmatch(text):
        return int.from_bytes(bytes(int(part, 16) for part in re.split("[:-]", text)))
    with suppress(ValueError):
        return int(text, 10 if text.isdecimal() else 0)
    with suppress(ValueError):
        return int(ip_address(text))
    return None


def _number(value: object, field: Any) -> int:
    """An integer, bytes, or the text of a number or of a MAC, IPv4 or IPv6 address."""
    if isinstance(value, bytes):
        value = int.from_bytes(value)
    number = int(value) if isinstance(value, int) else _parse(str(value).strip())
    if number is None:
        raise InputError(f"{field.name} takes a number or an address, not {value!r}")
    if not 0 <= number <= ones(field.bitwidth):
        raise InputError(f"{value!r} does not fit the {field.bitwidth} bits of {field.name}")
    return number


def _parts(value: object, field: p4i.MatchField) -> list[Any]:
    """One value, or for a prefix, a mask or a range, two."""
    separator = _SEPARATORS.get(field.match_type)
    if isinstance(value, list | tuple):
        parts = list(value)
    else:
        parts = str(value).split(separator) if separator and separator in str(value) else [value]
        parts = [value] if isinstance(value, bytes) else parts
    if not 1 <= len(parts) <= (2 if separator else 1):
        kind = _Kind.MatchType.Name(field.match_type).lower()
        raise InputError(f"{value!r} is no value for the {kind} field {field.name}")
    return parts


def _field_match(value: object, field: p4i.MatchField) -> p4r.FieldMatch | None:
    """None if it matches everything, for then P4Runtime wants the field left out."""
    parts, full = _parts(value, field), ones(field.bitwidth)
    first, match = _number(parts[0], field), p4r.FieldMatch(field_id=field.id)
    match field.match_type:
        case _Kind.LPM:
            length: Any = _parse(str(parts[1])) if parts[1:] else field.bitwidth
            check_number(f"the prefix length of {field.name}", length, 0, field.bitwidth)
            match.lpm.value, match.lpm.prefix_len = to_bytes(first & ~ones(field.bitwidth - length)), length
            return match if length else None
        case _Kind.TERNARY:
            mask = _number(parts[1], field) if parts[1:] else full
            match.ternary.value, match.ternary.mask = to_bytes(first & mask), to_bytes(mask)
            return match if mask else None
        case _Kind.RANGE:
            last = _number(parts[-1], field)
            match.range.low, match.range.high = to_bytes(first), to_bytes(last)
            return None if (first, last) == (0, full) else match
        case _Kind.OPTIONAL:
            match.optional.value = to_bytes(first)
        case _:
            match.exact.value = to_bytes(first)
    return match


def _by_field(values: Values, fields: Sequence[Any], what: str) -> Iterator[tuple[Any, Any]]:
    """Each field with its value, which is None if it was left out."""
    if isinstance(values, Mapping):
        given = {named(what, name, fields).id: value for name, value in values.items()}
        if len(given) < len(values):
            raise InputError(f"two of {', '.join(values)} name the same {what}")
        return ((field, given.get(field.id)) for field in fields)
    if not isinstance(values, list | tuple) or len(values) not in (0, len(fields)):
        names = ", ".join(field.name for field in fields) or "none"
        raise InputError(f"give a dict, or a list with a value for each {what} ({names}), not {values!r}")
    return zip(fields, values or [None] * len(fields), strict=True)


def _replicas(replicas: Replicas) -> Iterator[p4r.Replica]:
    if not isinstance(replicas, Iterable) or isinstance(replicas, str):
        raise InputError(f"replicas are a list of ports, not {replicas!r}")
    for replica in replicas:
        port, instance = replica if isinstance(replica, tuple | list) else (replica, 0)
        check_number("a replica's port", port, 0, MAX_PORT)
        check_number("a replica's instance", instance, 0, ones(16))
        yield p4r.Replica(egress_port=port, instance=instance)


def _plain_match(match: p4r.FieldMatch) -> int | tuple[int, int]:
    number = int.from_bytes
    match match.WhichOneof("field_match_type"):
        case "lpm":
            return number(match.lpm.value), match.lpm.prefix_len
        case "ternary":
            return number(match.ternary.value), number(match.ternary.mask)
        case "range":
            return number(match.range.low), number(match.range.high)
    return number(match.exact.value or match.optional.value)


class EntryCodec:
    """The entries of one P4Info."""

    def __init__(self, p4info: p4i.P4Info) -> None:
        self._tables = by_id(p4info.tables)
        self._actions = by_id(p4info.actions)

    def table(self, name: str) -> p4i.Table:
        return named("table", name, self._tables.values())

    def update(self, kind: str, entry: Entry) -> p4r.Update:
        """`kind` is insert, modify or delete. A default entry is always modified, and deleting resets it."""
        update = p4r.Update(type=p4r.Update.Type.Value(kind.upper()))
        if isinstance(entry, TableEntry):
            table = self.table(entry.table)
            try:
                self._encode(table, entry, kind != "delete", update.entity.table_entry)
            except InputError as error:
                raise InputError(f"table {table.preamble.name}: {error}") from None
            if entry.is_default:
                update.type = p4r.Update.MODIFY
            return update
        check_number(f"a {type(entry).__name__}'s id", entry.id, 1, ones(15))
        replication, replicas = update.entity.packet_replication_engine_entry, _replicas(entry.replicas)
        if isinstance(entry, MulticastGroup):
            group = p4r.MulticastGroupEntry(multicast_group_id=entry.id, replicas=replicas)
            replication.multicast_group_entry.CopyFrom(group)
        elif isinstance(entry, CloneSession):
            check_number("a clone's length", entry.truncate, 0, ones(16))
            session = p4r.CloneSessionEntry(session_id=entry.id, replicas=replicas)
            session.packet_length_bytes = entry.truncate
            replication.clone_session_entry.CopyFrom(session)
        return update

    def _encode(self, table: p4i.Table, entry: TableEntry, acts: bool, message: p4r.TableEntry) -> None:
        check_number("the priority", entry.priority, 0, ones(31))
        message.table_id, message.priority = table.preamble.id, entry.priority
        message.is_default_action = entry.is_default
        for field, value in _by_field(entry.match, table.match_fields, "key field"):
            if value is not None and (match := _field_match(value, field)):
                message.match.append(match)
            if entry.is_default:
                continue
            if value is None and field.match_type == _Kind.EXACT:
                raise InputError(f"the exact field {field.name} needs a value")
            if not entry.priority and field.match_type in _PRIORITISED:
                raise InputError(f"{field.name} lets entries overlap, so each needs a priority of 1 or more")
        if not acts:
            return
        if entry.action is None:
            raise InputError("the entry needs an action")
        info = named("action", entry.action, (self._actions[ref.id] for ref in table.action_refs))
        action = p4r.Action(action_id=info.preamble.id)
        for parameter, value in _by_field(entry.params, info.params, "parameter"):
            if value is None:
                raise InputError(f"{info.preamble.name} needs the parameter {parameter.name}")
            action.params.add(param_id=parameter.id, value=to_bytes(_number(value, parameter)))
        if table.implementation_id and not entry.is_default:
            message.action.action_profile_action_set.action_profile_actions.add(action=action, weight=1)
        else:
            message.action.action.CopyFrom(action)

    def plain(self, message: p4r.TableEntry) -> TableEntry:
        """An entry that points to a member, a group or several actions comes with no action."""
        table = self._tables[message.table_id]
        names = {field.id: field.name for field in table.match_fields}
        one_shot = message.action.action_profile_action_set.action_profile_actions
        action = one_shot[0].action if len(one_shot) == 1 else message.action.action
        info = self._actions.get(action.action_id, p4i.Action())
        values = {parameter.param_id: int.from_bytes(parameter.value) for parameter in action.params}
        return TableEntry(
            table.preamble.name,
            {names[match.field_id]: _plain_match(match) for match in message.match},
            info.preamble.name or None,
            {parameter.name: values[parameter.id] for parameter in info.params},
            message.priority,
            message.is_default_action,
            counter_value(message.counter_data) if message.HasField("counter_data") else None,
        )


def counter_value(data: p4r.CounterData) -> CounterValue:
    return CounterValue(data.packet_count, data.byte_count)
