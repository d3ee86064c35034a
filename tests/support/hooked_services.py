"""A user's services, one for each hook. Those with no P4 of their own borrow the resident cache's control."""

from dataclasses import replace

from tickets import TAKE, TicketClient, TicketDriver

from hire.services import Action, Driver, Key, Op, Packet, Server

PINNED = 77


class Plain(Driver):
    """It names its client and programs as version 0.1 let it."""

    number = 1
    ops = (Op.GET, Op.PUT, Op.PUT_IF, Op.FETCHED, Op.STORED)
    client = "key-value"
    program = server_program = "store"
    learned_tables = ("pins",)

    def parts(self, layout):
        return [replace(part, arg0=1) for part in super().parts(layout)]


class Pinning(Plain):
    def on_digest(self, learned, instance, fields):
        learned[Key("pins", (instance, fields[0]))] = Action("pin", (PINNED,))


class Raising(Plain):
    def on_digest(self, learned, instance, fields):
        raise RuntimeError("a bug")


class Trespassing(Plain):
    def on_digest(self, learned, instance, fields):
        learned[Key("pins", (instance + 1, fields[0]))] = Action("pin", (PINNED,))


class Misspelling(Plain):
    def on_digest(self, learned, instance, fields):
        learned[Key("pins", (instance, fields[0]))] = Action("pinn", (PINNED,))


class MirrorClient(TicketClient):
    def take(self):
        """Has every server count, so each holds every acknowledged number."""
        self.server_traffic()  # follows a move
        asks = [self.fixed((server, Packet(TAKE))) for server in self.binding.servers]
        return self.exchange_all(asks)[0].version


class Unmirrored(TicketDriver):
    source = None
    client = "hooked_services:MirrorClient"


class Mirrored(Unmirrored):
    def quorum(self, implementation, tasks):
        return tasks


class Forgetful(Server):
    """It has no `save`."""

    taken = 0

    def handle(self, packet, source):
        self.taken += 1
        self.reply(packet._replace(version=self.taken), source)


class Unsaved(Mirrored):
    server_program = "hooked_services:Forgetful"


class Undeclared(Driver):
    """As version 0.1 let it, it says nothing of its data."""

    number = 1
    ops = Plain.ops
    client = "hooked_services:MirrorClient"
    server_program = "hooked_services:Forgetful"


class Picky(Unmirrored):
    def check(self, parameters):
        raise ValueError("no parameters will do")
