"""The client of caches, coordinators and replicators."""

import math
import struct
from collections.abc import Iterable, Mapping
from numbers import Integral, Real

from hire.common.errors import InputError
from hire.p4src.wire import Op, Packet, Status
from hire.services.keyvalue.items import MAX_DEADLINE_MS, Item, clock_ms, decode, rewritten
from hire.services.keyvalue.protocol import Change, FullError, KeyProtocol, Operation, T
from hire.services.keyvalue.routing import Key, as_bytes, wire_key

__all__ = ["FullError", "KeyValue", "wire_key"]

INTEGER = struct.Struct("!q")
READ_BATCH = 256
WRITE_BATCH = 32
"""Each write of a batch takes one of the client ids that a store remembers."""
LARGE_BYTES = 16 << 10
"""A longer value fills the window alone. In a batch, its chunks might be swept while others are sent."""


def _pack_integer(number: int) -> bytes:
    if not isinstance(number, Integral) or not -(2**63) <= number < 2**63:
        raise InputError(f"{number!r} is not a 64-bit integer")
    return INTEGER.pack(number)


def _integer(item: Item | None) -> int:
    if item and item.length != INTEGER.size:
        held = repr(item.content) if isinstance(item.content, bytes) else f"{item.length} bytes"
        raise InputError(f"the key holds {held}, which is not an 8-byte integer")
    return int(INTEGER.unpack(item.value)[0]) if item else 0


def _deadline_ms(ttl: float | None) -> int:
    if ttl is None:
        return 0
    if not isinstance(ttl, Real) or not 0 < float(ttl) * 1000 < MAX_DEADLINE_MS - clock_ms():
        raise InputError(f"ttl is a number of seconds above 0 and under 8,000 years, or None, not {ttl!r}")
    return clock_ms() + math.ceil(ttl * 1000)


def _read(item: Item | None) -> tuple[Item | None, bytes | None]:
    return item, item.value if item else None


class KeyValue(KeyProtocol):
    """A client of keys and values. A service's subclass names its `router`. A `ttl` is in seconds."""

    def get(self, key: Key) -> bytes | None:
        return self.update(key, _read)

    def get_many(self, keys: Iterable[Key]) -> list[bytes | None]:
        """Each key's value, with many requests in flight. Each is read at a moment of its own."""
        if isinstance(keys, str | bytes):
            raise InputError(f"get_many takes several keys, not {keys!r}")
        return self.update_many(keys, _read)

    def put(self, key: Key, value: str | bytes, ttl: float | None = None) -> None:
        self.put_item(key, self._item(value, ttl))

    def put_many(self, values: Mapping[Key, str | bytes], ttl: float | None = None) -> None:
        """Writes each key, in any order, with many requests in flight."""
        self.put_items({key: self._item(value, ttl) for key, value in values.items()})

    def delete(self, key: Key) -> bool:
        """Returns whether the key held a value."""
        return self.update(key, lambda item: (None, item is not None), fetch=False)

    def expire(self, key: Key, ttl: float | None) -> bool:
        """Gives the key's value a new time to live, or with None takes it away. False if it has no value."""
        deadline_ms = _deadline_ms(ttl)
        return self.update(
            key, lambda item: (item and item._replace(deadline_ms=deadline_ms), item is not None), fetch=False
        )

    def ttl(self, key: Key) -> float | None:
        """What is left of the value's time: infinite if it does not expire, and None if there is no value."""
        item = self.update(key, lambda item: (item, item), fetch=False)
        if item is None:
            return None
        return max(item.deadline_ms - clock_ms(), 0) / 1000 if item.deadline_ms else math.inf

    def compare_and_set(
        self, key: Key, expected: str | bytes | None, value: str | bytes | None, ttl: float | None = None
    ) -> bool:
        """Writes only if the key holds `expected`. None stands for no value, so as `value` it deletes."""
        wanted = None if expected is None else as_bytes(expected)
        new = None if value is None else self._item(value, ttl)
        return self.update(key, lambda item: (new, True) if _read(item)[1] == wanted else (item, False))

    def add(self, key: Key, amount: int = 1) -> int:
        """Adds to an 8-byte integer, which starts at 0 and wraps around. Returns the sum."""

        def total(item: Item | None) -> tuple[Item, Item]:
            new = rewritten(item, ((_integer(item) + amount) % 2**64).to_bytes(8))
            return new, new

        return _integer(self._compute(Op.ADD, key, _pack_integer(amount), total))

    def swap(self, key: Key, expected: int, new: int) -> bool:
        """Compare-and-swap on an 8-byte integer."""
        operands = _pack_integer(new) + _pack_integer(expected)

        def swapped(item: Item | None) -> tuple[Item | None, Item | None]:
            written = rewritten(item, operands[:8]) if _integer(item) == expected else None
            return written or item, written

        return self._compute(Op.SWAP, key, operands, swapped) is not None

    def update(self, key: Key, change: Change[T], fetch: bool = True) -> T:
        """Applies `change` to the key at one moment. Unless `fetch`, a large value stays at its store."""
        return self._run(self._update(wire_key(key), change, fetch))

    def update_many(self, keys: Iterable[Key], change: Change[T], fetch: bool = True) -> list[T]:
        """`update` of each key, in any order, with many requests in flight."""
        operations = (self._update(wire_key(key), change, fetch) for key in keys)
        return self._run_all(operations, READ_BATCH)

    def put_item(self, key: Key, item: Item) -> None:
        self._run(self._put(wire_key(key), item))

    def put_items(self, items: Mapping[Key, Item]) -> None:
        """Writes nothing if any key or length is refused."""
        for item in items.values():
            self.check_length(item.length)
        puts = [(item.length > LARGE_BYTES, self._put(wire_key(key), item)) for key, item in items.items()]
        self._run_all([put for large, put in puts if not large], WRITE_BATCH)
        self._run_all([put for large, put in puts if large], 1)

    def _item(self, value: str | bytes, ttl: float | None) -> Item:
        content = as_bytes(value)
        self.check_length(len(content))
        return Item(content, _deadline_ms(ttl))

    def _compute(self, op: Op, key: Key, operands: bytes, change: Change[Item | None]) -> Item | None:
        """A switch that computes does it at once. Otherwise, or if it lacks the key, the client does.

        The result, like that of `change`, is what was written.
        """

        def operation() -> Operation[Item | None]:
            held = None
            if self._switch_computes:
                held = yield from self._call(Packet(op, key=wire_key(key), value=operands))
                if held.reply.status == Status.OK:
                    return decode(held.reply)
            return (yield from self._update(wire_key(key), change, False, held))

        return self._run(operation())
