"""The client of a load balancer."""

from itertools import count
from typing import Any, NamedTuple

from hire.common.errors import InputError
from hire.hosts.binding import Binding
from hire.hosts.client import Client, Outgoing, Site
from hire.p4src.wire import VALUE_BYTES, Op, Packet
from hire.services.keyvalue.routing import as_bytes


class Answer(NamedTuple):
    payload: bytes
    server: int


class Balancer(Client):
    """The client of a load balancer. It takes the switches in turn."""

    def __init__(self, binding: Binding, site: Site, **options: Any) -> None:
        super().__init__(binding, site, **options)
        self._turns = count()

    def call(self, payload: str | bytes = b"", work_ms: int = 0) -> Answer:
        """Has the least loaded server spend `work_ms` and echo the payload. A retry may run it twice."""
        content = as_bytes(payload)
        if len(content) > VALUE_BYTES:
            raise InputError(f"a payload holds at most {VALUE_BYTES} bytes, not {len(content)}")

        def build() -> Outgoing:
            routers = self.binding.switches[: len(self.binding.servers)] or self.binding.servers[:1]
            call = Packet(Op.CALL, size=len(content), value=content, stamp=work_ms)
            return routers[next(self._turns) % len(routers)], call

        # It may wait behind another request of its own length.
        reply = self.exchange(build, extra_wait=2 * work_ms / 1000)
        return Answer(reply.content, reply.member)
