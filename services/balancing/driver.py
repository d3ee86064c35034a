"""The driver of R2P2."""

from collections.abc import Mapping

from hire.common.errors import InputError
from hire.p4src.wire import Op
from hire.services.driver import Driver, Layout, Part

MAX_BOUND = 1024


class R2p2(Driver):
    """Sends each call to the shortest queue. Server i belongs to switch i modulo the number of switches."""

    number = 6
    ops = (Op.CALL, Op.CREDIT)
    client = "hire.services.balancing.client:Balancer"
    program = server_program = "hire.services.balancing.server:Worker"
    keeps_data = "nowhere"

    def check(self, parameters: Mapping[str, int]) -> None:
        if not 1 <= parameters.get("bound", 1) <= MAX_BOUND:
            raise InputError(f"its bound must be from 1 to {MAX_BOUND:,}")

    def parts(self, layout: Layout) -> list[Part]:
        bound = layout.parameters["bound"]
        shares = [layout.servers[i :: len(layout.switches)] for i in range(len(layout.switches))]
        return [Part(peers=dict(enumerate(servers)), arg0=len(servers), arg1=bound) for servers in shares]
