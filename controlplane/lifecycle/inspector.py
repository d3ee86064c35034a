"""A look inside instances: their counters, and their memory by packet-out and packet-in.

P4Runtime can neither read nor write BMv2's registers, so the resident program does it on request.
"""

import asyncio
import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from finsy.proto import p4r

from hire.controlplane.lifecycle.instances import Instance
from hire.controlplane.lifecycle.wiring import Wiring
from hire.controlplane.network.switch_manager import SwitchManager
from hire.controlplane.p4runtime.entries import ADMISSION
from hire.controlplane.p4runtime.session import SwitchError
from hire.p4src.tables import Key
from hire.p4src.wire import ETHERTYPE_MAINTENANCE, PACKET_BYTES, RECORD, Op, Packet, Record

DROPS = ("malformed", "not_admitted", "no_route")
"""In the order of hire.p4."""
WINDOW = 32
"""Maintenance packets open at once. BMv2's egress queues hold 64."""
WAITS_S = (0.5, 0.5, 1, 1, *[2] * 10)
"""For an answer, after each try. A switch that has stalled loses its connection sooner."""
_ETHERNET = bytes(12) + ETHERTYPE_MAINTENANCE
_SUMMARY = 1


class RecordReply(NamedTuple):
    """A switch's answer to one maintenance packet."""

    used: int
    """How many of the instance's records have been written."""
    record: Record


class Inspector:
    """Reads and writes instances' records, and reads their counters."""

    def __init__(self, manager: SwitchManager) -> None:
        self._manager = manager
        self._open: dict[int, asyncio.Future[RecordReply]] = {}

    def packet_in(self, frame: bytes) -> None:
        body = frame.removeprefix(_ETHERNET)
        packet, state = Packet.unpack(body[:PACKET_BYTES]), body[PACKET_BYTES:]
        answer = self._open.get(packet.request) if packet and len(state) >= 4 + RECORD.size else None
        if answer and not answer.done():
            answer.set_result(RecordReply(int.from_bytes(state[:4]), Record.unpack(state[4:])))

    async def summary(self, instance: Instance, switch: int) -> RecordReply:
        return await self._ask(instance, switch, Packet(Op.DUMP, flags=_SUMMARY))

    async def dump(self, wiring: Wiring, switch: int, likely: Collection[int] = ()) -> dict[int, Record]:
        """The records that are not blank, by slot. It looks in the `likely` slots first."""
        instance, order = wiring.instance, list(dict.fromkeys([*likely, *range(wiring.binding.slots)]))
        used = (await self.summary(instance, switch)).used
        # A reply can hold a large payload only if its request had one.
        room = Record(payload=bytes(wiring.driver.payload_bytes))
        records: dict[int, Record] = {}
        for start in range(0, len(order), WINDOW):
            if len(records) >= used:
                break
            slots = order[start : start + WINDOW]
            reads = [self._ask(instance, switch, Packet(Op.DUMP, slot=slot), room) for slot in slots]
            cells = await asyncio.gather(*reads)
            records |= {slot: c.record for slot, c in zip(slots, cells, strict=True) if c.record != Record()}
            used = cells[-1].used
        return dict(sorted(records.items()))

    async def load(self, instance: Instance, switch: int, records: Mapping[int, Record]) -> None:
        writes = list(records.items())
        for start in range(0, len(writes), WINDOW):
            batch = writes[start : start + WINDOW]
            await asyncio.gather(*(self._ask(instance, switch, Packet(Op.LOAD, slot=s), r) for s, r in batch))
        await self._flush(instance, switch)

    async def reset(self, instance: Instance, switch: int) -> None:
        await self._ask(instance, switch, Packet(Op.RESET))
        await self._flush(instance, switch)

    async def counts(self, switch: int) -> dict[Key, int]:
        """Packets by `fates` entry, by `passes` entry, and by Key("drops", (cause,))."""
        codec = self._manager.codec
        wanted = [p4r.Entity(counter_entry=p4r.CounterEntry(counter_id=codec.counters["drops"]))]
        for table in ("fates", "passes"):
            entry = p4r.TableEntry(table_id=codec.tables[table].preamble.id, counter_data=p4r.CounterData())
            wanted.append(p4r.Entity(table_entry=entry))
        counts = {}
        for entity in await self._manager.switches[switch].connected().read(wanted):
            if entity.HasField("counter_entry"):
                key, data = Key("drops", (entity.counter_entry.index.index,)), entity.counter_entry.data
            else:
                key, data = codec.decode_key(entity.table_entry), entity.table_entry.counter_data
            counts[key] = data.packet_count
        return counts

    async def _flush(self, instance: Instance, switch: int) -> None:
        """Packet-outs keep their order, so after this no repeated write can undo a client's newer one."""
        await self.summary(instance, switch)

    async def _ask(
        self, instance: Instance, switch: int, packet: Packet, record: Record | None = None
    ) -> RecordReply:
        request = secrets.randbits(64)
        body = (record or Record()).pack()
        # `stamp` tells the parser the length of the record's payload.
        header = packet._replace(
            instance=instance.id, token=instance.token, request=request, stamp=len(body) - RECORD.size
        )
        frame = _ETHERNET + header.pack() + bytes(4) + body
        answer = self._open[request] = asyncio.Future[RecordReply]()
        target = self._manager.switches[switch]
        admission = Key(ADMISSION, (instance.id, instance.token))
        try:
            for wait_s in WAITS_S:
                if admission not in target.wanted.get(instance.id, ()):
                    break
                target.connected().packet_out(0, frame)
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait_s):
                        return await asyncio.shield(answer)
            raise SwitchError(f"{target.name} does not answer for {instance.name}")
        finally:
            del self._open[request]
