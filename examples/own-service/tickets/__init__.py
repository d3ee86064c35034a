"""Rising numbers that no two callers share: from a switch, or from a server where none has room."""

from collections.abc import Mapping
from pathlib import Path

from hire.services import Client, Driver, Layout, Packet, Part, Record, Server, Snapshot

TAKE = 128


def snapshot_of(dispensers: Mapping[int, Record]) -> Snapshot:
    """A snapshot has one record for each key, so a dispenser's number travels as its key."""
    return Snapshot(tuple(record._replace(key=slot.to_bytes(16)) for slot, record in dispensers.items()))


def dispensers_in(data: Snapshot) -> dict[int, Record]:
    return {int.from_bytes(record.key): record for record in data.records}


class TicketDriver(Driver):
    number = 128
    source = Path(__file__).with_name("tickets.p4")
    control = "Tickets"
    ops = (TAKE,)
    client = "tickets:TicketClient"
    server_program = "tickets:TicketServer"
    keeps_data = "on switches"

    def parts(self, layout: Layout) -> list[Part]:
        return [Part(arg0=layout.parameters["step"]) for _ in layout.switches]

    def export_state(self, records: Mapping[int, Record]) -> Snapshot:
        return snapshot_of(records)

    def import_state(self, data: Snapshot, slots: int) -> dict[int, Record] | None:
        dispensers = dispensers_in(data)
        return dispensers if all(slot < slots for slot in dispensers) else None


class TicketClient(Client):
    def take(self, dispenser: int = 0) -> int:
        packet = Packet(TAKE, slot=dispenser)
        return self.exchange(lambda: ((self.binding.switches or self.binding.servers)[0], packet)).version


class TicketServer(Server):
    def load(self, data: Snapshot) -> None:
        self.dispensers = dispensers_in(data)

    def save(self) -> Snapshot:
        return snapshot_of(self.dispensers)

    def handle(self, packet: Packet, source: tuple[str, int]) -> None:
        last = self.dispensers.get(packet.slot, Record())
        if last.extra != packet.request:
            number = last.version + self.binding.parameters.get("step", 1)
            last = self.dispensers[packet.slot] = Record(extra=packet.request, version=number)
        self.reply(packet._replace(version=last.version), source)
