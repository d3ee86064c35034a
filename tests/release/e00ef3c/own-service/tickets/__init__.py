"""Rising numbers that no two callers share: from a switch, or from a server where none has room."""

from collections import Counter
from functools import cached_property
from pathlib import Path

from hire.services import Client, Driver, Layout, Packet, Part, Server

TAKE = 128


class TicketDriver(Driver):
    number = 128
    source = Path(__file__).with_name("tickets.p4")
    control = "Tickets"
    ops = (TAKE,)
    client = "tickets:TicketClient"
    server_program = "tickets:TicketServer"

    def parts(self, layout: Layout) -> list[Part]:
        return [Part(arg0=layout.parameters["step"]) for _ in layout.switches]


class TicketClient(Client):
    def take(self, dispenser: int = 0) -> int:
        packet = Packet(TAKE, slot=dispenser)
        return self.exchange(lambda: ((self.binding.switches or self.binding.servers)[0], packet)).version


class TicketServer(Server):
    @cached_property
    def taken(self) -> Counter[int]:
        return Counter()

    def handle(self, packet: Packet, source: tuple[str, int]) -> None:
        self.taken[packet.slot] += 1
        self.reply(packet._replace(version=self.taken[packet.slot]), source)
