"""Counters and meters over P4Runtime: the arrays, and the values that direct ones share with them."""

import copy
from collections.abc import Iterator
from typing import Any, TypeVar

from finsy.proto import p4i, p4r

from hire.testbed.switches.builtin.errors import invalid, target_error, unimplemented
from hire.testbed.switches.builtin.externs import Array, Counter, Meter, Rates
from hire.testbed.switches.builtin.layout import ones
from hire.testbed.switches.builtin.program import ControlPipeline
from hire.testbed.switches.builtin.schema import (
    DELETE,
    INSERT,
    MODIFY,
    by_id,
    check_update_type,
    counterpart,
    find,
    select,
)

Indexed = TypeVar("Indexed", p4r.CounterEntry, p4r.MeterEntry)

_NO_RATES = Rates(-1, -1, -1, -1)


def counter_data(counter: Counter) -> p4r.CounterData:
    """BMv2 reports both figures, whatever the counter's unit."""
    return p4r.CounterData(packet_count=_int64(counter.packets), byte_count=_int64(counter.bytes))


def _int64(number: int) -> int:
    return (number + (1 << 63) & ones(64)) - (1 << 63)


def set_counter(counter: Counter, data: p4r.CounterData | None, spec: p4i.CounterSpec) -> None:
    """Set the figures of the counter's unit or, without data, clear both."""
    if data is None:
        counter.packets = counter.bytes = 0
        return
    if spec.unit != p4i.CounterSpec.BYTES:
        counter.packets = data.packet_count
    if spec.unit != p4i.CounterSpec.PACKETS:
        counter.bytes = data.byte_count


def written_counter(kind: int, data: p4r.CounterData) -> p4r.CounterData | None:
    """The data that an update gives a counter. BMv2 lets a DELETE clear one."""
    check_update_type(kind)
    if kind == INSERT:
        raise invalid("a counter cannot be inserted")
    return None if kind == DELETE else data


def meter_config(meter: Meter) -> p4r.MeterConfig | None:
    if meter.rates is None:
        return None
    cir, cburst, pir, pburst = meter.rates
    return p4r.MeterConfig(cir=_as_stored(cir), cburst=cburst, pir=_as_stored(pir), pburst=pburst)


def _as_stored(rate: int) -> int:
    """BMv2 keeps a rate as a float per microsecond, so some read back one lower than they were written."""
    return min(rate, int(rate / 1e6 * 1e6))


def decode_rates(config: p4r.MeterConfig) -> Rates | None:
    rates = Rates(config.cir, config.cburst, config.pir, config.pburst)
    if min(rates) < -1:
        raise invalid("a meter's rates and bursts cannot be negative")
    if max(rates.cburst, rates.pburst) > ones(32):
        raise unimplemented("a meter's bursts must fit in 32 bits")
    return None if rates == _NO_RATES else rates


def written_rates(kind: int, entry: p4r.MeterEntry | p4r.DirectMeterEntry) -> Rates | None:
    """What an update leaves in a meter."""
    if kind != MODIFY:
        raise invalid("a meter can only be modified")
    rates = decode_rates(entry.config) if entry.HasField("config") else None
    check_rate_order(rates)
    return rates


def check_rate_order(rates: Rates | None) -> None:
    if rates and rates.cir & ones(64) > rates.pir & ones(64):
        raise target_error("a meter's committed rate cannot exceed its peak rate")


def _index(entry: p4r.CounterEntry | p4r.MeterEntry) -> int:
    if not entry.HasField("index"):
        raise unimplemented("counters and meters are written one index at a time")
    if entry.index.index < 0:
        raise invalid("an index cannot be negative")
    return entry.index.index


def _within(index: int, array: Array[Any]) -> int:
    if index >= array.size:
        raise target_error(f"index {index} is beyond the array's {array.size} cells")
    return index


def _answers(wanted: Indexed, array: Array[Any], **identity: Any) -> Iterator[Indexed]:
    """An entry to fill in for each cell that is read. Given an index, BMv2 fills in the request itself."""
    if wanted.HasField("index"):
        _within(_index(wanted), array)
        yield copy.deepcopy(wanted)
    else:
        yield from (type(wanted)(index=p4r.Index(index=index), **identity) for index in range(array.size))


class CellEntities:
    """A pipeline's counter and meter arrays, as P4Runtime reads and writes them."""

    def __init__(self, p4info: p4i.P4Info, pipeline: ControlPipeline) -> None:
        self._counters = {
            p4_id: (info, counterpart(pipeline.counters, info, "counter"))
            for p4_id, info in by_id(p4info.counters).items()
        }
        self._meters = {
            p4_id: (info, counterpart(pipeline.meters, info, "meter"))
            for p4_id, info in by_id(p4info.meters).items()
        }

    def write_counter(self, kind: int, entry: p4r.CounterEntry) -> None:
        info, array = find(self._counters, entry.counter_id, "counter")
        index, data = _index(entry), written_counter(kind, entry.data)
        set_counter(array.cells[_within(index, array)], data, info.spec)

    def write_meter(self, kind: int, entry: p4r.MeterEntry) -> None:
        _, array = find(self._meters, entry.meter_id, "meter")
        index, rates = _index(entry), written_rates(kind, entry)
        array.cells[_within(index, array)].configure(rates)

    def read_counters(self, wanted: p4r.CounterEntry) -> Iterator[p4r.CounterEntry]:
        for info, array in select(self._counters, wanted.counter_id, "counter"):
            for entry in _answers(wanted, array, counter_id=info.preamble.id):
                entry.data.CopyFrom(counter_data(array.peek(entry.index.index)))
                yield entry

    def read_meters(self, wanted: p4r.MeterEntry) -> Iterator[p4r.MeterEntry]:
        for info, array in select(self._meters, wanted.meter_id, "meter"):
            for entry in _answers(wanted, array, meter_id=info.preamble.id):
                if config := meter_config(array.peek(entry.index.index)):
                    entry.config.CopyFrom(config)
                yield entry
