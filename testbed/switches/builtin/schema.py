"""The P4Info, which gives P4Runtime's ids their meaning, and P4Runtime's form of numbers."""

from collections.abc import Iterable, Mapping
from typing import Protocol, TypeVar

from finsy.proto import p4i, p4r

from hire.p4src.tables import to_bytes
from hire.testbed.switches.builtin.errors import ProgramError, invalid, not_found
from hire.testbed.switches.builtin.program import ControlPipeline
from hire.testbed.switches.builtin.tables import Call

INSERT, MODIFY, DELETE = p4r.Update.INSERT, p4r.Update.MODIFY, p4r.Update.DELETE


class _Described(Protocol):
    @property
    def preamble(self) -> p4i.Preamble: ...


Item = TypeVar("Item")
Info = TypeVar("Info", bound=_Described)


def decode(value: bytes, width: int) -> int:
    """Any padding is accepted, but no overflow."""
    number = int.from_bytes(value)
    if number >> width:
        raise invalid(f"the value 0x{value[:32].hex()} needs more than {width} bits")
    return number


def by_id(infos: Iterable[Info]) -> dict[int, Info]:
    return {info.preamble.id: info for info in infos}


def find(items: Mapping[int, Item], p4_id: int, kind: str) -> Item:
    if p4_id not in items:
        raise invalid(f"no {kind} has the id {p4_id}")
    return items[p4_id]


def existing(items: Mapping[int, Item], number: int, kind: str) -> Item:
    """As `find`, but for what a client makes, whose absence is NOT_FOUND."""
    if number not in items:
        raise not_found(f"there is no {kind} {number}")
    return items[number]


def select(items: Mapping[int, Item], p4_id: int, kind: str) -> list[Item]:
    """In a read, id 0 stands for all."""
    return [find(items, p4_id, kind)] if p4_id else list(items.values())


def counterpart(items: Mapping[str, Item], info: _Described, kind: str) -> Item:
    """The object in the JSON that a part of the P4Info describes."""
    if info.preamble.name not in items:
        raise ProgramError(f"the P4Info has a {kind} {info.preamble.name!r} that the device config lacks")
    return items[info.preamble.name]


def removed_tables(p4info: p4i.P4Info, pipeline: ControlPipeline) -> dict[int, str]:
    """The P4Info's tables that p4c dropped later, as unreachable.

    If the JSON has tables to fill that the P4Info does not know, it is another program's.
    """
    described = {info.preamble.name: info for info in p4info.tables}
    if any(
        t.spec.key and not t.spec.entries and name not in described for name, t in pipeline.tables.items()
    ):
        for info in described.values():
            counterpart(pipeline.tables, info, "table")
    return {info.preamble.id: name for name, info in described.items() if name not in pipeline.tables}


def check_update_type(kind: int) -> None:
    if kind not in (INSERT, MODIFY, DELETE):
        raise invalid("an update must be an INSERT, a MODIFY or a DELETE")


class ActionCodec:
    """Turns P4Runtime's actions into calls of the translated program, and back."""

    def __init__(self, p4info: p4i.P4Info, pipeline: ControlPipeline) -> None:
        self._pipeline = pipeline
        self._infos = by_id(p4info.actions)
        self._by_name = {info.preamble.name: info for info in p4info.actions}

    def resolve(self, table: p4i.Table) -> dict[int, int]:
        """The JSON's id for each P4Runtime id among a table's actions."""
        own = counterpart(self._pipeline.tables, table, "table").spec.actions
        resolved = {}
        for reference in table.action_refs:
            if reference.id not in self._infos:
                raise ProgramError(f"table {table.preamble.name!r} has an action that the P4Info lacks")
            info = self._infos[reference.id]
            action_id = resolved[reference.id] = counterpart(own, info, "table action")
            widths = [each["bitwidth"] for each in self._pipeline.program.actions[action_id]["runtime_data"]]
            if widths != [parameter.bitwidth for parameter in info.params]:
                raise ProgramError(f"P4Info and device config differ on the action {info.preamble.name!r}")
        return resolved

    def decode(self, action: p4r.Action, allowed: Mapping[int, int]) -> Call:
        action_id = find(allowed, action.action_id, "action that may be used here")
        info = self._infos[action.action_id]
        if len(action.params) != len(info.params):
            raise invalid(
                f"{info.preamble.name} takes {len(info.params)} parameters, not {len(action.params)}"
            )
        widths = {parameter.id: parameter.bitwidth for parameter in info.params}
        values = {p.param_id: decode(p.value, find(widths, p.param_id, "parameter")) for p in action.params}
        return self._pipeline.call(action_id, tuple(values.get(parameter_id, 0) for parameter_id in widths))

    def encode(self, call: Call, action: p4r.Action) -> None:
        if info := self._by_name.get(call.name):
            action.action_id = info.preamble.id
            for parameter, value in zip(info.params, call.args, strict=True):
                action.params.add(param_id=parameter.id, value=to_bytes(value))
