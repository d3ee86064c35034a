"""Translate the JSON's operands and expressions. Arithmetic is unbounded; a store cuts the value to size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from hire.common.types import Json
from hire.testbed.switches.builtin.errors import ProgramError, UnsupportedError
from hire.testbed.switches.builtin.layout import MAX_WIDTH, Field, Header, Stack, Union, bit_width, ones
from hire.testbed.switches.builtin.source import Source

_INFIX = {op: op for op in ("+", "-", "*", "%", "&", "|", "^", ">>", "<", "<=", ">", ">=", "and", "or")} | {
    "/": "//"
}
_PREFIX = {"not": "(not {})", "~": "(~{})", "-": "(-{})", "d2b": "({} != 0)", "b2d": "(1 if {} else 0)"}
_WHOLE_TYPES = ("header", "header_union")
_WHOLE_OPS = ("dereference_header_stack", "dereference_union_stack", "access_union_header")
# Python's own parser gives up at 200 nested brackets, so a deep expression continues in a new function.
_MAX_DEPTH = 30


@dataclass(frozen=True)
class Whole:
    """A header or union. When a stack index picks it at run time, `shape` is one of the same type."""

    code: str
    shape: Header | Union
    static: bool

    @property
    def header(self) -> Header:
        if not isinstance(self.shape, Header):
            raise ProgramError("a header union stands where a header must")
        return self.shape

    def slot(self, offset: int) -> str:
        return f"p[{self.header.base + offset}]" if self.static else f"p[{self.code}.base + {offset}]"

    def place(self, offset: int) -> "Place":
        field = self.header.fields[offset]
        width = self.slot(len(self.header.fields)) if field.varbit else str(field.width)
        return Place(self.slot(offset), field, width)

    def places(self) -> list["Place"]:
        return [self.place(offset) for offset in range(len(self.header.declared))]


@dataclass(frozen=True)
class Place:
    """A field of a packet: `bits` is its raw content, and `width` is code too, because a varbit's varies."""

    bits: str
    field: Field
    width: str

    def read(self) -> str:
        if not self.field.signed:
            return self.bits
        sign = 1 << self.field.width - 1
        return f"(({self.bits} ^ {sign:#x}) - {sign:#x})"

    def store(self, value: str) -> str:
        if self.field.varbit:
            return f"{self.bits} = {value} & (1 << {self.width}) - 1"
        if self.field.saturating:
            value = saturate(value, self.field.width, signed=self.field.signed)
        return f"{self.bits} = {value} & {ones(self.field.width):#x}"


def saturate(value: str, width: int, *, signed: bool) -> str:
    low, high = (-(1 << width - 1), ones(width - 1)) if signed else (0, ones(width))
    return f"min(max({value}, {low:#x}), {high:#x})"


def total(widths: Iterable[str]) -> str:
    """The sum of some widths, with the constant ones added up now."""
    widths = list(widths)
    fixed = sum(int(width) for width in widths if width.isdigit())
    varying = [width for width in widths if not width.isdigit()]
    return f"({' + '.join([str(fixed), *varying])})" if varying else str(fixed)


def concatenate(parts: Sequence[tuple[str, str]]) -> str:
    """One integer from (bits, width) pairs, the first pair highest."""
    terms = []
    shift = "0"
    for bits, width in reversed(parts):
        terms.append(bits if shift == "0" else f"{bits} << {shift}")
        shift = total([shift, width])
    return f"({' | '.join(terms) or 0})"


def constant(node: Json) -> int:
    node = _unwrap(node)
    if node.get("type") != "hexstr":
        raise UnsupportedError("non-constant operand of type", node.get("type"))
    return int(node["value"], 16)


def _unwrap(node: Json) -> Json:
    while node.get("type") == "expression":
        node = node["value"]
    return node


