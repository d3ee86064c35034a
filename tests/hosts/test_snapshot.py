import random

import pytest

from hire.hosts.snapshot import Snapshot, in_slots, merge
from hire.p4src.wire import MAX_PROBES, Record, spread


def probes(key, slots):
    return ((spread(key).slot + probe) % slots for probe in range(MAX_PROBES))


@pytest.mark.parametrize("seed", range(20))
def test_whatever_clients_could_fill_a_chain_with_fits_again_in_any_order(seed):
    draw, filled = random.Random(seed), {}
    for _ in range(300):
        key = draw.randbytes(16)
        if (slot := next((slot for slot in probes(key, 255) if slot not in filled), None)) is not None:
            filled[slot] = Record(key, version=1)
    table = in_slots([filled[slot] for slot in sorted(filled)], 255)
    for record in filled.values():
        assert (
            next(table.get(s) for s in probes(record.key, 255) if s not in table or table[s] == record)
            == record
        )
    assert in_slots(filled.values(), 127) is None


def test_merging_keeps_the_newest_of_each_key_and_of_each_client():
    old, new = (
        Record(b"k" * 16, extra=7 << 32 | 1, version=1),
        Record(b"k" * 16, extra=7 << 32 | 2, version=2),
    )
    merged = merge([Snapshot((new,), (new, old)), Snapshot((old,), ())])
    assert Snapshot.from_json(merged.as_json()) == Snapshot((new,), (new,))
