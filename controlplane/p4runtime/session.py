"""One P4Runtime connection to one switch."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

from finsy import GRPCCredentialsTLS, P4Client, P4ClientError
from finsy.grpcutil import GRPCStatusCode
from finsy.proto import p4r, rpc_code

from hire.common.errors import HireError
from hire.controlplane.p4runtime.access import SwitchAccess
from hire.controlplane.p4runtime.codec import Codec, codec_for, replication_wildcards
from hire.p4src.program import Program
from hire.p4src.tables import Entries, to_bytes

ELECTION_ID = p4r.Uint128(high=1 << 32)
"""Above any id that a person gives a shell. All controllers use it, so a switch refuses a second one."""
RPC_TIMEOUT_S = 5.0
STREAM_BACKLOG = 4096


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


class Session:
    """A P4Runtime client of one switch, as its primary. Failures are raised as `SwitchError`."""

    def __init__(self, name: str, access: SwitchAccess) -> None:
        self.name = name
        self.device_id = access.device_id
        self.timeout_s = RPC_TIMEOUT_S
        credentials = None
        if tls := access.tls:
            credentials = GRPCCredentialsTLS(
                cacert=tls.ca, cert=tls.cert, private_key=tls.key, target_name_override=tls.name or ""
            )
        self._client = P4Client(access.address, credentials, wait_for_ready=False)
        self._outbox: asyncio.Queue[p4r.StreamMessageRequest] = asyncio.Queue(STREAM_BACKLOG)

    async def open(self) -> None:
        """Connects and becomes the primary."""
        await self._client.open()
        bid = p4r.MasterArbitrationUpdate(device_id=self.device_id, election_id=ELECTION_ID)
        async with self._rpc():
            await self._client.send(p4r.StreamMessageRequest(arbitration=bid))
            self._check_primary(await self._client.receive())

    async def close(self) -> None:
        await self._client.close()

    async def cookie(self) -> int | None:
        """The cookie of the pipeline that it runs, if any."""
        request = p4r.GetForwardingPipelineConfigRequest(
            device_id=self.device_id, response_type=p4r.GetForwardingPipelineConfigRequest.COOKIE_ONLY
        )
        async with self._rpc():
            try:
                config = (await self._client.request(request)).config
            except P4ClientError as error:
                if error.is_pipeline_missing:
                    return None
                raise
        return config.cookie.cookie

    async def push(self, pipeline: Pipeline, replacing: bool) -> None:
        if replacing:
            # BMv2 would keep these through the push, unseen, and then send every copy twice.
            stale = await self.read(replication_wildcards())
            await self.write(
                p4r.WriteRequest(updates=[p4r.Update(type=p4r.Update.DELETE, entity=e) for e in stale])
            )
        request = p4r.SetForwardingPipelineConfigRequest(
            device_id=self.device_id,
            election_id=ELECTION_ID,
            action=p4r.SetForwardingPipelineConfigRequest.VERIFY_AND_COMMIT,
            config=pipeline.config,
        )
        async with self._rpc(timed=False):
            await self._client.request(request)

    async def write(self, request: p4r.WriteRequest) -> dict[int, str]:
        """Returns the updates that were refused, by position, with the cause."""
        request.device_id = self.device_id
        request.election_id.CopyFrom(ELECTION_ID)
        async with self._rpc():
            try:
                await self._client.request(request)
            except P4ClientError as error:
                if not error.details:
                    raise
                return {i: f"{e.canonical_code.name}: {e.message}" for i, e in error.details.items()}
        return {}

    async def read(self, entities: Iterable[p4r.Entity]) -> list[p4r.Entity]:
        request = p4r.ReadRequest(device_id=self.device_id, entities=entities)
        async with self._rpc():
            try:
                return [
                    entity async for reply in self._client.request_iter(request) for entity in reply.entities
                ]
            except P4ClientError as error:
                if error.code == GRPCStatusCode.NOT_FOUND and len(request.entities) == 1:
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
        sender = asyncio.create_task(self._send_posted())
        try:
            async with self._rpc(timed=False):
                while True:
                    message = await self._client.receive()
                    if message.HasField("packet"):
                        on_packet(message.packet.payload)
                    elif message.HasField("digest"):
                        digest = message.digest
                        for report in digest.data:
                            on_digest([int.from_bytes(member.bitstring) for member in report.struct.members])
                        ack = p4r.DigestListAck(digest_id=digest.digest_id, list_id=digest.list_id)
                        self._post(p4r.StreamMessageRequest(digest_ack=ack))
                    elif message.HasField("arbitration"):
                        self._check_primary(message)
        finally:
            sender.cancel()
            await asyncio.gather(sender, return_exceptions=True)

    def _post(self, message: p4r.StreamMessageRequest) -> None:
        """Stream messages are never acknowledged, so those for a switch that has stalled can be dropped."""
        if not self._outbox.full():
            self._outbox.put_nowait(message)

    async def _send_posted(self) -> None:
        while True:
            await self._client.send(await self._outbox.get())

    def _check_primary(self, message: p4r.StreamMessageResponse) -> None:
        if message.arbitration.status.code != rpc_code.OK:
            raise NotPrimaryError(f"{self.name} is held by a client with a higher election id")

    @asynccontextmanager
    async def _rpc(self, timed: bool = True) -> AsyncIterator[None]:
        if self._client.channel is None:
            raise SwitchError(f"{self.name} is not connected")
        try:
            async with asyncio.timeout(self.timeout_s if timed else None):
                yield
        except P4ClientError as error:
            if error.is_election_id_used:
                raise NotPrimaryError(f"{self.name} is held by another controller") from None
            what = (
                "cannot be reached" if error.code == GRPCStatusCode.UNAVAILABLE else f"said {error.code.name}"
            )
            raise SwitchError(f"{self.name} {what}: {error.message}") from None
        except TimeoutError:
            raise SwitchError(f"{self.name} did not answer within {self.timeout_s:g} s") from None
        except (RuntimeError, asyncio.InvalidStateError):
            # How finsy and grpc report a stream that the switch has ended.
            raise SwitchError(f"{self.name} closed the connection") from None
        except asyncio.CancelledError:
            # grpc cancels the calls on a channel that is closed under them.
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            raise SwitchError(f"{self.name} lost its connection") from None