class Expressions:
    """The translator of operands and expressions into Python."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.layout = source.layout

    def value(self, node: Json, depth: int = 0) -> str:
        """Code for a number or a truth value, safe to use as an operand."""
        if depth > _MAX_DEPTH:
            return f"{self.source.define('part', 'p, args', [f'return {self.value(node)}'])}(p, args)"
        node = _unwrap(node)
        if "op" in node:
            return self._operation(node, depth + 1)
        match node["type"]:
            case "hexstr":
                return f"({constant(node):#x})"
            case "bool":
                return str(bool(node["value"]))
            case "runtime_data" | "local":
                return f"args[{int(node['value'])}]"
            case _:
                return self.place(node).read()

    def _operation(self, node: Json, depth: int) -> str:
        op, left, right = node["op"], node.get("left"), node["right"]
        if op == "access_field":
            return self.place(node).read()
        if op in ("valid", "valid_union"):
            return f"{self.whole(right).code}.is_valid(p)"
        if op in ("size_stack", "last_stack_index"):
            return f"(p[{self.stack(right).next_index}] - {int(op == 'last_stack_index')})"
        if left is None:
            if op not in _PREFIX:
                raise UnsupportedError("operator", op)
            return _PREFIX[op].format(self.value(right, depth))
        if op in ("==", "!="):
            equal = self._equal(left, right, depth)
            return equal if op == "==" else f"(not {equal})"
        return self._binary(node, self.value(left, depth), depth)

    def _equal(self, left: Json, right: Json, depth: int) -> str:
        node = _unwrap(left)
        if node.get("type") in _WHOLE_TYPES or node.get("op") in _WHOLE_OPS:
            return f"{self.whole(left).code}.equals(p, {self.whole(right).code})"
        return f"({self.value(left, depth)} == {self.value(right, depth)})"

    def _binary(self, node: Json, left: str, depth: int) -> str:
        op, right = node["op"], node["right"]
        match op:
            case "?":
                return f"({left} if {self.value(node['cond'], depth)} else {self.value(right, depth)})"
            case "two_comp_mod":
                width = bit_width(constant(right))
                sign = 1 << width - 1
                return f"(({left} + {sign:#x} & {ones(width):#x}) - {sign:#x})"
            case "sat_cast" | "usat_cast":
                return saturate(left, bit_width(constant(right)), signed=op == "sat_cast")
            case "<<" if _unwrap(right).get("type") == "hexstr":
                return f"({left} << {min(constant(right), MAX_WIDTH)})"
            case "<<":
                return f"({left} << min({self.value(right, depth)}, {MAX_WIDTH}))"
            case _ if op in _INFIX:
                return f"({left} {_INFIX[op]} {self.value(right, depth)})"
        raise UnsupportedError("operator", op)

    def place(self, node: Json) -> Place:
        node = _unwrap(node)
        if node.get("op") == "access_field":
            return self.whole(node["left"]).place(int(node["right"]))
        match node.get("type"):
            case "field":
                return self.field(node["value"])
            case "stack_field" | "union_stack_field":
                stack, *member, field = node["value"]
                last = self.element(self.layout.stacks[stack], -1, *member)
                return last.place(last.header.offsets[field])
        raise UnsupportedError("operand type", node.get("type") or node.get("op"))

    def field(self, reference: Sequence[str]) -> Place:
        header_name, field_name = reference
        header = self.header(header_name)
        return header.place(header.header.offsets[field_name])

    def header(self, name: str) -> Whole:
        return self._static(self.layout.headers[name])

    def _static(self, shape: Header | Union) -> Whole:
        return Whole(self.source.shared(shape), shape, static=True)

    def whole(self, node: Json) -> Whole:
        node = _unwrap(node)
        match node.get("type") or node["op"]:
            case "header":
                return self.header(node["value"])
            case "header_union":
                return self._static(self.layout.unions[node["value"]])
            case "dereference_header_stack" | "dereference_union_stack":
                return self._index(self.stack(node["left"]), self.value(node["right"]))
            case "access_union_header":
                return _member(self.whole(node["left"]), int(node["right"]))
            case other:
                raise UnsupportedError("header operand of type", other)

    def stack(self, node: Json) -> Stack:
        return self.layout.stacks[_unwrap(node)["value"]]

    def element(self, stack: Stack, from_next: int, member: Any = None) -> Whole:
        """The stack's `next` element (0) or its `last` (-1); in a stack of unions, the named member of it."""
        element = self._index(stack, f"p[{stack.next_index}] + {from_next}")
        if isinstance(element.shape, Union):
            return _member(element, element.shape.member_names.index(member))
        return element

    def _index(self, stack: Stack, index: str) -> Whole:
        return Whole(f"{self.source.shared(stack)}.at({index})", stack.elements[0], static=False)


def _member(union: Whole, index: int) -> Whole:
    return Whole(f"{union.code}.members[{index}]", union.shape.members[index], static=False)
