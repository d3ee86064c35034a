"""Frames to and from BMv2 over its dataplane gRPC service, which needs no interface and no root."""

import asyncio
from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_METHOD = "/p4.bm.DataplaneInterface/PacketStream"
_RETRY_S = 0.05
_MAX_UNSENT = 65_536

_Call = grpc.aio.StreamStreamCall[Any, Any]


def _describe_frame() -> Any:
    """Both directions carry the same three fields."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="frame.proto", syntax="proto3")
    fields = file.message_type.add(name="Frame").field
    fields.add(name="device_id", number=2, type=field.TYPE_UINT64)
    fields.add(name="port", number=3, type=field.TYPE_UINT32)
    fields.add(name="data", number=4, type=field.TYPE_BYTES)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Frame"))


_Frame = _describe_frame()


class Dataplane:
    """The packet stream to one BMv2 process."""

    def __init__(self, address: str, device_id: int, transmit: Callable[[int, bytes], None]) -> None:
        self._device_id = device_id
        self._transmit = transmit
        self._channel = grpc.aio.insecure_channel(address)
        self._open = self._channel.stream_stream(_METHOD, _Frame.SerializeToString, _Frame.FromString)
        self._unsent: asyncio.Queue[tuple[int, bytes] | asyncio.Event] = asyncio.Queue()
        self._task = asyncio.create_task(self._run())

    @property
    def backlog(self) -> int:
        return self._unsent.qsize()

    def send(self, port: int, frame: bytes) -> None:
        if self._unsent.qsize() < _MAX_UNSENT and not self._task.done():
            self._unsent.put_nowait((port, frame))

    async def drain(self) -> None:
        drained = asyncio.Event()
        self._unsent.put_nowait(drained)
        waiting = asyncio.create_task(drained.wait())
        await asyncio.wait([waiting, self._task], return_when=asyncio.FIRST_COMPLETED)
        if waiting.cancel():
            raise ConnectionError("BMv2's packet stream has ended") from self._task.exception()

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)
        await self._channel.close()

    async def _run(self) -> None:
        call = await self._connect()
        while True:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._deliver(call))
                while not isinstance(item := await self._unsent.get(), asyncio.Event):
                    await call.write(_Frame(device_id=self._device_id, port=item[0], data=item[1]))
                await call.done_writing()  # BMv2 ends the stream once no packet is left inside it
            call = await self._connect()
            item.set()

    async def _deliver(self, call: _Call) -> None:
        async for frame in call:
            try:
                self._transmit(frame.port, frame.data)
            except Exception as error:  # one bad frame must not cut the switch off
                report = {"message": "transmit failed", "exception": error}
                asyncio.get_running_loop().call_exception_handler(report)

    async def _connect(self) -> _Call:
        """BMv2 refuses a stream until it has a pipeline, and accepts one in silence.

        It allows only one, so the refusal of a second shows that the first is open.
        """
        while True:
            call = self._open()
            if await _finish(self._open()) == grpc.StatusCode.RESOURCE_EXHAUSTED and not call.done():
                return call
            if await _finish(call) == grpc.StatusCode.UNAVAILABLE:
                await asyncio.sleep(_RETRY_S)


async def _finish(call: _Call) -> grpc.StatusCode:
    await call.done_writing()
    return await call.code()
