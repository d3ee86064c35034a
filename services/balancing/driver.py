"""Drivers of the request-steering family (steering.p4)."""

from dataclasses import replace

from hire.common.errors import InputError
from hire.p4src.wire import Op
from hire.services.driver import Driver, Layout, Part

MAX_BOUND = 1024


class Harmonia(Driver):
    """One switch must see all of a group's traffic, so clients use only the first."""

    number = 5
    ops = (Op.GET, Op.PUT, Op.PUT_IF, Op.STORED)
    client = "key-value"
    program = server_program = "replica"
    keeps_data = "on servers"

    def parts(self, layout: Layout) -> list[Part]:
        return [replace(part, arg0=len(layout.servers)) for part in super().parts(layout)]


class R2p2(Driver):
    """Server i belongs to switch i modulo the number of switches."""

    number = 6
    ops = (Op.CALL, Op.CREDIT)
    client = "balancer"
    program = server_program = "worker"

    def parts(self, layout: Layout) -> list[Part]:
        if not 1 <= (bound := layout.parameters["bound"]) <= MAX_BOUND:
            raise InputError(f"its bound must be from 1 to {MAX_BOUND:,}")
        shares = [layout.servers[i :: len(layout.switches)] for i in range(len(layout.switches))]
        return [Part(peers=dict(enumerate(servers)), arg0=len(servers), arg1=bound) for servers in shares]
