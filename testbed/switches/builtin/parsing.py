"""Translate the two ends of the pipeline: the parser and the deparser, each with its checksums."""

from collections.abc import Iterator

from hire.common.types import Json
from hire.testbed.switches.builtin.actions import Actions
from hire.testbed.switches.builtin.errors import UnsupportedError
from hire.testbed.switches.builtin.expressions import Whole, concatenate, total
from hire.testbed.switches.builtin.layout import Note, bit_width, ones, padded
from hire.testbed.switches.builtin.source import MAX_TURNS, Lines, block, by_name

_CORE_ERRORS = (
    "NoError",
    "PacketTooShort",
    "NoMatch",
    "StackOutOfBounds",
    "HeaderTooShort",
    "ParserTimeout",
    "ParserInvalidArgument",
)
_ACCEPT = -1


def translate_parser(actions: Actions) -> str:
    """Define `parse(p, frame)`, which returns the parser's error code and whether a checksum was wrong."""
    return _Parser(actions).translate()


def translate_deparser(actions: Actions) -> str:
    """Define `deparse(p)`, which updates the checksums and returns the frame."""
    expressions, source = actions.expressions, actions.source
    spec = by_name(source.program["deparsers"])["deparser"]
    body = ["args = ()"]
    for checksum, condition, computed in _checksums(actions, "update"):
        body += block(f"if {condition}", [expressions.field(checksum["target"]).store(computed)])
    for call in spec.get("primitives", ()):
        body += actions.primitive(call)
    body.append("frame = b''")
    for name in spec["order"]:
        header = expressions.header(name)
        places = header.places()
        bits = concatenate([(place.bits, place.width) for place in places])
        emit = f"frame += {bits}.to_bytes({total(place.width for place in places)} // 8)"
        body += block(f"if p[{header.header.valid}]", [emit])
    return source.define("deparse", "p", [*body, f"return frame + p[{Note.PAYLOAD}]"])


def _checksums(actions: Actions, use: str) -> Iterator[tuple[Json, str, str]]:
    """Each checksum that is to be verified or updated, with code for its condition and its value."""
    for spec in actions.source.program.get("checksums", ()):
        if spec["type"] != "generic":
            raise UnsupportedError("checksum type", spec["type"])
        if spec.get(use, True):
            condition = actions.expressions.value(spec["if_cond"]) if spec.get("if_cond") else "True"
            yield spec, condition, f"{actions.hashes[spec['calculation']]}(p)"


