"""Load p4c's JSON: translate it once, then give each switch its own state to run it on."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from hire.common.types import Json
from hire.testbed.switches.builtin.actions import Actions
from hire.testbed.switches.builtin.controls import Control, table_spec
from hire.testbed.switches.builtin.errors import JSON_FAULTS, ProgramError, UnsupportedError
from hire.testbed.switches.builtin.expressions import Expressions, constant
from hire.testbed.switches.builtin.externs import Array, Counter, Meter, Register
from hire.testbed.switches.builtin.hooks import NO_HOOKS, Log
from hire.testbed.switches.builtin.layout import Packet, bit_width
from hire.testbed.switches.builtin.parsing import translate_deparser, translate_parser
from hire.testbed.switches.builtin.source import Source, by_name
from hire.testbed.switches.builtin.tables import ActionFunction, Call, MatchTable

_JSON_MAJOR_VERSION = 2


@contextmanager
def reading_json() -> Iterator[None]:
    """Report any sign that the JSON has the wrong shape as a ProgramError."""
    try:
        yield
    except (*JSON_FAULTS, RecursionError, SyntaxError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ProgramError(f"the device config is not p4c's JSON for v1model: {cause}") from error


@lru_cache(maxsize=8)
def load_program(text: bytes, recording: bool = False) -> "LoadedProgram":
    return LoadedProgram(json.loads(text), recording)


def _refuse_foreign(program: Json) -> None:
    version = program.get("__meta__", {}).get("version", [_JSON_MAJOR_VERSION])
    if version[0] != _JSON_MAJOR_VERSION:
        raise UnsupportedError("JSON format version", ".".join(map(str, version)))
    for parser in program["parsers"]:
        if parser["name"] != "parser":
            raise UnsupportedError("architecture (only v1model) that has the parser", parser["name"])
    for extern in program.get("extern_instances", ()):
        raise UnsupportedError("extern", extern["type"])


def _indirect(specs: list[Json]) -> list[Json]:
    return [spec for spec in specs if not spec.get("is_direct")]


class LoadedProgram:
    """A translated program. It never changes, and every switch that runs it shares it."""

    def __init__(self, program: Json, recording: bool) -> None:
        _refuse_foreign(program)
        self.json = program
        source = Source(program, recording)
        actions = Actions(Expressions(source))
        self.layout = source.layout
        self.actions = {int(action["id"]): action for action in program["actions"]}
        controls = by_name(program["pipelines"])
        self.tables = [
            table_spec(actions, table, self.actions) for spec in controls.values() for table in spec["tables"]
        ]
        self.counters = _indirect(program.get("counter_arrays", []))
        self.meters = _indirect(program.get("meter_arrays", []))
        self.registers = program.get("register_arrays", [])
        self.field_lists = {spec["id"]: self._slots(spec) for spec in program.get("field_lists", ())}
        self.learn_lists = by_name(program.get("learn_lists", ()))
        self.samplers = {spec["id"]: self._sampler(spec) for spec in self.learn_lists.values()}

        functions = {action_id: actions.translate(spec) for action_id, spec in self.actions.items()}
        stages = [
            translate_parser(actions),
            *(Control(actions, controls[name], functions).translate() for name in ("ingress", "egress")),
            translate_deparser(actions),
        ]
        numbered = ", ".join(f"{action_id}: {name}" for action_id, name in functions.items())
        self.bind = source.compile(f"{', '.join(stages)}, {{{numbered}}}")

    def _slots(self, field_list: Json) -> list[int]:
        return [
            self.layout.slot(*item["value"]) for item in field_list["elements"] if item["type"] == "field"
        ]

    def _sampler(self, learn_list: Json) -> Callable[[Packet], tuple[int, ...]]:
        """A function that takes a digest's values from a packet."""
        items = [
            (self.layout.slot(*item["value"]), 0) if item["type"] == "field" else (None, constant(item))
            for item in learn_list["elements"]
        ]
        return lambda packet: tuple(fixed if slot is None else packet[slot] for slot, fixed in items)


class ControlPipeline:
    """A program on one switch: its tables and externs, and the four stages that work on them."""

    parse: Callable[[Packet, bytes], tuple[int, int]]
    ingress: Callable[[Packet], None]
    egress: Callable[[Packet], None]
    deparse: Callable[[Packet], bytes]
    _functions: dict[int, ActionFunction]

    def __init__(self, program: LoadedProgram, log: Log = NO_HOOKS.log) -> None:
        self.program = program
        self.log = log
        self.events: list[tuple[Any, ...]] = []
        self.tables = {spec.name: MatchTable(spec) for spec in program.tables}
        self.counters = {spec["name"]: Array(int(spec["size"]), Counter) for spec in program.counters}
        self.meters = {
            spec["name"]: Array(int(spec["size"]), partial(Meter, spec["type"])) for spec in program.meters
        }
        self.registers = {
            spec["name"]: Register(int(spec["size"]), bit_width(spec["bitwidth"]))
            for spec in program.registers
        }
        self.parse, self.ingress, self.egress, self.deparse, self._functions = program.bind(self)
        for table in self.tables.values():
            table.fill(self._constant_call)

    def call(self, action_id: int, args: tuple[int, ...]) -> Call:
        return Call(self.program.actions[action_id]["name"], self._functions[action_id], args)

    def _constant_call(self, spec: Json) -> Call:
        parameters = self.program.actions[spec["action_id"]]["runtime_data"]
        args = zip(spec["action_data"], parameters, strict=True)
        return self.call(
            spec["action_id"], tuple(int(arg, 16) % (1 << bit_width(p["bitwidth"])) for arg, p in args)
        )
