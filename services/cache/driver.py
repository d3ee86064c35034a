"""Drivers of the cache family (cache.p4)."""

from dataclasses import replace

from hire.p4src.wire import FIRST_SWITCH_PEER, Op
from hire.services.driver import Driver, Layout, Part

_STORE_OPS = (Op.GET, Op.PUT, Op.PUT_IF, Op.FETCHED, Op.STORED)


class _Cache(Driver):
    client = "key-value"
    program = server_program = "store"
    keeps_data = "on servers"


class NetCache(_Cache):
    number = 1
    ops = _STORE_OPS

    def parts(self, layout: Layout) -> list[Part]:
        return [replace(part, arg0=1) for part in super().parts(layout)]


class DistCache(_Cache):
    number = 2
    ops = _STORE_OPS

    def parts(self, layout: Layout) -> list[Part]:
        switches = dict(enumerate(layout.switches, FIRST_SWITCH_PEER))
        peers = dict(enumerate(layout.servers)) | switches
        return [Part(peers={i: a for i, a in peers.items() if i != own}, member=own) for own in switches]


class IncBricks(_Cache):
    number = 3
    ops = (*_STORE_OPS, Op.ADD, Op.SWAP)
