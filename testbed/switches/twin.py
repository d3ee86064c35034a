"""A copy of a running switch, of either kind, on which a frame can be traced without leaving a mark."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress

from finsy.proto import p4i, p4r

from hire.common.errors import HireError
from hire.testbed.switches.builtin.device import Device
from hire.testbed.switches.builtin.errors import ProgramError, Refusal
from hire.testbed.switches.builtin.externs import Register
from hire.testbed.switches.builtin.hooks import Hooks
from hire.testbed.switches.builtin.recording import Recorder, Recording
from hire.testbed.switches.builtin.schema import INSERT, MODIFY
from hire.testbed.switches.client import Client
from hire.testbed.switches.entries import P4RuntimeError


def _queries(p4info: p4i.P4Info, removed: Container[int]) -> Iterator[tuple[int, dict[str, object]]]:
    """What decides a frame's way, in the order and with the kind of update in which it can be written."""
    for replicated in ("multicast_group_entry", "clone_session_entry"):
        yield INSERT, {"packet_replication_engine_entry": {replicated: {}}}
    for profile in p4info.action_profiles:
        for part in ("action_profile_member", "action_profile_group"):
            yield INSERT, {part: {"action_profile_id": profile.preamble.id}}
    for table in (table for table in p4info.tables if table.preamble.id not in removed):
        if not table.is_const_table:
            yield INSERT, {"table_entry": {"table_id": table.preamble.id}}
        if not table.const_default_action_id and not table.implementation_id:
            yield MODIFY, {"table_entry": {"table_id": table.preamble.id, "is_default_action": True}}


async def replay(
    client: Client, registers: Mapping[str, Register], frames: list[tuple[int, bytes]]
) -> list[Recording]:
    """What a built-in switch does with the frames, given these registers and what `client` reads."""
    config, recorder = await client.config(), Recorder()
    try:
        twin = Device(config, lambda message: None, Hooks(lambda level, text: None, recorder))
    except ProgramError as error:
        raise HireError(f"a trace is made by the built-in switch, but {error}") from None
    for kind, query in _queries(config.p4info, twin.removed_tables):
        # A profile of action sets has no members to read, and the program's own entries are there.
        with suppress(P4RuntimeError):
            for entity in await client.read(p4r.Entity(**query)):  # type: ignore[arg-type]
                with suppress(Refusal):
                    twin.write(kind, entity)
    for name, register in registers.items():
        twin.registers[name].cells.update(register.cells)
    for port, frame in frames:
        twin.process(port, frame)
    return list(recorder.recent)
