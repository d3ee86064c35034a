"""Translate the ingress and egress controls, which are graphs of tables and conditionals."""

import time
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

from hire.common.types import Json
from hire.testbed.switches.builtin.actions import Actions
from hire.testbed.switches.builtin.errors import UnsupportedError
from hire.testbed.switches.builtin.expressions import concatenate
from hire.testbed.switches.builtin.hashes import translate_hash
from hire.testbed.switches.builtin.layout import Note, padded
from hire.testbed.switches.builtin.source import Lines, block, by_name
from hire.testbed.switches.builtin.tables import KeyField, TableSpec

_END = -1


def table_spec(actions: Actions, table: Json, named_actions: Mapping[int, Json]) -> TableSpec:
    """What a switch needs to know to hold this table's entries."""
    if "action_ids" not in table:
        raise UnsupportedError("output of the retired compiler", "p4c-bm")
    widths = [actions.expressions.field(_key_target(key)).field.width for key in table["key"]]
    meter = table.get("direct_meters")
    return TableSpec(
        name=table["name"],
        key=[KeyField.from_json(key, width) for key, width in zip(table["key"], widths, strict=True)],
        size=int(table["max_size"]),
        actions={named_actions[action_id]["name"]: action_id for action_id in table["action_ids"]},
        meter_unit=by_name(actions.source.program["meter_arrays"])[meter]["type"] if meter else None,
        default=table.get("default_entry"),
        entries=table.get("entries") or [],
    )


def _key_target(key: Json) -> list[str]:
    return [key["target"], "$valid$"] if key["match_type"] == "valid" else list(key["target"])


class Control:
    """The translator of one control.

    Each node is an `if` block, in an order that needs only one turn unless the control has a loop.
    """

    def __init__(self, actions: Actions, spec: Json, functions: Mapping[int, str]) -> None:
        self._actions = actions
        self._expressions = actions.expressions
        self._source = actions.source
        self._spec = spec
        self._functions = functions
        self._tables = by_name(spec["tables"])
        self._conditionals = by_name(spec["conditionals"])
        if spec.get("action_calls"):
            raise UnsupportedError("direct action calls of control", spec["name"])
        self._order = self._sort()
        self._numbers: dict[str | None, int] = {name: number for number, name in enumerate(self._order)}
        self._numbers[None] = _END
        self._exiting = {
            action["id"]
            for action in self._source.program["actions"]
            if any(call["op"] == "exit" for call in action["primitives"])
        }

    def _sort(self) -> list[str]:
        successors = {
            name: [*table["next_tables"].values(), table.get("base_default_next")]
            for name, table in self._tables.items()
        } | {name: [test["true_next"], test["false_next"]] for name, test in self._conditionals.items()}
        try:
            backwards = list(TopologicalSorter(successors).static_order())
        except CycleError:
            return list(successors)
        return [name for name in reversed(backwards) if name is not None]

    def translate(self) -> str:
        """Define a function of the packet, and return its name."""
        body = []
        for name in self._order:
            lines = self._apply(self._tables[name]) if name in self._tables else self._branch(name)
            body += block(f"if node == {self._numbers[name]}", lines)
        start = f"node, args = {self._numbers[self._spec['init_table']]}, ()"
        loop = self._source.loop(body + block(f"if node == {_END}", ["return"]))
        return self._source.define(
            "control", "p", [start, *self._source.note(("entered",), "p.copy()"), *loop]
        )

    def _branch(self, name: str) -> Lines:
        test = self._conditionals[name]
        yes, no = self._numbers[test["true_next"]], self._numbers[test["false_next"]]
        noted, condition = self._source.branch(name, self._expressions.value(test["expression"]))
        return [*noted, f"node = {yes} if {condition} else {no}"]

    def _apply(self, table: Json) -> Lines:
        default = table.get("default_entry", {})
        if not table["key"] and default.get("action_const") and not default["action_data"]:
            # p4c wraps each run of plain statements in such a table.
            action = default["action_id"]
            name = table["actions"][table["action_ids"].index(action)]
            lines = [
                *self._source.note(("table", table["name"], False, name)),
                f"{self._functions[action]}(p, ())",
                f"node = {self._next_nodes(table, '__MISS__')[action]}",
            ]
        else:
            point = f"('table', {self._source.shared(table['name'])}, entry is not None, call.name)"
            noted = self._source.note(point, "key", "entry", "call")
            lines = [*self._look_up(table), *noted, "call.run(p, call.args)"]
        lines += self._source.note(("ran",), "p.copy()")
        if self._exiting.intersection(table["action_ids"]):
            lines += block(f"if p[{Note.EXIT}]", ["return"])
        return lines

    def _look_up(self, table: Json) -> Lines:
        name = self._source.bound("tables", table["name"])
        key = concatenate([self._key_part(key) for key in table["key"]])
        return [
            f"entry = {name}.look_up({'key := ' * self._source.recording}{key})",
            *block("if entry is None", [f"call = {name}.default", self._go_on(table, "__MISS__")]),
            *block("else", [*self._on_hit(table), self._go_on(table, "__HIT__")]),
        ]

    def _key_part(self, key: Json) -> tuple[str, str]:
        target = _key_target(key)
        place, header = self._expressions.field(target), self._source.layout.headers[target[0]]
        bits = f"{place.bits} & {int(key['mask'], 16):#x}" if key.get("mask") else place.bits
        if not header.is_metadata:
            bits += f" if p[{header.valid}] else 0"
        return f"({bits})", str(padded(place.field.width))

    def _on_hit(self, table: Json) -> Lines:
        length = f"p[{Note.ARRIVAL_LENGTH}]"
        lines = ["call = entry.action"]
        if table.get("action_profile"):
            selector = by_name(self._spec["action_profiles"])[table["action_profile"]].get("selector")
            choice = f"{translate_hash(self._expressions, selector)}(p)" if selector else "0"
            lines = [f"call = entry.action.select({choice})"]
        if table.get("with_counters"):
            lines.append(f"entry.counter.count({length})")
        if table.get("support_timeout"):
            lines.append(f"entry.last_hit_ns = {self._source.shared(time.monotonic_ns)}()")
        if table.get("direct_meters"):
            meter = by_name(self._source.program["meter_arrays"])[table["direct_meters"]]
            if meter.get("result_target"):
                lines.append(
                    self._expressions.field(meter["result_target"]).store(f"entry.meter.mark({length})")
                )
        return lines

    def _next_nodes(self, table: Json, outcome: str) -> dict[int | None, int]:
        """The node that follows each action, and under None the one that follows when there is no action."""
        following = table["next_tables"]
        otherwise = following.get(outcome, table.get("base_default_next"))
        nodes: dict[int | None, int] = {None: self._numbers[otherwise]}
        for action_id, name in zip(table["action_ids"], table["actions"], strict=True):
            nodes[action_id] = self._numbers[following.get(name, otherwise)]
        return nodes

    def _go_on(self, table: Json, outcome: str) -> str:
        nodes = self._next_nodes(table, outcome)
        if len(set(nodes.values())) == 1:
            return f"node = {nodes[None]}"
        # Tables that share an action profile each have their own copy of an action, under one name.
        by_action = dict(zip(table["actions"], (nodes[i] for i in table["action_ids"]), strict=True))
        return f"node = {self._source.shared(by_action)}.get(call.name, {nodes[None]})"
