"""The hash algorithms, and the translation of a list of fields into a call of one."""

import binascii
import zlib
from collections.abc import Callable
from itertools import groupby

from hire.common.types import Json
from hire.testbed.switches.builtin.errors import UnsupportedError
from hire.testbed.switches.builtin.expressions import Expressions, concatenate, constant, total
from hire.testbed.switches.builtin.layout import Note, bit_width, ones
from hire.testbed.switches.builtin.source import Lines, block


def _crc16_of_byte(remainder: int) -> int:
    for _ in range(8):
        remainder = remainder >> 1 ^ (0xA001 if remainder & 1 else 0)
    return remainder


_CRC16_TABLE = [_crc16_of_byte(byte) for byte in range(256)]


def crc16(data: bytes) -> int:
    """CRC-16/ARC."""
    remainder = 0
    for byte in data:
        remainder = remainder >> 8 ^ _CRC16_TABLE[remainder & 0xFF ^ byte]
    return remainder


def csum16(data: bytes) -> int:
    """The Internet checksum. Adding 16-bit words with end-around carry is reduction modulo 65,535."""
    words = int.from_bytes(data) << len(data) % 2 * 8
    return 0xFFFF - ((words - 1) % 0xFFFF + 1 if words else 0)


def _xor_of_words(size: int) -> Callable[[bytes], int]:
    def xor(data: bytes) -> int:
        result = 0
        for start in range(0, len(data), size):
            result ^= int.from_bytes(data[start : start + size].ljust(size, b"\0"))
        return result

    return xor


# The custom CRCs can be configured only over Thrift, so they keep their default polynomials.
ALGORITHMS: dict[str, Callable[[bytes], int]] = {
    "crc16": crc16,
    "crc16_custom": crc16,
    "crc32": zlib.crc32,
    "crc32_custom": zlib.crc32,
    "crcCCITT": lambda data: binascii.crc_hqx(data, 0xFFFF),
    "csum16": csum16,
    "cksum16": csum16,
    "identity": lambda data: int.from_bytes(data[:8]),
    "xor16": _xor_of_words(2),
    "xor32": _xor_of_words(4),
}


def translate_hash(expressions: Expressions, spec: Json) -> str:
    """Define a function of the packet that hashes `spec`'s inputs, and return its name."""
    if spec["algo"] not in ALGORITHMS:
        raise UnsupportedError("hash algorithm", spec["algo"])
    body = ["bits = width = 0"]
    inputs = [item for item in spec["input"] if item["type"] != "payload"]
    for header_name, items in groupby(inputs, _header_name):
        lines = _append([part for item in items for part in _parts(expressions, item)])
        header = expressions.layout.headers[header_name] if header_name else None
        # BMv2 leaves the fields of an invalid header out of the input.
        body += lines if header is None or header.is_metadata else block(f"if p[{header.valid}]", lines)
    data = "(bits << -width % 8).to_bytes((width + 7) // 8)"
    if len(inputs) < len(spec["input"]):
        data += f" + p[{Note.PAYLOAD}][: p[{Note.TRUNCATE}]]"
    body.append(f"return {expressions.source.shared(ALGORITHMS[spec['algo']])}({data})")
    return expressions.source.define("hash", "p", body)


def _header_name(item: Json) -> str:
    match item["type"]:
        case "field":
            return str(item["value"][0])
        case "header":
            return str(item["value"])
        case "hexstr":
            return ""
    raise UnsupportedError("hash input of type", item["type"])


def _parts(expressions: Expressions, item: Json) -> list[tuple[str, str]]:
    if item["type"] == "hexstr":
        width = bit_width(item["bitwidth"])
        return [(hex(constant(item) & ones(width)), str(width))]
    places = expressions.whole(item).places() if item["type"] == "header" else [expressions.place(item)]
    return [(place.bits, place.width) for place in places]


def _append(parts: list[tuple[str, str]]) -> Lines:
    width = total(width for _, width in parts)
    return [f"bits = bits << {width} | {concatenate(parts)}", f"width += {width}"]
