"""Turn a recording into a `Trace`."""

from collections.abc import Iterator
from typing import Any

from hire.testbed.switches.builtin.layout import Header, Packet, ones, padded
from hire.testbed.switches.builtin.outline import field_name, is_temporary, outline
from hire.testbed.switches.builtin.recording import Recording
from hire.testbed.switches.builtin.tables import Call, KeyField, MatchEntry
from hire.testbed.switches.trace import FrameLayout, Lookup, Trace, shown

_STEP, _EFFECT = " " * 4, " " * 6


def narrate(recording: Recording, switch: str, cpu_port: int | None, caveat: str = "") -> Trace:
    narrator = _Narrator(recording, cpu_port)
    origin = "the controller" if recording.port == cpu_port else f"port {recording.port}"
    lines = [f"{switch} got {len(recording.frame)} bytes from {origin}{caveat and f' ({caveat})'}"]
    for (kind, *point), *seen in recording.events:
        lines += getattr(narrator, f"on_{kind}")(*point, *seen)
    return Trace(
        switch=switch,
        port=recording.port,
        frame=recording.frame,
        states=narrator.states,
        lookups=narrator.lookups,
        sent=recording.sent,
        text="\n".join(lines),
        at_ns=recording.at_ns,
        layouts=narrator.layouts,
    )


def _match(name: str, key: KeyField, first: int, second: int) -> tuple[int | tuple[int, int], str] | None:
    """One field of an entry, as a plain value and as text. None if it matches everything."""
    one, other = shown(name, key.width, first), shown(name, key.width, second)
    if key.kind == "exact":
        return first, one
    if key.kind == "range":
        return None if (first, second) == (0, ones(key.width)) else ((first, second), f"{one}->{other}")
    if not second:
        return None
    if key.kind == "lpm":
        return (first, second.bit_count()), f"{one}/{second.bit_count()}"
    return (first, second), f"{one}&&&{other if '.' in other or ':' in other else hex(second)}"


