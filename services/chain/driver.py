"""The driver of NetChain."""

from collections.abc import Mapping

from hire.hosts.snapshot import Snapshot, in_slots, merge
from hire.p4src.wire import Op, Record
from hire.services.driver import FULL_SHARE, Layout, MemoryUse, Part, Reading
from hire.services.keyvalue.items import is_live
from hire.services.replication.driver import Replicated


class NetChain(Replicated):
    """A chain of switches that each hold all keys. Its server flavor is the replicators' own."""

    number = 4
    ops = (Op.GET, Op.PUT_IF, Op.REPLICATE)
    client = "hire.services.chain.client:ChainClient"
    keeps_data = "on switches"
    payload_bytes = 128

    def parts(self, layout: Layout) -> list[Part]:
        chain = layout.switches
        return [
            Part(peers=dict(enumerate(chain[i + 1 : i + 2])), first=i == 0, last=i == len(chain) - 1)
            for i in range(len(chain))
        ]

    def memory_use(self, reading: Reading) -> MemoryUse:
        """Deleted keys count too, since they keep their slots until others need them."""
        return MemoryUse(reading.written, reading.written >= FULL_SHARE * reading.slots)

    def export_state(self, records: Mapping[int, Record]) -> Snapshot:
        """A record names the request that wrote it, and so is also the outcome of that client's write."""
        held = tuple(records.values())
        return merge([Snapshot(held, tuple(record for record in held if record.extra))])

    def import_state(self, data: Snapshot, slots: int) -> Mapping[int, Record] | None:
        """Dead keys come along if they fit: their versions tell a client if its lost write may have held."""
        return in_slots(data.records, slots) or in_slots(filter(is_live, data.records), slots)
