"""Record what a program does with each frame. `narration` turns that into words, if anyone asks.

An event is a tuple. Its first item is the point in the program: a tuple of the kind of event, then any name
and outcome. The rest is what was seen there, where `packet` is a copy.

    ("state", name)
    ("parsed",), error, wrong checksum
    ("entered",), packet                           at the start of a control
    ("table", name, hit, action), key, entry, call
    ("ran",), packet
    ("branch", name, outcome)                      the name of an `if` in an action is (action id, index)
    ("read" or "write", register), index, value
    ("pass",), title
    ("remark",), text
    ("sent",), port, frame, packet
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from hire.testbed.switches.builtin.hooks import Hooks
from hire.testbed.switches.builtin.layout import DROP_PORT, Note, Packet
from hire.testbed.switches.builtin.program import ControlPipeline, LoadedProgram
from hire.testbed.switches.builtin.v1model import PortReplica, Replication, V1Model

RECENT_FRAMES = 8
MAX_EVENTS = 2000
"""Of one frame. Once it has so many, no further pass through ingress or egress is kept."""

Event = tuple[Any, ...]
Point = tuple[Any, ...]
_POINT = itemgetter(0)
_REMARK = ("remark",)
_ORIGINS = {1: "a clone", 2: "a clone", 4: "recirculated", 6: "resubmitted"}
"""By standard_metadata.instance_type."""


class Recording(NamedTuple):
    program: LoadedProgram
    at_ns: int
    port: int
    frame: bytes
    events: list[Event]
    sent: list[tuple[int, bytes]]


class Recorder:
    """The last frames' events, and every point that any frame has reached, in each program that has run."""

    def __init__(self) -> None:
        self.recent: deque[Recording] = deque(maxlen=RECENT_FRAMES)
        self.reached: defaultdict[LoadedProgram, set[Point]] = defaultdict(set)


def _ports(replicas: Sequence[PortReplica] | None) -> str:
    if replicas is None:
        return "does not exist"
    return f"has ports {', '.join(str(port) for port, _ in replicas)}" if replicas else "is empty"


class RecordingV1Model(V1Model):
    """Adds what happens between the programmable stages to the events that those note."""

    def __init__(
        self,
        pipeline: ControlPipeline,
        replication: Replication,
        digest: Callable[[int, tuple[int, ...]], None],
        hooks: Hooks,
    ) -> None:
        super().__init__(pipeline, replication, digest, hooks)
        assert hooks.recorder
        self._recent, self._reached = hooks.recorder.recent, hooks.recorder.reached[pipeline.program]
        self._events = pipeline.events

    def process(self, port: int, frame: bytes) -> list[tuple[int, bytes]]:
        self._kept = self._skipped = 0
        sent = super().process(port, frame)
        self._drop_the_last_pass()
        self._reached.update(map(_POINT, self._events))
        if self._skipped:
            self._remark(f"{self._skipped} more passes are left out")
        self._recent.append(Recording(self._program, time.monotonic_ns(), port, frame, self._events[:], sent))
        self._events.clear()
        return sent

    def _remark(self, text: str) -> None:
        self._events.append((_REMARK, text))

    def _warn(self, text: str) -> None:
        self._remark(text)
        super()._warn(text)

    def _begin_pass(self, title: str, packet: Packet) -> None:
        if len(self._events) > MAX_EVENTS:
            self._drop_the_last_pass()
            self._kept = self._kept or len(self._events)
        origin = _ORIGINS.get(packet[self._std.instance_type])
        self._events.append((("pass",), f"{title} ({origin})" if origin else title))

    def _drop_the_last_pass(self) -> None:
        if self._kept:
            self._reached.update(map(_POINT, self._events[self._kept :]))
            del self._events[self._kept :]
            self._skipped += 1

    def _ingress(self, packet: Packet, frame: bytes) -> None:
        self._begin_pass("parser", packet)
        super()._ingress(packet, frame)
        if packet[Note.DIGEST]:
            self._remark("a digest is made")
        if packet[Note.RESUBMIT]:
            self._remark("resubmitted")
        elif group := packet[self._std.mcast_grp]:
            self._remark(f"multicast group {group} {_ports(self._replication.groups.get(group))}")
        elif packet[self._std.egress_spec] == DROP_PORT:
            self._remark("dropped")

    def _egress(self, packet: Packet, port: int, sent: list[tuple[int, bytes]]) -> None:
        self._begin_pass(f"egress to port {port}", packet)
        before = len(sent)
        super()._egress(packet, port, sent)
        if len(sent) > before:
            self._events.append((("sent",), *sent[-1], packet))
        else:
            self._remark("dropped" if packet[self._std.egress_spec] == DROP_PORT else "recirculated")

    def _enqueue(self, packet: Packet, port: int) -> None:
        if priority := packet[self._std.priority]:
            self._remark(f"dropped: port {port} has no queue for priority {priority}")
        super()._enqueue(packet, port)

    def _remark_on_clone(self, packet: Packet) -> None:
        session = packet[Note.CLONE][0]
        self._remark(f"clone session {session} {_ports(self._replication.sessions.get(session))}")

    def _clone_at_ingress(self, packet: Packet, frame: bytes) -> None:
        self._remark_on_clone(packet)
        end = len(self._events)
        super()._clone_at_ingress(packet, frame)
        del self._events[end:]  # the clone is parsed again

    def _clone_at_egress(self, packet: Packet) -> None:
        self._remark_on_clone(packet)
        super()._clone_at_egress(packet)
