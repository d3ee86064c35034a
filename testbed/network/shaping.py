"""Links with a speed: what both networks enforce, as `tc` commands and as a queue in this process."""

import asyncio
from collections import deque
from collections.abc import Callable

from hire.common.documents import validate
from hire.controlplane.network.description import Description
from hire.p4src.wire import ETHERTYPE_PROBE
from hire.topologies.speeds import LinkSpeed

QUEUE_FRAMES = 256
"""May wait at each end of a link with a bandwidth."""
FULL_FRAME_BYTES = 1514
BURST_S = 0.002
"""An idle link lets through at once what it carries in this time, or two full frames if that is more."""
FRAMES_UNDER_WAY = 16_384
"""The most that a link's delay holds."""
PROBES_DIRECT = f"4,40 0 0 12,21 0 1 {int.from_bytes(ETHERTYPE_PROBE)},6 0 0 65536,6 0 0 0"
"""Classic BPF: a probe goes to class 1:0, which htb sends at once, so that a full link never seems broken."""


def link_speeds(description: Description) -> dict[tuple[str, str], LinkSpeed]:
    """By sender and receiver, for the links that have a speed. A testbed's description states each."""
    speeds = {}
    for a, b, *stated in description.topology["links"]:
        if stated:
            speeds[a, b] = speeds[b, a] = validate(LinkSpeed, stated[0])
    return speeds


def burst_bytes(bandwidth: int) -> int:
    return max(2 * FULL_FRAME_BYTES, round(bandwidth / 8 * BURST_S))


def tc_commands(interface: str, speed: LinkSpeed) -> list[str]:
    """For `tc -batch`. They shape what the interface sends."""
    device = f"dev {interface}"
    delay = f"netem delay {speed.delay / 1000:.3f}us" if speed.delay else ""
    if not speed.bandwidth:
        return [f"qdisc add {device} root {delay} limit {FRAMES_UNDER_WAY}"]
    burst = burst_bytes(speed.bandwidth)
    # netem's limit includes the frames that it is delaying.
    under_way = min(speed.bandwidth * (speed.delay or 0) // (8 * 10**9 * FULL_FRAME_BYTES), FRAMES_UNDER_WAY)
    return [
        f"qdisc add {device} root handle 1: htb default 1",
        f"class add {device} parent 1: classid 1:1 htb rate {speed.bandwidth}bit"
        f" burst {burst} cburst {burst} quantum {FULL_FRAME_BYTES}",
        f"qdisc add {device} parent 1:1 {delay or 'pfifo'} limit {QUEUE_FRAMES + under_way}",
        f"filter add {device} parent 1: bpf bytecode '{PROBES_DIRECT}'",
    ]


class ShapedLink:
    """One direction of a link of the local network: a token bucket, a drop-tail queue and a delay."""

    def __init__(self, speed: LinkSpeed, deliver: Callable[[bytes], None]) -> None:
        self._seconds_a_byte = 8 / speed.bandwidth if speed.bandwidth else 0.0
        self._burst_s = burst_bytes(speed.bandwidth or 0) * self._seconds_a_byte
        self._delay_s = (speed.delay or 0) / 1e9
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        self._free_at = float("-inf")
        """When the bucket has paid for all frames so far. A late timer does not move it."""
        self._departures: deque[float] = deque()
        self._arrivals: deque[tuple[float, bytes]] = deque()

    @property
    def backlog(self) -> int:
        """Frames that have yet to leave."""
        now = self._loop.time()
        while self._departures and self._departures[0] <= now:
            self._departures.popleft()
        return len(self._departures)

    @property
    def idle(self) -> bool:
        return not self._arrivals

    def send(self, frame: bytes) -> bool:
        """Returns whether there was room."""
        if self.backlog >= QUEUE_FRAMES or len(self._arrivals) >= FRAMES_UNDER_WAY:
            return False
        now = self._loop.time()
        self._free_at = max(self._free_at, now - self._burst_s) + len(frame) * self._seconds_a_byte
        arrival = max(self._free_at, now) + self._delay_s
        if self._arrivals or arrival > now:
            if not self._arrivals:
                self._loop.call_at(arrival, self._deliver_due)
            self._departures.append(self._free_at)
            self._arrivals.append((arrival, frame))
        else:
            self._deliver(frame)
        return True

    def _deliver_due(self) -> None:
        now = self._loop.time()
        while self._arrivals and self._arrivals[0][0] <= now:
            self._deliver(self._arrivals.popleft()[1])
        if self._arrivals:
            self._loop.call_at(self._arrivals[0][0], self._deliver_due)
