"""Drivers of the replicators."""

from dataclasses import replace

from hire.p4src.wire import Op
from hire.services.driver import Driver, Layout, Part
from hire.services.replication.server import write_quorum


class Replicated(Driver):
    """A service whose server tasks are replicas of one store. The first of them leads."""

    server_program = "hire.services.replication.server:Replica"

    def quorum(self, implementation: str, tasks: int) -> int:
        return write_quorum(implementation, tasks)


class Harmonia(Replicated):
    """Spreads reads of clean keys over the replicas. One switch, the first, must see all traffic."""

    number = 5
    ops = (Op.GET, Op.PUT, Op.PUT_IF, Op.STORED)
    program = Replicated.server_program
    keeps_data = "on servers"
    client = "hire.services.keyvalue.client:KeyValue"

    def parts(self, layout: Layout) -> list[Part]:
        return [replace(part, arg0=len(layout.servers)) for part in super().parts(layout)]


class HovercRaft(Replicated):
    """Fans the leader's entries out and counts the acknowledgements, on the first switch."""

    number = 9
    ops = (Op.APPEND, Op.ACK)
    program = Replicated.server_program
    keeps_data = "on servers"
    client = "hire.services.replication.client:HovercRaftClient"

    def parts(self, layout: Layout) -> list[Part]:
        leader, *followers = layout.servers
        acks_needed = len(layout.servers) // 2
        return [Part({0: leader}, followers, arg0=len(followers), arg1=acks_needed)] * len(layout.switches)
