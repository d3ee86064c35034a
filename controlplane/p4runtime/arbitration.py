"""Becoming a switch's primary client, with an election id that shuts nobody out afterwards.

BMv2's primary is the highest live bid, so a high id costs nothing there, and no shell unseats us. A switch
that follows the specification remembers the highest id for ever, so there we bid just that id.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import grpc
from finsy.proto import U128, p4r, rpc_code

StreamCall = grpc.aio.StreamStreamCall[Any, Any]

HIGH_ELECTION_ID = 1 << 96
"""Above any id that a person gives a shell. All controllers bid it, so a switch refuses a second one."""
_HIGHEST_ELECTION_ID = (1 << 128) - 1


@dataclass
class TakeOver:
    """Leave to outbid whoever holds each switch at first contact. Those who come later are left alone."""

    won: dict[str, int] = field(default_factory=dict)
    """By switch: the id with which we first became its primary."""

    def allows(self, switch: str, holder: int) -> bool:
        return holder < min(self.won.get(switch, math.inf), _HIGHEST_ELECTION_ID)


async def bid(
    stream: StreamCall, device_id: int, election_id: int | None
) -> p4r.MasterArbitrationUpdate | None:
    """The switch's answer, or None if it has ended the stream because another has that id."""
    update = p4r.MasterArbitrationUpdate(device_id=device_id)
    if election_id is not None:
        update.election_id.CopyFrom(U128.encode(election_id))
    try:
        await stream.write(p4r.StreamMessageRequest(arbitration=update))
        while not (message := await receive(stream)).HasField("arbitration"):
            pass
    except grpc.aio.AioRpcError as error:
        if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
            return None
        raise
    return message.arbitration


async def receive(stream: StreamCall) -> p4r.StreamMessageResponse:
    message = await stream.read()
    if not isinstance(message, p4r.StreamMessageResponse):
        raise EOFError
    return message


async def opening_bid(new_stream: Callable[[], StreamCall], device_id: int) -> int:
    """Asks with no id, which unseats nobody.

    By the specification, any number of clients may do so, and none becomes the primary. BMv2 takes it for
    id 0: it makes the first the primary if there is no other, and refuses the second.
    """
    with ExitStack() as streams:
        for _ in range(2):
            streams.callback((stream := new_stream()).cancel)
            answer = await bid(stream, device_id, None)
            if answer is None or answer.status.code == rpc_code.OK:
                return HIGH_ELECTION_ID
            highest = U128.decode(answer.election_id)
    return max(highest, 1)
