"""A switch's entries from a file: the tutorials' runtime JSON, or commands for `simple_switch_CLI`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator

from hire.common.documents import Section, document, fold, validate
from hire.common.errors import InputError
from hire.common.units import Count, parse_count
from hire.testbed.switches.entries import CloneSession, Entry, MulticastGroup, TableEntry

HIGHEST_PRIORITY = (1 << 31) - 1


class RuntimeFile(NamedTuple):
    entries: list[Entry]
    json: Path | None = None
    p4info: Path | None = None
    """The program that it names, as written."""


class _TableEntry(Section):
    table: str
    match: Mapping[str, Any] = {}
    action_name: str
    action_params: Mapping[str, Any] = {}
    priority: Count = 0
    default_action: bool = False


class _Replica(Section):
    egress_port: Count
    instance: Count = 0


class _Replicated(Section):
    replicas: tuple[_Replica, ...]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return [(replica.egress_port, replica.instance) for replica in self.replicas]


class _Group(_Replicated):
    multicast_group_id: Count


class _Session(_Replicated):
    clone_session_id: Count
    packet_length_bytes: Count = 0


class _RuntimeJson(Section):
    target: Annotated[Literal["bmv2"], BeforeValidator(fold)] = "bmv2"
    p4info: Path | None = None
    bmv2_json: Path | None = None
    table_entries: tuple[_TableEntry, ...] = ()
    multicast_group_entries: tuple[_Group, ...] = ()
    clone_session_entries: tuple[_Session, ...] = ()


def read_runtime_file(path: Path) -> RuntimeFile:
    if path.suffix.lower() not in (".json", ".yaml", ".yml"):
        return RuntimeFile(_read_commands(path))
    with document(path) as data:
        file = validate(_RuntimeJson, data)
    entries: list[Entry] = [
        TableEntry(e.table, dict(e.match), e.action_name, dict(e.action_params), e.priority, e.default_action)
        for e in file.table_entries
    ]
    entries += [MulticastGroup(e.multicast_group_id, e.pairs) for e in file.multicast_group_entries]
    entries += [
        CloneSession(e.clone_session_id, e.pairs, e.packet_length_bytes) for e in file.clone_session_entries
    ]
    return RuntimeFile(entries, file.bmv2_json, file.p4info)


def _read_commands(path: Path) -> list[Entry]:
    try:
        lines = path.read_text("utf-8-sig", "replace").splitlines()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    commands = _Commands()
    for number, line in enumerate(lines, 1):
        try:
            commands.read(re.split("#|//", line)[0].replace("=>", " => ").split())
        except InputError as error:
            raise InputError(f"{path}:{number}: {error}") from None
    return commands.entries()


class _Commands:
    """What the commands so far have made. A multicast node's handle is its position."""

    USAGE: Mapping[str, str] = {
        "table_add": "TABLE ACTION KEY... => PARAMETER... [PRIORITY]",
        "table_set_default": "TABLE ACTION PARAMETER...",
        "mc_mgrp_create": "GROUP",
        "mc_node_create": "RID PORT...",
        "mc_node_associate": "GROUP NODE",
        "mirroring_add": "SESSION PORT",
        "mirroring_add_mc": "SESSION GROUP",
    }

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._groups: dict[int, list[tuple[int, int]]] = {}
        self._nodes: list[list[tuple[int, int]]] = []

    def entries(self) -> list[Entry]:
        return [*self._entries, *(MulticastGroup(*group) for group in self._groups.items())]

    def read(self, words: list[str]) -> None:
        match words:
            case []:
                pass
            case ["table_add", table, action, *rest] if "=>" in rest:
                self._table_add(table, action, rest[: rest.index("=>")], rest[rest.index("=>") + 1 :])
            case ["table_set_default", table, action, *params]:
                self._entries.append(TableEntry(table, action=action, params=params, is_default=True))
            case ["mc_mgrp_create", group]:
                self._groups[parse_count(group)] = []
            case ["mc_node_create", rid, *ports]:
                self._nodes.append([(parse_count(port), parse_count(rid)) for port in ports])
            case ["mc_node_associate", group, node]:
                if parse_count(node) >= len(self._nodes):
                    raise InputError(f"no node {node} has been created; the first is 0")
                self._group(group).extend(self._nodes[parse_count(node)])
            case ["mirroring_add", session, port]:
                self._entries.append(CloneSession(parse_count(session), [parse_count(port)]))
            case ["mirroring_add_mc", session, group]:
                self._entries.append(CloneSession(parse_count(session), self._group(group)))
            case [command, *_] if command in self.USAGE:
                raise InputError(f"write {command} {self.USAGE[command]}")
            case [command, *_]:
                raise InputError(
                    f"the command {command!r} is not supported; these are: {', '.join(self.USAGE)}"
                )

    def _group(self, number: str) -> list[tuple[int, int]]:
        if parse_count(number) not in self._groups:
            raise InputError(f"no group {number} has been created")
        return self._groups[parse_count(number)]

    def _table_add(self, table: str, action: str, key: list[str], params: list[str]) -> None:
        """Among these commands the lowest priority wins, and in P4Runtime the highest."""
        priority = 0
        if any("&&&" in field or "->" in field for field in key):
            if not params:
                raise InputError("an entry with a mask or a range ends with its priority")
            priority = HIGHEST_PRIORITY - parse_count(params.pop())
        self._entries.append(TableEntry(table, key, action, params, priority))
