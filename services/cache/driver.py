"""Drivers of the caches, and NetCache's choice of hot keys."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from hire.p4src.program import SIZES
from hire.p4src.tables import Action, Entries, Key
from hire.p4src.wire import FIRST_SWITCH_PEER, Op
from hire.services.driver import FULL_SHARE, Driver, Layout, MemoryUse, Part, Reading

PINS = "pins"
"""The table of the slots that are given to hot keys."""
TOLERATED_MISSES = 0.1
"""The share of reads that a full cache may miss without asking for more slots."""


class _Cache(Driver):
    ops: ClassVar[Sequence[int]] = (Op.GET, Op.PUT, Op.PUT_IF, Op.FETCHED, Op.STORED)
    # The short name of server.py's CacheStore. A running client of version 0.1 shards only under this name.
    program = server_program = "store"
    keeps_data = "on servers"
    payload_bytes = 128

    def memory_use(self, reading: Reading) -> MemoryUse:
        """A slot stays written for ever, so no more count as in use than there were recent requests."""
        hits, reads = reading.packets["answered"], reading.summary.version - reading.earlier_summary.version
        slots = min(reading.written, hits + reading.packets["forwarded"])
        return MemoryUse(
            slots, slots >= FULL_SHARE * reading.slots and reads - hits > TOLERATED_MISSES * reads > 0
        )


class NetCache(_Cache):
    """A cache in front of stores, whose switches report hot keys to the controller."""

    number = 1
    client = "hire.services.cache.client:CacheClient"
    learned_tables = (PINS,)

    def parts(self, layout: Layout) -> list[Part]:
        return [replace(part, arg0=1) for part in super().parts(layout)]

    def on_digest(self, learned: Entries, instance: int, fields: Sequence[int]) -> None:
        """Pins the reported key in its slot, unless the key that is there is hot too.

        A key is reported after HOT_AFTER misses, with the hits that its slot had meanwhile. Beyond MAX_PINS
        the oldest pin goes; if its key is still hot, it is soon reported again.
        """
        slot, key, resident_hits = fields
        place, pin = Key(PINS, (instance, slot)), Action("pin", (key,))
        if learned.get(place) != pin and resident_hits < SIZES["HOT_AFTER"]:
            learned.pop(place, None)
            learned[place] = pin
            if len(learned) > SIZES["MAX_PINS"]:
                del learned[next(iter(learned))]


class DistCache(_Cache):
    """A cache in two layers of switches. Each switch has the stores and the other switches as peers."""

    number = 2
    client = "hire.services.cache.client:DistCacheClient"

    def parts(self, layout: Layout) -> list[Part]:
        switches = dict(enumerate(layout.switches, FIRST_SWITCH_PEER))
        peers = dict(enumerate(layout.servers)) | switches
        return [Part(peers={i: a for i, a in peers.items() if i != own}, member=own) for own in switches]


class IncBricks(_Cache):
    """A cache whose switches also add, and compare and swap."""

    number = 3
    ops = (*_Cache.ops, Op.ADD, Op.SWAP)
    client = "hire.services.cache.client:IncBricksClient"
