"""What a composite's clients and server tasks need to know of it. Standard library only."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from hire.hosts.snapshot import from_text
from hire.p4src.wire import Address, Op, Packet

BINDING_VERSION = 1


class Seat(NamedTuple):
    """A worker's place in an aggregation."""

    host: str
    port: int
    member: int
    """Its number at its first switch."""
    path: list[int]
    """Its switches, from leaf to root, as positions in the binding's `switches`."""


class Binding(NamedTuple):
    """Where one instance of a composite is, and the secret that admits packets to it."""

    name: str
    """`request/composite`."""
    implementation: str
    client: str
    program: str | None
    """What its server tasks run."""
    instance: int
    token: int
    slots: int
    """Records that it has on each of its switches."""
    switches: list[Address]
    servers: list[Address]
    seats: list[Seat]
    parameters: Mapping[str, int]
    outcomes: Sequence[str] = ()
    """How each client's last write to earlier instances ended, where switches hold the data."""
    closing: bool = False
    """The instance is about to be moved, and would leave a write that comes too late unanswered."""

    def earlier_replies(self) -> dict[int, Packet]:
        """`outcomes` by request, as the replies that their clients may have missed."""
        return {
            o.extra: Packet(
                Op.REPLY,
                status=o.flags,
                request=o.extra,
                size=o.size,
                version=o.version,
                key=o.key,
                value=o.value,
                payload=o.payload,
            )
            for o in from_text(self.outcomes)
        }

    def sign(self, packet: Packet) -> bytes:
        return Packet._make((packet.op, self.instance, self.token, *packet[3:])).pack()

    def verify(self, payload: bytes) -> Packet | None:
        """None unless it is a packet of this instance."""
        packet = Packet.unpack(payload)
        return packet if packet and (packet.instance, packet.token) == (self.instance, self.token) else None

    def as_json(self) -> dict[str, Any]:
        return {"version": BINDING_VERSION, **self._asdict()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        fields = {name: data[name] for name in cls._fields if name in data}
        fields["switches"] = [(ip, port) for ip, port in data["switches"]]
        fields["servers"] = [(ip, port) for ip, port in data["servers"]]
        fields["seats"] = [Seat(*seat) for seat in data["seats"]]
        return cls(**fields)
