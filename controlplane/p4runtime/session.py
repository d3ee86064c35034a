"""One P4Runtime connection to one switch."""

import asyncio
import hashlib
import math
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any

import grpc
from finsy import GRPCCredentialsTLS
from finsy.grpcutil import GRPCStatusCode
from finsy.p4client import P4RpcStatus
from finsy.proto import U128, p4r, p4r_grpc, rpc_code

from hire.common.errors import HireError
from hire.controlplane.p4runtime.access import SwitchAccess
from hire.controlplane.p4runtime.arbitration import StreamCall, TakeOver, bid, opening_bid, receive
from hire.controlplane.p4runtime.codec import Codec, codec_for, replication_wildcards
from hire.p4src.program import Program
from hire.p4src.tables import Entries, to_bytes

RPC_TIMEOUT_S = 5.0
PUSH_TIMEOUT_S = 180.0
"""A push allocates all the registers, which takes many seconds on a busy machine."""
STREAM_BACKLOG = 4096
_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    # A batch's errors travel as metadata, and BMv2 answers a read in one message.
    ("grpc.max_metadata_size", 64 << 10),
    ("grpc.max_receive_message_length", 256 << 20),
    # With a shared pool, a refused connection would make the next session wait out gRPC's back-off.
    ("grpc.use_local_subchannel_pool", 1),
]


class SwitchError(HireError):
    """The switch did not answer. What was asked of it may or may not have happened."""


class NotPrimaryError(SwitchError):
    """Another controller has the switch."""


class Pipeline:
    """A compiled program, ready to be pushed."""

    def __init__(self, program: Program) -> None:
        p4info, device_config = program.p4info.read_text(), program.json.read_bytes()
        self.codec = codec_for(p4info)
        self.cookie = int.from_bytes(hashlib.sha256(p4info.encode() + device_config).digest()[:8])
        self.config = p4r.ForwardingPipelineConfig(
            p4info=self.codec.p4info,
            p4_device_config=device_config,
            cookie=p4r.ForwardingPipelineConfig.Cookie(cookie=self.cookie),
        )


def _channel(access: SwitchAccess) -> grpc.aio.Channel:
    if (tls := access.tls) is None:
        return grpc.aio.insecure_channel(access.address, _CHANNEL_OPTIONS)
    credentials = GRPCCredentialsTLS(cacert=tls.ca, cert=tls.cert, private_key=tls.key)
    named = [("grpc.ssl_target_name_override", tls.name)] if tls.name else []
    return grpc.aio.secure_channel(
        access.address, credentials.to_client_credentials(), [*_CHANNEL_OPTIONS, *named]
    )


