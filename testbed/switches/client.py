"""The P4Runtime client through which a test reaches its switch, beside any controller of the test's own."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import grpc
from finsy.proto import U128, p4i, p4r, p4r_grpc, rpc_code, rpc_status

from hire.testbed.switches.entries import P4RuntimeError

_Get = p4r.GetForwardingPipelineConfigRequest
_Set = p4r.SetForwardingPipelineConfigRequest
_TIMEOUT_S = 60
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_metadata_size", 16 << 20),  # a batch's errors travel as metadata
    ("grpc.use_local_subchannel_pool", 1),  # so that a restarted switch is reached with no back-off
]


@contextmanager
def _refusals(describe: Callable[[int], str] = "update {}".format) -> Iterator[None]:
    """Reports gRPC's errors in words. `describe` names the update that has an index in the batch."""
    try:
        yield
    except grpc.aio.AioRpcError as error:
        metadata = list(error.trailing_metadata() or ())
        details: Any = dict(metadata).get("grpc-status-details-bin", b"")
        outcomes = [
            p4r.Error.FromString(item.value) for item in rpc_status.Status.FromString(details).details
        ]
        failed: list[tuple[int, Any]] = [
            (i, outcome) for i, outcome in enumerate(outcomes) if outcome.canonical_code
        ]
        code = rpc_code.Code.Name(failed[0][1].canonical_code) if failed else error.code().name
        cause = f"{describe(failed[0][0])}: {failed[0][1].message}" if failed else error.details()
        more = f"; {len(failed) - 1} more were refused" if failed[1:] else ""
        refusal = P4RuntimeError(f"{cause} ({code}){more}")
        refusal.code, refusal.reply = code, (error.code().name, error.details() or "", metadata)
        raise refusal from None


class Client:
    """One channel to one device."""

    def __init__(self, address: str, device_id: int) -> None:
        self._channel = grpc.aio.insecure_channel(address, _OPTIONS)
        self._stub: Any = p4r_grpc.P4RuntimeStub(self._channel)
        self._device_id = device_id

    async def close(self) -> None:
        await self._channel.close()

    async def push(self, config: p4r.ForwardingPipelineConfig) -> None:
        request = _Set(device_id=self._device_id, action=_Set.VERIFY_AND_COMMIT, config=config)
        with _refusals():
            await self._as_primary(self._stub.SetForwardingPipelineConfig, request)

    async def config(self, parts: Any = _Get.ALL) -> p4r.ForwardingPipelineConfig:
        """What the switch runs now, which a controller may have pushed."""
        request = _Get(device_id=self._device_id, response_type=parts)
        with _refusals():
            reply = await self._stub.GetForwardingPipelineConfig(request, timeout=_TIMEOUT_S)
        config: p4r.ForwardingPipelineConfig = reply.config
        return config

    async def p4info(self) -> p4i.P4Info:
        return (await self.config(_Get.P4INFO_AND_COOKIE)).p4info

    async def read(self, *wanted: p4r.Entity) -> list[p4r.Entity]:
        request = p4r.ReadRequest(device_id=self._device_id, entities=wanted)
        with _refusals():
            replies = [reply async for reply in self._stub.Read(request, timeout=_TIMEOUT_S)]
        return [entity for reply in replies for entity in reply.entities]

    async def write(
        self, updates: Sequence[p4r.Update], describe: Callable[[int], str] = "update {}".format
    ) -> None:
        with _refusals(describe):
            request = p4r.WriteRequest(device_id=self._device_id, updates=updates)
            await self._as_primary(self._stub.Write, request)

    async def tell(self, messages: Sequence[p4r.StreamMessageRequest]) -> None:
        """Packet-outs count only on the primary's stream, so this alone outbids a controller, briefly."""
        with _refusals():
            async with self._stream(await self._highest_bid() + 1) as (stream, _):
                for message in messages:
                    await stream.write(message)

    async def _as_primary(self, method: Any, request: Any) -> None:
        """With no controller, a request needs no election id. With one, it goes under the controller's."""
        try:
            await method(request, timeout=_TIMEOUT_S)
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.PERMISSION_DENIED:
                raise
            async with self._stream(0) as (_, highest):
                request.election_id.CopyFrom(U128.encode(highest))
                await method(request, timeout=_TIMEOUT_S)

    async def _highest_bid(self) -> int:
        async with self._stream(0) as (_, highest):
            return highest

    @asynccontextmanager
    async def _stream(self, bid: int) -> AsyncIterator[tuple[Any, int]]:
        """A stream, and the primary's election id. No bid is lower than 0, so that one unseats nobody."""
        stream = self._stub.StreamChannel(timeout=_TIMEOUT_S)
        arbitration = p4r.MasterArbitrationUpdate(device_id=self._device_id, election_id=U128.encode(bid))
        await stream.write(p4r.StreamMessageRequest(arbitration=arbitration))
        notice = await stream.read()
        try:
            yield stream, U128.decode(notice.arbitration.election_id)
        finally:
            await stream.done_writing()
            while await stream.read() is not grpc.aio.EOF:
                pass
