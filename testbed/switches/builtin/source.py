"""The Python text that a program is translated into.

Nothing from the JSON enters the text except integers. Every other value, names included, is handed over as
an object and appears under a generated name.

The text defines `bind(state)`, which closes the program's functions over one switch's tables and externs.
It is compiled once, so all switches that run the program share the code. In the functions, `p` is the packet
(see `layout`) and `args` holds an action's arguments.
"""

from collections.abc import Callable, Iterable
from typing import Any

from hire.common.types import Json
from hire.testbed.switches.builtin.errors import PacketFault
from hire.testbed.switches.builtin.layout import HeaderLayout

Lines = list[str]

# The most turns of a parser's loop, or of a `for` loop in an action or control, for one packet.
MAX_TURNS = 10_000


def indent(lines: Iterable[str]) -> Lines:
    return [f"    {line}" for line in lines] or ["    pass"]


def block(head: str, body: Iterable[str]) -> Lines:
    return [f"{head}:", *indent(body)]


def by_name(specs: Iterable[Json]) -> dict[str, Json]:
    return {spec["name"]: spec for spec in specs}


class Source:
    """The Python text of one program as it is being written, and the values that it refers to."""

    def __init__(self, program: Json, recording: bool = False) -> None:
        self.program = program
        self.recording = recording
        self.layout = HeaderLayout(program)
        self._shared: dict[str, Any] = {"from_bytes": int.from_bytes}
        self._bound: dict[tuple[str, str], str] = {}
        self._lines: Lines = ["log, note = state.log, state.events.append"]

    def shared(self, value: object) -> str:
        """A name for a value that is the same on every switch."""
        name = f"shared{id(value):x}"
        self._shared[name] = value
        return name

    def bound(self, collection: str, key: str) -> str:
        """A name for `state.collection[key]`, of which each switch has its own."""
        if (collection, key) not in self._bound:
            name = self._bound[collection, key] = f"{collection}{len(self._bound)}"
            self._lines.append(f"{name} = state.{collection}[{self.shared(key)}]")
        return self._bound[collection, key]

    def note(self, point: tuple[object, ...] | str, *seen: str) -> Lines:
        """If the program is recorded, code that adds an event (see `recording`). `point` may be code."""
        if not self.recording:
            return []
        return [f"note(({point if isinstance(point, str) else self.shared(point)}, {', '.join(seen)}))"]

    def branch(self, name: object, condition: str) -> tuple[Lines, str]:
        """Code that notes the outcome of a condition, and code for the outcome after that."""
        if not self.recording:
            return [], condition
        points = f"{self.shared(('branch', name, True))} if holds else {self.shared(('branch', name, False))}"
        return [f"holds = {condition}", *self.note(points)], "holds"

    def define(self, role: str, parameters: str, body: Lines) -> str:
        """Add a function and return its name."""
        name = f"{role}{len(self._lines)}"
        self._lines += block(f"def {name}({parameters})", body)
        return name

    def loop(self, body: Lines) -> Lines:
        """Repeat `body` until it returns. A packet for which it never does is dropped."""
        fault = f"raise {self.shared(PacketFault)}('a loop was still turning after {MAX_TURNS} turns')"
        return [*block(f"for _ in range({MAX_TURNS})", body), fault]

    def compile(self, result: str) -> Callable[[Any], Any]:
        """The function `bind`, which returns the expression `result`."""
        text = "\n".join(block("def bind(state)", [*self._lines, f"return {result}"]))
        namespace = dict(self._shared)
        exec(compile(text, "<p4 program>", "exec"), namespace)
        bind: Callable[[Any], Any] = namespace["bind"]
        return bind