class Session:
    """A P4Runtime client of one switch. It can read at once, and write once it is `open`.

    Failures are raised as `SwitchError`.
    """

    def __init__(self, name: str, access: SwitchAccess, take_over: TakeOver | None = None) -> None:
        self.name = name
        self.device_id = access.device_id
        self.timeout_s = RPC_TIMEOUT_S
        self._access = access
        self._take_over = take_over
        self._channel: grpc.aio.Channel | None = _channel(access)
        self._stub: Any = p4r_grpc.P4RuntimeStub(self._channel)
        self._stream: StreamCall | None = None
        self._election_id = p4r.Uint128()
        self._outbox: asyncio.Queue[p4r.StreamMessageRequest] = asyncio.Queue(STREAM_BACKLOG)

    async def open(self) -> None:
        """Becomes the primary."""
        async with self._rpc():
            offer = self._access.election_id or await opening_bid(self._stub.StreamChannel, self.device_id)
            while True:
                stream = self._stream = self._stub.StreamChannel()
                answer = await bid(stream, self.device_id, offer)
                if answer is not None and answer.status.code == rpc_code.OK:
                    break
                stream.cancel()
                holder = offer if answer is None else max(offer, U128.decode(answer.election_id))
                if not (self._take_over and self._take_over.allows(self.name, holder)):
                    raise NotPrimaryError(
                        f"{self.name} is held by another controller, with election id {holder}."
                        " If that one is dead or is to give way, use `hire up --take-over`"
                    )
                offer = holder + 1
        self._election_id = U128.encode(offer)
        if self._take_over:
            self._take_over.won.setdefault(self.name, offer)

    async def close(self) -> None:
        channel, self._channel = self._channel, None
        if self._stream:
            self._stream.cancel()
        if channel:
            await channel.close()

    async def cookie(self) -> int | None:
        """The cookie of the pipeline that it runs, if it runs one."""
        request = p4r.GetForwardingPipelineConfigRequest(
            device_id=self.device_id, response_type=p4r.GetForwardingPipelineConfigRequest.COOKIE_ONLY
        )
        async with self._rpc():
            try:
                reply = await self._stub.GetForwardingPipelineConfig(request)
            except grpc.aio.AioRpcError as error:
                # BMv2 says so by this error, and the specification by leaving `config` unset.
                if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                    return None
                raise
        return int(reply.config.cookie.cookie) if reply.HasField("config") else None

    async def push(self, pipeline: Pipeline, replacing: bool) -> None:
        if replacing:
            # BMv2 would keep these through the push, unseen, and then send every copy twice.
            stale = await self.read(replication_wildcards())
            await self.write(
                p4r.WriteRequest(updates=[p4r.Update(type=p4r.Update.DELETE, entity=e) for e in stale])
            )
        request = p4r.SetForwardingPipelineConfigRequest(
            device_id=self.device_id,
            election_id=self._election_id,
            action=p4r.SetForwardingPipelineConfigRequest.VERIFY_AND_COMMIT,
            config=pipeline.config,
        )
        async with self._rpc(PUSH_TIMEOUT_S):
            await self._stub.SetForwardingPipelineConfig(request)

    async def write(self, request: p4r.WriteRequest) -> dict[int, str]:
        """Returns the updates that were refused, by position, with the cause."""
        request.device_id = self.device_id
        request.election_id.CopyFrom(self._election_id)
        async with self._rpc():
            try:
                await self._stub.Write(request)
            except grpc.aio.AioRpcError as error:
                if not (details := P4RpcStatus.from_rpc_error(error).details):
                    raise
                return {i: f"{e.canonical_code.name}: {e.message}" for i, e in details.items()}
        return {}

    async def read(self, entities: Iterable[p4r.Entity]) -> list[p4r.Entity]:
        request = p4r.ReadRequest(device_id=self.device_id, entities=entities)
        async with self._rpc():
            try:
                return [entity async for reply in self._stub.Read(request) for entity in reply.entities]
            except grpc.aio.AioRpcError as error:
                # BMv2 gives the entity's own code. The specification gives UNKNOWN, with that in the details.
                status = P4RpcStatus.from_rpc_error(error)
                code = status.details[0].canonical_code if 0 in status.details else status.code
                if code == GRPCStatusCode.NOT_FOUND and len(request.entities) == 1:
                    return []
                raise

    async def read_entries(self, codec: Codec) -> Entries:
        entities = await self.read(codec.everything())
        # A digest must be asked for by name, and one that is not configured fails its whole read.
        for digest in codec.p4info.digests:
            entities += await self.read(
                [p4r.Entity(digest_entry=p4r.DigestEntry(digest_id=digest.preamble.id))]
            )
        return dict(map(codec.decode, entities))

    def packet_out(self, port: int, frame: bytes) -> None:
        packet = p4r.PacketOut(
            payload=frame, metadata=[p4r.PacketMetadata(metadata_id=1, value=to_bytes(port))]
        )
        self._post(p4r.StreamMessageRequest(packet=packet))

    async def stream(
        self, on_packet: Callable[[bytes], None], on_digest: Callable[[list[int]], None]
    ) -> None:
        """Carries packets and digests until the connection breaks, and then raises."""
        assert self._stream is not None, "the session is not open"
        sender = asyncio.create_task(self._send_posted(self._stream))
        try:
            async with self._rpc(math.inf):
                while True:
                    message = await receive(self._stream)
                    if message.HasField("packet"):
                        on_packet(message.packet.payload)
                    elif message.HasField("digest"):
                        digest = message.digest
                        for report in digest.data:
                            on_digest([int.from_bytes(member.bitstring) for member in report.struct.members])
                        ack = p4r.DigestListAck(digest_id=digest.digest_id, list_id=digest.list_id)
                        self._post(p4r.StreamMessageRequest(digest_ack=ack))
                    elif message.arbitration.status.code != rpc_code.OK:
                        raise NotPrimaryError(f"{self.name} was taken by a client with a higher election id")
        finally:
            sender.cancel()
            await asyncio.gather(sender, return_exceptions=True)

    def _post(self, message: p4r.StreamMessageRequest) -> None:
        """Stream messages are never acknowledged, so those for a switch that has stalled can be dropped."""
        if not self._outbox.full():
            self._outbox.put_nowait(message)

    async def _send_posted(self, stream: StreamCall) -> None:
        while True:
            await stream.write(await self._outbox.get())

    @asynccontextmanager
    async def _rpc(self, timeout_s: float | None = None) -> AsyncIterator[None]:
        timeout_s = timeout_s or self.timeout_s
        if self._channel is None:
            raise SwitchError(f"{self.name} is not connected")
        try:
            async with asyncio.timeout(None if timeout_s == math.inf else timeout_s):
                yield
        except grpc.aio.AioRpcError as error:
            status = P4RpcStatus.from_rpc_error(error)
            unavailable = status.code == GRPCStatusCode.UNAVAILABLE
            what = "cannot be reached" if unavailable else f"said {status.code.name}"
            cause = status.message or "; ".join(each.message for each in status.details.values())
            raise SwitchError(f"{self.name} {what}: {cause}") from None
        except TimeoutError:
            raise SwitchError(f"{self.name} did not answer within {timeout_s:g} s") from None
        except (EOFError, asyncio.InvalidStateError, grpc.aio.UsageError):
            raise SwitchError(f"{self.name} closed the connection") from None
        except asyncio.CancelledError:
            # grpc cancels the calls on a channel that is closed under them.
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            raise SwitchError(f"{self.name} lost its connection") from None
