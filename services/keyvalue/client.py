"""The client of caches, coordinators and replicators."""

import hashlib
import struct
from collections import Counter
from collections.abc import Callable
from numbers import Integral
from typing import Any

from hire.common.errors import HireError, InputError
from hire.hosts.binding import Binding
from hire.hosts.client import Client, NoAnswerError, Outgoing, Site
from hire.p4src.wire import (
    FIRST_SWITCH_PEER,
    KEY_BYTES,
    MAX_PROBES,
    NO_VERSION,
    VALUE_BYTES,
    Op,
    Packet,
    Status,
    spread,
)

INTEGER = struct.Struct("!q")
Key = str | bytes


class FullError(HireError):
    """A chain has no free slot near where this key belongs."""


def as_bytes(text: str | bytes) -> bytes:
    if not isinstance(text, str | bytes):
        raise InputError(f"{text!r} is neither text nor bytes")
    return text.encode() if isinstance(text, str) else text


def as_value(value: str | bytes) -> bytes:
    content = as_bytes(value)
    if len(content) > VALUE_BYTES:
        raise InputError(f"a value holds at most {VALUE_BYTES} bytes, not {len(content)}")
    return content


def wire_key(key: Key) -> bytes:
    """A short key travels as it is, so that it can be read in a capture. Any other travels as its hash."""
    raw = as_bytes(key)
    if len(raw) <= KEY_BYTES and not raw.endswith(b"\0"):
        return raw.ljust(KEY_BYTES, b"\0")
    return hashlib.blake2b(raw, digest_size=KEY_BYTES).digest()


def _pack_integer(number: int) -> bytes:
    if not isinstance(number, Integral) or not -(2**63) <= number < 2**63:
        raise InputError(f"{number!r} is not a 64-bit integer")
    return INTEGER.pack(number)


def _integer(reply: Packet) -> int:
    if reply.version and reply.size != INTEGER.size:
        raise InputError(f"the key holds {reply.content!r}, which is not an 8-byte integer")
    return int(INTEGER.unpack_from(reply.value)[0])


class KeyValue(Client):
    def __init__(self, binding: Binding, site: Site, **options: Any) -> None:
        super().__init__(binding, site, **options)
        self._versions: dict[bytes, int] = {}
        """Of a chain's keys, as last seen. Knowing one saves a write its first round trip."""
        self._loads: Counter[int] = Counter()
        self._last_read_at = 0

    def get(self, key: Key) -> bytes | None:
        reply = self._call(Packet(Op.GET, key=wire_key(key)))
        return reply.content if reply.version else None

    def put(self, key: Key, value: str | bytes) -> None:
        content = as_value(value)
        while self._call(Packet(Op.PUT, key=wire_key(key), size=len(content), value=content)).status:
            pass

    def compare_and_set(self, key: Key, expected: str | bytes | None, value: str | bytes) -> bool:
        """Writes only if the key holds `expected`; None stands for a key that was never written."""
        wanted, content = None if expected is None else as_bytes(expected), as_value(value)
        return bool(
            self._update(
                self._call(Packet(Op.GET, key=wire_key(key))),
                key,
                lambda held: content if (held.content if held.version else None) == wanted else None,
            )
        )

    def add(self, key: Key, amount: int = 1) -> int:
        """Adds to an 8-byte integer, which starts at 0 and wraps around. Returns the sum."""

        def total(held: Packet) -> bytes:
            return ((_integer(held) + amount) % 2**64).to_bytes(8)

        done = self._compute(Op.ADD, key, _pack_integer(amount), total)
        assert done is not None
        return _integer(done)

    def swap(self, key: Key, expected: int, new: int) -> bool:
        """Compare-and-swap on an 8-byte integer."""
        operands = _pack_integer(new) + _pack_integer(expected)
        return bool(
            self._compute(
                Op.SWAP, key, operands, lambda held: operands[:8] if _integer(held) == expected else None
            )
        )

    def _compute(
        self, op: Op, key: Key, operands: bytes, change: Callable[[Packet], bytes | None]
    ) -> Packet | None:
        """IncBricks does it in one exchange. Otherwise, or if its switch lacks the key, the client does."""
        if self.implementation != "incbricks":
            return self._update(self._call(Packet(Op.GET, key=wire_key(key))), key, change)
        reply = self._call(Packet(op, key=wire_key(key), value=operands))
        return reply if reply.status == Status.OK else self._update(reply, key, change)

    def _update(self, held: Packet, key: Key, change: Callable[[Packet], bytes | None]) -> Packet | None:
        """Read, modify, write if nobody else has. None if `change` declines."""
        while (content := change(held)) is not None:
            before, expected, on_chain = self.retransmitted, held.version, self.implementation == "netchain"
            held = self._call(
                Packet(Op.PUT_IF, key=wire_key(key), version=expected, size=len(content), value=content)
            )
            if held.status == Status.OK:
                return held
            # A switch remembers only a key's last writer.
            if on_chain and self.retransmitted > before and held.version > expected + 1:
                raise NoAnswerError(
                    "the reply was lost and others have written since; the write may have held"
                )
        return None

    def _call(self, packet: Packet) -> Packet:
        probe, instance = 0, self.binding.instance

        def build() -> Outgoing:
            nonlocal probe, instance
            if instance != self.binding.instance:
                probe, instance = 0, self.binding.instance
            return self._route(packet, probe)

        while (reply := self.exchange(build)).status == Status.OCCUPIED:
            probe += 1
            if probe >= min(MAX_PROBES, self.binding.slots):
                if packet.op == Op.GET:
                    return Packet(Op.REPLY)
                raise FullError(
                    f"{self.binding.name} is full: it has {self.binding.slots} slots; ask for more sram"
                )
        if self.implementation == "netchain" and (reply.version or packet.key in self._versions):
            self._versions[packet.key] = reply.version
        elif self.implementation == "distcache" and packet.op == Op.GET:
            self._loads[self._last_read_at] = reply.stamp
        return reply

    def _moved(self) -> None:
        self._loads.clear()

    def _route(self, packet: Packet, probe: int) -> Outgoing:
        binding, hashes = self.binding, spread(packet.key)
        switches = binding.switches
        if packet.op in (Op.ADD, Op.SWAP) and self.implementation != "incbricks":
            # It has just moved. This write cannot hold, but it is told the outcome if the first try did.
            packet = packet._replace(op=Op.PUT_IF, version=NO_VERSION)
        store = hashes.store % len(binding.servers) if binding.program == "store" else 0
        if not switches or self.implementation == "hovercraft":
            return binding.servers[store], packet
        packet = packet._replace(member=store, slot=(hashes.slot + probe) % binding.slots)
        if self.implementation == "netchain":
            if packet.op == Op.PUT:
                packet = packet._replace(op=Op.PUT_IF, version=self._versions.get(packet.key, 0))
            return switches[-1 if packet.op == Op.GET else 0], packet
        if self.implementation == "distcache" and len(switches) > 1:
            layer = len(switches) // 2
            homes = hashes.home % layer, layer + hashes.second_home % (len(switches) - layer)
            if packet.op != Op.GET:
                return switches[homes[0]], packet._replace(via=FIRST_SWITCH_PEER + homes[1])
            self._last_read_at = min(homes, key=self._loads.__getitem__)
            return switches[self._last_read_at], packet
        return switches[hashes.home % len(switches) if binding.program == "store" else 0], packet
