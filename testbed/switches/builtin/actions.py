"""Translate actions, which are lists of primitive calls."""

import random
from collections.abc import Callable, Sequence
from functools import partial

from hire.common.types import Json
from hire.testbed.switches.builtin.errors import PacketFault, UnsupportedError
from hire.testbed.switches.builtin.expressions import Expressions, constant
from hire.testbed.switches.builtin.hashes import translate_hash
from hire.testbed.switches.builtin.layout import DROP_PORT, Note, ones
from hire.testbed.switches.builtin.source import Lines, block, by_name

_JUMPS = ("_jump", "_jump_if_zero")
_CLONE_SESSION_MASK = ones(15)
_WORD = hex(ones(64))  # hash and random take 64-bit bounds


def _filled(template: str, values: Sequence[int]) -> str:
    for value in values:
        template = template.replace("{}", str(value), 1)
    return template


def _check(holds: bool) -> None:
    if not holds:
        raise PacketFault("an assert or assume failed")


class Actions:
    """The translator of a program's actions into Python."""

    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions
        self.source = expressions.source
        self._value = expressions.value
        self._place = expressions.place
        self.hashes = {
            name: translate_hash(expressions, spec)
            for name, spec in by_name(self.source.program.get("calculations", ())).items()
        }
        self._primitives: dict[str, Callable[..., Lines]] = {
            "assign": self._assign,
            "modify_field": self._assign,
            "assign_VL": self._assign_varbit,
            "assign_header": self._assign_whole,
            "copy_header": self._assign_whole,
            "assign_union": self._assign_whole,
            "assign_header_stack": self._assign_stack,
            "assign_union_stack": self._assign_stack,
            "add_header": lambda header: [f"{expressions.whole(header).code}.add(p)"],
            "remove_header": lambda header: [f"{expressions.whole(header).code}.remove(p)"],
            "push": partial(self._shift_stack, "push"),
            "pop": partial(self._shift_stack, "pop"),
            "drop": self._drop,
            "mark_to_drop": self._drop,
            "exit": lambda: [f"p[{Note.EXIT}] = True"],
            "no_op": list,
            "count": self._count,
            "execute_meter": self._execute_meter,
            "register_read": self._read_register,
            "register_write": self._write_register,
            "modify_field_with_hash_based_offset": self._hash,
            "modify_field_rng_uniform": self._random,
            "clone_ingress_pkt_to_egress": self._clone,
            "clone_egress_pkt_to_egress": self._clone,
            "resubmit": partial(self._request, Note.RESUBMIT),
            "recirculate": partial(self._request, Note.RECIRCULATE),
            "generate_digest": lambda _receiver, learn_list: self._request(Note.DIGEST, learn_list),
            "truncate": self._truncate,
            "assert": self._assert,
            "assume": self._assert,
            "log_msg": self._log,
        }

    def translate(self, spec: Json) -> str:
        """Define a function of the packet and the action's arguments, and return its name."""
        calls = spec["primitives"]
        if any(call["op"] in _JUMPS for call in calls):
            body = []
            for index, call in enumerate(calls):
                lines = self._jump(spec["id"], index, call) if call["op"] in _JUMPS else self.primitive(call)
                body += block(f"if resume <= {index}", lines)
            body = ["resume = 0", *self.source.loop([*body, "return"])]
        else:
            body = [line for call in calls for line in self.primitive(call)]
        return self.source.define("action", "p, args", body)

    def _jump(self, action: int, index: int, call: Json) -> Lines:
        *condition, target = call["parameters"]
        jump = [f"resume = {constant(target)}"]
        if constant(target) <= index:
            jump.append("continue")
        if not condition:
            return jump
        noted, holds = self.source.branch((action, index), self._value(condition[0]))
        return [*noted, *block(f"if not {holds}", jump)]

    def primitive(self, call: Json) -> Lines:
        if call["op"] not in self._primitives:
            raise UnsupportedError("primitive", call["op"])
        return self._primitives[call["op"]](*call["parameters"])

    def _assign(self, target: Json, value: Json) -> Lines:
        place = self._place(target)
        if place.field.varbit and value["type"] == "field":
            return self._assign_varbit(target, value)
        return [place.store(self._value(value))]

    def _assign_varbit(self, target: Json, value: Json) -> Lines:
        new, old = self._place(target), self._place(value)
        return [f"{new.bits}, {new.width} = {old.bits}, {old.width}"]

    def _assign_whole(self, target: Json, value: Json) -> Lines:
        return [f"{self.expressions.whole(target).code}.assign(p, {self.expressions.whole(value).code})"]

    def _stack(self, node: Json) -> str:
        return self.source.shared(self.expressions.stack(node))

    def _assign_stack(self, target: Json, value: Json) -> Lines:
        return [f"{self._stack(target)}.assign(p, {self._stack(value)})"]

    def _shift_stack(self, method: str, stack: Json, count: Json) -> Lines:
        return [f"{self._stack(stack)}.{method}(p, {self._value(count)})"]

    def _drop(self, metadata: Json | None = None) -> Lines:
        name = metadata["value"] if metadata else "standard_metadata"
        lines = [self.expressions.field([name, "egress_spec"]).store(str(DROP_PORT))]
        if "mcast_grp" in self.source.layout.headers[name].offsets:
            lines.append(self.expressions.field([name, "mcast_grp"]).store("0"))
        elif group := self.source.layout.find("intrinsic_metadata.mcast_grp"):
            lines.append(f"p[{group[0]}] = 0")
        return lines

    def _at_index(self, collection: str, array: Json, index: Json, use: Callable[[str], str]) -> Lines:
        """BMv2 does nothing at all when an index is out of bounds."""
        name = self.source.bound(collection, array["value"])
        return [f"index = {self._value(index)}", *block(f"if 0 <= index < {name}.size", [use(name)])]

    def _count(self, array: Json, index: Json) -> Lines:
        return self._at_index(
            "counters", array, index, lambda name: f"{name}.cells[index].count(p[{Note.ARRIVAL_LENGTH}])"
        )

    def _execute_meter(self, array: Json, index: Json, colour: Json) -> Lines:
        store = self._place(colour).store
        return self._at_index(
            "meters", array, index, lambda name: store(f"{name}.cells[index].mark(p[{Note.ARRIVAL_LENGTH}])")
        )

    def _read_register(self, target: Json, array: Json, index: Json) -> Lines:
        store = self._place(target).store
        return self._at_cell("read", array, index, lambda name: store(f"{name}.cells.get(index, 0)"))

    def _write_register(self, array: Json, index: Json, value: Json) -> Lines:
        return self._at_cell("write", array, index, lambda name: f"{name}.write(index, {self._value(value)})")

    def _at_cell(self, verb: str, array: Json, index: Json, use: Callable[[str], str]) -> Lines:
        content = f"{self.source.bound('registers', array['value'])}.cells.get(index, 0)"
        noted = self.source.note((verb, array["value"]), "index", content)
        return [*self._at_index("registers", array, index, use), *noted]

    def _hash(self, target: Json, base: Json, calculation: Json, size: Json) -> Lines:
        offset = f"{self.hashes[calculation['value']]}(p) % ({self._value(size)} & {_WORD} or 1)"
        return [self._place(target).store(f"({self._value(base)} + {offset} & {_WORD})")]

    def _random(self, target: Json, low: Json, high: Json) -> Lines:
        draw = self._place(target).store(f"{self.source.shared(random.randint)}(low, high)")
        return [f"low, high = {self._value(low)}, {self._value(high)}", *block("if low <= high", [draw])]

    def _clone(self, session: Json, field_list: Json | None = None) -> Lines:
        kept = self._value(field_list) if field_list else "0"
        return [f"p[{Note.CLONE}] = {self._value(session)} & {_CLONE_SESSION_MASK}, {kept}"]

    def _request(self, note: int, list_id: Json) -> Lines:
        return [f"p[{note}] = {self._value(list_id)}"]

    def _truncate(self, length: Json) -> Lines:
        limit = f"p[{Note.TRUNCATE}]"
        return [
            f"length = {self._value(length)}",
            f"{limit} = length if {limit} is None else min({limit}, length)",
        ]

    def _assert(self, condition: Json) -> Lines:
        return [f"{self.source.shared(_check)}({self._value(condition)})"]

    def _log(self, template: Json, values: Json | None = None) -> Lines:
        arguments = ", ".join(self._value(value) for value in (values["value"] if values else ()))
        text = f"{self.source.shared(_filled)}({self.source.shared(str(template['value']))}, [{arguments}])"
        return [f"text = {text}", "log('info', text)", *self.source.note(("remark",), "'log_msg: ' + text")]
