"""What a service tells the control plane. docs/own-service.md walks through one."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from hire.hosts.snapshot import Snapshot, in_slots
from hire.p4src.tables import Entries
from hire.p4src.wire import LARGE_PAYLOAD_BYTES, Address, Record

FULL_SHARE = 0.75
"""Slots are chosen by hash, so beyond this share of them most new keys collide."""


@dataclass(frozen=True)
class Layout:
    """Where an instance was placed."""

    switches: Sequence[Address]
    """In the order of its shape: a chain from head to tail, a tree from its root."""
    servers: Sequence[Address]
    workers: Sequence[Address]
    hops: Sequence[Sequence[int]]
    """[worker][switch]."""
    parameters: Mapping[str, int]


@dataclass(frozen=True)
class Part:
    """One switch's part in an instance. Its P4 control sees all but the addresses, as `self`."""

    peers: Mapping[int, Address] = field(default_factory=dict)
    """Where `send_to_peer` leads, for numbers below 64."""
    members: Sequence[Address] = ()
    """Where `TO_MEMBERS` leads: up to 32."""
    member: int = 0
    first: bool = False
    last: bool = False
    arg0: int = 0
    arg1: int = 0


@dataclass(frozen=True)
class Reading:
    """What one switch shows of an instance's memory."""

    slots: int
    written: int
    """The slots that have been written since the instance began, or was reset."""
    packets: Mapping[str, int]
    """Of the last 30 s: how many were refused, absorbed, answered, relayed, forwarded and multicast."""
    summary: Record
    earlier_summary: Record
    """As it was when those 30 s began."""


class MemoryUse(NamedTuple):
    """What a driver makes of a `Reading`."""

    slots: int
    """Those in use. They must include all that hold data which is nowhere else."""
    full: bool = False
    """Whether more slots would serve the instance better."""


class Driver:
    """All that the control plane knows of one service.

    Subclass it, and name the subclass in the entry-point group `hire.services`.
    """

    number: ClassVar[int]
    """Selects its control in the switch. Users' services take from 128 to 255."""
    ops: ClassVar[Sequence[int]]
    """The operations that it takes. These are its shared context."""
    client: ClassVar[str]
    """The class that `open_composite` returns, as `module:Class`."""
    program: ClassVar[str | None] = None
    """What the server tasks behind its switches run, as `module:Class`."""
    server_program: ClassVar[str | None] = None
    """What the server flavor runs."""
    source: ClassVar[Path | None] = None
    control: ClassVar[str] = ""
    """A user's service names its P4 file, and the control in it."""
    payload_bytes: ClassVar[Literal[0, 128, 1024]] = 0
    """The payload that a record may hold. If not 0, the control also takes `payload` and `held`."""
    has_workers: ClassVar[bool] = False
    keeps_data: ClassVar[Literal["nowhere", "on switches", "on servers"] | None] = None
    """Where its keys and values are, which a move must carry over. If it does not say, a move loses them."""
    learned_tables: ClassVar[Sequence[str]] = ()
    """The tables that `on_digest` fills. Their keys are exact, and the first is the instance."""

    def check(self, parameters: Mapping[str, int]) -> None:
        """Raises if no flavor, the server flavor included, can run with these."""

    def parts(self, layout: Layout) -> list[Part]:
        """One for each switch. By default each has the servers as its peers."""
        return [Part(peers=dict(enumerate(layout.servers))) for _ in layout.switches]

    def seats(self, layout: Layout) -> list[tuple[int, list[int]]]:
        """For each worker: its number at its first switch, and the switches that its packets pass."""
        return []

    def on_digest(self, learned: Entries, instance: int, fields: Sequence[int]) -> None:
        """Edits the instance's entries in `learned_tables` on the switch that sent a digest.

        A digest's first field must be `inc.instance`; `fields` are the others.
        """

    def quorum(self, implementation: str, tasks: int) -> int:
        """How many server tasks hold each acknowledged write. Data counts as lost once so many have died."""
        return 1

    def export_state(self, records: Mapping[int, Record]) -> Snapshot:
        """The data of an instance, from the records of one of its switches by slot."""
        return Snapshot(tuple(records.values()))

    def import_state(self, data: Snapshot, slots: int) -> Mapping[int, Record] | None:
        """The records by slot with which each switch of a new instance starts, or None if they do not fit."""
        return in_slots(data.records, slots)

    def memory_use(self, reading: Reading) -> MemoryUse:
        """Define it to have instances' SRAM grow and shrink with their use."""
        return MemoryUse(reading.slots)

    @property
    def measures_memory(self) -> bool:
        return type(self).memory_use is not Driver.memory_use

    @property
    def slot_bits(self) -> int:
        """A slot takes 2^slot_bits cells of a page: a large payload needs four."""
        return 2 if self.payload_bytes == LARGE_PAYLOAD_BYTES else 0

    def on_switches(self, switches: Sized) -> bool:
        """Whether an instance with these switches has its data there. A server flavor has no switches."""
        return len(switches) > 0 and self.keeps_data == "on switches"

    def program_of(self, implementation: str) -> str | None:
        return self.server_program if implementation == "server" else self.program
