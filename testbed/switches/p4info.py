"""Read a P4Info in any of p4c's formats, and find things in it by the names that people use."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from finsy.proto import p4i
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError

from hire.common.errors import InputError, unknown

Item = TypeVar("Item")


def parse_p4info(content: bytes, name: str, warn: Callable[[str], None]) -> p4i.P4Info:
    """Text, JSON or binary. Fields of a newer P4Runtime are skipped, with a warning."""
    text = content.decode("utf-8-sig", errors="replace")
    parse: Any = partial(text_format.Parse, text)
    leniently = {"allow_unknown_field": True}
    if text.lstrip().startswith("{"):
        parse, leniently = partial(json_format.Parse, text), {"ignore_unknown_fields": True}
    faults = (text_format.ParseError, json_format.ParseError, DecodeError)
    try:
        p4info: p4i.P4Info = parse(p4i.P4Info())
    except faults as error:
        cause = str(error).splitlines()[0][:200]
        with suppress(*faults):
            p4info = p4i.P4Info.FromString(content)
            if p4info.ListFields():
                return p4info
        with suppress(*faults):
            parse(p4info := p4i.P4Info(), **leniently)
            if p4info.HasField("pkg_info"):
                warn(f"{name}: skipped what this P4Runtime does not know, first at {cause}")
                return p4info
        hint = "it is what p4c writes for --p4runtime-files"
        raise InputError(f"{name} is not a P4Info ({hint}): {cause!r}") from None
    if not p4info.ListFields():
        raise InputError(f"{name} is empty; p4c writes the P4Info when it is given --p4runtime-files")
    return p4info


def name_of(item: Any) -> str:
    return str(item.preamble.name if hasattr(item, "preamble") else item.name)


def named(what: str, name: str, items: Iterable[Item], key: Callable[[Item], str] = name_of) -> Item:
    """The item that has this name, or the only one whose name ends in it after a dot."""
    by_name = {key(item): item for item in items}
    if name in by_name:
        return by_name[name]
    found = [full for full in by_name if full.endswith(f".{name}")]
    if len(found) > 1:
        raise InputError(f"the {what} {name!r} could be {' or '.join(found)}")
    if not found:
        ends = [full.rpartition(".")[2] for full in by_name]
        short = "." not in str(name) and len(set(ends)) == len(ends)
        raise InputError(unknown(what, name, ends if short else by_name))
    return by_name[found[0]]
