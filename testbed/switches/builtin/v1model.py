"""The fixed part of v1model: what happens to a packet before, between and after the programmable stages."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from hire.testbed.switches.builtin.errors import JSON_FAULTS, PacketFault, ProgramError
from hire.testbed.switches.builtin.hooks import Hooks
from hire.testbed.switches.builtin.layout import DROP_PORT, HeaderLayout, Note, Packet
from hire.testbed.switches.builtin.program import ControlPipeline

# The most resubmissions, recirculations and egress clones that one received frame can lead to.
MAX_LOOPS = 4096

# The values of standard_metadata.instance_type.
_NORMAL, _INGRESS_CLONE, _EGRESS_CLONE, _RECIRCULATED, _REPLICATED, _RESUBMITTED = 0, 1, 2, 4, 5, 6
_NO_REQUESTS = [None] * Note.REQUESTS


class PortReplica(NamedTuple):
    port: int
    instance: int


class Replication(NamedTuple):
    groups: Mapping[int, Sequence[PortReplica]]
    sessions: Mapping[int, Sequence[PortReplica]]


class _StandardMetadata:
    """The slots of the fields that the target reads and writes."""

    def __init__(self, layout: HeaderLayout) -> None:
        def required(name: str) -> int:
            found = layout.find(f"standard_metadata.{name}")
            if found is None:
                raise ProgramError(f"the program lacks standard_metadata.{name}, so it is not for v1model")
            return found[0]

        def optional(name: str, absent: int = Note.DISCARD) -> tuple[int, int]:
            return layout.find(name) or (absent, 0)

        self.ingress_port = required("ingress_port")
        self.egress_spec = required("egress_spec")
        self.egress_port = required("egress_port")
        self.instance_type = required("instance_type")
        self.packet_length = required("packet_length")
        self.parser_error = optional("standard_metadata.parser_error")[0]
        self.checksum_error = optional("standard_metadata.checksum_error")[0]
        self.egress_rid = optional("intrinsic_metadata.egress_rid")[0]
        self.mcast_grp = optional("intrinsic_metadata.mcast_grp", Note.ZERO)[0]
        self.priority = optional("intrinsic_metadata.priority", Note.ZERO)[0]
        self.ingress_clocks = [optional("intrinsic_metadata.ingress_global_timestamp")]
        self.egress_clocks = [
            optional("intrinsic_metadata.egress_global_timestamp"),
            optional("queueing_metadata.enq_timestamp"),
        ]
        self.queue_depths = [optional(f"queueing_metadata.{end}_qdepth") for end in ("enq", "deq")]


class V1Model:
    """Runs a frame through a pipeline's stages, with v1model's cloning, multicast and recirculation."""

    def __init__(
        self,
        pipeline: ControlPipeline,
        replication: Replication,
        digest: Callable[[int, tuple[int, ...]], None],
        hooks: Hooks,
    ) -> None:
        self._pipeline = pipeline
        self._program = pipeline.program
        self._replication = replication
        self._digest = digest
        self._queue_depth = hooks.queue_depth
        layout = pipeline.program.layout
        self._std = _StandardMetadata(layout)
        self._blank = layout.blank_packet()
        self._metadata = [slice(h.base, h.end) for h in layout.headers.values() if h.is_metadata]
        self._started_ns = time.monotonic_ns()
        self._to_ingress: deque[tuple[Packet, bytes]] = deque()
        self._to_egress: deque[tuple[Packet, int]] = deque()
        self._loops = 0

    def process(self, port: int, frame: bytes) -> list[tuple[int, bytes]]:
        """Every (port, frame) that leaves the switch because this frame came in."""
        packet = self._arrive(port, frame, len(frame))
        packet[self._std.ingress_port] = port & DROP_PORT
        self._stamp(packet, self._std.ingress_clocks)
        self._to_ingress.append((packet, frame))
        self._loops = 0
        sent: list[tuple[int, bytes]] = []
        while self._to_ingress or self._to_egress:
            try:
                if self._to_egress:
                    self._egress(*self._to_egress.popleft(), sent)
                else:
                    self._ingress(*self._to_ingress.popleft())
            except (PacketFault, *JSON_FAULTS) as fault:
                self._warn(f"dropped a packet from port {port}: {fault}")
        return sent

    def _warn(self, text: str) -> None:
        self._pipeline.log("warn", text)

    def _arrive(self, port: int, frame: bytes, charged: int) -> Packet:
        packet = self._blank.copy()
        packet[Note.ARRIVAL_PORT] = port
        packet[Note.ARRIVAL_LENGTH] = charged
        packet[Note.LENGTH] = packet[self._std.packet_length] = len(frame)
        return packet

    def _stamp(self, packet: Packet, clocks: Sequence[tuple[int, int]]) -> None:
        microseconds = (time.monotonic_ns() - self._started_ns) // 1000
        for slot, mask in clocks:
            packet[slot] = microseconds & mask

    def _ingress(self, packet: Packet, frame: bytes) -> None:
        std = self._std
        packet[std.parser_error], packet[std.checksum_error] = self._pipeline.parse(packet, frame)
        self._pipeline.ingress(packet)
        packet[Note.EXIT] = None
        if packet[Note.CLONE]:
            self._clone_at_ingress(packet, frame)
        if learn_list := packet[Note.DIGEST]:
            self._digest(learn_list, self._program.samplers[learn_list](packet))
        if packet[Note.RESUBMIT]:
            self._send_round(packet, frame, packet[Note.RESUBMIT], _RESUBMITTED)
        elif group := packet[std.mcast_grp]:
            packet[std.instance_type] = _REPLICATED
            self._replicate(packet, self._replication.groups.get(group, ()))
        elif packet[std.egress_spec] != DROP_PORT:
            packet[std.instance_type] = _NORMAL
            self._enqueue(packet, packet[std.egress_spec])

    def _egress(self, packet: Packet, port: int, sent: list[tuple[int, bytes]]) -> None:
        std = self._std
        self._stamp(packet, std.egress_clocks)
        if self._queue_depth:
            for slot, mask in std.queue_depths:
                packet[slot] = min(self._queue_depth(port), mask)
        packet[std.egress_port] = port
        packet[std.egress_spec] = 0
        packet[std.packet_length] = packet[Note.LENGTH] & 0xFFFF_FFFF
        self._pipeline.egress(packet)
        if packet[Note.CLONE]:
            self._clone_at_egress(packet)
        if packet[std.egress_spec] == DROP_PORT:
            return
        frame = self._pipeline.deparse(packet)
        if packet[Note.RECIRCULATE]:
            self._send_round(packet, frame, packet[Note.RECIRCULATE], _RECIRCULATED)
        else:
            sent.append((port, frame[: packet[Note.TRUNCATE]]))

    def _enqueue(self, packet: Packet, port: int) -> None:
        if not packet[self._std.priority]:  # BMv2 has one queue a port by default, and drops for any other
            self._to_egress.append((packet, port))

    def _replicate(self, packet: Packet, replicas: Sequence[PortReplica]) -> None:
        for port, instance in replicas:
            copy = packet.copy()
            copy[: Note.REQUESTS] = _NO_REQUESTS
            copy[self._std.egress_rid] = instance
            self._enqueue(copy, port)

    def _clone_at_ingress(self, packet: Packet, frame: bytes) -> None:
        session, field_list = packet[Note.CLONE]
        packet[Note.CLONE] = None
        if replicas := self._replication.sessions.get(session):
            clone = self._arrive(packet[Note.ARRIVAL_PORT], frame, packet[Note.ARRIVAL_LENGTH])
            clone[self._std.ingress_port] = packet[Note.ARRIVAL_PORT]
            clone[self._std.packet_length] = 0
            self._pipeline.parse(clone, frame)
            self._keep_only(field_list, packet, clone, _INGRESS_CLONE)
            self._replicate(clone, replicas)

    def _clone_at_egress(self, packet: Packet) -> None:
        session, field_list = packet[Note.CLONE]
        replicas = self._replication.sessions.get(session)
        if replicas and self._may_loop(len(replicas)):
            clone = packet.copy()
            self._keep_only(field_list, packet, clone, _EGRESS_CLONE)
            self._replicate(clone, replicas)

    def _send_round(self, packet: Packet, frame: bytes, field_list: int, instance_type: int) -> None:
        if self._may_loop(1):
            again = self._arrive(packet[Note.ARRIVAL_PORT], frame, len(frame))
            self._keep_only(field_list, packet, again, instance_type)
            again[self._std.packet_length] = len(frame)
            self._to_ingress.append((again, frame))

    def _keep_only(self, field_list: int, original: Packet, copy: Packet, instance_type: int) -> None:
        """Clear the copy's metadata, except for the fields in the list."""
        for slots in self._metadata:
            copy[slots] = self._blank[slots]
        for slot in self._program.field_lists.get(field_list, ()):
            copy[slot] = original[slot]
        copy[self._std.instance_type] = instance_type

    def _may_loop(self, passes: int) -> bool:
        if self._loops <= MAX_LOOPS < self._loops + passes:
            self._warn(f"dropped a packet that was still looping after {MAX_LOOPS} passes")
        self._loops += passes
        return self._loops <= MAX_LOOPS
