"""A program as its author wrote it: which of the JSON's tables, actions and branches are theirs."""

import re
from functools import lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple

from hire.common.types import Json
from hire.testbed.switches.builtin.layout import VALID_FIELD
from hire.testbed.switches.builtin.program import LoadedProgram

_SCALARS = "scalars"
_TEMPORARY = re.compile(r"(tmp|key|_padding|hasReturned|hasExited|retval|switch_\d+_key)(_\d+)*")


class Branch(NamedTuple):
    condition: str
    where: str
    """FILE:LINE, unless the JSON has no source information."""


def field_name(header: str, field: str) -> str:
    """p4c gathers local variables and the user's metadata in one header."""
    if field == VALID_FIELD:
        return f"{header}.isValid()"
    if header == _SCALARS:
        return f"meta.{field.partition('.')[2]}" if "." in field else field
    return f"{header}.{field}"


def is_temporary(header: str, field: str) -> bool:
    return header == _SCALARS and bool(_TEMPORARY.fullmatch(field))


def where(spec: Json) -> str:
    info = spec.get("source_info")
    return f"{PurePath(info['filename']).name}:{info['line']}" if info else ""


def _expression(node: Any, parameters: list[Json], nested: bool = False) -> str:
    """An operand of the JSON, in something like P4."""
    if "op" not in node:
        kind, value = node["type"], node["value"]
        if kind == "expression":
            return _expression(value, parameters, nested)
        if kind in ("runtime_data", "local"):
            return str(parameters[value]["name"])
        return field_name(*value) if kind == "field" else str(value).lower() if kind == "bool" else str(value)
    if node["op"] in ("d2b", "b2d"):
        return _expression(node["right"], parameters, nested)
    test, left, right = (
        node.get(part) is not None and _expression(node[part], parameters, nested=True)
        if isinstance(node.get(part), dict | None)
        else node[part]
        for part in ("cond", "left", "right")
    )
    operator = {"and": "&&", "or": "||", "not": "!"}.get(node["op"], node["op"])
    if not left:
        return f"{operator}({right})" if operator[0].isalpha() else f"{operator}{right}"
    text = f"{test} ? {left} : {right}" if test else f"{left} {operator} {right}"
    return f"({text})" if nested else text


def _branch(spec: Json, condition: Json, parameters: list[Json]) -> Branch:
    """p4c's fragment is cut short at a line's end, and for an `if` in an action is not the condition."""
    fragment = spec.get("source_info", {}).get("source_fragment", "")
    whole = fragment and "..." not in fragment and "op" not in spec
    return Branch(fragment if whole else _expression(condition, parameters), where(spec))


class Outline:
    """The parts of a program, under the names that its events give them."""

    def __init__(self, program: LoadedProgram) -> None:
        compiled = program.json
        self.name = PurePath(compiled.get("program") or "the program").name.split()[0]
        self.errors = {code: name for name, code in compiled.get("errors", ())}
        self.states = {state["name"]: state for state in compiled["parsers"][0]["parse_states"]}
        self.tables = {table["name"]: table for each in compiled["pipelines"] for table in each["tables"]}
        self.actions = program.actions
        self.register_sizes = {spec["name"]: spec["size"] for spec in program.registers}
        self.emitted = compiled["deparsers"][0]["order"]
        self.branches: dict[Any, Branch] = {
            test["name"]: _branch(test, test["expression"], [])
            for each in compiled["pipelines"]
            for test in each["conditionals"]
        } | {
            (action_id, index): _branch(call, call["parameters"][0], action["runtime_data"])
            for action_id, action in program.actions.items()
            for index, call in enumerate(action["primitives"])
            if call["op"] == "_jump_if_zero"
        }

    def is_wrapper(self, table: str) -> bool:
        """Whether p4c made this table, to hold plain statements or the direct call of an action."""
        return table.startswith("tbl_") and not self.tables[table]["key"]

    def is_switch(self, table: str) -> bool:
        """Whether p4c made this table of a `switch` statement."""
        return bool(re.fullmatch(r"switch_\d+_table", table))

    def is_called(self, action: str) -> bool:
        """Whether a wrapper's action is the author's: p4c names its own `act`, or after a file and a line."""
        return "." in action or not re.fullmatch(r"act|.*\d", action)


outline = lru_cache(maxsize=8)(Outline)
