"""How a frame differs from the one that was expected, field by field."""

from collections.abc import Iterator
from typing import Any

from hire.testbed.switches.trace import FrameLayout, shown

_BYTES_SHOWN = 16
_ABSENT = "(absent)"

Fields = dict[str, str | bytes]


def _by_layout(frame: bytes, layout: FrameLayout) -> Fields:
    """As the program's deparser laid the frame out."""
    fields: Fields = {}
    bits, left = int.from_bytes(frame), 8 * len(frame)
    for name, width in layout:
        if width > left:
            break
        left -= width
        value = bits >> left & (1 << width) - 1
        fields[name] = value.to_bytes((width + 7) // 8) if width > 128 else shown(name, width, value)
    return fields | {"payload" if layout else "frame": frame[len(frame) - (left + 7) // 8 :]}


def _by_scapy(frame: bytes, like: Any) -> Fields:
    """As Scapy dissects it, starting with the first layer of the packet `like`."""
    fields: Fields = {}
    names: list[str] = []
    for layer in type(like)(frame).iterpayloads():
        names.append(type(layer).__name__)
        prefix = names[-1] + (f"[{earlier}]" if (earlier := names.count(names[-1]) - 1) else "")
        for field in layer.fields_desc:
            value = layer.getfieldval(field.name)
            fields[f"{prefix}.{field.name}"] = (
                value if isinstance(value, bytes) else field.i2repr(layer, value)
            )
    return fields


def excerpt(content: bytes, start: int = 0) -> str:
    rest = content[start:]
    return rest[:_BYTES_SHOWN].hex(" ") + " ..." * (len(rest) > _BYTES_SHOWN) or "(its end)"


def _rows(expected: Fields, got: Fields) -> Iterator[tuple[str, str, str]]:
    for name in expected | got:
        one, other = expected.get(name, _ABSENT), got.get(name, _ABSENT)
        if one == other:
            continue
        start = 0
        if isinstance(one, bytes) and isinstance(other, bytes):
            pairs = enumerate(zip(one, other, strict=False))
            start = next((i for i, (a, b) in pairs if a != b), min(len(one), len(other)))
            name += f", from byte {start}"
        one, other = (excerpt(each, start) if isinstance(each, bytes) else each for each in (one, other))
        yield name, one, other


def difference(expected: Any, got: bytes, layout: FrameLayout) -> list[str]:
    """A table of the fields that differ: Scapy's if `expected` is its packet, or else those of `layout`."""
    frames, rows = (bytes(expected), got), []
    if hasattr(expected, "iterpayloads"):
        try:
            rows = list(_rows(*(_by_scapy(frame, expected) for frame in frames)))
        except Exception:  # Scapy raises whatever its first layer does on a frame that is too short
            rows = []
    rows = rows or list(_rows(*(_by_layout(frame, layout) for frame in frames)))
    if len(frames[0]) != len(got):
        rows.append(("bytes in all", str(len(frames[0])), str(len(got))))
    rows.insert(0, ("field", "expected", "got"))
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    return [f"{name:{first}}  {one:{second}}  {other}" for name, one, other in rows]


def distance(one: bytes, other: bytes) -> int:
    """The bytes that differ."""
    return sum(a != b for a, b in zip(one, other, strict=False)) + abs(len(one) - len(other))
