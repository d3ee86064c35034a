"""The P4Runtime service of one switch."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import grpc
from finsy.proto import U128, p4r, rpc_status

from hire.testbed.switches.builtin.device import Device
from hire.testbed.switches.builtin.election import Election, Stream, StrictElection
from hire.testbed.switches.builtin.errors import (
    ProgramError,
    Refusal,
    invalid,
    not_found,
    target_error,
    unimplemented,
)
from hire.testbed.switches.builtin.hooks import Hooks

Context = grpc.aio.ServicerContext[Any, Any]
_Set = p4r.SetForwardingPipelineConfigRequest
_Get = p4r.GetForwardingPipelineConfigRequest

_API_VERSION = "1.3.0"
_ERROR_SPACE = "ALL-sswitch-p4org"


@asynccontextmanager
async def _answering(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except Refusal as refusal:
        await context.abort(refusal.code, str(refusal))


def _batch_details(errors: Sequence[p4r.Error]) -> bytes:
    status = rpc_status.Status(code=grpc.StatusCode.UNKNOWN.value[0])
    for error in errors:
        status.details.add().Pack(error)
    return status.SerializeToString()


class P4RuntimeService:
    """The gRPC servicer of one switch. It follows BMv2, or if `strict`, the specification."""

    def __init__(
        self, device_id: int, packet_out: Callable[[bytes], None], strict: bool, hooks: Hooks
    ) -> None:
        self._hooks = hooks
        self._strict = strict
        self._device_id = device_id
        self._packet_out = packet_out
        self._elections = {device_id: (StrictElection if strict else Election)(device_id)}
        self._streams: dict[asyncio.Task[Any], Stream] = {}
        self.notify = self._elections[device_id].tell_primary
        # The two differ between VERIFY_AND_SAVE and COMMIT.
        self.forwarding: Device | None = None
        self._configured: Device | None = None

    async def close(self, grace_s: float) -> None:
        """End the streams first, since gRPC prints a traceback for a handler that it has to cancel."""
        for device in (self.forwarding, self._configured):
            if device is not None:
                device.close()
        for stream in self._streams.values():
            stream.outbox.put_nowait(None)
        if self._streams:
            await asyncio.wait(self._streams, timeout=grace_s)

    def _election(self, device_id: int) -> Election:
        """BMv2 holds an election for any device id, and only a pipeline push finds out that it is wrong."""
        self._check_known(device_id)
        return self._elections.get(device_id) or Election(device_id)

    def _check_known(self, device_id: int) -> None:
        if self._strict and device_id != self._device_id:
            raise not_found(f"there is no device {device_id}")

    def _device(self, device_id: int) -> Device:
        self._check_known(device_id)
        if device_id != self._device_id or self._configured is None:
            message = f"there is no current forwarding pipeline config for device {device_id}"
            raise Refusal(grpc.StatusCode.FAILED_PRECONDITION, message)
        return self._configured

    async def Capabilities(
        self, request: p4r.CapabilitiesRequest, context: Context
    ) -> p4r.CapabilitiesResponse:
        return p4r.CapabilitiesResponse(p4runtime_api_version=_API_VERSION)

    async def Write(self, request: p4r.WriteRequest, context: Context) -> p4r.WriteResponse:
        async with _answering(context):
            self._election(request.device_id).check_writer(request)
            device = self._device(request.device_id)
            if request.atomicity != p4r.WriteRequest.CONTINUE_ON_ERROR:
                raise unimplemented("the only atomicity is CONTINUE_ON_ERROR")
            self._batch(
                [partial(device.write, u.type, u.entity) for u in request.updates], "updates", context
            )
        return p4r.WriteResponse()

    async def Read(self, request: p4r.ReadRequest, context: Context) -> None:
        async with _answering(context):
            device = self._device(request.device_id)
            reply = p4r.ReadResponse()

            def read(wanted: p4r.Entity) -> None:
                reply.entities.extend(device.read(wanted))

            if self._strict:
                self._batch([partial(read, wanted) for wanted in request.entities], "reads", context)
            else:
                for wanted in request.entities:
                    read(wanted)
            await context.write(reply)

    def _batch(self, parts: Sequence[Callable[[], None]], noun: str, context: Context) -> None:
        """Tries every part. If any fails, raises UNKNOWN with the outcome of each in the details."""
        errors = [p4r.Error() for _ in parts]
        for part, error in zip(parts, errors, strict=True):
            try:
                part()
            except Refusal as refusal:
                error.canonical_code = (refusal.strict_code if self._strict else refusal.code).value[0]
                error.message, error.space = str(refusal), _ERROR_SPACE
        if failed := [error for error in errors if error.canonical_code]:
            context.set_trailing_metadata([("grpc-status-details-bin", _batch_details(errors))])
            raise target_error(f"{len(failed)} of {len(errors)} {noun} failed; first: {failed[0].message}")

    async def SetForwardingPipelineConfig(
        self, request: _Set, context: Context
    ) -> p4r.SetForwardingPipelineConfigResponse:
        async with _answering(context):
            self._election(request.device_id).check_writer(request)
            if request.action == _Set.UNSPECIFIED:
                raise invalid("the request has no action")
            if request.action in (_Set.VERIFY_AND_SAVE, _Set.VERIFY_AND_COMMIT, _Set.RECONCILE_AND_COMMIT):
                self._save(request)
            if request.action in (_Set.COMMIT, _Set.VERIFY_AND_COMMIT, _Set.RECONCILE_AND_COMMIT):
                self._commit(request.device_id)
        return p4r.SetForwardingPipelineConfigResponse()

    def _save(self, request: _Set) -> None:
        if request.device_id != self._device_id:
            raise target_error(f"this switch is device {self._device_id}, not {request.device_id}")
        if self._configured is not self.forwarding:
            raise target_error("a saved config is waiting for its COMMIT")
        try:
            device = Device(request.config, self.notify, self._hooks)
            if request.action == _Set.RECONCILE_AND_COMMIT and self._configured is not None:
                device.take_over(self._configured)
        except ProgramError as error:
            raise target_error(str(error)) from error
        except Refusal as error:
            raise target_error(f"the present state does not fit the new program: {error}") from error
        self._configured = device

    def _commit(self, device_id: int) -> None:
        if device_id != self._device_id or self._configured is None or self._configured is self.forwarding:
            raise target_error("there is no saved config to commit")
        if self.forwarding is not None:
            self.forwarding.close()
        self.forwarding = self._configured
        self.forwarding.start()

    async def GetForwardingPipelineConfig(
        self, request: _Get, context: Context
    ) -> p4r.GetForwardingPipelineConfigResponse:
        async with _answering(context):
            self._check_known(request.device_id)
            if self._strict and self._configured is None:
                return p4r.GetForwardingPipelineConfigResponse()
            response = p4r.GetForwardingPipelineConfigResponse(config=self._device(request.device_id).config)
            if request.response_type not in _Get.ResponseType.values():
                raise invalid("the response type is unknown")
        if request.response_type in (_Get.COOKIE_ONLY, _Get.DEVICE_CONFIG_AND_COOKIE):
            response.config.ClearField("p4info")
        if request.response_type in (_Get.COOKIE_ONLY, _Get.P4INFO_AND_COOKIE):
            response.config.ClearField("p4_device_config")
        return response

    async def StreamChannel(
        self, requests: AsyncIterator[p4r.StreamMessageRequest], context: Context
    ) -> None:
        stream = Stream()
        if handler := asyncio.current_task():
            self._streams[handler] = stream
            handler.add_done_callback(self._streams.pop)
        listening = asyncio.create_task(self._listen(requests, stream))
        try:
            while (message := await stream.outbox.get()) is not None:
                await context.write(message)
            if not listening.done():
                await context.abort(grpc.StatusCode.UNAVAILABLE, "the switch is stopping")
            if refusal := listening.result():
                await context.abort(refusal.code, str(refusal))
        finally:
            listening.cancel()

    async def _listen(
        self, requests: AsyncIterator[p4r.StreamMessageRequest], stream: Stream
    ) -> Refusal | None:
        try:
            async for request in requests:
                self._handle(request, stream)
        except Refusal as refusal:
            return refusal
        finally:
            self._leave(stream)
            stream.outbox.put_nowait(None)
        return None

    def _handle(self, request: p4r.StreamMessageRequest, stream: Stream) -> None:
        if request.HasField("arbitration"):
            device_id = request.arbitration.device_id
            if stream.device_id not in (None, device_id):
                raise Refusal(grpc.StatusCode.FAILED_PRECONDITION, "a stream cannot change its device")
            election = self._elections[device_id] = self._election(device_id)
            has_id = request.arbitration.HasField("election_id")
            election.bid(stream, U128.decode(request.arbitration.election_id) if has_id else None)
        elif self._configured is not None and stream is self._elections[self._device_id].primary:
            if request.HasField("digest_ack"):
                self._configured.digests.acknowledge(request.digest_ack)
            elif request.HasField("packet") and (
                frame := self._configured.packet_out.to_frame(request.packet)
            ):
                self._packet_out(frame)

    def _leave(self, stream: Stream) -> None:
        if stream.device_id is not None:
            election = self._elections[stream.device_id]
            election.leave(stream)
            if not election.streams and stream.device_id != self._device_id:
                del self._elections[stream.device_id]