class _Narrator:
    """Has a method for each kind of event, which gives that event's lines."""

    def __init__(self, recording: Recording, cpu_port: int | None) -> None:
        self._outline = outline(recording.program)
        self._headers = recording.program.layout.headers
        self._tables = {spec.name: spec for spec in recording.program.tables}
        self._cpu_port = cpu_port
        self._packet: Packet = []
        self._indent = _STEP
        self._was_parsed = False
        self.states: list[str] = []
        self.lookups: list[Lookup] = []
        self.layouts: dict[bytes, FrameLayout] = {}

    def on_pass(self, title: str) -> Iterator[str]:
        self._indent = _STEP
        yield f"  {title}"

    def on_state(self, name: str) -> Iterator[str]:
        self.states.append(name)
        yield f"{_STEP}state {name}"

    def on_parsed(self, error: int, wrong_checksum: int) -> Iterator[str]:
        self._was_parsed = True
        if (name := self._outline.errors.get(error, error)) != "NoError":
            yield f"{_STEP}error.{name}"
        if wrong_checksum:
            yield f"{_STEP}a checksum is wrong"

    def on_entered(self, packet: Packet) -> Iterator[str]:
        if self._was_parsed:
            valid = [name for name, h in self._headers.items() if not h.is_metadata and packet[h.valid]]
            yield f"{_STEP}valid headers: {', '.join(valid) or 'none'}"
            yield "  ingress"
        self._packet, self._was_parsed = packet, False

    def on_branch(self, name: Any, outcome: bool) -> Iterator[str]:
        condition, where = self._outline.branches[name]
        yield f"{self._indent}if ({condition}): {str(outcome).lower()}{where and f'  [{where}]'}"

    def on_table(
        self, name: str, hit: bool, action: str, key: int = 0, entry: Any = None, call: Call | None = None
    ) -> Iterator[str]:
        if self._outline.is_wrapper(name):
            if self._outline.is_called(action):
                self._indent = _EFFECT
                yield f"{_STEP}action {action}"
            return
        self._indent = _EFFECT
        values, texts = self._key(name, key)
        if self._outline.is_switch(name):
            yield f"{_STEP}switch ({shown('', 32, key)}): {'a case' if hit else 'default'}"
            return
        yield f"{_STEP}table {name}{texts and f' ({texts})'}: {'hit' if hit else 'miss'}"
        match = None
        if entry:
            match, texts = self._entry(name, entry)
            yield f"{_EFFECT}entry {texts}"
        specs = self._outline.actions[self._tables[name].actions[action]]["runtime_data"] if action else []
        params = dict(zip((spec["name"] for spec in specs), call.args if call else (), strict=True))
        texts = ", ".join(f"{s['name']}={shown(s['name'], s['bitwidth'], params[s['name']])}" for s in specs)
        yield f"{_EFFECT}{'action' if hit else 'default action'} {f'{action}({texts})' if action else 'none'}"
        self.lookups.append(Lookup(name, values, hit, match, entry.priority if entry else 0, action, params))

    def _key_fields(self, table: str) -> list[tuple[str, KeyField]]:
        names = (key.get("name") or str(key["target"]) for key in self._outline.tables[table]["key"])
        return list(zip(names, self._tables[table].key, strict=True))

    def _key(self, table: str, key: int) -> tuple[dict[str, int], str]:
        fields = self._key_fields(table)
        shift, values, texts = sum(padded(field.width) for _, field in fields), {}, []
        for name, field in fields:
            shift -= padded(field.width)
            values[name] = key >> shift & ones(field.width)
            texts.append(f"{name}={shown(name, field.width, values[name])}")
        return values, ", ".join(texts)

    def _entry(self, table: str, entry: MatchEntry) -> tuple[dict[str, Any], str]:
        fields = zip(self._key_fields(table), entry.match, strict=True)
        matches = {name: found for (name, key), pair in fields if (found := _match(name, key, *pair))}
        texts = [f"{name}={text}" for name, (_, text) in matches.items()] or ["for any key"]
        if entry.priority:
            texts.append(f"priority {entry.priority}")
        return {name: value for name, (value, _) in matches.items()}, ", ".join(texts)

    def on_ran(self, packet: Packet) -> Iterator[str]:
        for header in self._headers.values():
            yield from (self._indent + change for change in self._changes(header, packet))
        self._packet, self._indent = packet, _STEP

    def _changes(self, header: Header, packet: Packet) -> Iterator[str]:
        before = self._packet
        if not header.is_metadata and packet[header.valid] != before[header.valid]:
            yield f"{header.name}.{'setValid' if packet[header.valid] else 'setInvalid'}()"
        for slot, field in enumerate(header.declared, header.base):
            if packet[slot] != before[slot] and not is_temporary(header.name, field.name):
                name = field_name(header.name, field.name)
                new, old = (shown(name, field.width, each[slot]) for each in (packet, before))
                yield f"{name} = {new}  (was {old})"

    def on_read(self, register: str, index: int, value: int, verb: str = "is") -> Iterator[str]:
        size = self._outline.register_sizes[register]
        outcome = f"{verb} {shown('', 0, value)}" if 0 <= index < size else f"is beyond its {size} cells"
        yield f"{self._indent}register {register}[{index}] {outcome}"

    def on_write(self, register: str, index: int, value: int) -> Iterator[str]:
        return self.on_read(register, index, value, "becomes")

    def on_remark(self, text: str) -> Iterator[str]:
        yield self._indent + text

    def on_sent(self, port: int, frame: bytes, packet: Packet) -> Iterator[str]:
        yield from self.on_ran(packet)  # the checksums
        self.layouts[frame] = [
            (field_name(header.name, field.name), field.width or packet[header.varbit_width])
            for header in (self._headers[name] for name in self._outline.emitted)
            if packet[header.valid]
            for field in header.declared
        ]
        target = "to the controller" if port == self._cpu_port else f"out of port {port}"
        yield f"{_STEP}sent {target}, {len(frame)} bytes"
