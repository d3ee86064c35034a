"""Writes `wire.p4`, the switches' view of the wire format in `wire.py`. `make p4` runs it."""

from collections.abc import Iterable

from hire.p4src import wire
from hire.p4src.wire import Field, Op, Status

HOST_OPS = (Op.MISSING, Op.POLL, Op.SUBMIT, Op.COLLECT, Op.PASS_ON, Op.RECEIVED, Op.STATS)
"""Only hosts exchange these. P4 gets no constant for them, so their names stay free for users' services."""
WIDEST_FIELD_BITS = 2048
"""p4c's limit. A longer payload is several fields."""


def _type(kind: str, name: str, fields: Iterable[Field]) -> str:
    lines = (f"    bit<{f.bits}> {f.name};" + (f"  // {f.meaning}" if f.meaning else "") for f in fields)
    return "\n".join([f"{kind} {name} {{", *lines, "}"])


def _constants() -> str:
    constants = [
        (16, "ETHERTYPE_PROBE", f"0x{wire.ETHERTYPE_PROBE.hex()}"),
        (16, "ETHERTYPE_MAINTENANCE", f"0x{wire.ETHERTYPE_MAINTENANCE.hex()}"),
        (16, "INC_PORT", wire.INC_PORT),
        (16, "INC_HEADER_BYTES", wire.PACKET_BYTES),
        (16, "INC_SMALL_BYTES", wire.SMALL_PAYLOAD_BYTES),
        (16, "INC_LARGE_BYTES", wire.LARGE_PAYLOAD_BYTES),
        (32, "NO_VERSION", f"{wire.NO_VERSION:#x}"),
        *((8, f"OP_{op.name}", op.value) for op in Op if op not in HOST_OPS),
        *((8, f"STATUS_{status.name}", status.value) for status in Status),
    ]
    return "\n".join(f"const bit<{bits}> {name} = {value};" for bits, name, value in constants)


def _record_codec() -> str:
    total = top = 8 * wire.RECORD.size
    slices = []
    for field in wire.RECORD_FIELDS:
        slices.append(f"bits[{top - 1}:{top - field.bits}]")
        top -= field.bits
    return (
        f"#define PACKED_RECORD(r) ({' ++ '.join(f'r.{field.name}' for field in wire.RECORD_FIELDS)})\n\n"
        f"action unpack_record(in bit<{total}> bits, out record_t record) {{\n"
        f"    record = {{{', '.join(slices)}}};\n}}"
    )


def wire_p4() -> str:
    parts = 8 * wire.LARGE_PAYLOAD_BYTES // WIDEST_FIELD_BITS
    sections = [
        "// Written by wire_p4.py from wire.py. Change that, and run `make p4`.",
        _constants(),
        _type("header", "inc_t", wire.INC_FIELDS),
        _type("header", "inc_small_t", [Field("data", 8 * wire.SMALL_PAYLOAD_BYTES)]),
        _type("header", "inc_large_t", [Field(f"data{i}", WIDEST_FIELD_BITS) for i in range(parts)]),
        _type("struct", "record_t", wire.RECORD_FIELDS),
        _record_codec(),
    ]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    print(wire_p4(), end="")