class _Parser:
    """The states become `if` blocks inside one loop, where `at` counts the bytes consumed."""

    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        self._expressions = actions.expressions
        self._source = actions.source
        self._spec = by_name(self._source.program["parsers"])["parser"]
        self._numbers: dict[str | None, int] = {None: _ACCEPT}
        self._numbers.update((state["name"], n) for n, state in enumerate(self._spec["parse_states"]))
        self._errors = {name: int(code) for name, code in self._source.program.get("errors", ())}
        for name in _CORE_ERRORS:
            self._errors.setdefault(name, max(self._errors.values(), default=-1) + 1)

    def translate(self) -> str:
        loop = []
        for state in self._spec["parse_states"]:
            operations = self._source.note(("state", state["name"]))
            operations += [line for operation in state["parser_ops"] for line in self._operation(operation)]
            loop += block(f"if state == {self._numbers[state['name']]}", operations + self._select(state))
        body = [
            f"at, args, error, wrong_checksum = 0, (), {self._errors['NoError']}, 0",
            f"size, state = len(frame), {self._numbers[self._spec['init_state']]}",
            *block(f"for _ in range({MAX_TURNS})", loop + block(f"if state == {_ACCEPT}", ["break"])),
            *block("else", [f"error = {self._errors['ParserTimeout']}"]),
            f"p[{Note.PAYLOAD}] = frame[at:]",
        ]
        for checksum, condition, computed in _checksums(self._actions, "verify"):
            present = f"{self._expressions.header(checksum['target'][0]).code}.is_valid(p)"
            carried = self._expressions.field(checksum["target"]).bits
            body += block(f"if {present} and {condition} and {computed} != {carried}", ["wrong_checksum = 1"])
        body += self._source.note(("parsed",), "error", "wrong_checksum")
        return self._source.define("parse", "p, frame", [*body, "return error, wrong_checksum"])

    def _fail_if(self, condition: str, error: str) -> Lines:
        return block(f"if {condition}", [f"error = {self._errors[error]}", "break"])

    def _operation(self, operation: Json) -> Lines:
        parameters = operation["parameters"]
        match operation["op"]:
            case "extract" | "extract_VL":
                return self._extract(*parameters)
            case "set" if parameters[1]["type"] == "lookahead":
                bits, needed = _lookahead(*parameters[1]["value"])
                store = self._expressions.place(parameters[0]).store(bits)
                return [*self._fail_if(f"at + {needed} > size", "PacketTooShort"), store]
            case "set":
                return self._actions.primitive({"op": "assign", "parameters": parameters})
            case "verify":
                holds, error = map(self._expressions.value, parameters)
                return block(f"if not {holds}", [f"error = {error}", "break"])
            case "advance":
                return [*self._measure(parameters[0], 0), "at = end"]
            case "primitive":
                return self._actions.primitive(parameters[0])
        raise UnsupportedError("parser operation", operation["op"])

    def _measure(self, width: Json | None, fixed_bytes: int) -> Lines:
        """Set `end` to where the next piece of the frame ends, and `width` to its varying part in bits."""
        if width is None:
            lines = [f"end = at + {fixed_bytes}"]
        else:
            lines = [
                f"width = {self._expressions.value(width)}",
                *self._fail_if("width % 8 or width < 0", "ParserInvalidArgument"),
                f"end = at + {fixed_bytes} + width // 8",
            ]
        return lines + self._fail_if("end > size", "PacketTooShort")

    def _extract(self, target: Json, width: Json | None = None) -> Lines:
        if target["type"] == "regular":
            return self._fill(self._expressions.header(target["value"]), width)
        name, *member = [target["value"]] if target["type"] == "stack" else target["value"]
        stack = self._source.layout.stacks[name]
        element = self._expressions.element(stack, 0, *member)
        return [
            *self._fail_if(f"p[{stack.next_index}] >= {len(stack.elements)}", "StackOutOfBounds"),
            f"header = {element.code}",
            *self._fill(Whole("header", element.shape, static=False), width),
            f"p[{stack.next_index}] += 1",
        ]

    def _fill(self, whole: Whole, width: Json | None) -> Lines:
        header, places = whole.header, whole.places()
        lines = self._measure(width, header.fixed_width // 8)
        if width is not None:
            if header.max_bytes:
                lines += self._fail_if(f"end - at > {header.max_bytes}", "HeaderTooShort")
            lines += [f"{place.width} = width" for place in places if place.field.varbit]
        lines.append("bits = from_bytes(frame[at:end])")
        shift = "0"
        for place in reversed(places):
            mask = f"(1 << {place.width}) - 1" if place.field.varbit else hex(ones(place.field.width))
            lines.append(f"{place.bits} = bits >> {shift} & {mask}")
            shift = total([shift, place.width])
        simple = whole.static and not header.rivals
        return [*lines, f"p[{header.valid}] = 1" if simple else f"{whole.code}.mark_valid(p)", "at = end"]

    def _select(self, state: Json) -> Lines:
        """With no matching case BMv2 accepts; p4c adds a state of its own that reports NoMatch."""
        key = concatenate([self._key_part(part) for part in state["transition_key"]])
        cases, default = [], _ACCEPT
        for case in state["transitions"]:
            target = self._numbers[case["next_state"]]
            if case.get("type") == "default" or case["value"] == "default":
                default = target
            elif case.get("type") != "parse_vset":  # P4Runtime on BMv2 cannot fill a value set
                mask = int(case["mask"], 16) if case.get("mask") else -1
                cases.append((f"key & {mask:#x} == {int(case['value'], 16) & mask:#x}", target))
        lines = [f"key = {key}"] if cases else []
        lines.append(f"state = {default}")
        for condition, target in reversed(cases):  # so that the first match is the last to assign
            lines += block(f"if {condition}", [f"state = {target}"])
        return lines

    def _key_part(self, part: Json) -> tuple[str, str]:
        if part["type"] == "lookahead":
            bits, width = _lookahead(*part["value"])[0], int(part["value"][1])
        else:
            place = self._expressions.place(part)
            bits, width = place.bits, place.field.width
        return bits, str(padded(width))


def _lookahead(offset: int, width: int) -> tuple[str, int]:
    """Code for bits ahead of the cursor (zeros past the end), and how many bytes BMv2 needs to be left."""
    reach = bit_width(offset) + bit_width(width)
    size = (reach + 7) // 8
    window = f"from_bytes(frame[at : at + {size}].ljust({size}, b'\\0'))"
    return f"({window} >> {size * 8 - reach} & {ones(int(width)):#x})", (int(width) + 7) // 8
