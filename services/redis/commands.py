"""Redis's commands on strings, counters and expiry, as calls of a key-value client."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from hire.services.keyvalue.client import KeyValue
from hire.services.keyvalue.items import MAX_DEADLINE_MS, Item, clock_ms, rewritten
from hire.services.redis.resp import CommandError, Reply, as_integer

SYNTAX_ERROR = "ERR syntax error"
_FLOAT = re.compile(rb"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]{1,3})?|inf(inity)?)", re.IGNORECASE)
_TIMES = {b"ex": (1000, True), b"px": (1, True), b"exat": (1000, False), b"pxat": (1, False)}
"""The ways to state a deadline: milliseconds in a unit, and whether it counts from now."""

Outcome = tuple[Item | None, Reply]


def integer(text: bytes) -> int:
    if (number := as_integer(text)) is None:
        raise CommandError("ERR value is not an integer or out of range")
    return number


def _decimal(text: bytes) -> Decimal:
    if len(text) > 5000 or not _FLOAT.fullmatch(text):
        raise CommandError("ERR value is not a valid float")
    return Decimal(text.decode())


def _deadline_ms(command: str, way: bytes, text: bytes, positive: bool = True) -> int:
    """At least 1, since 0 stands for never."""
    unit_ms, relative = _TIMES[way]
    deadline_ms = integer(text) * unit_ms + (clock_ms() if relative else 0)
    if not -(2**63) <= deadline_ms <= MAX_DEADLINE_MS or (positive and integer(text) <= 0):
        raise CommandError(f"ERR invalid expire time in '{command}' command")
    return max(deadline_ms, 1)


def _options(words: Sequence[bytes], *groups: Sequence[bytes]) -> list[tuple[bytes, bytes]]:
    """For each group of options that exclude each other: the one given and its argument, or empty bytes."""
    chosen = [(b"", b"")] * len(groups)
    rest: Iterator[bytes] = iter(words)
    for word in map(bytes.lower, rest):
        group = next((number for number, names in enumerate(groups) if word in names), None)
        argument = next(rest, None) if word in (*_TIMES, b"ifeq") else b""
        if group is None or argument is None or chosen[group][0] not in (b"", word):
            raise CommandError(SYNTAX_ERROR)
        chosen[group] = word, argument
    return chosen


def _value(item: Item | None) -> bytes | None:
    return item.value if item else None


def _held(store: KeyValue, key: bytes) -> Item | None:
    return store.update(key, lambda item: (item, item), fetch=False)


def _set(store: KeyValue, key: bytes, value: bytes, *words: bytes, name: str = "set") -> Reply:
    (condition, expected), (way, time), (get, _) = _options(
        words, (b"nx", b"xx", b"ifeq"), (*_TIMES, b"keepttl"), (b"get",)
    )
    new = Item(value, _deadline_ms(name, way, time) if way in _TIMES else 0)
    store.check_length(len(value))
    if not (condition or get or way == b"keepttl"):
        store.put_item(key, new)
        return "OK"

    def change(item: Item | None) -> Outcome:
        if condition == b"ifeq":
            allowed = _value(item) == expected
        else:
            allowed = condition != (b"nx" if item else b"xx")
        written = rewritten(item, value) if way == b"keepttl" else new
        return written if allowed else item, _value(item) if get else "OK" if allowed else None

    return store.update(key, change, fetch=bool(get) or condition == b"ifeq")


def _set_expiring(name: str, way: bytes, store: KeyValue, key: bytes, time: bytes, value: bytes) -> Reply:
    return _set(store, key, value, way, time, name=name)


def _mset(store: KeyValue, *words: bytes) -> Reply:
    if len(words) % 2:
        raise CommandError("ERR wrong number of arguments for 'mset' command")
    store.put_items(dict(zip(words[::2], map(Item, words[1::2]), strict=True)))
    return "OK"


def _getex(store: KeyValue, key: bytes, *words: bytes) -> Reply:
    ((way, time),) = _options(words, (*_TIMES, b"persist"))

    def change(item: Item | None) -> Outcome:
        if not (item and way):
            return item, _value(item)
        return item._replace(deadline_ms=_deadline_ms("getex", way, time) if way in _TIMES else 0), item.value

    return store.update(key, change)


def _getrange(store: KeyValue, key: bytes, first: bytes, last: bytes) -> Reply:
    start, end = integer(first), integer(last)
    value = store.get(key) or b""
    if end < start < 0:
        return b""
    start, end = (max(len(value) + place, 0) if place < 0 else place for place in (start, end))
    return value[start : end + 1]


def _setrange(store: KeyValue, key: bytes, offset: bytes, patch: bytes) -> Reply:
    if (start := integer(offset)) < 0:
        raise CommandError("ERR offset is out of range")
    if not patch:
        return _strlen(store, key)
    store.check_length(start + len(patch))

    def change(item: Item | None) -> Outcome:
        old = _value(item) or b""
        new = old[:start].ljust(start, b"\0") + patch + old[start + len(patch) :]
        return rewritten(item, new), len(new)

    return store.update(key, change)


def _append(store: KeyValue, key: bytes, tail: bytes) -> Reply:
    def change(item: Item | None) -> Outcome:
        new = (_value(item) or b"") + tail
        return rewritten(item, new), len(new)

    return store.update(key, change)


def _strlen(store: KeyValue, key: bytes) -> Reply:
    return item.length if (item := _held(store, key)) else 0


def _increment(sign: int, store: KeyValue, key: bytes, amount: bytes = b"1") -> Reply:
    if (step := sign * integer(amount)) == 2**63:
        raise CommandError("ERR decrement would overflow")

    def change(item: Item | None) -> Outcome:
        total = (integer(item.value) if item else 0) + step
        if not -(2**63) <= total < 2**63:
            raise CommandError("ERR increment or decrement would overflow")
        return rewritten(item, b"%d" % total), total

    return store.update(key, change)


def _increment_float(store: KeyValue, key: bytes, amount: bytes) -> Reply:
    def change(item: Item | None) -> Outcome:
        held, step = _decimal(item.value if item else b"0"), _decimal(amount)
        if not (held.is_finite() and step.is_finite()):
            raise CommandError("ERR increment would produce NaN or Infinity")
        text = f"{held + step:z.17f}".rstrip("0").rstrip(".").encode()
        return rewritten(item, text), text

    return store.update(key, change)


def _delete(store: KeyValue, *keys: bytes) -> Reply:
    return sum(store.update_many(set(keys), lambda item: (None, item is not None), fetch=False))


def _delete_if(store: KeyValue, key: bytes, *words: bytes) -> Reply:
    ((condition, expected),) = _options(words, (b"ifeq",))
    return store.compare_and_set(key, expected, None) if condition else store.delete(key)


def _exists(store: KeyValue, *keys: bytes) -> Reply:
    return sum(store.update_many(keys, lambda item: (item, item is not None), fetch=False))


def _expire(name: str, way: bytes, store: KeyValue, key: bytes, time: bytes, *words: bytes) -> Reply:
    for word in words:
        if word.lower() not in (b"nx", b"xx", b"gt", b"lt"):
            raise CommandError(f"ERR Unsupported option {word.decode(errors='replace')}")
    conditions = {word.lower() for word in words}
    if conditions > {b"nx"}:
        raise CommandError("ERR NX and XX, GT or LT options at the same time are not compatible")
    if conditions >= {b"gt", b"lt"}:
        raise CommandError("ERR GT and LT options at the same time are not compatible")
    new_ms = _deadline_ms(name, way, time, positive=False)

    def change(item: Item | None) -> Outcome:
        if item is None:
            return None, 0
        old_ms = item.deadline_ms or math.inf
        met = {
            b"nx": old_ms == math.inf,
            b"xx": old_ms < math.inf,
            b"gt": new_ms > old_ms,
            b"lt": new_ms < old_ms,
        }
        return (item._replace(deadline_ms=new_ms), 1) if all(map(met.get, conditions)) else (item, 0)

    return store.update(key, change, fetch=False)


def _persist(store: KeyValue, key: bytes) -> Reply:
    return store.update(
        key,
        lambda item: (item and item._replace(deadline_ms=0), bool(item and item.deadline_ms)),
        fetch=False,
    )


def _time_left(way: bytes, store: KeyValue, key: bytes) -> Reply:
    item, (unit_ms, relative) = _held(store, key), _TIMES[way]
    if not (item and item.deadline_ms):
        return -1 if item else -2
    return (max(item.deadline_ms - (clock_ms() if relative else 0), 0) + unit_ms // 2) // unit_ms


class Command(NamedTuple):
    """One command on keys."""

    run: Callable[..., Reply]
    """Takes a client and the arguments."""
    arity: int
    """As in Redis: its words, with its name. -N stands for at least N."""
    writes: bool
    keys: slice = slice(1)
    """Which of its arguments are keys."""


_ALL = slice(None)
COMMANDS = {
    "get": Command(lambda store, key: store.get(key), 2, False),
    "mget": Command(lambda store, *keys: store.get_many(keys), -2, False, _ALL),
    "getrange": Command(_getrange, 4, False),
    "strlen": Command(_strlen, 2, False),
    "exists": Command(_exists, -2, False, _ALL),
    "type": Command(lambda store, key: "string" if _held(store, key) else "none", 2, False),
    "set": Command(_set, -3, True),
    "setnx": Command(lambda store, key, value: _set(store, key, value, b"nx") == "OK", 3, True),
    "setex": Command(partial(_set_expiring, "setex", b"ex"), 4, True),
    "psetex": Command(partial(_set_expiring, "psetex", b"px"), 4, True),
    "getset": Command(lambda store, key, value: _set(store, key, value, b"get"), 3, True),
    "mset": Command(_mset, -3, True, slice(0, None, 2)),
    "append": Command(_append, 3, True),
    "setrange": Command(_setrange, 4, True),
    "incr": Command(partial(_increment, 1), 2, True),
    "decr": Command(partial(_increment, -1), 2, True),
    "incrby": Command(partial(_increment, 1), 3, True),
    "decrby": Command(partial(_increment, -1), 3, True),
    "incrbyfloat": Command(_increment_float, 3, True),
    "del": Command(_delete, -2, True, _ALL),
    "unlink": Command(_delete, -2, True, _ALL),
    "delex": Command(_delete_if, -2, True),
    "getdel": Command(lambda store, key: store.update(key, lambda item: (None, _value(item))), 2, True),
    "getex": Command(_getex, -2, True),
    "expire": Command(partial(_expire, "expire", b"ex"), -3, True),
    "pexpire": Command(partial(_expire, "pexpire", b"px"), -3, True),
    "expireat": Command(partial(_expire, "expireat", b"exat"), -3, True),
    "pexpireat": Command(partial(_expire, "pexpireat", b"pxat"), -3, True),
    "persist": Command(_persist, 2, True),
    "ttl": Command(partial(_time_left, b"ex"), 2, False),
    "pttl": Command(partial(_time_left, b"px"), 2, False),
    "expiretime": Command(partial(_time_left, b"exat"), 2, False),
    "pexpiretime": Command(partial(_time_left, b"pxat"), 2, False),
}
