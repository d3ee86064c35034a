"""Wireshark's dissector for the INC header, written in Lua from the wire format."""

from collections.abc import Iterator

from hire.p4src.wire import INC_FIELDS, INC_PORT, PACKET_BYTES, PAYLOAD_BYTES, Field, Op, Status

_NAMED = {"op": Op, "status": Status}


def _declaration(field: Field) -> str:
    names = f'"inc.{field.name}", "{field.name}"'
    if field.kind in ("address", "bytes"):
        return f"ProtoField.{'ipv4' if field.kind == 'address' else 'bytes'}({names})"
    base = "base.HEX" if field.kind == "id" else "base.DEC"
    return f"ProtoField.uint{field.bits}({names}, {base}{f', {field.name}_names' * (field.name in _NAMED)})"


def _lines() -> Iterator[str]:
    spans, offset = {}, 0
    for field in INC_FIELDS:
        spans[field.name] = f"buffer({offset}, {field.bits // 8})"
        offset += field.bits // 8
    yield "-- HIRE's INC header. Use: wireshark -X lua_script:THIS_FILE CAPTURE"
    yield 'local inc = Proto("inc", "HIRE in-network computing")'
    for name, members in _NAMED.items():
        names = ", ".join(f'[{member.value}] = "{member.name}"' for member in members)
        yield f"local {name}_names = {{{names}}}"
    yield f"local lengths = {{{', '.join(f'[{PACKET_BYTES + length}] = true' for length in PAYLOAD_BYTES)}}}"
    yield "local fields = {"
    yield from (f"  {field.name} = {_declaration(field)}," for field in INC_FIELDS)
    yield '  payload = ProtoField.bytes("inc.payload", "payload"),'
    yield "}"
    yield "inc.fields = fields"
    yield "function inc.dissector(buffer, info, tree)"
    yield "  if not lengths[buffer:len()] then return 0 end"
    yield "  local header = tree:add(inc, buffer())"
    yield from (f"  header:add(fields.{name}, {span})" for name, span in spans.items())
    yield f"  if buffer:len() > {PACKET_BYTES} then header:add(fields.payload, buffer({PACKET_BYTES})) end"
    yield '  info.cols.protocol = "INC"'
    words = (f"{name}_names[{spans[name]}:uint()] or {spans[name]}:uint()" for name in _NAMED)
    numbers = (f"{spans[name]}:uint()" for name in ("instance", "slot"))
    yield '  info.cols.info = string.format("%s %s instance=%d slot=%d",'
    yield f"    {', '.join([*words, *numbers])})"
    yield "  return buffer:len()"
    yield "end"
    yield f'DissectorTable.get("udp.port"):add({INC_PORT}, inc)'


def dissector() -> str:
    return "\n".join(_lines()) + "\n"
