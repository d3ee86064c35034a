"""The queues of the local network. All are bounded, and no sender can crowd another out."""

import asyncio
from collections import deque
from collections.abc import Callable

from hire.testbed.network.blueprint import Port
from hire.testbed.network.fabric import FRAMES_A_TURN

SEND_QUEUE_FRAMES = 1024
"""For each UDP port of a host."""
FRAMES_IN_FLIGHT = 4096
"""On all links together."""
BUSY_RETRY_S = 0.001

End = Port | str
"""Where a link leads: a switch's port, or a host."""
SendQueue = deque[tuple[End, bytes]]


class FrameQueues:
    """Delivers the frames that are on links first, and then lets in one frame of each sender in turn."""

    def __init__(
        self,
        enter: Callable[[End, bytes], None],
        arrive: Callable[[End, bytes], None],
        busy: Callable[[End], bool],
    ) -> None:
        """`enter` puts a sender's frame on its link, unless the far end is `busy`. `arrive` takes one off."""
        self._enter = enter
        self._arrive = arrive
        self._busy = busy
        self._in_flight: deque[tuple[End, bytes]] = deque()
        self._senders: dict[int, SendQueue] = {}
        """The queues that are not empty, by id, in the order of their turns."""
        self._turn: asyncio.Handle | None = None

    @property
    def idle(self) -> bool:
        return not (self._in_flight or self._senders)

    def send(self, queue: SendQueue, end: End, frame: Callable[[], bytes]) -> bool:
        """Returns whether there was room. Only then is the frame made."""
        if len(queue) >= SEND_QUEUE_FRAMES:
            return False
        queue.append((end, frame()))
        self._senders.setdefault(id(queue), queue)
        self._wake()
        return True

    def carry(self, end: End, frame: bytes) -> bool:
        """Returns whether there was room."""
        if len(self._in_flight) >= FRAMES_IN_FLIGHT:
            return False
        self._in_flight.append((end, frame))
        self._wake()
        return True

    def _wake(self) -> None:
        self._turn = self._turn or asyncio.get_running_loop().call_soon(self._take_turn)

    def _take_turn(self) -> None:
        blocked = False
        try:
            for _ in range(FRAMES_A_TURN):
                if blocked := not (self._in_flight or self._let_one_in()):
                    break
                if self._in_flight:
                    self._arrive(*self._in_flight.popleft())
        finally:
            self._turn = None
            if blocked and self._senders:
                self._turn = asyncio.get_running_loop().call_later(BUSY_RETRY_S, self._take_turn)
            elif self._in_flight or self._senders:
                self._wake()

    def _let_one_in(self) -> bool:
        key = next((key for key, queue in self._senders.items() if not self._busy(queue[0][0])), None)
        if key is None:
            return False
        queue = self._senders.pop(key)
        end, frame = queue.popleft()
        if queue:
            self._senders[key] = queue
        self._enter(end, frame)
        return True
