"""The key of a table entry: check and decode it, and put it back in P4Runtime's canonical form."""

from finsy.proto import p4i, p4r

from hire.p4src.tables import to_bytes
from hire.testbed.switches.builtin.errors import ProgramError, UnsupportedError, invalid
from hire.testbed.switches.builtin.layout import ones, padded
from hire.testbed.switches.builtin.schema import decode
from hire.testbed.switches.builtin.tables import KeyField, Match, MatchEntry, TableSpec

_KINDS = {
    p4i.MatchField.EXACT: "exact",
    p4i.MatchField.LPM: "lpm",
    p4i.MatchField.TERNARY: "ternary",
    p4i.MatchField.RANGE: "range",
    p4i.MatchField.OPTIONAL: "optional",
}


class MatchCodec:
    """Turns one table's P4Runtime keys into matches, and back."""

    def __init__(self, info: p4i.Table, spec: TableSpec) -> None:
        for field in info.match_fields:
            if field.match_type not in _KINDS:
                raise UnsupportedError("match kind", field.other_match_type or field.match_type)
        kinds = [_KINDS[field.match_type] for field in info.match_fields]
        if [kind.replace("optional", "ternary") for kind in kinds] != [key.kind for key in spec.key]:
            raise ProgramError(f"P4Info and device config differ on the key of table {spec.name!r}")
        self._fields = list(zip(info.match_fields, kinds, spec.key, strict=True))
        self._has_priorities = spec.has_priorities

    def decode(self, entry: p4r.TableEntry) -> tuple[Match, int]:
        """The match and priority, which together identify an entry."""
        given = {field.field_id: field for field in entry.match}
        if len(given) < len(entry.match):
            raise invalid("the key names a field twice")
        match = tuple(
            _decode_field(given.pop(info.id, None), info, kind, key) for info, kind, key in self._fields
        )
        if given:
            raise invalid(f"the table has no match field with the id {next(iter(given))}")
        if self._has_priorities and entry.priority == 0:
            raise invalid("an entry of a table with ternary, range or optional fields needs a priority")
        if not self._has_priorities and entry.priority > 0:
            raise invalid("an entry of a table with only exact and LPM fields takes no priority")
        return match, entry.priority if self._has_priorities else 0

    def encode(self, entry: MatchEntry, message: p4r.TableEntry) -> None:
        message.priority = max(entry.priority, 0)
        for (info, kind, key), (first, second) in zip(self._fields, entry.match, strict=True):
            if _reads_as_absent(kind, key, first, second):
                continue
            field = message.match.add(field_id=info.id)
            match kind:
                case "exact":
                    field.exact.value = to_bytes(first)
                case "optional":
                    field.optional.value = to_bytes(first)
                case "lpm":
                    field.lpm.value, field.lpm.prefix_len = to_bytes(first), second.bit_count()
                case "ternary":
                    field.ternary.value, field.ternary.mask = to_bytes(first), to_bytes(second)
                case "range":
                    field.range.low, field.range.high = to_bytes(first), to_bytes(second)


def _reads_as_absent(kind: str, key: KeyField, first: int, second: int) -> bool:
    if kind == "range":
        # BMv2 sees a full range only in whole bytes, so it spells out one of 9 bits.
        return first == 0 and second == ones(padded(key.width))
    return kind != "exact" and second == 0


def _decode_field(
    field: p4r.FieldMatch | None, info: p4i.MatchField, kind: str, key: KeyField
) -> tuple[int, int]:
    if field is None:
        if kind == "exact":
            raise invalid(f"the exact field {info.name} is missing from the key")
        return 0, ones(key.width) if kind == "range" else 0
    if field.WhichOneof("field_match_type") != kind:
        raise invalid(f"{info.name} takes a match of the kind {kind}")
    if kind == "range":
        return _decode_range(field.range, info.name, key.width)
    value, mask = decode(getattr(field, kind).value, key.width), ones(key.width)
    if kind == "ternary":
        mask = decode(field.ternary.mask, key.width)
    elif kind == "lpm":
        if not 0 <= field.lpm.prefix_len <= key.width:
            raise invalid(f"the prefix length of {info.name} must be from 1 to {key.width}")
        mask = key.prefix_mask(field.lpm.prefix_len)
    if mask == 0 and kind != "exact":
        raise invalid(f"to match any {info.name}, leave it out of the key")
    if value & ~mask:
        raise invalid(f"the value of {info.name} has bits outside its mask or prefix")
    return value & key.mask, mask


def _decode_range(bounds: p4r.FieldMatch.Range, name: str, width: int) -> tuple[int, int]:
    low, high = decode(bounds.low, width), decode(bounds.high, width)
    if low > high:
        raise invalid(f"the range of {name} ends before it starts")
    if bounds.low == bytes(len(bounds.low)) and bounds.high == b"\xff" * len(bounds.low):
        raise invalid(f"to match any {name}, leave it out of the key")
    return low, high
