"""Which stream is primary: as on BMv2, or as the specification has it. Neither knows roles."""

import asyncio
from dataclasses import dataclass, field

from finsy.proto import U128, p4r, rpc_code
from grpc import StatusCode

from hire.testbed.switches.builtin.errors import Refusal, invalid

MAX_STREAMS = 16
# Packet-ins, digests and idle notices are dropped while this many wait for a client that does not read.
MAX_UNSENT = 16_384


@dataclass(eq=False)
class Stream:
    """One client's stream channel. None in the outbox ends it."""

    outbox: asyncio.Queue[p4r.StreamMessageResponse | None] = field(default_factory=asyncio.Queue)
    device_id: int | None = None
    election_id: int | None = None


class Election:
    """The streams of one device id. As on BMv2, the highest live bid wins, and no id counts as 0."""

    def __init__(self, device_id: int) -> None:
        self._device_id = device_id
        self.streams: list[Stream] = []  # the highest bid first

    @property
    def primary(self) -> Stream | None:
        return self.streams[0] if self.streams else None

    def bid(self, stream: Stream, election_id: int | None) -> None:
        election_id = election_id or 0
        known = stream in self.streams
        if known and stream.election_id == election_id:
            return
        self._check_bid(stream, election_id)
        was_primary = stream is self.primary
        stream.device_id, stream.election_id = self._device_id, election_id
        self.streams = sorted({*self.streams, stream}, key=lambda other: other.election_id or 0, reverse=True)
        self._announce([stream] if was_primary == (stream is self.primary) else self.streams)

    def leave(self, stream: Stream) -> None:
        was_primary = stream is self.primary
        self.streams.remove(stream)
        if was_primary:
            self._announce(self.streams)

    def _check_bid(self, stream: Stream, election_id: int | None) -> None:
        others = [other.election_id for other in self.streams if other is not stream]
        if len(others) >= MAX_STREAMS:
            raise Refusal(StatusCode.RESOURCE_EXHAUSTED, f"a device takes at most {MAX_STREAMS} streams")
        if election_id is not None and election_id in others:
            raise invalid(f"election id {election_id} is used by another stream")

    def _highest(self) -> int | None:
        return self.streams[0].election_id

    def _announce(self, audience: list[Stream]) -> None:
        for stream in audience:
            notice = p4r.MasterArbitrationUpdate(device_id=self._device_id)
            if (highest := self._highest()) is not None:
                notice.election_id.CopyFrom(U128.encode(highest))
            if stream is self.primary:
                notice.status.message = "this stream is the primary"
            elif self.primary is None:
                notice.status.code, notice.status.message = rpc_code.NOT_FOUND, "there is no primary"
            else:
                notice.status.code, notice.status.message = rpc_code.ALREADY_EXISTS, "this stream is a backup"
            stream.outbox.put_nowait(p4r.StreamMessageResponse(arbitration=notice))

    def check_writer(self, request: p4r.WriteRequest | p4r.SetForwardingPipelineConfigRequest) -> None:
        """While no stream is open, a request without an election id is accepted from anyone."""
        if self.primary is None:
            allowed = not request.HasField("election_id")
        else:
            allowed = U128.decode(request.election_id) == self.primary.election_id
        if not allowed:
            raise Refusal(StatusCode.PERMISSION_DENIED, "only the primary may change the device")

    def tell_primary(self, message: p4r.StreamMessageResponse) -> None:
        if self.primary is not None and self.primary.outbox.qsize() < MAX_UNSENT:
            self.primary.outbox.put_nowait(message)


class StrictElection(Election):
    """By the specification: the primary has the highest id ever bid, and a stream with no id is a backup."""

    _highest_ever: int | None = None

    @property
    def primary(self) -> Stream | None:
        bidders = (stream for stream in self.streams if stream.election_id is not None)
        return next((stream for stream in bidders if stream.election_id == self._highest_ever), None)

    def bid(self, stream: Stream, election_id: int | None) -> None:
        self._check_bid(stream, election_id)
        before = self.primary
        stream.device_id, stream.election_id = self._device_id, election_id
        if stream not in self.streams:
            self.streams.append(stream)
        if election_id is not None:
            self._highest_ever = max(election_id, self._highest_ever or 0)
        self._announce(self.streams if stream in (before, self.primary) else [stream])

    def check_writer(self, request: p4r.WriteRequest | p4r.SetForwardingPipelineConfigRequest) -> None:
        if self.primary is None:
            raise Refusal(StatusCode.PERMISSION_DENIED, "the device has no primary")
        super().check_writer(request)

    def _highest(self) -> int | None:
        return self._highest_ever
